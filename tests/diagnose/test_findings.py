"""Fitted values, several mistakes at once, unknown faults, effects, pictures and notes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import paritylab
from paritylab.diagnose.fitting import tidy
from shared_models.causes import (
    Apply,
    Hidden,
    around,
    compare,
    edited,
    sample_input,
    seeded,
    summary,
)

IMAGE, TOKENS = (2, 4, 12, 12), (3, 16, 6)


def conv(**settings):
    return nn.Conv2d(4, 4, 3, **{"padding": 1, **settings})


def diff(how, good, bad, folder, shape=IMAGE):
    return compare(how, around(good, shape), around(bad, shape), sample_input(shape), folder)


def then(layer, function):
    """`layer`, with a glitch on its result that no hook sees."""
    glitch = Hidden(function).forward
    layer.register_forward_hook(lambda _, __, out: glitch(out))
    return layer


@pytest.mark.parametrize(
    ("good", "bad", "values"),
    [
        (nn.BatchNorm2d(4), nn.BatchNorm2d(4, eps=2e-5), (1e-5, 2e-5)),
        (nn.GroupNorm(2, 4, eps=0.1), nn.GroupNorm(2, 4, eps=3.5e-3), (0.1, 3.5e-3)),
        (nn.LeakyReLU(0.01), nn.LeakyReLU(0.125), (0.01, 0.125)),
        (conv(), then(conv(), lambda y: y * np.float32(512**-0.5)), (1, 512**-0.5)),
    ],
)
def test_a_fitted_value_is_the_one_that_was_typed(good, bad, values, tmp_path):
    (fault,) = diff("B dumped", good, bad, tmp_path).faults
    assert (fault.a, fault.b) == pytest.approx(values, rel=1e-12)


@given(st.integers(1, 99), st.integers(-12, 3), st.floats(-1e-5, 1e-5))
def test_a_number_near_a_round_one_becomes_it(digits, exponent, noise):
    typed = float(f"{digits}e{exponent}")
    value, loose = tidy(typed * (1 + noise), 2e-5 * typed)
    assert (value, loose) == (pytest.approx(typed, rel=1e-12), False)


@pytest.mark.parametrize("how", ["B", "A", "B dumped"])
@pytest.mark.parametrize(
    ("good", "bad", "causes"),
    [
        (conv(), conv(padding_mode="reflect", bias=False), {"pad-value", "bias"}),
        (
            conv(),
            edited(conv(bias=False), weight=lambda m: m.weight.flip(2, 3)),
            {"weight-layout", "bias"},
        ),
        (
            nn.AvgPool2d(3, 2, 1),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            {"stride", "pool-count"},
        ),
    ],
)
def test_two_mistakes_in_one_layer_are_both_named(good, bad, causes, how, tmp_path):
    ((layer, *named),) = summary(diff(how, good, bad, tmp_path))
    assert (layer, set(named)) == ("layer", causes)


def at(index, change):
    def glitch(y):
        y[index] = change(y[index])
        return y

    return glitch


GLITCHES = {
    "in one element, at [1, 2, 5, 7]": at(np.s_[1, 2, 5, 7], lambda y: y + 0.5),
    "on the border": at(np.s_[..., 0, :], np.tanh),
    "in 1 of 4 channels (2). It is a scale": at(np.s_[:, 2], lambda y: 1.5 * y),
    "There B is zero": at(np.s_[:, 1], np.zeros_like),
    "It is an offset: there B is A +0.25": lambda y: y + np.float32(0.25),
    "moved by 1 along the width": lambda y: np.roll(y, 1, -1),
    "in another order along the channel": lambda y: y[:, [1, 2, 0, 3]],
    "a scale for each channel": lambda y: y * np.float32([1.1, 0.7, 1.3, 2])[:, None, None],
    "spread over the whole tensor": lambda y: y + np.sin(5 * y) / 100,
}


@pytest.mark.parametrize("how", ["B", "B dumped"])
@pytest.mark.parametrize("words", GLITCHES)
def test_a_fault_outside_the_catalogue_is_described_and_not_named(words, how, tmp_path):
    (fault,) = diff(how, conv(), then(conv(), GLITCHES[words]), tmp_path).faults
    assert (fault.layer, fault.cause, fault.confirmed) == ("layer", "unknown", False)
    assert words in fault.explanation


def test_an_error_at_late_positions_is_called_that(tmp_path):
    bad = then(nn.Linear(6, 6), at(np.s_[:, 10:], np.sin))
    (fault,) = diff("B dumped", nn.Linear(6, 6), bad, tmp_path, TOKENS).faults
    assert "at late positions, from 10 of 16 on" in fault.explanation


def test_weights_are_not_blamed_without_evidence(tmp_path):
    bad = edited(nn.Linear(6, 6), weight=lambda m: m.weight.cos())
    (fault,) = diff("B dumped", nn.Linear(6, 6), bad, tmp_path, (2, 6)).faults
    assert fault.cause == "unknown"


def chain(mode="zeros", eps=1e-5):
    return seeded(
        nn.Sequential(conv(padding_mode=mode), nn.Tanh(), nn.BatchNorm2d(4, eps=eps), conv())
    )


def test_each_faults_effect_is_that_of_the_fault_alone():
    x = sample_input(IMAGE)
    report = paritylab.diff(chain(), chain("reflect", 1e-2), x)
    with torch.no_grad():
        right, *alone = (
            m(torch.from_numpy(x)) for m in (chain(), chain("reflect"), chain(eps=1e-2))
        )
    effects = [float((y - right).norm() / max(y.norm(), right.norm())) for y in alone]
    assert [fault.effect for fault in report.faults] == pytest.approx(effects, rel=1e-3)


def test_the_picture_shows_where_the_error_is():
    picture = paritylab.diff(chain(), chain("reflect"), sample_input(IMAGE)).faults[0].picture
    assert picture.spatial
    assert picture.by_channel.shape == (4,)
    assert picture.error[0].min() > 1e3 * picture.error[1:-1, 1:-1].max()


@pytest.mark.parametrize(
    ("good", "bad", "cause", "when"),
    [
        (nn.ReLU(), nn.ReLU6(), "activation", "values above 6"),
        (nn.BatchNorm2d(4), nn.BatchNorm2d(4, eps=1.001e-5), "norm-eps", "nearer to eps"),
        (nn.BatchNorm2d(4), nn.BatchNorm2d(4, momentum=0.9), "bn-momentum", "in training"),
        (
            nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
            nn.Sequential(nn.ReLU(), nn.ZeroPad2d(1), nn.MaxPool2d(3, 2)),
            "pad-value",
            "were negative",
        ),
    ],
)
def test_a_difference_that_this_input_hides_is_a_note(good, bad, cause, when, tmp_path):
    report = diff("B", good, bad, tmp_path)
    assert report.verdict == "match"
    assert [note.cause for note in report.notes] == [cause]
    assert when in report.notes[0].explanation


def test_a_wrong_eps_is_found_in_a_folded_norm(tmp_path):
    def folded(eps):
        pair = seeded(nn.Sequential(conv(), nn.BatchNorm2d(4, eps=eps)))
        return nn.Sequential(nn.utils.fuse_conv_bn_eval(*pair)).eval()

    for how, sides in (("B", (1e-5, 1e-3)), ("A", (1e-3, 1e-5))):
        (fault,) = diff(
            how, nn.Sequential(conv(), nn.BatchNorm2d(4)), folded(1e-3), tmp_path
        ).faults
        assert (fault.cause, fault.a, fault.b) == ("norm-eps", *sides)


def test_one_wrong_default_is_named_in_each_layer_of_an_unrecorded_block(tmp_path):
    def block(eps):
        return seeded(nn.Sequential(conv(), nn.BatchNorm2d(4, eps), conv(), nn.BatchNorm2d(4, eps)))

    x = sample_input(IMAGE)
    np.savez(tmp_path / "b.npz", **{"3": block(1e-3)(torch.from_numpy(x)).detach().numpy()})
    report = paritylab.diff(block(1e-5), str(tmp_path / "b.npz"), x)
    assert summary(report) == [("1", "norm-eps"), ("3", "norm-eps")]


def test_two_layers_exchanged_are_both_named():
    a, b = (seeded(nn.Sequential(conv(), nn.Tanh(), conv())) for _ in "ab")
    b[0], b[2] = b[2], b[0]
    report = paritylab.diff(a, b, sample_input(IMAGE))
    assert summary(report) == [("0", "weight-order"), ("2", "weight-order")]


@pytest.mark.parametrize("change", [lambda x: x.flip(1), lambda x: x * 255, lambda x: x * 2 - 1])
def test_preprocessing_is_found_through_the_first_layer_of_a_dump(change, tmp_path):
    a, b = (seeded(nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU())) for _ in "ab")
    b.register_forward_pre_hook(lambda _, given: change(given[0]))
    for how in ("B", "B dumped"):
        report = compare(how, a, b, sample_input((1, 3, 12, 12)), tmp_path)
        assert summary(report) == [("input", "preprocessing")]


def test_channels_in_any_order_are_preprocessing():
    model, x = chain(), sample_input(IMAGE)
    (fault,) = paritylab.diff(model, model, x, x[:, [1, 2, 3, 0]] * 2).faults
    assert (fault.layer, fault.b) == (
        "input",
        "(x with its channels in the order [1, 2, 3, 0]) * 2",
    )
    assert "in the order [3, 0, 1, 2]) * 0.5" in fault.fix


def test_a_nan_that_no_range_explains_is_not_confirmed(tmp_path):
    (fault,) = diff("B dumped", nn.ReLU(), Apply(lambda x: x.log()), tmp_path).faults
    assert (fault.cause, fault.confirmed) == ("overflow", False)


def test_a_nan_from_code_that_can_be_read_is_traced_to_that_code(tmp_path):
    (fault,) = diff("B", nn.ReLU(), Apply(lambda x: x.log()), tmp_path).faults
    assert (fault.cause, fault.explanation) == ("code", "A applies relu. B applies log.")
