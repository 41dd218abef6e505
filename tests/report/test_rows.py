"""The table must tell the same story as the verdict."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from benchmarks.accuracy.pairs import pairs
from benchmarks.accuracy.score import diff
from shared_models.reports import X


def assert_consistent(report):
    """`report` is the JSON."""
    rows = report["layers"]
    for row in rows:
        error, budget = (float(row[name] or 0) for name in ("own_error", "budget"))
        if row["status"] in ("ok", "inherited") and row["rule"] == "budget":
            assert error <= budget, row
        if row["status"] == "fault" and row["rule"] == "budget":
            assert not error <= budget, row
    faulty = {row["layer"] for row in rows if row["status"] == "fault"}
    assert faulty == {fault["layer"] for fault in report["faults"]}
    assert all(faulty.issuperset(row["holds"]) for row in rows)


@pytest.mark.parametrize(
    "seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 16))]
)
def test_no_row_of_a_generated_pair_contradicts_its_status(seed):
    for pair in pairs(seed):
        assert_consistent(diff(pair))


def network():
    torch.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.Tanh())
    return nn.Sequential(nn.Conv2d(3, 4, 3), block, nn.Conv2d(4, 2, 1)).eval()


def by_layer(report):
    assert_consistent(report.to_dict())
    return {row.layer: row for row in report.layers}


def test_a_block_says_that_it_holds_a_fault_until_that_is_accepted():
    port = network()
    port[1][1].eps = 0.1
    report = paritylab.diff(network(), port, X)
    block = by_layer(report)["1"]
    assert (block.status, block.holds, block.own_error) == ("holds-fault", ("1.1",), None)
    known = [{"layer": "1.1", "cause": "norm-eps", "reason": "known"}]
    accepted = paritylab.diff(network(), port, X, accept=known)
    assert {row.status for row in accepted.layers} == {"ok", "inherited", "accepted"}


def test_a_fault_in_one_element_shows_that_elements_figures():
    x = np.ones((64, 1024), np.float32)
    wrong = x.copy()
    wrong[3, 5] += 1e-5
    report = paritylab.diff(lambda x: x * 1, lambda x: x * wrong, x)
    (row,) = (row for row in by_layer(report).values() if row.status == "fault")
    assert (row.measure, row.own_error) == ("element", pytest.approx(1e-5, rel=0.05))
    assert "by one element" in str(report)


def test_a_difference_that_is_undone_is_not_shown_as_the_error_of_a_match():
    port = network()
    with torch.no_grad():
        port[0].weight *= 4
        port[0].bias *= 4
        port[1][0].weight /= 4
    report = paritylab.diff(network(), port, X)
    assert report.verdict == "match" and by_layer(report)["0"].own_error > 0.5
    (line,) = (line for line in str(report).splitlines() if line.startswith("input"))
    assert "undone" in line and "0.75" not in line


def test_layers_between_two_recorded_values_are_judged_as_one_step(tmp_path):
    np.savez(tmp_path / "ends.npz", input=X, output=network()(torch.tensor(X)).detach().numpy())
    report = paritylab.diff(network(), tmp_path / "ends.npz")
    assert (report.verdict, report.unmatched) == ("match", {"a": (), "b": ()})
    assert (report.coverage.compared, report.coverage.layers) == (1, 5)
    assert [step.a for step in report.joined] == [("0", "1.0", "1.1", "1.2", "2")]
    assert "5 judged as one step" in str(report)


def test_a_layer_that_the_other_side_plainly_lacks_is_one_sided():
    reference = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Conv2d(4, 2, 1))
    port = copy.deepcopy(reference)
    port.insert(2, nn.ReLU())
    report = paritylab.diff(reference, port, X)
    assert (report.verdict, len(report.unmatched["b"]), report.joined) == ("match", 1, ())


def test_layers_that_only_leaves_out_are_not_called_one_sided():
    report = paritylab.diff(network(), network(), X, only="1.*")
    assert (report.unmatched, report.skipped) == ({"a": (), "b": ()}, ("0", "2"))
    assert "Not compared, 2 layers: 0, 2" in str(report) and "Only in" not in str(report)


def test_nan_is_not_called_zero():
    port = network()
    port[1][1].running_var.fill_(-1)
    report = paritylab.diff(network(), port, X)
    assert [fault.layer for fault in report.faults] == ["1.1"]
    assert "all zero" not in str(report) and "NaN" in str(report)
