import io
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from paritylab.report.findings import Picture
from paritylab.report.terminal import print_report
from paritylab.report.wording import number, printable


def printed(report, width=80, encoding="utf-8", **options):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    print_report(report, Console(file=stream, width=width, color_system=None), **options)
    stream.seek(0)
    return stream.read()


def repeated(report, count, **changes):
    """The report's last fault in `count` layers. Each change is a function of the index."""
    fault = report.faults[-1]
    row = next(row for row in report.layers if row.layer == fault.layer)
    names = [{"layer": f"n{index}", "layer_b": f"n{index}"} for index in range(count)]
    faults = (
        replace(fault, **name, **{key: change(index) for key, change in changes.items()})
        for index, name in enumerate(names)
    )
    rows = (replace(row, **name) for name in names)
    return replace(report, faults=tuple(faults), layers=tuple(rows))


def test_a_match_is_one_line_of_the_table(matching):
    lines = printed(matching).splitlines()
    assert "4 of 4 layers compared" in lines[0]
    assert sum(line.endswith(" ok") for line in lines) == 1
    assert lines[-1].startswith("MATCH")


@pytest.mark.parametrize("width", [40, 80, 160])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_report_fits_the_width_and_ends_with_the_answer(two_faults, width, encoding):
    text = printed(two_faults, width, encoding)
    assert max(map(len, text.splitlines())) <= width
    words = " ".join(text.split())
    order = ["FAULT 1", "FAULT 2", "First divergence: conv", "Fix:", "Fault 2: norm", "DIVERGED"]
    assert sorted(order, key=words.index) == order


def test_str_is_the_plain_report(two_faults):
    assert str(two_faults) == printed(two_faults, 100).rstrip()
    assert repr(two_faults) == "<Report diverged: 2 faults, the first at conv (padding)>"


def test_one_mistake_in_many_layers_is_one_finding_with_a_count(two_faults):
    text = printed(repeated(two_faults, 53))
    assert "in 53 layers" in text
    assert text.count("Fix:") == 1
    assert "52 faulty" in text


def test_many_different_faults_are_cut_short_unless_every_layer_is_asked_for(two_faults):
    report = repeated(two_faults, 30, b=lambda index: index)
    assert "20 more faults" in printed(report)
    assert printed(report, every_layer=True).count("Fix:") == 30


def test_unproven_faults_that_look_alike_are_one_finding_and_others_are_not(two_faults):
    unproven = {"cause": lambda _: "unknown", "confirmed": lambda _: False}
    alike = repeated(two_faults, 45, explanation=lambda n: f"In {n} channels.", **unproven)
    assert "1 fault in 45 layers" in printed(alike)
    unlike = repeated(
        two_faults, 2, explanation=["On the border.", "A scale."].__getitem__, **unproven
    )
    assert "2 faults" in printed(unlike)


def test_a_note_does_not_read_like_a_fault(matching, two_faults):
    note = replace(two_faults.faults[1], source=None)
    text = printed(replace(matching, notes=(note,)), 200)
    assert f"Note on norm (norm-eps): {note.explanation}\n  To be safe: {note.fix}" in text
    assert not any(word in text for word in ("confirmed", "Fix", "Allowing"))


def test_a_match_fits_on_a_screen(matching, two_faults):
    names = [f"encoder.layer.{index}" for index in range(200)]
    note = replace(two_faults.faults[1], fix="", source=None)
    steps = (replace(row, phase=f"step {n}") for n in range(1, 65) for row in matching.layers)
    report = replace(
        matching,
        layers=tuple(steps),
        notes=tuple(replace(note, cause=name) for name in names),
        unmatched={"a": tuple(names), "b": tuple(names)},
        structure=tuple((name, None) for name in names),
        copy_remarks=tuple(names),
    )
    text = printed(report, 100)
    assert len(text.splitlines()) <= 24
    assert "[step 1 … step 64]" in text and "196 more notes" in text


def test_every_layer_says_how_it_was_paired(matching):
    for width in (80, 160):
        text = printed(matching, width, every_layer=True)
        assert text.count("paired: ") == len(matching.layers)
        assert all(f"paired: {row.paired_by}" in text for row in matching.layers)


def test_one_sided_layers_are_shown_beside_their_neighbours_unless_all_agree(matching, two_faults):
    pairs = [(f"a{index}", f"b{index}") for index in range(20)]
    structure = (*pairs[:10], (None, "extra"), *pairs[10:])
    one_sided = {"structure": structure, "unmatched": {"a": (), "b": ("extra",)}}
    assert "a9" not in printed(replace(matching, **one_sided))
    report = replace(two_faults, **one_sided)
    assert "a9 b9 - extra a10 b10" in " ".join(printed(report).split())
    assert "Only in B, 1 layer: extra" in printed(report)
    assert "a3" not in printed(report)
    assert "a3" in printed(report, structure=True)


def test_the_error_map_shows_where_a_spatial_fault_is(two_faults):
    error = np.zeros((32, 32))
    error[-1] = 1
    picture = Picture(error, error, error, np.ones(3), spatial=True)
    report = replace(two_faults, faults=(replace(two_faults.faults[0], picture=picture),))
    assert f"  {'·' * 16}\n  {'█' * 16}\n" in printed(report)
    assert f"  {'.' * 16}\n  {'#' * 16}\n" in printed(report, encoding="ascii")


def test_a_long_name_is_kept_whole(two_faults):
    name = "encoder.layers.11.self_attention.output.dense_projection"
    rows = tuple(replace(row, layer=name) for row in two_faults.layers[:1])
    assert f"\n{name}\n" in printed(replace(two_faults, layers=rows))


@pytest.mark.parametrize("width", [31, 80, 200])
def test_names_are_plain_text(hostile, width):
    name, report = hostile
    text = printed(report, width, every_layer=True)
    assert "\x1b" not in text
    assert "##[" not in text
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())
    if width == 200:
        assert text.replace("\\", "").count(printable(name).replace("\\", "")) >= 10


def test_figures_have_two_digits():
    values = [None, 0, 1.234e-7, 0.0099, 0.5, 99.7, float("inf"), float("nan")]
    assert " ".join(map(number, values)) == "- 0 1.2e-7 9.9e-3 0.5 1.0e2 inf nan"
