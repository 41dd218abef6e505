"""Faults in hand-written code are traced to their line, and proven by a splice."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import paritylab
from paritylab.diagnose.splice.lines import code_lines
from paritylab.graph import Source

X = np.random.default_rng(0).standard_normal((2, 6, 8)).astype("float32")


class Block(nn.Module):
    """Each `slip` changes the one line that mentions it."""

    def __init__(self, slip=None, number=None):
        super().__init__()
        self.slip, self.number = slip, number
        self.inner, self.outer = nn.Linear(8, 16), nn.Linear(8, 8)
        self.register_buffer("taper", torch.linspace(0.5, 1.5, 8).flip([0] * (slip == "taper")))

    def forward(self, x):
        slip = self.slip
        left, right = self.inner(x).chunk(2, -1)
        left, right = (right, left) if slip == "halves" else (left, right)
        wave = left.sin() if slip == "sine" else left.cos()
        mixed = wave + right if slip == "sign" else wave - right
        lifted = mixed.square() + (self.number if slip == "constant" else 2.0)
        spread = lifted.mean(1 if slip == "axis" else 2, keepdim=True)
        level = spread if slip == "root" else spread.sqrt()
        tapered = mixed / level * self.taper
        return self.outer(tapered * tapered.sigmoid())


def stack(*settings, depth=1, block=Block):
    torch.manual_seed(0)
    return nn.Sequential(*(block(*settings) for _ in range(depth))).eval()


def shown(fault, side):
    assert len(fault.code[side]) <= 5
    return "\n".join(line.text for line in fault.code[side])


@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ("sine", "applies sin"),
        ("sign", "adds two values"),
        ("axis", "axes=1"),
        ("root", "applies sqrt"),
        ("halves", "another order"),
        ("taper", "table '0.taper'"),
    ],
)
def test_a_slip_is_proven_at_its_line_on_either_side(slip, words, side):
    sides = (stack(slip), stack()) if side == "a" else (stack(), stack(slip))
    (fault,) = paritylab.diff(*sides, X).faults
    assert fault.confirmed
    assert not fault.further
    assert f'"{slip}"' in shown(fault, side)
    assert words in fault.explanation


@settings(max_examples=5, deadline=None)
@given(st.integers(1, 99).map(lambda n: 2 + n / 16))
def test_a_wrong_constant_is_read_and_not_fitted(number):
    (fault,) = paritylab.diff(stack(), stack("constant", number), X).faults
    assert (fault.cause, fault.confirmed, fault.a, fault.b) == ("code", True, 2, number)
    assert fault.fix == "Change B so that it adds 2."


def test_a_slip_in_shared_code_has_the_same_lines_in_every_layer():
    report = paritylab.diff(stack(depth=3), stack("sign", depth=3), X)
    assert len(report.faults) == 3
    assert len({repr(fault.code) for fault in report.faults}) == 1
    assert str(report).count("mixed = wave") == 2  # once for each side


class Rewritten(Block):
    def forward(self, x):
        left, right = self.inner(x).chunk(2, -1)
        h = left.tanh() * right
        h = h.exp()
        h = h / h.amax(-1, keepdim=True)
        h = h.cumsum(1)
        h = h.log()
        h = h.abs()
        return self.outer(h)


def test_code_that_differs_throughout_is_shown_but_not_confirmed():
    (fault,) = paritylab.diff(stack(), stack(block=Rewritten), X).faults
    assert (fault.cause, fault.confirmed) == ("unknown", False)
    assert "left.tanh()" in shown(fault, "b")


class Undescribed(Block):
    def forward(self, x):
        h = self.inner(x)[..., :8]
        h = h + 1 if self.slip else h + 2
        return self.outer(torch.special.i0(h).digamma())


def test_a_slip_is_followed_back_through_ops_that_only_the_framework_can_run():
    (fault,) = paritylab.diff(stack(block=Undescribed), stack("on", block=Undescribed), X).faults
    assert (fault.confirmed, fault.a, fault.b) == (True, 2, 1)
    assert "digamma" not in shown(fault, "b")


def test_a_table_added_after_a_layer_is_not_blamed_for_a_later_slip():
    class Reference(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Linear(8, 8), nn.Linear(8, 3)

        def forward(self, x):
            h = self.embed(x) + torch.arange(48.0).view(6, 8).cos()
            return self.head(h * h.sin())

    torch.manual_seed(0)
    reference = Reference().eval()
    w, b, head, offset = (each.detach().numpy() for each in reference.parameters())

    def port(x):
        h = x @ w.T + b + np.cos(np.arange(48, dtype="float32")).reshape(6, 8)
        return (h * np.cos(h)) @ head.T + offset

    (fault,) = paritylab.diff(reference, port, X).faults
    assert (fault.confirmed, fault.explanation) == (True, "A applies sin. B applies cos.")


class Attention(nn.Module):
    def __init__(self, **changes):
        super().__init__()
        usual = {"cap": 3.0, "slope": 0.5, "periods": 100 ** (torch.arange(8) / 8), "fused": False}
        vars(self).update(usual | changes)
        self.q, self.k, self.v, self.o = (nn.Linear(*n) for n in [(8, 16)] * 3 + [(16, 8)])

    def forward(self, x):
        at = torch.arange(6.0)
        angles = (at[:, None] / self.periods).repeat(1, 2)

        def turn(h):
            return h * angles.cos() + torch.cat([-h[..., 8:], h[..., :8]], -1) * angles.sin()

        q, k, v = turn(self.q(x)), turn(self.k(x)), self.v(x)
        bias = (at[:, None] - at).abs() * -self.slope
        if self.fused:
            return self.o(F.scaled_dot_product_attention(q, k, v, bias))
        scores = q @ k.mT / 4
        if self.cap:
            scores = torch.tanh(scores / self.cap) * self.cap
        return self.o((scores + bias).softmax(-1) @ v)


def attention_fault(**changes):
    (fault,) = paritylab.diff(
        stack(block=Attention), stack(block=lambda: Attention(**changes)), X
    ).faults
    assert fault.confirmed
    return fault


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"cap": None}, ("soft-cap", 3, "none")),
        ({"fused": True}, ("soft-cap", 3, "none")),
        ({"cap": 7.5}, ("soft-cap", 3, 7.5)),
        ({"slope": 0.25}, ("position-bias", -0.5, -0.25)),
        ({"periods": 5000 ** (torch.arange(8) / 8)}, ("rope", 100, 5000)),
    ],
)
def test_a_mistake_in_an_attention_has_its_name_and_its_numbers(changes, named):
    fault = attention_fault(**changes)
    assert (fault.cause, fault.a, fault.b) == named


PERIODS = 100 ** (torch.arange(8) / 8)
RAMPS = {  # the share of each frequency that is kept as it was
    "linear": torch.zeros(8),
    "YaRN": ((6 - torch.arange(8)) / 4).clamp(0, 1),
    "Llama 3": ((160 / (2 * math.pi * PERIODS) - 1) / 7).clamp(0, 1),
}


@pytest.mark.parametrize("kind", RAMPS)
def test_rescaled_frequencies_are_named_by_their_kind_and_never_as_another_base(kind):
    fault = attention_fault(periods=PERIODS / (RAMPS[kind] + (1 - RAMPS[kind]) / 4))
    assert (fault.cause, fault.a, fault.b) == ("rope", "plain", f"{kind} 4")


class Experts(nn.Module):
    def __init__(self, renormalise):
        super().__init__()
        self.renormalise, self.router = renormalise, nn.Linear(8, 4)
        self.experts = nn.Parameter(torch.randn(4, 8, 8))

    def forward(self, x):
        shares, chosen = self.router(x).softmax(-1).topk(2)
        if self.renormalise:
            shares = shares / shares.sum(-1, keepdim=True)
        return torch.einsum("bti,btkio,btk->bto", x, self.experts[chosen], shares)


def test_scores_that_are_not_renormalised_are_a_routing_fault():
    (fault,) = paritylab.diff(stack(True, block=Experts), stack(False, block=Experts), X).faults
    assert (fault.cause, fault.a, fault.b) == ("routing", "renormalised", "none")
    assert "shares.sum" in shown(fault, "a")


class Head(nn.Module):
    def __init__(self, cap):
        super().__init__()
        self.cap, self.logits = cap, nn.Linear(8, 30)

    def forward(self, x):
        logits = self.logits(x)
        return torch.tanh(logits / self.cap) * self.cap if self.cap else logits


@pytest.mark.parametrize(("ours", "theirs"), [(3.0, None), (None, 3.0), (3.0, 5.0)])
def test_a_soft_cap_is_found_against_a_dump_too(ours, theirs, tmp_path):
    output = stack(theirs, block=Head)(torch.from_numpy(X)).detach().numpy()
    np.savez(tmp_path / "port.npz", input=X, **{"0": output})
    (fault,) = paritylab.diff(stack(ours, block=Head), tmp_path / "port.npz").faults
    assert (fault.cause, fault.a, fault.b) == ("soft-cap", ours or "none", theirs or "none")


class Residual(nn.Module):
    def __init__(self, runs):
        super().__init__()
        self.runs, self.first, self.last = runs, nn.Linear(8, 8), nn.Linear(8, 4)
        self.middle = Block()

    def forward(self, x):
        h = self.first(x)
        h = self.middle(h) if self.runs else h
        return self.last(h)


def test_a_module_that_never_runs_is_shown_where_it_is_called():
    (fault,) = paritylab.diff(stack(True, block=Residual), stack(False, block=Residual), X).faults
    assert (fault.layer, fault.cause, fault.confirmed) == ("0.middle", "missing-layer", True)
    assert all("self.middle(h)" in shown(fault, side) for side in "ab")


def test_a_catalogued_fault_shows_where_its_layer_was_made_and_where_it_ran():
    class Normed(nn.Module):
        def __init__(self, eps):
            super().__init__()
            self.norm = nn.LayerNorm(8, eps)

        def forward(self, x):
            return self.norm(x)

    (fault,) = paritylab.diff(Normed(1e-5), Normed(1e-2), X).to_dict()["faults"]
    lines = [line["text"] for line in fault["code"]["b"]]
    assert fault["cause"] == "norm-eps"
    assert lines == ["self.norm = nn.LayerNorm(8, eps)", "return self.norm(x)"]


def test_a_fault_after_a_mask_of_minus_infinity_is_not_taken_for_an_earlier_overflow():
    class Masked(nn.Module):
        def __init__(self, eps, axis):
            super().__init__()
            self.norm, self.softmax = nn.LayerNorm(8, eps), nn.Softmax(axis)

        def forward(self, x):
            hidden = torch.eye(6, 8, dtype=torch.bool)
            return self.softmax(self.norm(x).masked_fill(hidden, -math.inf))

    report = paritylab.diff(Masked(1e-5, 2), Masked(1e-2, 1), X)
    assert [fault.cause for fault in report.faults] == ["norm-eps", "axis"]


def test_a_first_norm_without_its_weight_is_not_taken_for_preprocessing():
    a, b = (nn.Sequential(nn.BatchNorm1d(6, affine=affine)).eval() for affine in (True, False))
    a[0].weight.data = torch.linspace(0.5, 1.5, 6)
    assert [fault.cause for fault in paritylab.diff(a, b, X).faults] == ["weights-differ"]


def test_a_line_that_a_trace_names_is_read_only_from_source_code(tmp_path):
    for name in ("model.py", "notes.txt"):
        (tmp_path / name).write_text("y = x + 1\n")
    lines = code_lines(Source(str(tmp_path / name), 1) for name in ("model.py", "notes.txt"))
    assert [line.file for line in lines] == [str(tmp_path / "model.py")]
