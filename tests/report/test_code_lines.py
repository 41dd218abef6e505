import html
import json
from dataclasses import replace

import pytest

from paritylab.report.findings import CodeLine
from paritylab.report.github import annotations
from paritylab.report.grouping import grouped
from paritylab.report.html import to_html
from paritylab.report.markdown import to_markdown

THEIRS = CodeLine("/env/site-packages/zoo/moe.py", 91, "w = w / w.sum(-1, keepdim=True)")
OURS = CodeLine("port.py", 58, "scores, index = top_k(logits, 2)")


@pytest.fixture
def traced(two_faults):
    fault = replace(
        two_faults.faults[0], cause="code", a=None, b=None, code={"a": (THEIRS,), "b": (OURS,)}
    )
    return replace(two_faults, faults=(fault,))


def annotated(report):
    return "".join(annotations(report))


@pytest.mark.parametrize("render", [str, to_markdown, to_html, annotated])
def test_every_renderer_shows_the_lines_of_both_sides_in_order(traced, render):
    text = html.unescape(render(traced)).replace("<wbr>", "")
    order = ["code, confirmed", "zoo/moe.py:91", THEIRS.text, "port.py:58", OURS.text, "spliced in"]
    assert sorted(order, key=text.index) == order
    assert "site-packages" not in text


def test_json_has_each_line_with_its_file(traced):
    (fault,) = json.loads(json.dumps(traced.to_dict()))["faults"]
    assert fault["code"]["b"] == [{"file": "port.py", "line": 58, "text": OURS.text}]


def test_the_annotation_is_at_the_line_of_the_port(traced):
    assert annotated(traced).startswith("::error file=port.py,line=58,")


def test_findings_are_one_group_only_if_they_have_the_same_lines(traced):
    (first,) = traced.faults
    same = replace(first, layer="later", explanation="Another figure.")
    elsewhere = replace(first, layer="other", code={**first.code, "b": (replace(OURS, line=9),)})
    groups = grouped([first, elsewhere, same])
    assert [group.findings for group in groups] == [(first, same), (elsewhere,)]


def test_one_wrong_setting_is_one_group_whichever_lines_run_it(two_faults):
    eps = two_faults.faults[1]
    faults = [replace(eps, layer=f"n{n}", code={"b": (replace(OURS, line=n),)}) for n in (1, 2)]
    assert len(grouped(faults)) == 1
