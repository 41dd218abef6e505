from dataclasses import replace

import pytest

from paritylab import ParityError
from paritylab.pipeline.accepted import accept, parse_accepted

BOTH = ("conv", "padding"), ("n*", "norm-eps")


def accepting(report, *pairs, **options):
    table = [{"layer": layer, "cause": cause, "reason": "known"} for layer, cause in pairs]
    return accept(report, parse_accepted(table, **options))


def test_accepting_every_fault_makes_a_match_that_still_lists_them(two_faults):
    report = accepting(two_faults, *BOTH)
    assert (report.verdict, report.faults, report.gone) == ("match", (), ())
    assert [each["reason"] for each in report.to_dict()["accepted"]] == ["known"] * 2
    assert [row.layer for row in report.layers if row.status == "accepted"] == ["conv", "norm"]


def test_another_cause_in_an_accepted_layer_still_fails(two_faults):
    report = accepting(two_faults, ("conv", "stride"), ("norm", "norm-eps"))
    assert [fault.layer for fault in report.faults] == ["conv"]
    assert report.gone == ("The accepted stride at 'conv' was not found, but padding was.",)


@pytest.mark.parametrize(
    "cause", ["code", "soft-cap", "routing", "position-bias", "compiled", "quantisation"]
)
def test_an_entry_for_unknown_covers_what_was_traced_further(two_faults, cause):
    report = replace(two_faults, faults=(replace(two_faults.faults[0], cause=cause),))
    accepted = accepting(report, ("conv", "unknown"))
    assert (accepted.verdict, accepted.gone) == ("match", ())
    assert accepting(report, ("conv", "padding")).verdict == "diverged"


def test_an_entry_for_unknown_covers_no_mistake_in_a_library_layer(two_faults):
    assert len(accepting(two_faults, ("*", "unknown")).faults) == 2


def test_a_fault_with_two_causes_needs_both_accepted(two_faults):
    first = two_faults.faults[0]
    report = replace(two_faults, faults=(replace(first, further=(replace(first, cause="bias"),)),))
    assert accepting(report, ("conv", "padding")).verdict == "diverged"
    assert accepting(report, ("conv", "padding"), ("conv", "bias")).verdict == "match"


def test_accepting_earns_no_match_for_what_was_not_judged(two_faults):
    assert accepting(replace(two_faults, reasons=("NaN",)), *BOTH).verdict == "inconclusive"
    *rows, last = two_faults.layers
    hidden = replace(two_faults, layers=(*rows, replace(last, status="unjudged")))
    assert accepting(hidden, *BOTH).verdict == "inconclusive"


def test_an_unknown_layer_is_an_error_only_in_a_call(matching):
    with pytest.raises(ParityError, match="Did you mean 'norm'"):
        accepting(matching, ("nrom", "norm-eps"))
    assert accepting(matching, ("nrom", "norm-eps"), required=False).gone == ()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"layer": "a"}, "must be a list"),
        (["a"], "must be a table"),
        ([{"layer": "a", "cause": "b", "reason": " "}], "needs a 'reason'"),
        ([{"layer": "a", "cause": "b", "raeson": "c"}], "Did you mean 'reason'"),
    ],
)
def test_a_malformed_entry_is_refused(table, message):
    with pytest.raises(ParityError, match=message):
        parse_accepted(table)
