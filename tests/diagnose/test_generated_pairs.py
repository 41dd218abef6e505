"""Pairs from the accuracy benchmark in which a fault is easily excused or blamed on a neighbour."""

import pytest

from benchmarks.accuracy.pairs import pairs
from benchmarks.accuracy.score import Marks, diff, mark


@pytest.mark.parametrize(
    ("seed", "place"),
    [
        pytest.param(310015, 2, id="a table that bfloat16 would round to ones"),
        pytest.param(310013, 2, id="a gradient cut just behind dropout"),
        pytest.param(310303, 1, id="dropout that is at rest in A"),
        pytest.param(310202, 2, id="a norm's axis, where A squares by multiplying"),
    ],
)
def test_each_fault_is_named_at_its_layer(seed, place):
    pair, marks = list(pairs(seed))[place], Marks()
    mark(pair, diff(pair), marks)
    assert marks.counts["paritylab", "faults"]
    assert marks.errors == []
