"""Tell whether a torch model is compiled or has a fast path, and find a part that compiles wrongly."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from types import FunctionType
from typing import Any

import torch

from paritylab.core.arrays import Array, leaves, map_leaves
from paritylab.core.sources import is_users
from paritylab_adapters.compiling import uses_compiler
from paritylab_adapters.torch.functions import plain_path
from paritylab_adapters.torch.reading import to_numpy

Differs = Callable[[Array, Array], bool]
Around = Callable[[bool], Any]
_FAST_PATHS = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer)
_SECONDS = 120  # after which no further part is compiled


def _compiler(thing: Any) -> Any:
    """What compiled a module or a function, with its backend and its options. None if nothing did."""
    if isinstance(thing, torch.nn.Module):
        state = vars(thing)
        wrapped = (state.get("_compiled_call_impl"), state.get("forward"), type(thing).forward)
        return state.get("dynamo_ctx") or next(filter(None, map(_compiler, wrapped)), None)
    marks = vars(thing) if inspect.isfunction(thing) else {}
    if "_torchdynamo_orig_callable" not in marks or marks.get("_torchdynamo_disable"):
        return None
    context = inspect.getclosurevars(thing).nonlocals.get("self")
    return context if callable(context) else _compiler(marks.get("__wrapped__"))


def runs_optimised(model: Any, function: Any) -> bool:
    modules = list(model.modules())
    if any(_compiler(m) or (isinstance(m, _FAST_PATHS) and not m.training) for m in modules):
        return True
    forwards = {getattr(type(m), "forward", None) for m in modules}
    own = [f for f in forwards if inspect.isfunction(f) and is_users(f.__code__.co_filename)]
    held = [each for m in modules for each in vars(m).values() if inspect.isfunction(each)]
    return uses_compiler(
        [function, *own, *held], lambda x: bool(_compiler(x)), "compile", ["torch"]
    )


def miscompiled_part(
    model: Any, function: Any, run: Callable[[], Any], around: Around, differs: Differs
) -> str | None:
    """Go down from each compiled module while a child differs when it alone is compiled.

    `run` calls the model. `around(compiled)` is a context that leaves the model as it was.
    """
    paths = {id(module): plain_path(path) for path, module in model.named_modules()}
    deadline = time.monotonic() + _SECONDS

    def culprit(modules: list[Any], compiler: Any) -> Any:
        with around(False):
            calls = _first_calls(modules, run)
        for module, (args, kwargs) in calls.items():
            if time.monotonic() > deadline:
                break
            results = []
            for call in (module, compiler(_calling(module))):
                with around(call is not module):
                    results.append(_arrays(call(*_copied(args), **_copied(kwargs))))
            if any(a.shape != b.shape or differs(a, b) for a, b in zip(*results)):
                return culprit(list(_called_children(module)), compiler) or module
        return None

    for module in model.modules():
        if compiler := _compiler(module) or (module is model and _compiler(function)):
            inner = getattr(module, "_orig_mod", module)
            if found := culprit(list(_called_children(inner)), compiler):
                return paths[id(found)]
            if paths[id(module)] and culprit([inner], compiler):
                return paths[id(module)]
    return None


def _called_children(module: Any) -> Iterator[Any]:
    """A list or a dict of modules is never called itself."""
    for child in module.children():
        if type(child).forward is torch.nn.Module.forward:
            yield from _called_children(child)
        else:
            yield child


def _first_calls(modules: list[Any], run: Callable[[], Any]) -> dict[Any, tuple[Any, Any]]:
    calls: dict[Any, tuple[Any, Any]] = {}

    def note(module: Any, args: Any, kwargs: Any) -> None:
        if module not in calls:
            calls[module] = _copied((args, kwargs))

    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        if modules:
            run()
    return calls


def _calling(module: Any) -> Callable[..., Any]:
    """With code of its own, since torch compiles one piece of code only a few times."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return module(*args, **kwargs)

    code = call.__code__.replace(co_name=f"call_{id(module)}")
    return FunctionType(code, call.__globals__, closure=call.__closure__)


def _copied(tree: Any) -> Any:
    """A module may write over its input, or grow a cache that it is given."""
    return map_leaves(
        lambda _, x: (
            x.clone() if isinstance(x, torch.Tensor) else x if callable(x) else deepcopy(x)
        ),
        tree,
    )


def _arrays(result: Any) -> list[Array]:
    return [to_numpy(x).copy() for x in leaves(result).values() if isinstance(x, torch.Tensor)]
