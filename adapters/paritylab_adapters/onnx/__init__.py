"""ONNX models, run by ONNX Runtime."""

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "onnx", __name__, modules=("onnx",), requires=("onnx", "onnxruntime"), suffixes=(".onnx",)
)
