"""Tell a tape about every module and function that a torch model runs."""

import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from paritylab.core.arrays import Array, map_leaves
from paritylab.core.reachable import reachable
from paritylab.core.sources import Source, defining_line
from paritylab.graph import Op
from paritylab.ops.kinds import LEARNED
from paritylab.tape import Tape
from paritylab_adapters.eager.constants import among
from paritylab_adapters.eager.modules import name_tensors
from paritylab_adapters.eager.writing import WritingCapture
from paritylab_adapters.torch.describe.table import describer_of
from paritylab_adapters.torch.functions import (
    by_name,
    layer_by_layer,
    name_of,
    opened,
    plain_path,
    writes_first,
)
from paritylab_adapters.torch.reading import to_torch
from paritylab_adapters.torch.state import about_to_write

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_UNINITIALISED = ("empty", "empty_like", "new_empty", "empty_strided")
_READERS = ("tolist", "item", "numpy", "array", "float", "int")
_MACHINERY = frozenset(vars(torch.nn.Module()))
_NOT_ENTERED = (torch.nn.Module, torch.Tensor, int, float, str, type(None))
_inside_transform = torch._C._are_functorch_transforms_active  # as in vmap: no value can be read


def _is_layer_on_constants(op: Op) -> bool:
    """Position ids go through a layer. A product or a batch's statistics only prepare a weight."""
    standardises = op.settings.get("form") == "batch" and not op.settings.get("running")
    return op.kind in LEARNED and op.kind != "dense" and not standardises


class _Mode(TorchFunctionMode):
    def __init__(self, capture: "TorchCapture") -> None:
        super().__init__()
        self.capture = capture

    def __torch_function__(
        self, func: Any, _: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if not self.capture.watching or self.capture.ignores_caller():
            return func(*args, **(kwargs or {}))
        args, kwargs = self.capture.tape.stand_ins.within((args, kwargs or {}))
        name = name_of(func)
        if name == "multi_head_attention_forward":
            with self:
                return opened(func)(*args, **kwargs)
        if name in _RECURRENT and isinstance(args[3], bool) and args[4] > 1:
            with self:
                return layer_by_layer(func, *args)
        with self.capture.quiet():
            return self.capture.run(func, name, args, kwargs)


class TorchCapture(WritingCapture):
    """Constants are the model's own tensors and what is made from them alone.

    Any other tensor that no call made is a layer's weight, or else the result of unhooked code.
    """

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        self.names: dict[int, list[tuple[str, Source | None]]] = {}
        self._constants: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    @property
    def watching(self) -> bool:
        return not self._busy and not _inside_transform()

    def ignores_caller(self) -> bool:
        return False

    def functions(self) -> Any:
        """A context in which torch's functions are recorded."""
        return _Mode(self)

    @contextmanager
    def running(self, root: Any, function: Any = None) -> Iterator[None]:
        """A context in which the modules under `root` are recorded too. `function` may call them."""
        self.learn(root, function)
        # Global hooks leave nothing on the model, and also fire for TorchScript modules.
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave),
            self.functions(),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".* when there are global hooks on modules")
            yield

    def learn(self, root: Any, function: Any) -> None:
        """The modules' names, and the tensors that they or their code hold."""
        modules = dict(root.named_modules(remove_duplicate=False))
        others: dict[str, Any] = {"": [function, *{type(module) for module in modules.values()}]}
        for path, module in modules.items():
            (owner, _, attribute), name = path.rpartition("."), plain_path(path)
            if name and attribute != "_orig_mod":
                source = defining_line(module, modules[owner], attribute)
                self.names.setdefault(id(module), []).append((name, source))
            own = {key: each for key, each in vars(module).items() if key not in _MACHINERY}
            held = dict([*module._parameters.items(), *module._buffers.items(), *own.items()])
            self.are_constant(x for x in held.values() if isinstance(x, torch.Tensor))
            name_tensors(self.tape, name, module, held)
            others |= {f"{name}.{key}".lstrip("."): x for key, x in own.items() if not callable(x)}
        for found in reachable(others, lambda x: not isinstance(x, _NOT_ENTERED)):
            if isinstance(found.thing, torch.Tensor):
                self.are_constant([found.thing])
                name_tensors(self.tape, "", None, {found.name: found.thing})

    def _enter(self, module: Any, args: Any) -> None:
        if (names := self.names.get(id(module))) and self.watching:
            # A module with several names goes by the one under the module that is calling it.
            inside = (named for named in names if named[0].startswith(f"{self.tape.path}."))
            path, source = next(inside, names[0])
            with self.quiet():
                own = partial(self._own, module)
                self.tape.enter(path, type(module).__name__, self.recognised(args), source, own)

    def _leave(self, module: Any, args: Any, result: Any) -> Any:
        return self.leave(result) if id(module) in self.names and self.watching else None

    def _own(self, module: Any) -> dict[str, Array]:
        return {name: self.tensors.read(weight) for name, weight in module.named_parameters()}

    def from_numpy(self, array: Any) -> Any:
        return to_torch(array).clone()

    def copy(self, constant: Any) -> Any:
        return constant.clone() if isinstance(constant, torch.Tensor) else super().copy(constant)

    def is_constant(self, thing: Any) -> bool:
        if not isinstance(thing, torch.Tensor):
            return True
        return isinstance(thing, torch.nn.Parameter) or id(thing) in self._constants

    def are_constant(self, tensors: Iterable[Any]) -> None:
        self._constants.update({id(tensor): tensor for tensor in tensors})

    def is_learned(self, weight: Any) -> bool:
        return isinstance(weight, torch.nn.Parameter) or super().is_learned(weight)

    def reads_only_shapes(self, op: Op) -> bool:
        return op.kind not in LEARNED

    def becomes_value(self, constant: Any) -> None:
        about_to_write(constant)
        self._constants.pop(id(constant), None)

    def owner(self, tensor: Any) -> Any:
        """A parameter stays a constant, whatever is written to it."""
        base = tensor._base
        return tensor if base is None or isinstance(base, torch.nn.Parameter) else base

    def place(self, tensor: Any) -> Sequence[int] | None:
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        return (
            (tensor.storage_offset(), *tensor.stride())
            if is_plain and not tensor.is_nested
            else None
        )

    def run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Run one of torch's functions and record it."""
        self.recognised(given := self.tensors_in((args, kwargs)))
        target = kwargs.get("out", args[0] if args and writes_first(func) else None)
        if isinstance(target, torch.Tensor):
            self.before_writing(target, given)
        overwritten = self._overwritten(func, args, kwargs)
        earlier = {id(t): self.as_it_was(t, about_to_write(t)) for t in overwritten}
        result = func(*args, **kwargs)
        output = args[0] if name == "setitem" else result
        made = self.tensors_in(output) if isinstance(output, torch.Tensor | tuple | list) else []
        if not made:
            if name in _READERS and args:
                self.tape.hand_out(args[0])
            return result
        in_place = among(made[0], given)
        if in_place and not (earlier or self._may_have_changed(made[0], given)):
            if not (name.startswith("dropout") and self.tape.key(made[0])):
                return result
            output, in_place = made[0].view_as(made[0]), False  # it is a layer all the same
        if name in _UNINITIALISED:
            output.zero_()
        if earlier:
            args = map_leaves(lambda _, leaf: earlier.get(id(leaf), leaf), args)
        if in_place:
            kwargs = {key: each for key, each in kwargs.items() if key != "out"}
        output = self._record(func, output, args, kwargs, in_place, not (in_place or earlier))
        return result if name == "setitem" else output

    def _may_have_changed(self, returned: Any, given: list[Any]) -> bool:
        """Of an argument that a function returned, as `contiguous` does when it has nothing to do.

        One that no call made is still part of the unhooked code that is making it.
        """
        if self.is_constant(returned):
            return not all(map(self.is_constant, given))
        is_same = self.tape.is_current(returned) and not returned.is_inference()
        return bool(self.tape.key(returned)) and not is_same

    def _overwritten(self, func: Any, args: Any, kwargs: Any) -> list[Any]:
        if name_of(func) == "batch_norm" and kwargs.get("training"):
            return self.tensors_in(args[1:3])
        writes = writes_first(func) and args and self.is_constant(args[0])
        return self.tensors_in(args[:1]) if writes else []

    def _record(
        self, func: Any, output: Any, args: Any, kwargs: Any, in_place: bool, repeatable: bool
    ) -> Any:
        name = name_of(func)
        call = name, describer_of(func), output, args, kwargs
        op, inputs = self.describe(*call)
        if op.kind == "opaque":
            call = name, None, output, *by_name(func, args, kwargs)
            op, inputs = self.describe(*call)
        given = self.tensors_in((args, kwargs))
        if given and all(map(self.is_constant, given)) and not _is_layer_on_constants(op):
            self.prepare(*call)
            return output
        keys = [
            (in_place and not self.is_constant(x) and self.tape.key(x)) or self._key(x)
            for x in inputs
        ]
        # Only now is it known which arguments are values, and one may have just been replaced.
        if repeatable and self.tape.stand_ins.within(given) is not given:
            args, kwargs = self.tape.stand_ins.within((args, kwargs))
            output = func(*args, **kwargs)
        for tensor in self.tensors_in(output):
            self._constants.pop(id(tensor), None)
        with self.in_place(in_place):
            output = self.emit(name, op, keys, output, given)
        if in_place and isinstance(output, torch.Tensor):
            self.wrote(output)
        return output

    def _key(self, tensor: Any) -> str | None:
        is_known = self.tape.is_current(tensor) or self.is_constant(tensor)
        return super()._key(tensor if is_known else self.tape.adopt(tensor))
