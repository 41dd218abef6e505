"""Tell a tape about every layer and operation that a Keras model runs.

Keras has no hooks. Every layer, and every node of a functional model, passes through
`Operation.__call__`, so that is wrapped for the length of a run.
"""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import keras
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.ops.symbolic_arguments import SymbolicArguments

from paritylab.core.arrays import Array, Shape, leaves
from paritylab.core.sources import defining_line, naming_lines
from paritylab.graph import Op
from paritylab.tape import Tape, Tensors
from paritylab_adapters.eager.patching import swapped
from paritylab_adapters.keras.describe.recurrent import is_recurrent
from paritylab_adapters.keras.describe.spatial import depthwise, pointwise
from paritylab_adapters.keras.describe.table import describer_for
from paritylab_adapters.keras.describe.tensor import activation
from paritylab_adapters.keras.memory import releasing
from paritylab_adapters.keras.tensors import read

_SEPARABLE = (keras.layers.SeparableConv1D, keras.layers.SeparableConv2D)


class Capture:
    def __init__(self, root: Any, several: Mapping[str, Any], tape: Tape) -> None:
        self.names = {id(model): name for name, model in several.items()}
        self.tape = tape
        self.owners = [root]
        self.inside_leaf = False
        self.named_at = naming_lines() if tape.describes else {}

    @contextmanager
    def running(self) -> Iterator[None]:
        call, convert = keras.Operation.__call__, keras.DTypePolicy.convert_input

        def watched_call(operation: Any, *args: Any, **kwargs: Any) -> Any:
            given = leaves((args, kwargs)).values()
            if (
                self.inside_leaf
                or operation is self.owners[-1]
                or not any(map(self.tape.tensors.holds, given))
            ):
                return call(operation, *args, **kwargs)
            return self._call(
                operation, partial(call, operation), *self.tape.adopt((args, kwargs), skip=_is_mask)
            )

        def watched_convert(policy: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
            y = convert(policy, x, *args, **kwargs)
            is_cast = y is not x and self.tape.key(x) and not self.inside_leaf
            return self.tape.call("cast", partial(Op, "identity"), [x], y) if is_cast else y

        with (
            swapped(keras.Operation, "__call__", watched_call),
            swapped(keras.DTypePolicy, "convert_input", watched_convert),
            swapped(
                SymbolicArguments,
                "fill_in",
                releasing(SymbolicArguments.fill_in, lambda: self.owners[-1]),
            ),
        ):
            yield

    def _call(self, operation: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not isinstance(operation, keras.Layer):
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(operation).__name__).lower()
            return self._leaf(name, operation, run, args, kwargs)
        attribute = _attribute_holding(self.owners[-1], operation)
        automatic = re.fullmatch(
            re.sub(r"\W", "", type(operation).__name__).lower() + r"\d*",
            operation.name.replace("_", ""),
        )
        # An automatic name depends on what the process built before; an attribute's does not.
        name = attribute.lstrip("_") if attribute and automatic else operation.name
        name = self.names.get(id(operation), name)
        path = f"{self.tape.path}.{name}" if self.tape.path else name
        source = defining_line(operation, self.owners[-1], attribute) or self.named_at.get(name)
        self.tape.enter(
            path, type(operation).__name__, (args, kwargs), source, partial(_own_weights, operation)
        )
        if describer_for(operation) or is_recurrent(operation) or type(operation) in _SEPARABLE:
            return self.tape.leave(self._layer(operation, run, args, kwargs))
        self.owners.append(operation)
        result = run(*args, **kwargs)
        self.owners.pop()
        return self.tape.leave(result)

    def _layer(self, layer: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A fused activation is recorded as a call of its own, as other frameworks have it."""
        function = vars(layer).get("activation") if layer.weights else None
        if function in (None, keras.activations.linear):
            return self._leaf("op", layer, run, args, kwargs)
        with swapped(layer, "activation", keras.activations.linear):
            x = self._leaf("op", layer, run, args, kwargs)

        def describe() -> Op:
            return activation(function, tuple(x.shape)) or Op("opaque", {"type": "activation"})

        with self._as_leaf():
            y = function(x)
        return self.tape.call("activation", describe, [x], y)

    def _leaf(
        self, name: str, operation: Any, run: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        data = (args, {key: value for key, value in kwargs.items() if "mask" not in key})
        inputs = [leaf for leaf in leaves(data).values() if self.tape.tensors.holds(leaf)]
        shape = tuple(inputs[0].shape) if inputs else ()
        if type(operation) in _SEPARABLE:
            return self._separable(operation, inputs[0], shape)
        # In a subclassed model, the mode reaches inner layers through Keras's call context.
        inherited = getattr(get_global_attribute("current_call_ctx"), "training", None)
        keywords = (
            kwargs if kwargs.get("training") is not None else {**kwargs, "training": inherited}
        )

        def describe() -> Op:
            describer = describer_for(operation)
            op = None
            with suppress(Exception):  # a form of the layer that its describer does not know
                op = describer(operation, shape, keywords) if describer else None
            if op and op.kind in ("arithmetic", "matmul") and len(inputs) == 1 and not op.weights:
                op = _with_constant(op, args, self.tape.tensors)
            return op or Op(
                "opaque", {"type": type(operation).__name__}, _own_weights(operation, deep=True)
            )

        # Training overwrites a norm's statistics, and the op must hold the ones that it was given.
        updates = keywords["training"] and isinstance(operation, keras.layers.BatchNormalization)
        earlier = copy.deepcopy(describe()) if updates else None
        with self._as_leaf():
            result = run(*args, **kwargs)
        return self.tape.call(name, lambda: earlier or describe(), inputs, result)

    def _separable(self, layer: Any, x: Any, shape: Shape) -> Any:
        """As its two convolutions, which is how other frameworks write it."""
        kernel, form = layer.depthwise_kernel, layer.data_format
        y = keras.ops.depthwise_conv(
            x, kernel, layer.strides, layer.padding, form, layer.dilation_rate
        )
        y = self.tape.call("depthwise", partial(depthwise, layer, shape, kernel), [x], y)
        z = keras.ops.conv(y, layer.pointwise_kernel, data_format=form)
        if layer.bias is not None:
            z += keras.ops.reshape(
                layer.bias, (-1,) + (1,) * layer.rank * (form == "channels_first")
            )
        return self.tape.call("pointwise", partial(pointwise, layer), [y], z)

    @contextmanager
    def _as_leaf(self) -> Iterator[None]:
        self.inside_leaf = True
        try:
            yield
        finally:
            self.inside_leaf = False


def _attribute_holding(owner: Any, layer: Any) -> str:
    if owner is None or hasattr(owner, "_nodes_by_depth"):  # a functional model holds only a graph
        return ""
    held = {**vars(owner), **vars(owner).get("_modules", {})}  # where the torch backend keeps them
    return next((name for name, each in held.items() if each is layer), "")


def _is_mask(path: str) -> bool:
    return "mask" in path


def _own_weights(operation: Any, deep: bool = False) -> dict[str, Array]:
    if deep:
        variables = getattr(operation, "weights", [])
    else:
        variables = [*operation._trainable_variables, *operation._non_trainable_variables]
    return {f"{index}.{variable.name}": read(variable) for index, variable in enumerate(variables)}


def _with_constant(op: Op, args: Any, tensors: Tensors) -> Op | None:
    if len(args) != 2 or op.kind == "matmul":
        return None
    reverse = tensors.holds(args[1])
    return op.with_settings(reverse=reverse).with_weights(operand=read(args[not reverse]))
