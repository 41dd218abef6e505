import html
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from paritylab.core.sources import Source
from paritylab.report.findings import Finding, Picture
from paritylab.report.github import publish
from paritylab.report.html import to_html
from paritylab.report.markdown import to_markdown
from paritylab.report.model import Cost
from paritylab.report.wording import printable

MARKDOWN_TAGS = {
    "h2",
    "h3",
    "p",
    "strong",
    "code",
    "pre",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def rendered(report):
    return Page(
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(to_markdown(report))
    )


def test_markdown_gives_the_answer_before_the_table(two_faults):
    text = rendered(two_faults).text
    order = ["diverged: 2 faults", "First divergence", two_faults.faults[0].fix, "FAULT 2"]
    assert sorted(order, key=text.index) == order


def test_names_are_plain_text_in_markdown(hostile):
    name, report = hostile
    page = rendered(report)
    assert set(page.tags) <= MARKDOWN_TAGS
    assert page.text.count(printable(name)) >= 10
    assert f"\n{printable(name)}\nf32" in page.text  # the cell is whole


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("a1 \\`*_[]()<>|&~#$!@:/.-=+\n", min_size=1, max_size=12))
def test_any_name_survives_markdown(two_faults, name):
    name = f"x{name}x"
    fault = replace(two_faults.faults[0], layer=name)
    page = rendered(replace(two_faults, faults=(fault,), layers=()))
    assert set(page.tags) <= MARKDOWN_TAGS
    assert f"First divergence: {printable(name)} " in page.text


def test_names_are_plain_text_in_html(hostile):
    name, report = hostile
    page = Page(to_html(report))
    assert page.tags.count("script") == 1
    assert not any(key.startswith("on") for key, _ in page.attributes)
    assert page.text.count(printable(name)) >= 10


def test_the_page_draws_values_that_are_not_finite_and_needs_no_network(two_faults):
    values = np.array([[np.nan, np.inf], [0, -1]])
    picture = Picture(values, values * 2, values, values[0], spatial=True)
    rows = tuple(replace(row, error=np.nan, own_error=np.inf) for row in two_faults.layers)
    fault = replace(two_faults.faults[0], picture=picture)
    page = Page(to_html(replace(two_faults, faults=(fault,), layers=rows)))
    links = [value for key, value in page.attributes if key in ("src", "href") and value[0] != "#"]
    assert [link[:14] for link in links] == ["data:image/png"] * 3
    assert not any("nan" in value or "inf" in value for key, value in page.attributes if key == "d")
    assert "A, peak 1, with NaN or infinity" in page.text and "NaN, inf" in page.text


def test_a_notebook_gets_the_page_in_a_frame(two_faults):
    frame = Page(two_faults._repr_html_())
    assert frame.tags == ["iframe"]
    assert dict(frame.attributes)["srcdoc"] == to_html(two_faults)


@pytest.mark.parametrize("render", [str, to_markdown, to_html])
def test_every_renderer_shows_the_phase_and_the_effect(two_faults, render):
    fault = replace(two_faults.faults[0], phase="backward", effect=0.37)
    rows = (*two_faults.layers, *(replace(row, phase="step 2") for row in two_faults.layers))
    text = html.unescape(render(replace(two_faults, faults=(fault,), layers=rows))).replace(
        "\\", ""
    )
    for expected in ("conv [backward]", "[step 2]", "0.37"):
        assert expected in text


@pytest.mark.parametrize("render", [str, to_markdown, to_html])
def test_every_renderer_says_what_quantisation_costs(matching, render):
    note = Finding("", "", "quantisation", True, explanation="B is in int8.", effect=0.027)
    costs = (Cost("head", "head", "int8 weights", 0.021, 0.004, 0.125),)
    text = " ".join(render(replace(matching, notes=(note,), costs=costs)).split())
    assert "allowing for quantisation, which moves the output by 2.7%" in text
    assert all(figure in text for figure in ("int8 weights", "2.1%", "12%"))


@pytest.fixture
def job_summary(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    return tmp_path / "summary.md"


def published(report):
    publish(report, stream := io.StringIO())
    return stream.getvalue().splitlines()


def test_github_gets_a_summary_and_an_annotation_at_the_line(two_faults, job_summary):
    job_summary.write_text("earlier\n")
    source = Source(str(job_summary.parent / "src/a,b.py"), 31)
    report = replace(two_faults, faults=(replace(two_faults.faults[0], source=source),))
    (annotation,) = published(report)
    assert annotation.startswith("::error file=src/a%2Cb.py,line=31,title=paritylab%3A padding at")
    assert "%0AFix: " in annotation
    assert job_summary.read_text() == f"earlier\n{to_markdown(report)}\n"


def test_a_name_cannot_add_a_workflow_command(hostile, job_summary):
    error, warning = published(hostile[1])
    assert [part.split("=")[0] for part in error.split("::")[1].split(",")] == [
        "error file", "line", "title",
    ]  # fmt: skip
    assert warning.startswith("::warning ")


def test_a_summary_that_cannot_be_written_is_only_a_warning(matching, job_summary):
    job_summary.mkdir()
    assert published(matching)[0].startswith("::warning ")


def test_nothing_is_published_outside_github(two_faults, job_summary, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert published(two_faults) == []
    assert not job_summary.exists()
