"""Tell a tape about everything that a NumPy function computes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from paritylab.core.arrays import map_leaves
from paritylab.tape import Tape
from paritylab_adapters.eager.writing import WritingCapture
from paritylab_adapters.numpy.arrays import Number, Watched, constant, owner_of, plain, watcher
from paritylab_adapters.numpy.describe import DESCRIBERS, NAMES
from paritylab_adapters.numpy.references import State

_MOST_CALLS = 20_000
_WRITE_FIRST = (
    "setitem",
    "fill",
    "put",
    "copyto",
    "put_along_axis",
    "place",
    "putmask",
    "fill_diagonal",
)
_REORDERS = (np.ndarray.sort, np.ndarray.partition)  # the functions of these names make a copy
_PRODUCTS = ("matmul", "dot", "einsum", "tensordot")


class TooManyCalls(BaseException):
    """The function loops over single elements. A model's `except` must not catch this."""


def _target(name: str, function: Any, args: Any, kwargs: Any) -> Any:
    """The array that a call writes to, if any."""
    if name in _WRITE_FIRST or name.endswith("_at") or function in _REORDERS:
        return args[0]
    out = kwargs.get("out")
    return out[0] if isinstance(out, tuple) else out


class NumpyCapture(WritingCapture):
    def __init__(self, tape: Tape, state: State) -> None:
        super().__init__(tape)
        self._state = state

    @contextmanager
    def running(self) -> Iterator[None]:
        token = watcher.set(self._watch)
        try:
            yield
        finally:
            watcher.reset(token)

    def from_numpy(self, array: Any) -> Any:
        return np.array(array).view(Watched)

    def is_constant(self, thing: Any) -> bool:
        if not isinstance(thing, np.ndarray):
            return True
        return getattr(thing, "is_constant", False) and not self.tape.key(thing)

    def are_constant(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            if isinstance(tensor, Watched):
                tensor.is_constant = True

    def becomes_value(self, constant: Any) -> None:
        constant.is_constant = False

    def owner(self, tensor: Any) -> Any:
        return owner_of(tensor)

    def place(self, tensor: Any) -> Sequence[int] | None:
        offset = tensor.ctypes.data - byte_bounds(np.asarray(owner_of(tensor)))[0]
        return tuple(step // tensor.itemsize for step in (offset, *tensor.strides))

    def _watch(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        if not self.watching:
            return function(*plain(args), **plain(kwargs))
        if self.tape.describes and len(self.tape.calls) > _MOST_CALLS:
            raise TooManyCalls
        name = NAMES.get(name, name)
        with self.quiet():
            args, kwargs = self._with_weights(name, (args, kwargs))
            if isinstance(target := _target(name, function, args, kwargs), np.ndarray):
                return self._write(name, function, target, args, kwargs)
        return self.step(name, DESCRIBERS.get(name), _Wrapping(self, function), *args, **kwargs)

    def _with_weights(self, name: str, arguments: Any) -> Any:
        """An array that nothing recorded is a weight if it meets a value of another shape.

        Otherwise it is the result of code that no hook saw.
        """
        arguments = self.tape.stand_ins.within(arguments)
        shapes = {x.shape for x in self.tensors_in(arguments) if self.tape.key(x)}

        def sort(_: str, x: Any) -> Any:
            if type(x) is not np.ndarray or self.tape.key(x):
                return x
            is_weight = bool(shapes) and (x.shape not in shapes or name in _PRODUCTS)
            return constant(x) if is_weight or x.size == 1 or name == "getitem" else x

        return map_leaves(sort, arguments)

    def _write(self, name: str, function: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, Watched):
            original, target = target, constant(target)
            args, kwargs = map_leaves(lambda _, x: target if x is original else x, (args, kwargs))
        if (own := owner_of(target).stands_for) is not None:
            self._state.about_to_write(own)
        others = map_leaves(lambda _, x: None if x is target else x, (args, kwargs))
        self.before_writing(target, others)
        self.recognised(target)
        args, kwargs = map_leaves(lambda _, x: x if x is target else self.known(x), (args, kwargs))
        before = (
            self.as_it_was(target, self.from_numpy(target)) if self.is_constant(target) else target
        )
        result = function(*plain(args), **plain(kwargs))
        owner_of(target).writes += 1
        given = map_leaves(lambda _, x: before if x is target else x, args)
        named = {key: each for key, each in kwargs.items() if key != "out"}
        call = name, DESCRIBERS.get(name), target, given, named
        if before is not target and all(map(self.is_constant, self.tensors_in(call[3:]))):
            self.prepare(*call)
        else:
            self.becomes_value(target)
            with self.in_place():
                self.record(*call)
            self.wrote(target)
        return None if result is None else target


class _Wrapping:
    """A NumPy function that takes and gives `Watched` arrays."""

    def __init__(self, capture: NumpyCapture, function: Any) -> None:
        self._capture, self.__wrapped__ = capture, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        capture = self._capture
        given = [x for x in capture.tensors_in((args, kwargs)) if isinstance(x, Watched)]
        views = {id(x): np.asarray(x) for x in given}
        args, kwargs = map_leaves(lambda _, x: views.get(id(x), x), (args, kwargs))
        result = self.__wrapped__(*args, **kwargs)
        values = [x for x in given if not capture.is_constant(x)]

        def watched(_: str, x: Any) -> Any:
            if isinstance(x, np.inexact) and values:
                return np.array(x).view(Number)
            if type(x) is not np.ndarray or x.dtype.kind in "OSUMm":
                return x
            if same := [each for each in given if views[id(each)] is x]:
                return same[0]
            view = x.view(Watched)
            shared = (each for each in given if np.may_share_memory(views[id(each)], x))
            view.owner = next(map(owner_of, shared), None)
            return view

        if self.__wrapped__ in (np.empty, np.empty_like) and result.dtype.kind in "biufc":
            result.fill(0)
        result = map_leaves(watched, result)
        for value in values if not capture.tensors_in(result) else ():
            capture.tape.hand_out(value)
        return result
