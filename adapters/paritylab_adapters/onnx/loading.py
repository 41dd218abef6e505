"""Open an .onnx file."""

from pathlib import Path
from typing import Any

import onnx
from onnx import external_data_helper as external

from paritylab.core.errors import ParityError
from paritylab.sides.base import Setup
from paritylab_adapters.onnx.graph import external_tensors
from paritylab_adapters.onnx.side import OnnxSide


def load(text: str, setup: Setup) -> OnnxSide:
    return OnnxSide(read_model(Path(text)), Path(text))


def read_model(path: Path) -> Any:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        for tensor in external_tensors(model):
            _load_data(tensor, path)
    except ParityError:
        raise
    except Exception as error:  # protobuf's, the checker's and the system's
        raise ParityError(
            f"Cannot read {path} as an ONNX model ({error}). It may have been cut short, or be "
            "another kind of file: export or download it again."
        ) from None
    return model


def _load_data(tensor: Any, model_file: Path) -> None:
    entry = next(entry for entry in tensor.external_data if entry.key == "location")
    file = (model_file.parent / entry.value).resolve()
    # In the hub's cache, the model and its data are both links into one other folder.
    folders = model_file.parent.resolve(), model_file.resolve().parent
    if not any(map(file.is_relative_to, folders)):
        raise ParityError(
            f"{model_file} keeps weights in '{entry.value}', outside its own folder. "
            "Save it with its external data beside it."
        )
    if not file.is_file():
        raise ParityError(
            f"{model_file} keeps weights in '{entry.value}', which is missing. Put that beside it."
        )
    entry.value = file.name
    external.load_external_data_for_tensor(tensor, str(file.parent))
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
