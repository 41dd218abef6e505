"""Spans whose insides differ and whose results agree, and the faults that resemble them."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from shared_models.rewritten import compare, noise, verdicts


def looped_experts(m, x):
    shares, chosen = m.first(x)[:, :6].softmax(-1).topk(2)
    result = torch.zeros_like(x)
    for expert in chosen.unique().tolist():
        rows, slots = torch.where(chosen == expert)
        result.index_add_(0, rows, F.linear(x[rows], m.experts[expert]) * shares[rows, slots, None])
    return m.second(result)


def dense_experts(m, x, count=2):
    scores = m.first(x)[:, :6].softmax(-1)
    shares = scores * (scores >= scores.topk(count).values[:, -1:])
    return m.second(torch.einsum("te,eoi,ti->to", shares, m.experts, x))


def masked(fill):
    def forward(m, x):
        scores = m.first(x) @ x.T + torch.full((5, 5), fill).triu(1)
        return m.second(scores.softmax(-1) @ x)

    return forward


def step_by_step(m, x):
    state, states = 0, []
    for row in x:
        state = state + m.first(row[None])
        states.append(state)
    return m.second(torch.cat(states))


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        (looped_experts, dense_experts),
        (masked(-torch.inf), masked(torch.finfo(torch.float32).min)),
        (masked(-1e4), masked(-1e9)),
        (lambda m, x: m.second(m.first(x).cumsum(0)), step_by_step),
        (
            lambda m, x: m.second(m.first(x) * (1 + x.tanh())),
            lambda m, x: m.second((h := m.first(x)) + h * x.tanh()),
        ),
        (
            lambda m, x: (25 * m.first(x)).cos(),
            lambda m, x: F.linear(x, 25 * m.first.weight, 25 * m.first.bias).cos(),
        ),
    ],
)
def test_other_inner_steps_with_the_same_result_match(reference, port):
    assert verdicts(reference, port) == {"match"}


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        (looped_experts, lambda m, x: dense_experts(m, x, count=3)),
        (masked(-torch.inf), masked(-5.0)),
        (lambda m, x: m.second(m.first(x).cumsum(1)), step_by_step),
    ],
)
def test_other_inner_steps_with_another_result_do_not(reference, port):
    assert verdicts(reference, port) == {"diverged"}


@settings(max_examples=12)
@given(mean=st.floats(5, 80), seed=st.integers(0, 99))
def test_a_formula_that_cancels_is_rounding_and_a_slip_in_it_is_not(mean, seed):
    def one_pass(count):
        return lambda m, x: (x.square().sum(1) - x.sum(1).square() / 12) / count

    x = noise(6, 12, seed=seed) + mean
    assert verdicts(lambda m, x: x.var(1), one_pass(11), x) == {"match"}
    assert verdicts(lambda m, x: x.var(1), one_pass(12), x) == {"diverged"}


def test_a_large_loss_to_rounding_gets_a_note():
    x = noise(6, 12) + 200
    report = compare(
        lambda m, x: x.std(1), lambda m, x: ((x * x).sum(1) / 11 - x.sum(1) ** 2 / 132).sqrt(), x
    )
    assert report.verdict == "match" and "agree in float64" in report.notes[0].explanation


def test_an_op_that_does_not_compute_what_it_says_is_not_excused_by_float64():
    def tampered(m, x):
        y = m.first(x).exp()
        y.numpy()[0] *= 1.01  # behind the recorder's back
        return y

    assert compare(lambda m, x: m.first(x).exp(), tampered).verdict != "match"


@pytest.mark.parametrize(
    ("reference", "port", "x"),
    [
        (
            lambda m, x: (x / 4).round(),
            lambda m, x: (x / 4 - 0.5).ceil(),
            torch.arange(48.0).view(4, 12),
        ),
        (
            lambda m, x: m.first(x).masked_fill(x > 1, 3e8),
            lambda m, x: (m.first(x) * 1.01).masked_fill(x > 1, 3e8),
            None,
        ),
        (lambda m, x: x.argmax(1) + 5003, lambda m, x: (x.argmax(1) + 5003).half(), None),
    ],
)
def test_exact_values_and_huge_ones_hide_nothing(reference, port, x):
    assert verdicts(reference, port, x) == {"diverged"}


def test_a_tolerance_applies_to_imaginary_parts():
    rules = {"*": {"atol": 1e-4}}
    report = compare(
        lambda m, x: torch.fft.fft(x), lambda m, x: torch.fft.fft(x).conj(), tolerances=rules
    )
    assert report.verdict == "diverged"


def test_a_difference_that_only_a_label_hides_earns_no_match():
    def labels(shift):
        return lambda m, x: (m.first(x) + shift * m.second.bias).argmin(1)

    assert verdicts(labels(1e-3), labels(-1e-3)) <= {"inconclusive", "diverged"}
    assert verdicts(
        lambda m, x: m.first(x).argmax(1), lambda m, x: m.first(x).softmax(1).argmax(1)
    ) == {"match"}
