"""Each written test must fail now, and pass once its fault is fixed, whatever else is wrong."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import paritylab

X = np.random.default_rng(0).standard_normal((2, 6, 8), np.float32)
IMAGE = np.random.default_rng(1).standard_normal((2, 3, 8, 8), np.float32)

TORCH = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(8, eps={eps}), nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x, *, gain, shift):
        y = self.down({activation}(self.up(self.norm(x)))) * gain + shift
        return {{"y": {skip} y, "gain": gain}}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.block, self.last = nn.Linear(8, 8), Block(), nn.LayerNorm(8, eps={last})

    def forward(self, x):
        return self.last(self.block(self.first(x), gain=0.5, shift=torch.ones(8))["y"])

def model():
    torch.manual_seed({seed})
    return Model().eval()
"""
RIGHT = {"eps": 1e-5, "activation": "torch.tanh", "skip": "x +", "last": 1e-5, "seed": 0}

KERAS = """
import keras
from keras import layers

def model():
    x = image = keras.Input((8, 8, 3))
    x = layers.Conv2D(4, 1, name="stem.first")(x)
    {pad}
    x = skip = layers.Conv2D(4, 3, 2, "{padding}", name="conv")(x)
    {relu}
    x = layers.Conv2D(4, 1, name="last")(x)
    x = layers.BatchNormalization(epsilon={eps}, name="norm")(x)
    return keras.Model(image, x)
"""
KERAS_RIGHT = {
    "pad": "x = layers.ZeroPadding2D(1, name='pad')(x)",
    "padding": "valid",
    "relu": "x = layers.ReLU(name='relu')(x)",
    "eps": 1e-5,
}

OTHERS = {
    "mlx": """
from mlx import nn
def model():
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8, {eps}), nn.Linear(8, 4))
""",
    "nnx": """
from flax import nnx
def model():
    rngs = nnx.Rngs(0)
    norm = nnx.LayerNorm(8, epsilon={eps}, rngs=rngs)
    return nnx.Sequential(nnx.Linear(8, 8, rngs=rngs), norm, nnx.Linear(8, 4, rngs=rngs))
""",
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, template, **values):
    Path(f"{name}.py").write_text(template.format(**values))
    return f"{name}.py:model"


def passes(test):
    names = runpy.run_path(test)
    (function,) = (each for name, each in names.items() if name.startswith("test_"))
    with pytest.MonkeyPatch.context() as patch:
        made = inspect.unwrap(names["port"])(patch)
        try:
            function(next(made) if inspect.isgenerator(made) else made)
        except AssertionError:
            return False
    return True


def selected(test):
    return re.search(r"part = select\(port, (.*)\)", Path(test).read_text())[1]


def convolutions():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 3, 2, 1), nn.ReLU(), nn.Conv2d(4, 4, 1)
    return nn.Sequential(*layers, nn.BatchNorm2d(4)).eval()


@pytest.mark.parametrize(
    ("mistake", "module", "recorded"),
    [
        ({"eps": 0.1}, "block.norm", False),
        ({"activation": ""}, "block", False),
        ({"activation": ""}, "block", True),
        ({"skip": ""}, "block", False),
    ],
)
def test_a_torch_module_is_tested_alone(mistake, module, recorded):
    a = written("reference", TORCH, **RIGHT)
    if recorded:  # then B is the side that runs again
        paritylab.record(a, X, a := "reference.safetensors")
    b = written("port", TORCH, **RIGHT | mistake | {"last": 0.5})
    first, second = (fault.repro for fault in paritylab.diff(a, b, X, repro="out").faults)
    assert (selected(first), selected(second)) == (repr(module), "'last'")
    assert not passes(first) and not passes(second)
    written("port", TORCH, **RIGHT | {"last": 0.5})
    assert passes(first) and not passes(second)


@pytest.mark.parametrize("mistake", [{"pad": "", "padding": "same"}, {"relu": ""}])
def test_a_keras_span_passes_once_it_has_the_layer_that_it_lacked(mistake):
    b = written("port", KERAS, **KERAS_RIGHT | mistake | {"eps": 0.5})
    report = paritylab.diff(convolutions(), b, IMAGE, copy_weights=True, repro="out")
    first, second = (fault.repro for fault in report.faults)
    assert not passes(first) and not passes(second)
    written("port", KERAS, **KERAS_RIGHT | {"eps": 0.5})
    assert passes(first) and not passes(second)


@pytest.mark.parametrize("framework", OTHERS)
def test_a_module_of_mlx_or_nnx_is_tested_alone(framework):
    nn = torch.nn
    a = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 4))
    b = written("port", OTHERS[framework], eps=0.1)
    (fault,) = paritylab.diff(a, b, X, copy_weights=True, repro="out").faults
    assert selected(fault.repro) == "'layers.1'" and not passes(fault.repro)
    written("port", OTHERS[framework], eps=1e-5)
    assert passes(fault.repro)


@pytest.mark.parametrize("fill", [0, 1e9])
def test_a_function_is_tested_whole_even_beside_huge_values(fill):
    code = "import numpy as np\ndef model(x):\n    return np.where(x > 1, {fill}, np.tanh(x * {factor}))"
    a, b = (
        written("reference", code, factor=2, fill=fill),
        written("port", code, factor=3, fill=fill),
    )
    (fault,) = paritylab.diff(a, b, X, repro="out").faults
    assert not passes(fault.repro)
    written("port", code, factor=2, fill=fill)
    assert passes(fault.repro)


def test_an_onnx_span_is_also_a_model_of_its_own():
    def save(slope):
        nodes = [
            helper.make_node("MatMul", ["x", "w"], ["product"]),
            helper.make_node("LeakyRelu", ["product"], ["leaky"], alpha=slope),
            helper.make_node("Tanh", ["leaky"], ["y"]),
        ]
        x, y = (helper.make_tensor_value_info(name, 1, X.shape) for name in "xy")
        weight = numpy_helper.from_array(a[0].weight.detach().numpy().T, "w")
        graph = helper.make_graph(nodes, "port", [x], [y], [weight])
        opsets = [helper.make_opsetid("", 18)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), "port.onnx")

    nn = torch.nn
    a = nn.Sequential(nn.Linear(8, 8, bias=False), nn.LeakyReLU(0.2), nn.Tanh())
    save(0.01)
    (fault,) = paritylab.diff(a, "port.onnx", X, repro="out").faults
    (span,) = map(onnx.load, Path("out").glob("*.onnx"))
    onnx.checker.check_model(span)
    assert [node.op_type for node in span.graph.node] == ["LeakyRelu"]
    assert not passes(fault.repro)
    save(0.2)
    assert passes(fault.repro)


def test_a_built_in_model_passes_without_its_injection():
    options = {"model": "resnet18", "shape": (1, 3, 32, 32), "repro": "out"}
    (fault,) = paritylab.diff("numpy", "numpy", inject="norm-eps@bn1=0.1", **options).faults
    assert not passes(fault.repro)
    test = Path(fault.repro)
    test.write_text(re.sub(r"inject = .*", "inject = []", test.read_text()))
    assert passes(fault.repro)


def test_a_live_port_is_left_to_a_fixture_and_its_names_stay_text():
    def model(eps):
        layers = torch.nn.Sequential()
        layers.add_module("'\"\n)import os", torch.nn.LayerNorm(8, eps))
        return layers

    (fault,) = paritylab.diff(model(1e-5), model(0.1), X, repro="out").faults
    assert "conftest.py" in Path(fault.repro).read_text()
    test = runpy.run_path(fault.repro)["test_import_os"]
    test(model(1e-5))
    with pytest.raises(AssertionError):
        test(model(0.1))


def test_a_quantised_port_gets_a_test_only_for_a_fault_that_stands_out():
    code = """
import mlx.core as mx
from mlx import nn
def model():
    mx.random.seed(0)
    layers = nn.Sequential(nn.Linear(64, 64), nn.LeakyReLU({slope}), nn.Linear(64, 8))
    return {quantise} layers
"""
    quantise = "nn.quantize(layers, bits=8) or"
    x = np.random.default_rng(0).standard_normal((8, 64), np.float32)
    a = written("reference", code, slope=0.1, quantise="")
    report = paritylab.diff(
        a, written("port", code, slope=0.101, quantise=quantise), x, repro="out"
    )
    assert [fault.repro for fault in report.faults] == [""]
    assert "No test was written" in str(report)
    b = written("port", code, slope=0.9, quantise=quantise)
    (fault,) = paritylab.diff(a, b, x, repro="out").faults
    assert not passes(fault.repro)
    written("port", code, slope=0.1, quantise=quantise)
    assert passes(fault.repro)


def test_a_port_that_is_wrong_only_when_compiled_is_tested_whole():
    code = """
import jax
def model():
    return jax.jit(lambda x: x * ({traced} if isinstance(x, jax.core.Tracer) else 2))
"""
    a, b = written("reference", code, traced=2), written("port", code, traced=3)
    (fault,) = paritylab.diff(a, b, X, repro="out").faults
    assert fault.cause == "compiled" and not passes(fault.repro)
    written("port", code, traced=2)
    assert passes(fault.repro)


def test_an_accepted_fault_gets_no_test():
    a, b = written("reference", TORCH, **RIGHT), written("port", TORCH, **RIGHT | {"last": 0.5})
    known = [{"layer": "last", "cause": "norm-eps", "reason": "known"}]
    assert paritylab.diff(a, b, X, accept=known, repro="out").verdict == "match"
    assert not Path("out").exists()


def test_what_cannot_be_reproduced_is_refused():
    model = convolutions()
    paritylab.record(model, IMAGE, "trace.safetensors")
    for b, options, message in [
        ("trace.safetensors", {"repro": "out"}, "cannot for trace.safetensors"),
        (model, {"repro": "trace.safetensors/out"}, "a file is in the way"),
        (model, {"repro": "out", "train": True}, "Leave out --train"),
    ]:
        with pytest.raises(paritylab.ParityError, match=message):
            paritylab.diff(model, b, IMAGE, **options)


@pytest.mark.slow
def test_the_commands_test_runs_quickly_in_pytest_without_paritylab():
    def run(*words):
        return subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)

    a, b = written("reference", TORCH, **RIGHT), written("port", TORCH, **RIGHT | {"eps": 0.1})
    printed = run("paritylab", "diff", "--a", a, "--b", b, "--shape", "2,8", "--repro", "out")
    assert "pytest out/test_block_norm.py" in printed.stdout
    Path("conftest.py").write_text("import sys\nsys.modules['paritylab'] = None\n")
    command = "pytest", "-p", "no:paritylab", "--durations=0", "-vv", "out"
    assert "1 failed" in run(*command).stdout
    written("port", TORCH, **RIGHT)
    output = run(*command).stdout
    assert "1 passed" in output
    assert sum(map(float, re.findall(r"([\d.]+)s (?:setup|call)", output))) < 1
