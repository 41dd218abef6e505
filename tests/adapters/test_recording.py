"""What a recording holds besides its graph: lines, work on constants, and results of any type."""

import functools
import linecache

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal

import paritylab
from paritylab.core.sources import is_model_code, is_users
from paritylab.ops import evaluate
from paritylab.registry import adapter_for
from paritylab.traces.reader import read_trace
from paritylab.traces.writer import write_trace
from shared_models.causes import Apply
from shared_models.described import assert_reproduced, opaque, recorded
from shared_models.plain import assert_matches, located, noise, twins

X = noise(3, 4)


def text(line):
    return linecache.getline(*line).strip()


def halved(x):
    return x / 2


class Decay(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rates", torch.linspace(0.1, 1, 4))
        self.experts = nn.Parameter(torch.randn(5, 4, 4))
        self.out = nn.Linear(4, 2)

    def forward(self, x):
        decay = self.rates.neg().exp()
        x = halved(x * decay)
        return self.out(x @ self.experts[1])


def test_an_op_has_its_own_line_and_the_lines_that_led_to_it(tmp_path):
    trace = recorded(nn.Sequential(Decay()), tmp_path, X)
    division = trace.producer["0.div"]
    assert text(division.line) == "return x / 2"
    assert list(map(text, division.callers)) == ["x = halved(x * decay)"]
    layer = trace.producer["0.out.linear"]
    assert text(layer.line).startswith("return self.out(")
    assert text(layer.source).startswith("self.out = ")
    write_trace(trace, tmp_path / "saved.safetensors")
    assert (
        read_trace(tmp_path / "saved.safetensors", tmp_path)[0].producer["0.div"].line.line
        == division.line.line
    )


def test_a_weight_leads_back_to_the_buffer_that_it_was_computed_from(tmp_path):
    trace = recorded(nn.Sequential(Decay()), tmp_path, X)
    product, prepared = trace.producer["0.mul"], trace.prepared
    stored, *steps = prepared.segment(product.origins["operand"], ())
    assert stored.op.settings["name"] == "0.rates" and "register_buffer" in text(stored.line)
    assert all(text(call.line).startswith("decay = ") for call in steps)
    table = prepared.load(stored.name)
    for call in steps:
        (table,) = evaluate(call.op, [table])
    np.testing.assert_allclose(table, product.op.weights["operand"], rtol=1e-6)
    assert trace.producer["0.out.linear"].origins == {
        "weight": "0.out.weight",
        "bias": "0.out.bias",
    }


def test_a_weight_that_is_only_sliced_is_recorded_whole(tmp_path):
    model = Decay()
    prepared = recorded(model, tmp_path, X).prepared
    np.testing.assert_array_equal(prepared.load("experts"), model.experts.detach())


def test_a_weight_in_a_loop_is_stored_once(tmp_path):
    layer = nn.Linear(4, 4)
    first, second = recorded(lambda x: layer(layer(x)), tmp_path, X).of_kind("dense")
    assert first.op.weights["weight"] is second.op.weights["weight"]


def test_a_framework_is_not_model_code_wherever_it_is_installed(tmp_path):
    (tmp_path / "vendor/keras-3.0.dist-info").mkdir(parents=True)
    assert not is_model_code(str(tmp_path / "vendor/keras/src/layers.py"))
    assert not is_model_code(torch.nn.modules.linear.__file__)
    assert is_users(str(tmp_path / "ports/keras/model.py"))
    library = str(tmp_path / "site-packages/zoo/model.py")
    assert is_model_code(library) and not is_users(library)


class Result:
    def __init__(self, scores):
        self.scores, self.note = scores, "done"


RESULTS = {
    "distribution": lambda y: Independent(Normal(0.0, y.exp()), 1),
    "categorical": lambda y: Categorical(logits=y),
    "list": lambda y: y.tolist(),
    "number": lambda y: y.square().sum().item(),
    "ndarray": lambda y: np.tanh(y.numpy()),
    "object": Result,
}


@pytest.mark.parametrize("wrap", RESULTS.values(), ids=RESULTS)
def test_an_output_that_is_not_a_tensor_is_compared(wrap):
    def model(change):
        return Apply(lambda x: (wrap(change(x.sin())), x.cos()))

    assert_matches(paritylab.diff(model(lambda y: y * 2), model(lambda y: y + y), X))
    assert paritylab.diff(model(lambda y: y * 2), model(lambda y: y * 3), X).verdict == "diverged"


def test_what_holds_no_numbers_is_listed(tmp_path):
    class KeyCache(Result):
        pass

    trace = recorded(Apply(lambda x: {"a": Result(x), "b": KeyCache(x), "c": None}), tmp_path, X)
    assert [call.op.settings["name"] for call in trace.of_kind("output")] == ["a.scores"]
    assert trace.unread == {"a.note": "str", "b": "KeyCache"}


class Rolling(nn.Module):
    """Writes its input into a buffer through a view, and reads the buffer."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)
        self.register_buffer("memory", torch.ones(5, 4))

    def forward(self, x):
        self.memory[1:4].copy_(self.first(x))
        return self.last(self.memory)


def test_a_value_is_followed_through_a_view_of_a_buffer(tmp_path):
    a, b = twins(Rolling())
    before = a.memory.clone()
    trace = recorded(a, tmp_path, X)
    assert opaque(trace) == [] and "first.linear" in {
        c.name for c in trace.segment("last.linear", ())
    }
    assert_reproduced(trace)
    b.first.bias.data += 1
    assert located(paritylab.diff(a, b, X)) == ["first"]
    assert torch.equal(a.memory, before) and torch.equal(b.memory, before)


def test_a_complex_factor_is_compared():
    a, b = Apply(lambda x: x * (1 + 2j)), Apply(lambda x: x * (1 - 2j))
    assert_matches(paritylab.diff(a, a, X))
    assert paritylab.diff(a, b, X).verdict == "diverged"


def bare(function):
    return lambda *args: function(*args)


@pytest.mark.parametrize(
    "decorate",
    [torch.inference_mode(), bare, functools.partial, lambda f: functools.wraps(f)(bare(f))],
)
def test_a_decorated_function_shows_the_layers_that_it_calls(decorate):
    a, b = twins(Decay())
    b.out.bias.data += 1
    function = decorate(lambda x: b(x))
    assert adapter_for(function).name == "torch"
    assert [fault.layer_b for fault in paritylab.diff(a, function, X).faults] == ["out"]


def sine_for_cosine(graph, _):
    for node in graph.graph.nodes:
        if node.target == "cos":
            node.target = "sin"
    graph.recompile()
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("how", ["module", "in place", "function"])
def test_a_part_that_is_compiled_wrongly_is_named(how):
    def compiled(backend):
        torch.compiler.reset()
        model = twins(a)[1]
        if how == "in place":
            model.compile(backend=backend)
            return model
        return torch.compile(model if how == "module" else lambda x: model(x), backend=backend)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(
                [nn.Linear(4, 4), nn.Sequential(nn.Tanh(), Apply(lambda x: x.cos()))]
            )

        def forward(self, x):
            return self.blocks[1](self.blocks[0](x))

    a = twins(Model())[0]
    assert_matches(paritylab.diff(a, compiled("eager"), X))
    (fault,) = paritylab.diff(a, compiled(sine_for_cosine), X).faults
    assert (fault.cause, fault.layer_b) == ("compiled", "blocks.1.1")
