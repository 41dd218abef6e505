"""An array that tells the running capture what is computed from it, and a `numpy` that does too."""

from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, map_leaves
from paritylab.tape import Tensors

Watcher = Callable[[str, Any, Any, Any], Any]
"""Gets a function's name, the function, its arguments and its keywords, and makes the call."""
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)

_METHODS = """
    __getitem__ __setitem__ all any argmax argmin argpartition argsort astype clip conj copy cumprod
    cumsum diagonal dot fill flatten item max mean min nonzero partition prod put ravel repeat reshape
    round sort squeeze std sum swapaxes take tolist trace transpose var
"""


def plain(tree: Any) -> Any:
    return map_leaves(lambda _, x: np.asarray(x) if isinstance(x, Watched) else x, tree)


def _call(name: str, function: Any, args: Any, kwargs: Any) -> Any:
    if watch := watcher.get():
        return watch(name, function, args, kwargs)
    return function(*plain(args), **plain(kwargs))


class Watched(np.ndarray[Any, Any]):
    is_constant = False  # it was made without the model's inputs
    owner: "Watched | None" = None  # of its memory, if it is a view
    stands_for: Array | None = None  # the function's own array, which outlives the run
    writes = 0  # to its memory, if it is the owner

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}_{method}"
        return _call(name, getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(func.__name__, func, args, kwargs)


class Number(Watched):
    """Stands for a NumPy float, which cannot be watched. Like one, it never changes."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(float(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self), digits)


def _method(name: str, function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: _call(name.strip("_"), function, args, kwargs)


for _name in _METHODS.split():
    setattr(Watched, _name, _method(_name, getattr(np.ndarray, _name)))
for _name in ("T", "mT", "real", "imag"):
    _attribute = getattr(np.ndarray, _name)
    setattr(Watched, _name, property(_method(_name, _attribute.__get__), _attribute.__set__))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Number, f"__i{_name}__", getattr(np.ndarray, f"__{_name}__"))


class WatchedFunction:
    """One of NumPy's functions. It is seen even when none of its arguments is `Watched`."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            args, kwargs = args[: function.nin], {"out": args[function.nin :], **kwargs}
        return _call(function.__name__, function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


class WatchedNumpy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        member = getattr(np, name)
        return WatchedFunction(member) if is_numpys_function(member) else member


def is_numpys_function(thing: Any) -> bool:
    if not callable(thing) or isinstance(thing, type):
        return False
    name = getattr(thing, "__name__", None)
    return isinstance(name, str) and vars(np).get(name) is thing


def constant(array: Array) -> Watched:
    view = array.view(Watched)
    view.is_constant = True
    return view


def owner_of(array: Any) -> Any:
    owner = getattr(array, "owner", None)
    return array if owner is None else owner


class WatchedTensors(Tensors):
    def replace(self, tensor: Any, array: Array) -> Any:
        if self.in_place and tensor.shape == array.shape:
            np.copyto(np.asarray(tensor), array, casting="unsafe")
            return tensor
        copy = super().replace(tensor, array)
        return copy.view(type(tensor)) if isinstance(tensor, Watched) else copy

    def version(self, tensor: Any) -> int:
        return int(getattr(owner_of(tensor), "writes", 0))
