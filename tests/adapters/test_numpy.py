"""A plain NumPy function is recorded op by op, with no marks."""

import linecache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy import tanh
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

import paritylab
from paritylab_adapters.numpy import capture
from shared_models.described import assert_reproduced, opaque, recorded
from shared_models.plain import assert_matches, noise

X = noise(2, 4, 6)
ROWS = np.array([3, 0, 0, 2])
TABLE = noise(9, 6)


def filled(x):
    y = np.zeros_like(x)
    y[0] = x[1]
    y[1, :2] += x[0, 2:]
    row = y[:, 3]
    row *= 3
    np.add.at(y, (0, ROWS), x[1])
    canvas = np.zeros((3, 6))
    canvas[1:][0] = x[0, 0]
    return y - 1, canvas + 1


def summed(x):
    total = before = x[0, 0, 0]
    total += x.sum()
    return x * total + before * round(x.max())


FORMULAS = {
    "operators": lambda x: (1 - x, 2 / x, x**3, x // 0.3, x % 0.3, -x, abs(x), (x > 0) & (x < 1)),
    "functions": lambda x: (
        tanh(x),
        np.exp(x),
        np.maximum(0, x),
        np.clip(x, -1, 1),
        np.log1p(x * x),
        np.where(x > 0, x, 0.1),
        np.sign(x),
        x.round(1),
    ),
    "reductions": lambda x: (
        x.mean(-1, keepdims=True),
        x.var(1, ddof=1),
        np.std(x, axis=(0, 1)),
        x.max(0),
        np.linalg.norm(x, axis=-1),
        x.cumsum(1),
        x.argmax(-1),
        np.argsort(x),
        (x > 0).any(1),
    ),
    "moves": lambda x: (
        x.T,
        x.transpose(1, 0, 2),
        np.swapaxes(x, 0, 2),
        x.reshape(4, -1),
        x[:, None, ::2],
        np.flip(x, 1),
        np.roll(x, 1, 2),
        np.pad(x, 1),
        *np.split(x, 3, -1),
        *x,
    ),
    "joins": lambda x: (
        np.concatenate([x, -x], 1),
        np.stack([x, x], -1),
        np.hstack(list(x)),
        np.vstack(list(x[0])),
        np.array([x[0], x[1]]),
        np.tile(x, 2),
        x.repeat(2, 1),
    ),
    "reads": lambda x: (
        x[:, ROWS],
        x[0, :, ROWS],
        x[x > 0],
        TABLE[(x * 9).astype(int) % 9],
        np.take_along_axis(x, x.argsort(), -1),
        sliding_window_view(x, (2, 3), (1, 2)),
    ),
    "products": lambda x: (
        x @ TABLE.T,
        x.dot(TABLE[0]),
        x @ x.mT,
        np.einsum("btd,vd->btv", x, TABLE),
        np.tensordot(x, TABLE, (2, 1)),
        np.fft.rfft(x).imag,
    ),
    "tables": lambda x: x + np.sin(np.arange(6) / 3) + np.triu(np.ones((4, 6))),
    "writes": filled,
    "numbers": summed,
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_ops_are_described_as_they_compute_and_recording_changes_nothing(formula, tmp_path):
    trace = recorded(formula, tmp_path, X)
    assert opaque(trace) == []
    assert_reproduced(trace)
    wanted = formula(X.copy())
    found = [trace.load(call.outputs[0]) for call in trace.of_kind("output")]
    for ours, theirs in zip(found, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def reference():
    torch.manual_seed(0)
    layers = nn.Embedding(9, 6), nn.Linear(6, 8), nn.Softplus(), nn.Linear(8, 6), nn.Tanh()
    return nn.Sequential(*layers).eval()


def port(weights, slip=False):
    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def forward(ids):
        x = dense(weights["0.weight"][ids], 1)
        x = np.log1p(np.exp(x)) if not slip else np.log1p(np.exp(x) * x * x)
        return np.tanh(dense(x, 3))

    return forward


def weights_of(model):
    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}


IDS = np.arange(8).reshape(2, 4)


@pytest.mark.parametrize("order", [1, -1])
def test_weights_in_a_dict_pair_by_value_and_a_slip_is_found_at_its_line(order):
    model = reference()
    assert_matches(paritylab.diff(*[model, port(weights_of(model))][::order], IDS))
    (fault,) = paritylab.diff(*[model, port(weights_of(model), True)][::order], IDS).faults
    lines = fault.code["b" if order == 1 else "a"]
    assert fault.confirmed and any("np.exp(x) * x * x" in line.text for line in lines)


def test_two_numpy_functions_are_isolated_by_substitution():
    weights = weights_of(reference())
    changed = weights | {"1.bias": weights["1.bias"] + 1, "3.weight": weights["3.weight"] * 2}
    assert len(paritylab.diff(port(weights), port(changed), IDS).faults) == 2


def test_a_table_has_its_lines_and_a_weight_its_name(tmp_path):
    model = SimpleNamespace(layers=[{"kernel": TABLE}])

    def forward(x):
        wave = np.cos(np.arange(9) * 0.5)
        return x @ model.layers[0]["kernel"].T + wave

    trace = recorded(forward, tmp_path, X)
    dense, add = trace.calls[1:3]
    stored, _ = trace.prepared.segment(dense.origins["weight"], ())
    assert stored.op.settings["name"] == "model.layers.0.kernel"
    steps = trace.prepared.segment(add.origins["operand"], ())
    assert [call.name for call in steps] == ["arange", "mul", "cos"]
    assert all("wave = " in linecache.getline(*call.line) for call in steps)


def test_what_a_function_refers_to_is_left_as_it_was():
    weights, cache = {"table": TABLE}, {}

    def forward(x):
        cache.setdefault("ramp", np.arange(6.0))
        return tanh(x + cache["ramp"]) @ weights["table"].T

    assert_matches(paritylab.diff(forward, forward, X))
    assert weights["table"] is TABLE and type(cache["ramp"]) is np.ndarray
    assert isinstance(tanh, np.ufunc) and np is __import__("numpy")


def test_an_array_that_a_function_writes_to_is_restored():
    def streaming(factor):
        def forward(x):
            past[1:] += np.tanh(x[0] * factor)
            return past.cumsum(0)

        past = np.ones((5, 6), np.float32)
        return forward, past

    (a, past_a), (b, past_b) = streaming(2), streaming(3)
    assert_matches(paritylab.diff(a, a, X))
    assert paritylab.diff(a, b, X).verdict == "diverged"
    assert (past_a == 1).all() and (past_b == 1).all()


def test_code_that_refuses_a_subclass_is_still_compared_by_its_marks():
    def strict(factor):
        def forward(x):
            assert type(x) is np.ndarray
            return paritylab.mark("first", np.exp(x) * factor) + 1

        return forward

    assert_matches(paritylab.diff(strict(2), strict(2), X))
    assert [fault.layer for fault in paritylab.diff(strict(2), strict(3), X).faults] == ["first"]


def test_a_loop_that_is_too_long_to_follow_is_judged_by_its_result(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "_MOST_CALLS", 20)

    def forward(x):
        return np.array([element * 2 for element in x.ravel()])

    assert len(recorded(forward, tmp_path, X).calls) == 3
    assert_matches(paritylab.diff(forward, lambda x: 2 * x.ravel(), X))
