"""ONNX models, run by ONNX Runtime."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "onnx", __name__, modules=("onnx",), requires=("onnx", "onnxruntime"), suffixes=(".onnx",)
)

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.onnx import fixes, loading, repro, resnet, side, weights

    PARTS = Parts(
        side=side, loading=loading, fixes=fixes, weights=weights, repro=repro, resnet=resnet
    )
