"""Run part of torch's own autograd graph backwards.

The graph is left whole, so views and in-place operations behave as they do in training. A step
ends at an edge of it, and its gradient is stopped at the edges where other steps end.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import GradientEdge
from torch.overrides import TorchFunctionMode

from paritylab.core.arrays import Array
from paritylab.sides.parts.training import Gradients, Graph
from paritylab.tape import OUTPUT
from paritylab_adapters.torch.reading import to_torch
from paritylab_adapters.torch.tensors import TorchTensors

Edge = tuple[Any, int]
_read = TorchTensors().read


class TorchGraph(Graph, TorchFunctionMode):
    def __init__(self, weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.names = {id(weight): name for name, weight in weights.items()}
        self.edges: dict[str, tuple[Edge, dict[str, Any]]] = {}
        self.ends: dict[Edge, str] = {}
        self.waiting: dict[str, Any] = {}

    def record(self, forward: Callable[[], None]) -> None:
        with torch.enable_grad(), self:
            forward()
        self._settle()

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.waiting and torch.is_grad_enabled():
            self._settle()
        return func(*args, **(kwargs or {}))

    def cut(self, key: str, tensor: Any, value: Array) -> Any:
        with torch._C.DisableTorchFunction():
            source = to_torch(value).to(tensor.device, tensor.dtype)
            if source.shape != tensor.shape or key.partition("#")[0] == "input":
                # The other side's strides would select kernels that this model never runs.
                tensor = source.detach().contiguous().requires_grad_().clone()
            elif not torch.equal(tensor, source):
                tensor = tensor.clone() if tensor._is_view() else tensor
                tensor.data.copy_(source)  # autograd must not notice
            # Inside a custom Function, a result joins the graph only once it is returned.
            self.waiting[key] = tensor
            if torch.is_grad_enabled():
                self._settle()
        return tensor

    def _settle(self) -> None:
        waiting, self.waiting = self.waiting, {}
        for key, tensor in waiting.items():
            if tensor.grad_fn is not None:
                edge = tensor.grad_fn, tensor.output_nr
                self.edges[key] = edge, {"device": tensor.device, "dtype": tensor.dtype}
                if not key.startswith(OUTPUT):
                    self.ends.setdefault(edge, key)

    def takes_gradient(self, key: str) -> bool:
        return key in self.edges

    def pullback(self, key: str, gradient: Array) -> Gradients:
        if key not in self.edges:
            return {}, {}
        end, like = self.edges[key]
        if self.ends.get(end, key) != key:
            return {self.ends[end]: gradient}, {}
        starts, weights = self._sources(end)
        wanted = [*(GradientEdge(*edge) for edge in starts), *weights]
        if not wanted:
            return {}, {}
        with ExitStack() as stack:
            for node, slot in starts:  # one start may lie behind another, as around a residual
                stack.enter_context(node.register_prehook(partial(_without, slot)))
            seed = to_torch(np.asarray(gradient, order="C")).to(**like)
            found = torch.autograd.grad(
                [GradientEdge(*end)], wanted, [seed], retain_graph=True, allow_unused=True
            )
        inputs = {self.ends[edge]: _read(x) for edge, x in zip(starts, found) if x is not None}
        pairs = zip(weights, found[len(starts) :])
        return inputs, {self.names[id(w)]: _read(x) for w, x in pairs if x is not None}

    def _sources(self, end: Edge) -> tuple[list[Edge], list[Any]]:
        starts: dict[Edge, None] = {}
        nodes, seen = [end[0]], {end[0]}
        for node in nodes:
            for edge in node.next_functions:
                if edge in self.ends:
                    starts[edge] = None
                elif edge[0] is not None and edge[0] not in seen:
                    seen.add(edge[0])
                    nodes.append(edge[0])
        leaves = (getattr(node, "variable", None) for node in nodes)
        return list(starts), [leaf for leaf in leaves if id(leaf) in self.names]


def _without(slot: int, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(None if index == slot else each for index, each in enumerate(gradients))


def differentiate(function: Callable[[Any], Any], x: Any) -> tuple[Array, Array]:
    with torch.enable_grad():
        total = function(x.requires_grad_()).sum()
        return _read(total), _read(torch.autograd.grad(total, x)[0])
