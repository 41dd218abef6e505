"""Recover Keras's layer names from the names that the converter gives to tensors.

Those list every TensorFlow op that was fused: `net/relu1/Relu;net/bn1/batchnorm/add;net/conv1/convolution`.
"""

import re

from paritylab_adapters.litert.graph import Operator

Path = tuple[str, ...]
_KERNEL = re.compile(r"/(convolution|Conv2D|depthwise|conv_transpose|MatMul)[\d_]*$")
_ACTIVATION = re.compile(r"/(Relu6?|Tanh)[\d_]*$")
# The scopes that TensorFlow's own functions open inside a layer.
_INNER = re.compile(
    r"(batchnorm|moments|convolution|conv_transpose|einsum|resize|strided_slice|[A-Z][a-z]+[A-Z]\w*|"
    r"Cast|Gelu|Reshape|Tensordot)(_\d+)?"
)


def layer_of(operator: Operator) -> Path:
    """The layers around an operator, outermost first. A model's output has lost its name."""
    own = _entries(operator.outputs[0].name)
    constants = [t for t in operator.inputs if t and t.data is not None]
    kernels = filter(_KERNEL.search, own or (e for t in constants for e in _entries(t.name)))
    unfused = (e for e in own if operator.activation == "NONE" or not _ACTIVATION.search(e))
    weighted = operator.type.endswith(("CONV_2D", "CONV", "CONNECTED"))
    return _path(next(kernels if weighted else iter(()), None) or next(unfused, ""))


def activation_layer_of(operator: Operator) -> Path:
    """The layers around the activation that is fused into an operator."""
    entry = next(filter(_ACTIVATION.search, _entries(operator.outputs[0].name)), None)
    return _path(entry) if entry else layer_of(operator)


def _entries(name: str) -> list[str]:
    return [entry for entry in name.split(";") if "/" in entry]


def _path(entry: str) -> Path:
    scopes = entry.split("/")[1:-1]  # between the model and the op
    inner = (depth for depth, scope in enumerate(scopes) if depth and _INNER.fullmatch(scope))
    return tuple(scopes[: next(inner, None)])
