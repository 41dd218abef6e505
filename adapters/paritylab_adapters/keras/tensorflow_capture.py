"""Tell a tape about every raw operation that TensorFlow runs eagerly.

An operation first tries a fast path in C++, and falls back on `execute`, which gets its inputs as
tensors and its attributes by name. So the fast path is made to decline, and `execute` is hooked.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import core, execute
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.framework import constant_op, ops
from tensorflow.python.ops import custom_gradient

from paritylab.core.arrays import Array
from paritylab.core.sources import is_model_code
from paritylab.tape import Tape, Tensors
from paritylab_adapters.eager.capture import Capture
from paritylab_adapters.eager.describe import activation
from paritylab_adapters.eager.patching import Hook, hooked_attribute
from paritylab_adapters.keras.describe.tensorflow_ops import OPERATIONS

# These read no value, so their results are constants.
_UNRECORDED = {"ReadVariableOp", "Rank", "Shape", "ShapeN", "Size"}
_NOT_NUMBERS = (tf.resource, tf.string, tf.variant)


class TensorFlowTensors(Tensors):
    immutable = True

    def holds(self, thing: object) -> bool:
        return type(thing) is ops.EagerTensor and thing.dtype not in _NOT_NUMBERS  # type: ignore[attr-defined]

    def read(self, tensor: Any) -> Array:
        return np.asarray(tensor._numpy())  # `numpy()` would copy

    def replace(self, tensor: Any, array: Array) -> Any:
        return tf.constant(np.array(array, tensor.dtype.as_numpy_dtype, order="C"))


class TensorFlowCapture(Capture):
    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        self._read_out = False  # the model has turned a value into NumPy, and may bring it back

    @property
    def watching(self) -> bool:
        return super().watching and bool(tf.executing_eagerly())

    def from_numpy(self, array: Any) -> Any:
        return tf.constant(np.array(array))

    def copy(self, constant: Any) -> Any:
        return tf.identity(constant)  # a gradient may have to reach it

    @contextmanager
    def running(self) -> Iterator[None]:
        hooks: list[tuple[Any, str, Hook]] = [
            (pywrap_tfe, "TFE_Py_FastPathExecute", self._decline),
            (execute, "execute", self._execute),
            (execute, "must_record_gradient", lambda must: not self.watching and must()),
            (Function, "__call__", self._uncompiled),
            (custom_gradient, "_eager_mode_decorator", self._with_own_gradient),
            (ops._EagerTensorBase, "numpy", self._to_numpy),
            (ops._EagerTensorBase, "__array__", self._to_numpy),
            (constant_op, "convert_to_eager_tensor", self._to_tensor),
        ]
        with ExitStack() as stack:
            for owner, name, hook in hooks:
                stack.enter_context(hooked_attribute(owner, name, hook))
            yield

    def _decline(self, fast_path: Any, context: Any, kind: str, *args: Any) -> Any:
        if self.watching:
            raise core._FallbackException(kind)
        return fast_path(context, kind, *args)

    def _execute(
        self,
        run: Any,
        op_name: Any,
        num_outputs: int,
        inputs: Any,
        attrs: Any,
        ctx: Any,
        name: Any = None,
    ) -> Any:
        if not self.watching:
            return run(op_name, num_outputs, inputs, attrs, ctx, name)
        raw = _text(op_name)
        is_graph = raw.startswith("__")  # a traced function, which notes its own gradient

        def operation(*tensors: Any, **_: Any) -> Any:
            made = run(op_name, num_outputs, list(tensors), attrs, ctx, name)
            # The caller would note the gradient of whatever the tape puts in the result's place.
            if made and not is_graph and execute.must_record_gradient():
                execute.record_gradient(raw, list(tensors), attrs, made)
            return made[0] if num_outputs == 1 else made

        if raw == "SquaredDifference":
            return [tf.square(inputs[0] - inputs[1])]
        if raw in _UNRECORDED:
            with self.quiet():
                result = operation(*inputs)
        else:
            spelled = "function" if is_graph else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", raw).lower()
            named = dict(zip((attrs or ())[::2], map(_text, (attrs or ())[1::2])))
            result = self.step(*OPERATIONS.get(raw, (spelled, None)), operation, *inputs, **named)
        return [result] if num_outputs == 1 else result

    def _uncompiled(self, call: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The model's own `tf.function` runs as plain code. A library's is one step."""
        plain = function.python_function
        code = getattr(getattr(plain, "__wrapped__", plain), "__code__", None)
        if self.watching and (code is None or is_model_code(code.co_filename)):
            return plain(*args, **kwargs)
        return self.step(function.name, None, partial(call, function), *args, **kwargs)

    def _with_own_gradient(self, run: Any, function: Any, args: Any, kwargs: Any) -> Any:
        """One step, since the gradients of the operations inside it are never used."""
        is_silu = function.__name__ == "swish_impl" and self.watching and float(args[1]) == 1
        name, describer = ("silu", activation("silu")) if is_silu else (function.__name__, None)
        return self.step(
            name, describer, lambda *xs, **named: run(function, xs, named), *args, **kwargs
        )

    def _to_numpy(self, read: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if self.watching and self.tape.key(tensor) and tensor.ndim:
            self._read_out = True
            self.tape.hand_out(tensor)
        return read(tensor, *args, **kwargs)

    def _to_tensor(self, convert: Any, value: Any, *args: Any) -> Any:
        """What NumPy code made of a value is no constant."""
        tensor = convert(value, *args)
        if not (self._read_out and self.watching and isinstance(value, np.ndarray) and value.ndim):
            return tensor
        self._read_out = False
        with self.quiet():
            return self.tape.adopt(tensor)


def _text(thing: Any) -> Any:
    return thing.decode(errors="replace") if isinstance(thing, bytes) else thing
