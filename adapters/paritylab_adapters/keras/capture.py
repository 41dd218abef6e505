"""Tell a tape about every layer that a Keras model runs, and about the code between them.

Keras has no hooks. Every layer passes through `Operation.__call__`, so that is wrapped for the
length of a run. A layer that one op describes is one call. Any other is opened, and the functions
and raw operations inside it are recorded.
"""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.ops.symbolic_arguments import SymbolicArguments

from paritylab.core.arrays import Array, map_leaves
from paritylab.core.sources import defining_line, naming_lines
from paritylab.graph import Op
from paritylab.tape import Tape
from paritylab_adapters.eager.constants import among
from paritylab_adapters.eager.describe import index
from paritylab_adapters.eager.modules import name_tensors
from paritylab_adapters.eager.patching import swapped
from paritylab_adapters.keras import describe
from paritylab_adapters.keras.backends import BackendCapture
from paritylab_adapters.keras.describe.spatial import depthwise, pointwise
from paritylab_adapters.keras.describe.tensor import activation
from paritylab_adapters.keras.functions import PREDICTS
from paritylab_adapters.keras.hooks import hooked_method
from paritylab_adapters.keras.memory import releasing
from paritylab_adapters.keras.operations import watching_operations
from paritylab_adapters.keras.tensors import numbered_weights, read

_SEPARABLE = (keras.layers.SeparableConv1D, keras.layers.SeparableConv2D)


class Capture:
    def __init__(self, root: Any, several: Mapping[str, Any], tape: Tape) -> None:
        """`root` gives its layers' names no prefix. Each of `several` models gives them its key."""
        self.tape, self.ops = tape, BackendCapture(tape)
        self.owners = [root]
        self.names = {id(model): name for name, model in several.items()}
        self.named_at = naming_lines() if tape.describes else {}
        self.predictions: list[tuple[Array, Any]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        fill_in = releasing(SymbolicArguments.fill_in, lambda: self.owners[-1])
        hooks = [
            hooked_method(keras.Operation, "__call__", self._call),
            hooked_method(keras.Layer, "_maybe_build", self._quietly),
            *(hooked_method(keras.Model, name, self._predict) for name in PREDICTS),
            swapped(SymbolicArguments, "fill_in", fill_in),
            watching_operations(self.ops),
            self.ops.running(),
        ]
        with ExitStack() as stack:
            for hook in hooks:
                stack.enter_context(hook)
            yield

    def as_tensors(self, tree: Any) -> Any:
        """The tree, with the tensor behind each of `predict`'s arrays that is still as it was."""

        def tensor(_: str, leaf: Any) -> Any:
            made = next((made for array, made in self.predictions if array is leaf), None)
            return made if made is not None and np.array_equal(read(made), leaf) else leaf

        with self.ops.quiet():
            return map_leaves(tensor, tree)

    def _quietly(self, run: Callable[..., Any], /, *args: Any) -> Any:
        with self.ops.quiet():
            return run(*args)

    def _predict(self, predict: Any, model: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        """`predict` would run a compiled graph, in which no layer can be seen."""
        if not self.ops.watching:
            return predict(model, x, *args, **kwargs)

        def array(_: str, tensor: Any) -> Array:
            self.tape.hand_out(tensor)
            self.predictions.append((np.array(read(tensor)), tensor))
            return self.predictions[-1][0]

        result = model(self.as_tensors(x), training=False)
        with self.ops.quiet():
            return map_leaves(array, result)

    def _call(self, call: Any, operation: Any, /, *args: Any, **kwargs: Any) -> Any:
        run, kind = partial(call, operation), type(operation).__name__
        if not self.ops.watching or operation is self.owners[-1]:
            return run(*args, **kwargs)
        if not isinstance(operation, keras.Layer):
            return self._node(operation, run, args, kwargs)
        attribute = _attribute_holding(self.owners[-1], operation)
        name = self.names.get(id(operation)) or _name(operation, attribute)
        source = defining_line(operation, self.owners[-1], attribute) or self.named_at.get(name)
        path = f"{self.tape.path}.{name}" if self.tape.path else name
        inside = partial(self._layer, operation, run, args, kwargs)
        weights = partial(numbered_weights, operation)
        return self.ops.module(path, kind, source, (args, kwargs), inside, weights)

    def _node(self, operation: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A function in a functional model's graph. Its line is the one that added it there."""
        if type(operation).__name__ == "GetItem":  # so that every backend gives it one name
            run = partial(self.ops.step, "get_item", index, run)
        calls, first = self.tape.calls, len(self.tape.calls)
        result = run(*args, **kwargs)
        if line := defining_line(operation):
            calls[first:] = [replace(call, source=line, line=line) for call in calls[first:]]
        return result

    def _layer(self, layer: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self.ops.quiet():
            args, kwargs = self.ops.known((args, kwargs))
            given = _arguments(layer, args, kwargs)
            data = {name: each for name, each in given.items() if "mask" not in name}
            inputs = self.ops.tensors_in(data)
            is_whole = inputs and (
                type(layer) in _SEPARABLE or describe.is_whole(layer, inputs, given)
            )
        if not is_whole:
            held = {name: getattr(x, "_value", x) for name, x in vars(layer).items()}
            name_tensors(self.tape, self.tape.path, layer, held)
            self.owners.append(layer)
            result = run(*args, **kwargs)
            self.owners.pop()
            return result
        function = vars(layer).get("activation") if layer.weights else None
        if function in (None, keras.activations.linear):
            return self._whole(layer, partial(run, *args, **kwargs), inputs, given)
        # A fused activation is a call of its own, as other frameworks have it.
        with swapped(layer, "activation", keras.activations.linear):
            x = self._whole(layer, partial(run, *args, **kwargs), inputs, given)
        op = activation(function, tuple(x.shape))
        return (
            self.ops.step("activation", lambda _, x: (op, [x]), function, x) if op else function(x)
        )

    def _whole(self, layer: Any, run: Callable[[], Any], inputs: list[Any], given: Any) -> Any:
        """Run a layer as one call."""
        described = partial(describe.as_one_op, layer, inputs, given)
        with self.ops.quiet():
            if type(layer) in _SEPARABLE:
                return self._separable(layer, inputs[0])
            if given["training"] and isinstance(layer, keras.layers.BatchNormalization):
                # Training overwrites the statistics, and the op must hold those that it was given.
                described = partial(copy.copy, copy.deepcopy(described()))
            # Other layers still read an input that this one hands back.
            result = map_leaves(lambda _, y: keras.ops.copy(y) if among(y, inputs) else y, run())
            return self._record("op", described, inputs, result, reads_weights=bool(layer.weights))

    def _record(
        self,
        name: str,
        described: Callable[[], Op],
        inputs: list[Any],
        result: Any,
        reads_weights: bool = True,
    ) -> Any:
        op = described() if self.tape.describes or not reads_weights else Op("opaque")
        return self.ops.record(name, lambda *_: (op, inputs), result, inputs, {})

    def _separable(self, layer: Any, x: Any) -> Any:
        """As its two convolutions, which is how other frameworks write it."""
        kernel, form = layer.depthwise_kernel, layer.data_format
        y = keras.ops.depthwise_conv(
            x, kernel, layer.strides, layer.padding, form, layer.dilation_rate
        )
        y = self._record("depthwise", partial(depthwise, layer, tuple(x.shape), kernel), [x], y)
        z = keras.ops.conv(y, layer.pointwise_kernel, data_format=form)
        if layer.bias is not None:
            z += keras.ops.reshape(
                layer.bias, (-1,) + (1,) * layer.rank * (form == "channels_first")
            )
        return self._record("pointwise", partial(pointwise, layer), [y], z)


def _arguments(layer: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """A call's arguments by name. `training` is always there."""
    given: dict[str, Any] = dict(zip(layer._call_signature.parameters, args)) | kwargs
    if given.get("training") is None:  # a subclassed model's mode comes through Keras's context
        given["training"] = getattr(get_global_attribute("current_call_ctx"), "training", None)
    return given


def _name(layer: Any, attribute: str) -> str:
    """An automatic name depends on what the process built before. An attribute's does not."""
    by_class = re.sub(r"\W", "", type(layer).__name__).lower() + r"\d*"
    is_automatic = re.fullmatch(by_class, layer.name.replace("_", ""))
    return attribute.lstrip("_") if attribute and is_automatic else str(layer.name)


def _attribute_holding(owner: Any, layer: Any) -> str:
    if owner is None or hasattr(owner, "_nodes_by_depth"):  # a functional model holds only a graph
        return ""
    held = {**vars(owner), **vars(owner).get("_modules", {})}  # where the torch backend keeps them
    return next((name for name, each in held.items() if each is layer), "")
