"""Each description of an ONNX node, and each printed fix, against ONNX Runtime."""

import ast
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import paritylab
from paritylab.core.errors import ParityError
from paritylab_adapters.onnx.side import wrap
from shared_models.adapters import assert_ops_reproduce, faults, record

RNG = np.random.default_rng(0)
CONTRIB = {"domain": "com.microsoft"}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


class Fixed:
    """Marks an input as an initializer."""

    def __init__(self, array):
        self.array = np.asarray(array)


def one_node(kind, *inputs, outputs=("y",), opset=21, **attributes):
    """A model of one node, and its inputs. None leaves an optional input out."""
    names = ["" if each is None else f"in{at}" for at, each in enumerate(inputs)]
    fed = {name: x for name, x in zip(names, inputs) if isinstance(x, np.ndarray)}
    graph = helper.make_graph(
        [helper.make_node(kind, names, outputs, "node", **attributes)],
        "model",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [
            numpy_helper.from_array(x.array, n)
            for n, x in zip(names, inputs)
            if isinstance(x, Fixed)
        ],
    )
    versions = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=10), fed


def run(model, fed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, fed)


def weights(*shapes):
    return [Fixed(normal(*np.atleast_1d(shape)) / 3) for shape in shapes]


X, IMAGE, IDS = normal(2, 3, 8), normal(1, 2, 4, 5), np.int32([[1, 4, 0], [2, 2, 3]])
WHOLE, TRUTH, PLACES = ints(-7, -1, 4, 9), X > 0, RNG.integers(0, 3, (2, 2, 8))
MASK, STATE, SIZES = np.int32([[1, 1, 1], [1, 1, 0]]), normal(1, 3, 4), Fixed(ints(1, 2, 7, 9))
SCALES = Fixed(np.float32([1, 1, 2, 3]))
NODES = [
    *(
        one_node(k, X / 4)
        for k in ["Acos", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan", "Reciprocal"]
    ),
    *(
        one_node(k, X * 3)
        for k in ["Ceil", "Floor", "Round", "Sign", "IsNaN", "IsInf", "ThresholdedRelu"]
    ),
    *(one_node(k, X, X[0]) for k in ["Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"]),
    *(one_node(k, TRUTH, TRUTH[0]) for k in ("And", "Or", "Xor")),
    *(one_node(k, WHOLE, Fixed(ints(2))) for k in ["Div", "Mod", "BitwiseAnd", "BitwiseXor"]),
    *(one_node(k, X, X[0], X[1]) for k in ("Sum", "Max", "Min")),
    *(one_node(f"Reduce{k}", X, Fixed(ints(1))) for k in ("L1", "L2", "Prod", "LogSumExp")),
    one_node("Not", TRUTH),
    one_node("Mod", WHOLE, Fixed(ints(2)), fmod=1),
    one_node("Where", TRUTH, X, Fixed(np.float32(-9))),
    one_node("Cast", X * 3, to=onnx.TensorProto.INT32),
    one_node("ArgMax", X, axis=-1, keepdims=0),
    one_node("ArgMin", X),
    one_node("TopK", X, Fixed(ints(3)), outputs=("y", "at")),
    one_node("CumSum", X, Fixed(np.int64(1)), exclusive=1, reverse=1),
    one_node("Einsum", X, Fixed(X[0]), equation="btc,uc->btu"),
    one_node("Expand", X[:, :1], Fixed(ints(2, 3, 8))),
    one_node("Tile", X, Fixed(ints(1, 2, 2))),
    one_node("Trilu", X, Fixed(np.int64(1)), upper=0),
    one_node("Gather", X, ints(2, -1), axis=1),
    one_node("Gather", X[0], Fixed(ints(2, 0))),
    one_node("GatherElements", X, PLACES, axis=1),
    one_node("GatherND", X, Fixed([[0, 1], [1, 2]])),
    one_node("ScatterElements", X, PLACES, X[:, :2], axis=1, reduction="add"),
    one_node("ScatterND", X, Fixed([[0, 1], [1, 2]]), X[0, :2]),
    one_node("OneHot", ints(0, 2), Fixed(np.int64(4)), Fixed(ints(0, 1))),
    one_node("LpNormalization", X),
    one_node("Gemm", X[0], *weights((8, 4), 4), alpha=0.5, beta=2.0),
    one_node("Gemm", X[0], X[1], transB=1),
    one_node("Resize", IMAGE, None, None, SIZES, mode="linear"),
    one_node("Resize", IMAGE, Fixed(np.float32([])), Fixed(np.float32([])), SIZES, mode="cubic"),
    one_node("Resize", IMAGE, None, Fixed(np.float32([2, 1.5])), axes=[2, 3], mode="linear"),
    one_node("Resize", IMAGE, None, SCALES),
    one_node("Resize", IMAGE, SCALES, mode="linear", opset=10),
    one_node("Upsample", IMAGE, SCALES, opset=9),
    one_node(
        "LSTM",
        X,
        *weights((2, 16, 8), (2, 16, 4), (2, 32)),
        outputs=("y", "h", "c"),
        hidden_size=4,
        direction="bidirectional",
    ),
    one_node(
        "LSTM",
        X,
        *weights((1, 16, 8), (1, 16, 4)),
        None,
        None,
        0 * STATE,
        STATE,
        outputs=("", "h"),
        hidden_size=4,
    ),
    one_node(
        "GRU", X, *weights((1, 12, 8), (1, 12, 4), (1, 24)), hidden_size=4, linear_before_reset=1
    ),
    one_node(
        "GRU",
        X,
        *weights((1, 12, 8), (1, 12, 4), (1, 24)),
        None,
        STATE,
        hidden_size=4,
        direction="reverse",
    ),
    one_node("RNN", X, *weights((1, 4, 8), (1, 4, 4)), hidden_size=4, activations=["Relu"]),
    one_node("Attention", IMAGE, IMAGE / 2, -IMAGE, is_causal=1, opset=23),
    one_node("Attention", X, *weights((8, 24), 24), MASK, num_heads=2, **CONTRIB),
    one_node("Attention", X, *weights((8, 24), 24), num_heads=4, unidirectional=1, **CONTRIB),
    one_node("BiasGelu", X, *weights(8), **CONTRIB),
    one_node("FastGelu", X, *weights(8), **CONTRIB),
    one_node("FastGelu", X, **CONTRIB),
    one_node("QuickGelu", X, **CONTRIB),
    one_node("FusedMatMul", X, *weights((8, 4)), alpha=0.25, **CONTRIB),
    one_node(
        "FusedGemm",
        X[0],
        *weights((8, 4), 4),
        activation="LeakyRelu",
        activation_alpha=0.2,
        **CONTRIB,
    ),
    one_node(
        "FusedConv",
        IMAGE,
        *weights((3, 2, 2, 2), 3),
        activation="Clip",
        activation_params=[0.0, 0.5],
        **CONTRIB,
    ),
    one_node(
        "SkipLayerNormalization",
        X,
        -2 * X[::-1],
        *weights(8, 8, 8),
        outputs=("y", "", "", "sum"),
        **CONTRIB,
    ),
    one_node("SkipSimplifiedLayerNormalization", X, X / 2, *weights(8), epsilon=0.1, **CONTRIB),
    one_node(
        "EmbedLayerNormalization",
        IDS,
        IDS % 2,
        *weights((5, 8), (6, 8), (2, 8), 8, 8),
        MASK,
        outputs=("y", "lengths"),
        **CONTRIB,
    ),
]


@pytest.mark.parametrize(("model", "fed"), NODES, ids=[m.graph.node[0].op_type for m, _ in NODES])
def test_a_node_is_described_as_it_computes(model, fed, tmp_path):
    trace = record(model, tmp_path, *fed.values())
    assert [call.name for call in trace.of_kind("opaque") if call.inputs] == []
    assert_ops_reproduce(trace)
    for call, expected in zip(trace.of_kind("output"), run(model, fed), strict=True):
        np.testing.assert_allclose(trace.load(call.outputs[0]), expected, 1e-4, 1e-5)


def test_a_node_that_cannot_be_described_is_opaque_and_keeps_its_attributes(tmp_path):
    model, _ = one_node("LRN", IMAGE, size=3, alpha=0.1)
    (call,) = record(model, tmp_path, IMAGE).of_kind("opaque")
    assert call.op.settings.items() >= {"type": "lrn", "size": 3, "alpha": 0.1}.items()


def test_a_dynamic_axis_has_no_size():
    model, _ = one_node("Relu", X)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = -1
    assert wrap(model).profile().inputs[0].shape == (None, None, 8)


def test_a_bidirectional_lstm_matches_its_export(tmp_path):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)
            self.head = nn.Linear(8, 3)

        def forward(self, x):
            return self.head(self.rnn(x)[0])

    model, path = Tagger().eval(), tmp_path / "model.onnx"
    with pytest.warns((UserWarning, DeprecationWarning)):
        torch.onnx.export(model, (torch.tensor(X),), path, dynamo=False)
    assert paritylab.diff(model, path, X).verdict == "match"
    nn.init.zeros_(model.rnn.bias_hh_l1)
    assert [fault.layer for fault in paritylab.diff(model, path, X).faults] == ["rnn"]


def _convolution(**settings):
    layer = nn.Conv2d(2, 3, 3, bias=False, **settings)
    layer.weight.data = torch.tensor(KERNEL.array)
    return layer


KERNEL, LARGER, UNIT = *weights((3, 2, 3, 3)), normal(2, 2, 8, 8), Fixed(np.ones(8, np.float32))
POOL = {"kernel_shape": [3, 3], "strides": [2, 2]}
MISTAKES = [
    (nn.Upsample(scale_factor=(2, 3)), "Resize", [None, SCALES], {"mode": "linear"}),
    (
        nn.Upsample((7, 9), mode="nearest-exact"),
        "Resize",
        [None, None, Fixed(ints(2, 2, 7, 9))],
        {"mode": "linear"},
    ),
    (
        nn.Upsample(scale_factor=(2, 3), mode="bicubic"),
        "Resize",
        [None, SCALES],
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ),
    (
        nn.Upsample(scale_factor=(2, 3), mode="bilinear", align_corners=True),
        "Resize",
        [None, SCALES],
        {"mode": "linear"},
    ),
    (
        _convolution(padding=1, stride=2),
        "Conv",
        [KERNEL],
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    ),
    (_convolution(padding=2, dilation=2), "Conv", [KERNEL], {"pads": [1] * 4}),
    (_convolution(stride=2), "Conv", [KERNEL], {}),
    (nn.MaxPool2d(3, 2, ceil_mode=True), "MaxPool", [], POOL),
    (nn.AvgPool2d(3, 2, 1), "AveragePool", [], {**POOL, "pads": [1] * 4}),
    (nn.LayerNorm(8, 0.01, bias=False), "LayerNormalization", [UNIT], {}),
    (nn.Softmax(1), "Softmax", [], {}),
    (nn.LogSoftmax(-1), "Softmax", [], {}),
    *(
        (layer, "Abs", [], {})
        for layer in (
            nn.GELU("tanh"),
            nn.LeakyReLU(0.3),
            nn.Hardsigmoid(),
            nn.Hardswish(),
            nn.ELU(0.5),
            nn.Mish(),
            nn.Softsign(),
        )
    ),
]


@pytest.mark.parametrize(
    ("layer", "kind", "inputs", "attributes"), MISTAKES, ids=[repr(each[0]) for each in MISTAKES]
)
def test_a_printed_fix_makes_the_node_match(layer, kind, inputs, attributes):
    reference = nn.Sequential(layer).eval()
    (fault,) = paritylab.diff(
        reference, one_node(kind, LARGER, *inputs, **attributes)[0], LARGER
    ).faults
    call = ast.parse(re.match(r"\w+(\(.*?\))?", fault.fix)[0], mode="eval").body
    written = {each.arg: ast.literal_eval(each.value) for each in getattr(call, "keywords", [])}
    name = getattr(call, "func", call).id
    fixed, _ = one_node(name, LARGER, *inputs, **(attributes if name == kind else {}) | written)
    onnx.checker.check_node(fixed.graph.node[0])
    assert faults(paritylab.diff(reference, fixed, LARGER)) == []


def test_a_damaged_model_is_refused_with_the_part_that_is_wrong(tmp_path):
    whole, _ = one_node("Conv", LARGER, KERNEL)
    short, lacking = onnx.ModelProto(), onnx.ModelProto()
    short.CopyFrom(whole)
    short.graph.initializer[0].raw_data = bytes(12)
    lacking.CopyFrom(whole)
    del lacking.graph.initializer[:]
    files = {
        "Cannot read .* cut short": whole.SerializeToString()[:-60],
        "tensor 'in1' is damaged": short.SerializeToString(),
        "uses 'in1', which nothing in it makes": lacking.SerializeToString(),
    }
    for message, content in files.items():
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(ParityError, match=message):
            paritylab.diff(_convolution(), tmp_path / "model.onnx", LARGER)
