"""Tell a tape about everything that MLX computes, by hooking its functions and array methods."""

import gc
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn

from paritylab.core.arrays import map_leaves
from paritylab.tape import Tape
from paritylab_adapters.eager import generic
from paritylab_adapters.eager.capture import Capture
from paritylab_adapters.eager.patching import Hook, hooked_attribute, hooked_body
from paritylab_adapters.mlx.describe import ACTIVATIONS, FUNCTIONS
from paritylab_adapters.mlx.tensors import to_mlx

_evaluate = mx.eval  # taken before any hook is set
_KEPT_ALIVE = 16  # results, so that those of a compiled function can be recognised outside it
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_IN_PLACE = {f"__i{name}__": name for name in _BINARY} | {"__setitem__": "setitem"}
_UNARY = ("neg", "abs", "invert")
_OTHERS = ("getitem", "eq", "ne", "lt", "le", "gt", "ge", "lshift", "rshift")
_OPERATORS = {
    *(f"__{name}__" for name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_UNARY, *_OTHERS)),
    *("T", "mT", "real", "imag"),
}
_NAMES = {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "truediv": "div", "power": "pow"},
    **{"rtruediv": "rdiv", "negative": "neg", "concatenate": "concat"},
}


class MlxCapture(Capture):
    """What escapes the hooks, such as a trip through NumPy, is recorded as a guess."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        self._constants: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._values: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._latest: deque[Any] = deque(maxlen=_KEPT_ALIVE)

    def from_numpy(self, array: Any) -> Any:
        return to_mlx(array)

    def is_constant(self, thing: Any) -> bool:
        if not self.tensors.holds(thing):
            return True
        return not self.tape.key(thing) and (id(thing) in self._constants or thing.size == 1)

    def are_constant(self, tensors: Iterable[Any]) -> None:
        self._constants.update({id(tensor): tensor for tensor in tensors})

    def are_values(self, tree: Any) -> None:
        self._latest.extend(tensors := self.tensors_in(tree))
        self._values.update({id(tensor): tensor for tensor in tensors})

    def step(self, name: str, describer: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._quiet_if_traced((args, kwargs)):
            return super().step(name, describer, run, *args, **kwargs)

    def layer(self, describer: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.watching:
            return run(*args, **kwargs)
        return super().layer(describer, run, *args, **kwargs)

    def module(
        self, path: str, kind: str, source: Any, inputs: Any, run: Any, weights: Any = dict
    ) -> Any:
        with self._quiet_if_traced(inputs):
            if not self.watching:
                return run()
            return super().module(path, kind, source, inputs, run, weights)

    def _quiet_if_traced(self, inputs: Any) -> AbstractContextManager[None]:
        """A function that `mx.vmap` wrapped before the run gets arrays that hold no numbers."""
        if not self.watching:
            return nullcontext()
        unknown = [x for x in self.tensors_in(inputs) if not self._is_known(x)]
        try:
            _evaluate(unknown)
        except (ValueError, RuntimeError):
            return self.quiet()
        return nullcontext()

    def _is_known(self, tensor: Any) -> bool:
        return bool(self.tape.key(tensor)) or id(tensor) in self._constants

    def record(self, *args: Any) -> Any:
        self.are_values(result := super().record(*args))
        return result

    def recognised(self, tree: Any) -> Any:
        """`mx.compile` wraps whatever passes it in a new object, even when compiling is off."""

        def original(_: str, x: Any) -> Any:
            if not self.tensors.holds(x) or self._is_known(x):
                return x
            seen = reversed([*self._constants.values(), *self._values.values()])
            alike = (other for other in seen if (other.shape, other.dtype) == (x.shape, x.dtype))
            return next((other for other in alike if memory_of(other) == memory_of(x)), x)

        return map_leaves(original, tree)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if "MLX_DISABLE_COMPILE" not in os.environ:
                stack.callback(mx.enable_compile)
            mx.disable_compile()
            for owner in (mx, mx.fast, mx.fft, mx.linalg, mx.array):
                for name, member in list(vars(owner).items()):
                    if hook := self._hook(name, member):
                        stack.enter_context(hooked_attribute(owner, name, hook))
            for name, describer in ACTIVATIONS.items():
                hook = partial(self.step, name, describer)
                stack.enter_context(hooked_body(_uncompiled(getattr(nn, name)), hook))
            yield

    def _hook(self, name: str, member: Any) -> Hook | None:
        if name == "__iter__":
            return lambda _, x: (x[index] for index in range(len(x)))
        if name == "at":
            return lambda at, x: _At(self, at, x)
        if name == "checkpoint":
            return lambda _, function: function
        if name in ("vmap", "grad", "value_and_grad"):  # values inside these cannot be read
            return lambda make, *args, **kwargs: partial(
                self.step, name, None, make(*args, **kwargs)
            )
        native = type(member).__module__ == "nanobind" and not isinstance(member, type)
        if name not in (*_OPERATORS, *_IN_PLACE) and (name.startswith("_") or not native):
            return None
        plain = _IN_PLACE.get(name, name.strip("_"))
        plain = _NAMES.get(plain, plain)
        return partial(
            self._in_place if name in _IN_PLACE else self.step, plain, FUNCTIONS.get(plain)
        )

    def _in_place(self, name: str, describer: Any, run: Any, x: Any, *rest: Any) -> Any:
        if not self.watching:
            return run(x, *rest)
        with self.quiet():
            before, rest = self.known((x, rest))
            if self.is_constant(x):  # its contents are about to be lost
                before = mx.array(x)
                self.are_constant([before])
            result = run(x, *rest)
            constant = all(map(self.is_constant, self.tensors_in((before, rest))))
            (self.prepare if constant else self.record)(name, describer, x, (before, *rest), {})
            return result


@dataclass(frozen=True)
class _At:
    """Stands in for `x.at`, whose own type does not tell which array and index it holds."""

    capture: Capture
    at: Any
    x: Any
    where: Any = None

    def __getitem__(self, where: Any) -> "_At":
        return replace(self, where=where)

    def __getattr__(self, method: str) -> Any:
        def run(x: Any, where: Any, values: Any) -> Any:
            return getattr(self.at(x)[where], method)(values)

        function = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}.get(method)
        describer = partial(generic.put, function=function) if function else None
        return partial(self.capture.step, "put", describer, run, self.x, self.where)


def memory_of(tensor: Any) -> Any:
    layout = np.asarray(tensor.view(mx.uint16) if tensor.dtype == mx.bfloat16 else tensor)
    return layout.ctypes.data, layout.strides


def _uncompiled(function: Any) -> Any:
    """`mx.compile` keeps the function that it wraps under no name."""
    return next(f for f in (function, *gc.get_referents(function)) if type(f) is FunctionType)
