"""Tell a tape about every module and function that a torch model runs."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from paritylab.core.arrays import Array, leaves, map_leaves
from paritylab.core.sources import Source, defining_line
from paritylab.graph import Op
from paritylab.ops.kinds import LEARNED
from paritylab.tape import Tape
from paritylab_adapters.eager.describe import constants_as_weights
from paritylab_adapters.torch.describe.table import DESCRIBERS, weights
from paritylab_adapters.torch.functions import layer_by_layer, name_of, opened, writes_first
from paritylab_adapters.torch.state import about_to_write
from paritylab_adapters.torch.tensors import TorchTensors, Weight

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_UNINITIALISED = ("empty", "empty_like", "new_empty", "empty_strided")
_inside_transform = torch._C._are_functorch_transforms_active  # as in vmap: no value can be read


def _tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree).values() if isinstance(leaf, torch.Tensor)]


def _is_layer_on_constants(op: Op) -> bool:
    """Position ids go through a layer. A product or a batch's statistics only prepare a weight."""
    standardises = op.settings.get("form") == "batch" and not op.settings["running"]
    return op.kind in LEARNED and op.kind != "dense" and not standardises


def _as_weight(thing: Any) -> Any:
    return Weight(thing) if isinstance(thing, torch.Tensor) else np.asarray(thing)


class Capture(TorchFunctionMode):
    """A tensor is a constant (a weight, or made from weights alone) or else a recorded value."""

    def __init__(self, root: Any, tape: Tape, tensors: TorchTensors) -> None:
        super().__init__()
        self.root, self.tape, self.tensors = root, tape, tensors
        self.paused = False
        self.constants: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.names: dict[int, list[tuple[str, Source | None]]] = {}
        modules = dict(root.named_modules(remove_duplicate=False))
        for path, module in modules.items():
            owner, _, attribute = path.rpartition(".")
            clean = ".".join(part for part in path.split(".") if part != "_orig_mod")
            if clean and attribute != "_orig_mod":
                source = defining_line(module, modules[owner], attribute)
                self.names.setdefault(id(module), []).append((clean, source))
            held = (*module._parameters.values(), *module._buffers.values(), *vars(module).values())
            self._are_constant([thing for thing in held if isinstance(thing, torch.Tensor)])

    @contextmanager
    def running(self) -> Iterator[None]:
        # Global hooks leave nothing on the model, and also fire for TorchScript modules.
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave),
            self,
        ):
            yield

    @contextmanager
    def _pause(self) -> Iterator[None]:
        self.paused = True
        try:
            yield
        finally:
            self.paused = False

    def _enter(self, module: Any, args: Any) -> None:
        if (names := self.names.get(id(module))) and not _inside_transform():
            # A module with several names goes by the one under the module that is calling it.
            inside = (named for named in names if named[0].startswith(f"{self.tape.path}."))
            path, source = next(inside, names[0])
            self.tape.enter(path, type(module).__name__, args, source, partial(self._own, module))

    def _leave(self, module: Any, args: Any, result: Any) -> Any:
        if id(module) not in self.names or _inside_transform():
            return None
        with self._pause():
            # The tape would take a weight that a module returns for the result of hidden code.
            weightless = map_leaves(
                lambda _, leaf: None if self._is_constant(leaf) else leaf, result
            )
            left = self.tape.leave(weightless)
        return None if left is weightless or weightless is not result else left

    def _own(self, module: Any) -> dict[str, Array]:
        return {name: self.tensors.read(weight) for name, weight in module.named_parameters()}

    def _is_constant(self, thing: Any) -> bool:
        return isinstance(thing, torch.nn.Parameter) or id(thing) in self.constants

    def _is_fixed(self, thing: Any) -> bool:
        return not isinstance(thing, torch.Tensor) or self._is_constant(thing)

    def _are_constant(self, tensors: Sequence[Any]) -> None:
        self.constants.update({id(tensor): tensor for tensor in tensors})

    def __torch_function__(
        self, func: Any, _: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.paused or _inside_transform():
            return func(*args, **kwargs)
        args, kwargs = self.tape.stand_ins.within((args, kwargs))
        name = name_of(func)
        if name == "multi_head_attention_forward":
            with self:
                return opened(func)(*args, **kwargs)
        if name in _RECURRENT and isinstance(args[3], bool) and args[4] > 1:
            with self:
                return layer_by_layer(func, *args)
        return self._run(func, name, args, kwargs)

    def _run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        # An op must hold the weights that it was given, and not what it wrote over them.
        earlier = {id(t): about_to_write(t) for t in self._overwritten(func, args, kwargs)}
        result = func(*args, **kwargs)
        output = args[0] if name == "setitem" else result
        if not isinstance(output, torch.Tensor | tuple | list) or not (made := _tensors_in(output)):
            return result
        given = _tensors_in((args, kwargs))
        self.tensors.in_place = False
        if any(made[0] is tensor for tensor in given):
            if not (self.tape.key(made[0]) or self._is_constant(made[0])):
                return result  # it is part of the unhooked code that made this tensor
            if not self.tape.is_current(made[0]) or made[0].is_inference():
                self.tensors.in_place = True
            elif name.startswith("dropout"):
                output = made[0].view_as(made[0])
            else:
                return result  # it did nothing, like `contiguous` on a contiguous tensor
        if name in _UNINITIALISED:
            output.zero_()
        if earlier:
            self._are_constant(list(earlier.values()))
            args = map_leaves(lambda _, leaf: earlier.get(id(leaf), leaf), args)
            given = _tensors_in((args, kwargs))
        again = None if self.tensors.in_place or earlier else func
        output = self._record(name, output, args, kwargs, given, again)
        return result if name == "setitem" else output

    def _overwritten(self, func: Any, args: Any, kwargs: Any) -> list[Any]:
        if name_of(func) == "batch_norm" and kwargs.get("training"):
            return _tensors_in(args[1:3])
        writes = writes_first(func) and args and self._is_constant(args[0])
        return _tensors_in(args[:1]) if writes else []

    def _record(
        self, name: str, output: Any, args: Any, kwargs: Any, given: list[Any], again: Any
    ) -> Any:
        """`again` is the function, if it can safely run a second time."""
        op, inputs = self._describe(name, output, args, kwargs, given)
        if given and all(map(self._is_constant, given)) and not _is_layer_on_constants(op):
            self._are_constant(_tensors_in(output))
            return output
        keys = [self._key(tensor) for tensor in inputs]
        # Only now is it known which arguments are values, and one may have just been replaced.
        if again and self.tape.stand_ins.within(given) is not given:
            args, kwargs = self.tape.stand_ins.within((args, kwargs))
            output = again(*args, **kwargs)
        for tensor in _tensors_in(output):
            self.constants.pop(id(tensor), None)
        return self.tape.call(name, lambda: op, keys, output)

    def _key(self, tensor: Any) -> str | None:
        if self._is_constant(tensor):  # such as the position ids that an embedding looks up
            tensor = self.tape.call("constant", partial(Op, "opaque"), [], tensor.clone())
        elif not (self.tensors.in_place and self.tape.key(tensor)):
            tensor = self.tape.adopt(tensor)
        return self.tape.key(tensor)

    def _describe(
        self, name: str, output: Any, args: Any, kwargs: Any, given: list[Any]
    ) -> tuple[Op, Sequence[Any]]:
        described = None
        with suppress(
            TypeError, AttributeError, IndexError, ZeroDivisionError
        ):  # an unusual overload
            described = DESCRIBERS[name](output, *args, **kwargs) if name in DESCRIBERS else None
        constant = [tensor for tensor in given if self._is_constant(tensor)]
        varying = [tensor for tensor in given if not self._is_constant(tensor)]
        if described:
            op, inputs = constants_as_weights(*described, self._is_fixed, _as_weight)
            computed_weights = any(
                self.tape.key(t) and all(t is not x for x in inputs) for t in varying
            )
            if not (computed_weights and op.kind in LEARNED):
                return op, inputs
        return Op(
            "opaque", {"type": name}, weights(**{str(i): t for i, t in enumerate(constant)})
        ), varying
