"""torch models against their exports, quantised by ONNX Runtime's own tools."""

import copy
import io
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from benchmarks.ports.quantised import models
from benchmarks.ports.quantised.pair import Arguments, Pair

# Full-range int8 weights saturate on processors without VNNI, where such a file really is wrong.
_INT8 = {"weight_type": QuantType.QInt8, "reduce_range": True}
_UINT8 = {"weight_type": QuantType.QUInt8, "activation_type": QuantType.QUInt8}
_OPERATORS = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
_FORMS: dict[str, tuple[str, dict[str, Any]]] = {
    "dynamic": ("dynamic", _INT8),
    "dynamic-uint8": ("dynamic", {"weight_type": QuantType.QUInt8}),
    "dynamic-by-channel": ("dynamic", {**_INT8, "per_channel": True}),
    "qdq": ("static", {**_INT8, "per_channel": True}),
    "qdq-uint8": ("static", _UINT8),
    "qdq-symmetric": ("static", {**_INT8, "extra_options": {"ActivationSymmetric": True}}),
    "qdq-int16": ("static", {**_INT8, "activation_type": QuantType.QUInt16}),
    "qdq-int4": ("static", {"weight_type": QuantType.QInt4, "per_channel": True}),
    "qoperator": ("static", {**_OPERATORS, **_INT8, "per_channel": True}),
    "qoperator-uint8": ("static", {**_OPERATORS, **_UINT8}),
    "nbits": ("blocks", {"block_size": 32, "is_symmetric": True}),
    "nbits-zero-points": ("blocks", {"block_size": 16, "is_symmetric": False}),
    "nbits-int8-compute": ("blocks", {"block_size": 32, "accuracy_level": 4}),
    "nbits-qdq": ("blocks", {"block_size": 32, "quant_format": QuantFormat.QDQ}),
}


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, model: str) -> None:
        self._feeds = ({"x": models.inputs(model, seed)} for seed in range(1, 9))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@cache
def _exported(model: str, slip: str) -> onnx.ModelProto:
    file, x = io.BytesIO(), torch.as_tensor(models.inputs(model, 0))
    torch.onnx.export(
        models.build(model, slip), (x,), file, input_names=["x"], dynamo=False, opset_version=20
    )
    return onnx.load_from_string(file.getvalue())


@cache
def _quantised(model: str, form: str, slip: str) -> onnx.ModelProto:
    (tool, options), source = _FORMS[form], copy.deepcopy(_exported(model, slip))
    if tool == "blocks":
        quantiser = MatMulNBitsQuantizer(source, **options)
        quantiser.process()
        return quantiser.model.model
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        if tool == "dynamic":
            quantization.quantize_dynamic(source, path, **options)
        else:
            quantization.quantize_static(source, path, _Calibration(model), **options)
        return onnx.load(path)


class _Layer:
    """One layer's tensors in a quantised file, to plant a bug in."""

    def __init__(self, port: onnx.ModelProto, source: onnx.ModelProto, layer: str) -> None:
        self.port, self.tensors = port, {each.name: each for each in port.graph.initializer}
        kinds = ("Conv", "Gemm", "MatMul")
        self.node = next(n for n in source.graph.node if n.name in [f"/{layer}/{k}" for k in kinds])
        self.name = self.node.input[1]
        tensor = next(each for each in source.graph.initializer if each.name == self.name)
        self.weight = numpy_helper.to_array(tensor)

    def __getitem__(self, part: str) -> np.ndarray:
        return numpy_helper.to_array(self.tensors[f"{self.name}_{part}"])

    def __setitem__(self, part: str, array: Any) -> None:
        new = np.asarray(array).astype(self[part].dtype).reshape(self[part].shape)
        self.tensors[f"{self.name}_{part}"].CopyFrom(
            numpy_helper.from_array(new, f"{self.name}_{part}")
        )

    def requantise(self, rounding: Callable[..., Any] = np.rint, other_axis: bool = False) -> None:
        axis = int((self.node.op_type == "MatMul") != other_axis)
        along = [-1 if each == axis else 1 for each in range(self.weight.ndim)]
        scale, zero = (self[part].reshape(along) for part in ("scale", "zero_point"))
        kind = np.iinfo(self["quantized"].dtype)
        self["quantized"] = np.clip(rounding(self.weight / scale) + zero, kind.min, kind.max)


def _rescale(factor: float, layer: _Layer) -> None:
    layer["scale"] = layer["scale"] * factor
    layer.requantise()


def _activation_zero_point(layer: _Layer) -> None:
    """Only the node that reads the layer's input gets another zero point."""
    nodes = layer.port.graph.node
    taken = next(node for node in nodes if node.name == layer.node.name).input[0]
    reader = next(node for node in nodes if taken in node.output)
    zero = numpy_helper.to_array(layer.tensors[reader.input[2]])
    layer.port.graph.initializer.append(
        numpy_helper.from_array(np.asarray(zero + zero.dtype.type(1)), "moved")
    )
    reader.input[2] = "moved"


def _set(part: str, change: Callable[[np.ndarray], Any], layer: _Layer) -> None:
    layer[part] = change(layer[part])


_BUGS: dict[str, Callable[[_Layer], None]] = {
    "zero-point": partial(_set, "zero_point", lambda zero: zero + 1),
    "truncation": partial(_Layer.requantise, rounding=np.trunc),
    "floor": partial(_Layer.requantise, rounding=np.floor),
    "scales-axis": partial(_Layer.requantise, other_axis=True),
    "scales-shifted": partial(_set, "scale", lambda scale: np.roll(scale, 1)),
    "scales-128": partial(_set, "scale", lambda scale: scale * 127 / 128),
    "signedness": partial(_set, "quantized", lambda codes: codes.view(np.uint8) ^ 128),
    "coarse": partial(_rescale, 4),
    "narrow": partial(_rescale, 0.125),
    "activation-zero-point": _activation_zero_point,
    "nibbles": partial(_set, "Q4", lambda packed: packed << 4 | packed >> 4),
    "block-scales": partial(_set, "scales", lambda s: s.reshape(96, -1).T),
    "block-zero-points": partial(_set, "zero_points", lambda packed: np.full_like(packed, 0x88)),
}
_PLANTED = {
    ("convnet", "conv2", "qdq"): "truncation scales-axis activation-zero-point",
    ("convnet", "conv1", "qdq-uint8"): "zero-point floor signedness",
    ("convnet", "depthwise", "qdq-uint8"): "activation-zero-point",
    ("convnet", "depthwise", "qoperator-uint8"): "zero-point truncation",
    ("convnet", "conv2", "qoperator"): "floor scales-axis",
    ("convnet", "head", "qoperator-uint8"): "zero-point truncation",
    ("convnet", "stem", "dynamic-uint8"): "zero-point floor coarse narrow",
    ("perceptron", "fc2", "dynamic-by-channel"): "zero-point truncation scales-axis scales-shifted coarse narrow",
    ("perceptron", "fc1", "qdq"): "truncation scales-shifted activation-zero-point",
    ("perceptron", "fc2", "nbits"): "nibbles block-scales",
    ("perceptron", "fc1", "nbits-zero-points"): "nibbles block-zero-points",
    ("encoder", "k", "dynamic"): "zero-point floor coarse scales-128",
    ("encoder", "down", "dynamic-uint8"): "signedness truncation narrow",
    ("encoder", "v", "qdq-uint8"): "zero-point floor",
    ("encoder", "up", "nbits-int8-compute"): "nibbles",
}  # fmt: skip
_CAUSES = {
    "activation": ("activation", "code"),
    "bias": ("bias",),
    "checkpoint": ("weights-differ",),
    "dilation": ("dilation",),
    "eps": ("norm-eps",),
    "transposed": ("weight-layout",),
}
_SLIPS = {
    ("convnet", "qdq"): {"activation": "act1", "eps": "conv1 bn1", "dilation": "conv2", "bias": "conv2"},
    ("convnet", "qoperator"): {"eps": "conv1 bn1", "transposed": "conv2", "checkpoint": "conv2"},
    ("perceptron", "dynamic"): {"activation": "act1", "bias": "fc2", "transposed": "fc2"},
    ("perceptron", "nbits"): {"activation": "act1", "transposed": "fc2", "checkpoint": "fc2"},
    ("encoder", "dynamic"): {"eps": "norm", "activation": "act", "checkpoint": "out"},
}  # fmt: skip


def _build(model: str, form: str, slip: str = "", layer: str = "", bug: str = "") -> Arguments:
    port = copy.deepcopy(_quantised(model, form, slip))
    if bug:
        _BUGS[bug](_Layer(port, _exported(model, ""), layer))
    return {"a": models.build(model), "b": port, "inputs": models.inputs(model, 0)}


def _pairs() -> Iterator[Pair]:
    for model in models.MODELS:
        for form, (tool, _) in _FORMS.items():
            if (model, tool) != ("convnet", "blocks"):
                yield Pair(f"onnx/{model}/{form}", partial(_build, model, form))
    for (model, layer, form), bugs in _PLANTED.items():
        for bug in bugs.split():
            build = partial(_build, model, form, layer=layer, bug=bug)
            yield Pair(f"onnx/{model}/{form}/{bug}@{layer}", build, (layer,), ("quantisation",))
    for (model, form), slips in _SLIPS.items():
        for slip, layers in slips.items():
            build = partial(_build, model, form, slip)
            yield Pair(f"onnx/{model}/{form}/{slip}", build, tuple(layers.split()), _CAUSES[slip])


PAIRS = list(_pairs())
