import keras
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import losses, optimizers
from torch import nn, optim

import paritylab
from paritylab.sides.parts.update_rules import Rule
from paritylab.training.rule_fitting import Probe, recognise
from shared_models.training import ROWS, found, keras_mlp, mlp


def keras_entropy(logits, y):
    return losses.CategoricalCrossentropy(from_logits=True)(y, logits)


@pytest.fixture(scope="module")
def pair():
    return mlp(), keras_mlp()


@pytest.mark.parametrize(
    ("a", "b", "values"),
    [
        (nn.CrossEntropyLoss(), losses.SparseCategoricalCrossentropy(from_logits=True), None),
        (nn.MSELoss(), losses.MeanSquaredError(), None),
        (lambda y, target: nn.functional.cross_entropy(y, target), keras_entropy, None),
        (
            nn.CrossEntropyLoss(),
            losses.SparseCategoricalCrossentropy(),
            ("logits", "probabilities"),
        ),
        (
            nn.CrossEntropyLoss(),
            losses.CategoricalCrossentropy(True, reduction="sum"),
            ("mean", "sum"),
        ),
        (nn.CrossEntropyLoss(label_smoothing=0.1), losses.CategoricalCrossentropy(True), (0.1, 0)),
        (nn.BCEWithLogitsLoss(), losses.BinaryCrossentropy(), ("logits", "probabilities")),
        (nn.HuberLoss(), losses.Huber(reduction="sum"), (1, 8)),
    ],
)
def test_losses_are_compared_and_their_difference_named(pair, a, b, values):
    report = paritylab.diff(*pair, ROWS, train=True, losses=(a, b))
    assert found(report) == ([("loss", "loss", True)] if values else [])
    assert [(f.a, f.b) for f in report.faults] == ([pytest.approx(values)] if values else [])
    assert [row.status for row in report.layers if row.phase == "loss"] == [
        "fault" if values else "ok"
    ]


def test_targets_of_the_wrong_shape_are_refused(pair):
    with pytest.raises(paritylab.ParityError, match=r"class numbers of the shape \(8,\)"):
        paritylab.diff(
            *pair, ROWS, train=True, losses=(nn.MSELoss(),) * 2, targets=np.zeros(3, int)
        )


def step(pair, a, b):
    return paritylab.diff(*pair, ROWS, train=True, optimizers=(a, b))


def test_default_adams_differ_in_eps_and_match_after_the_printed_fix(pair):
    a, b = optim.Adam(pair[0].parameters()), optimizers.Adam()
    report = step(pair, a, b)
    assert found(report) == [("optimizer", "optimizer", True)]
    fault = report.faults[0]
    assert (fault.a, fault.b, fault.fix) == (1e-8, 1e-7, "Adam(epsilon=1e-8)")
    assert not a.state
    assert not b.built
    report = step(pair, a, eval(fault.fix, vars(keras.optimizers)))
    assert report.verdict == "match"
    [note] = report.notes
    assert note.confirmed
    assert "eps / sqrt(1 - beta2^t)" in note.explanation


@pytest.mark.parametrize(
    ("a", "b", "values"),
    [
        (
            lambda p: optim.SGD(p, 0.1, 0.9, nesterov=True),
            lambda: optimizers.SGD(0.1, 0.9, True),
            None,
        ),
        (lambda p: optim.SGD(p, 0.1, 0.9, 0.9), lambda: optimizers.SGD(0.1, 0.9), (0.9, 0)),
        (lambda p: optim.AdamW(p, eps=1e-7), lambda: optimizers.AdamW(), (0.01, 0.004)),
        (
            lambda p: optim.Adam(p, betas=(0.9, 0.98), eps=1e-7),
            lambda: optimizers.Adam(),
            (0.98, 0.999),
        ),
        (
            lambda p: optim.Adam(p, eps=1e-7, weight_decay=0.1),
            lambda: optimizers.Adam(weight_decay=0.1),
            (False, True),
        ),
        (
            lambda p: optim.RMSprop(p, 1e-3, 0.9, 1e-7),
            lambda: optimizers.RMSprop(),
            ("outside", "inside"),
        ),
        (lambda p: optim.Adagrad(p, 1e-3, eps=1e-7), lambda: optimizers.Adagrad(), (0, 0.1)),
    ],
)
def test_optimizers_are_compared_and_their_difference_named(pair, a, b, values):
    report = step(pair, a(pair[0].parameters()), b)
    assert found(report) == ([("optimizer", "optimizer", True)] if values else [])
    assert [(f.a, f.b) for f in report.faults] == ([values] if values else [])


def test_weight_decay_is_compared_for_each_group_of_weights(pair):
    weights = list(pair[0].parameters())
    groups = [{"params": weights[::2]}, {"params": weights[1::2], "weight_decay": 0}]
    a, b = optim.AdamW(groups), optimizers.AdamW(weight_decay=0.01, epsilon=1e-8)
    assert "fc1.bias" in step(pair, a, b).faults[0].explanation
    b.exclude_from_weight_decay(var_names=["bias"])
    assert step(pair, a, b).verdict == "match"


def test_an_unknown_optimizer_is_a_fault_without_a_claimed_cause(pair):
    report = step(pair, optim.Adam(pair[0].parameters()), optimizers.Lion())
    assert found(report) == [("optimizer", "optimizer", False)]


def test_a_scheduled_optimizer_is_left_as_it_was(pair):
    a = optim.SGD(pair[0].parameters(), 0.1)
    torch.optim.lr_scheduler.StepLR(a, 1)
    before = a.state_dict()
    assert step(pair, a, optimizers.SGD(0.1)).verdict == "match"
    assert a.state_dict() == before


@settings(derandomize=True, max_examples=6, deadline=None)
@given(
    st.sampled_from([0.5, 0.9]),
    st.sampled_from([0.95, 0.999]),
    st.sampled_from([1e-8, 1e-5]),
    st.sampled_from([0.0, 0.05]),
)
def test_an_undeclared_rule_is_recovered_from_its_steps(beta1, beta2, eps, decay):
    rule, probe = (
        Rule("adam", 3e-3, beta1, beta2, eps, decay=decay, decoupled=bool(decay)),
        Probe.seeded(),
    )
    path = probe.follow(rule).astype(np.float32)
    assert recognise(probe, path, None, Rule("adam", 1e-3, 0.9, 0.999, 1e-7)) == rule
