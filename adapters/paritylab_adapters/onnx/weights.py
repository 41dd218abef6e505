"""List, set and save an ONNX model's initializers. `paritylab.transfer` describes the interface."""

from collections.abc import Mapping
from pathlib import Path

from onnx import numpy_helper

from paritylab.core.arrays import Array, is_float
from paritylab.core.errors import ParityError
from paritylab_adapters.onnx.loading import read_model
from paritylab_adapters.onnx.side import OnnxSide

SUFFIX = ".onnx"
_TAKE_SETTINGS = (
    "Clip",
    "Pad",
    "Range",
    "Resize",
    "Upsample",
)  # as inputs, which look like weights
_LARGEST_FILE = 2**31 - 1


def read(side: OnnxSide) -> dict[str, Array]:
    graph = side.model.graph
    settings = {n for node in graph.node if node.op_type in _TAKE_SETTINGS for n in node.input[1:]}
    arrays = {
        t.name: side.graph.constants[t.name] for t in graph.initializer if t.name not in settings
    }
    return {name: array for name, array in arrays.items() if is_float(array.dtype) and array.ndim}


def learned(side: OnnxSide) -> set[str]:
    return set(read(side))


def write(side: OnnxSide, arrays: Mapping[str, Array]) -> None:
    for tensor in side.model.graph.initializer:
        if tensor.name in arrays:
            tensor.CopyFrom(numpy_helper.from_array(arrays[tensor.name], tensor.name))
    side.model_changed()


def save(side: OnnxSide, path: Path, momenta: Mapping[str, float]) -> None:
    """An exported graph is for inference, where `momenta` play no part."""
    if sum(array.nbytes for array in read(side).values()) > _LARGEST_FILE:
        raise ParityError("one ONNX file holds at most 2 GB. Export the model from its framework.")
    path.write_bytes(side.model.SerializeToString())


def load(side: OnnxSide, path: Path) -> OnnxSide:
    return OnnxSide(read_model(path), path, side.first_input)
