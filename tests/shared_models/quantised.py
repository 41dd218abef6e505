"""Small quantised ONNX graphs that are written by hand, and their float references."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.helper import make_node
from torch import nn

RNG = np.random.default_rng(0)
X = RNG.standard_normal((24, 64), np.float32)
FIRST, SECOND = (RNG.standard_normal(shape, np.float32) / 8 for shape in ((64, 64), (16, 64)))
FIRST *= RNG.uniform(0.5, 2, (64, 1)).astype(np.float32)
BIAS = RNG.standard_normal(64, np.float32)


def reference(activation=None, first=FIRST):
    model = nn.Sequential()
    model.fc1, model.act = nn.Linear(64, 64), activation or nn.ReLU()
    model.fc2 = nn.Linear(64, 16, bias=False)
    model.load_state_dict(
        {
            "fc1.weight": torch.tensor(first),
            "fc1.bias": torch.tensor(BIAS),
            "fc2.weight": torch.tensor(SECOND),
        }
    )
    return model


def graph(nodes, constants, x=X):
    """From "x" to "y"."""
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    body = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", kind, ["N", *x.shape[1:]])],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(body, opset_imports=versions, ir_version=10)


def scales(weight, top=63):
    """One for each row. Seven bits do not saturate on any processor."""
    return np.abs(weight).max(1, keepdims=True) / top


def rounded(weight=FIRST, top=63):
    return np.rint(weight / scales(weight, top))


def dynamic(codes=None, scale=None, zero=0, bias=BIAS, second=SECOND):
    """The reference with int8 weights, and activations that are quantised as it runs."""
    first = rounded() if codes is None else codes, scales(FIRST) if scale is None else scale
    constants = {"bias": bias, "zero1": np.full(64, zero, np.int8), "zero2": np.zeros(16, np.int8)}
    for at, (integers, step) in enumerate([first, (rounded(second), scales(second))], 1):
        constants |= {f"w{at}": integers.T.astype(np.int8), f"s{at}": step.ravel().astype("f4")}
    product = {"op_type": "DynamicQuantizeMatMul", "domain": "com.microsoft"}
    nodes = [
        make_node(inputs=["x", "w1", "s1", "zero1", "bias"], outputs=["h"], name="fc1", **product),
        make_node("Relu", ["h"], ["a"], "act"),
        make_node(inputs=["a", "w2", "s2", "zero2"], outputs=["y"], name="fc2", **product),
    ]
    return graph(nodes, constants)


def static(top=8.0, read_zero=0, bias=BIAS):
    """The reference in QDQ form with uint8 activations, whose range from 0 to `top` is its ReLU."""
    step = np.float32(4 / 127)
    sums = step * scales(FIRST).ravel()
    constants = {"sx": step, "zx": np.uint8(128), "sa": np.float32(top / 255), "za": np.uint8(0)}
    constants |= {
        "w1": rounded().astype(np.int8),
        "s1": scales(FIRST).ravel(),
        "read": np.uint8(read_zero),
    }
    constants |= {"b": np.rint(bias / sums).astype(np.int32), "sb": sums, "w2": SECOND.T}
    nodes = [
        make_node("QuantizeLinear", ["x", "sx", "zx"], ["xq"]),
        make_node("DequantizeLinear", ["xq", "sx", "zx"], ["xf"]),
        make_node("DequantizeLinear", ["w1", "s1", "z1"], ["wf"], axis=0),
        make_node("DequantizeLinear", ["b", "sb"], ["bf"], axis=0),
        make_node("Gemm", ["xf", "wf", "bf"], ["h"], "fc1", transB=1),
        make_node("QuantizeLinear", ["h", "sa", "za"], ["hq"]),
        make_node("DequantizeLinear", ["hq", "sa", "read"], ["a"]),
        make_node("MatMul", ["a", "w2"], ["y"], "fc2"),
    ]
    return graph(nodes, constants | {"z1": np.zeros(64, np.int8)})


def found(report):
    """Each fault's layer, and its mistake or else its cause."""
    assert all(fault.confirmed for fault in report.faults)
    return [(f.layer, f.b if f.cause == "quantisation" else f.cause) for f in report.faults]
