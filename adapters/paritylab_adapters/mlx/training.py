"""An MLX module in training mode, with MLX's optimizers."""

import copy
import math
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import optimizers
from mlx.utils import tree_flatten

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.graph import Trace
from paritylab.sides.base import Feed
from paritylab.sides.parts.training import TrainingSide, Weight
from paritylab.sides.parts.update_rules import Rule
from paritylab.tape import Tape
from paritylab_adapters.eager.patching import hooked_attribute
from paritylab_adapters.mlx.capture import MlxCapture
from paritylab_adapters.mlx.tensors import read, to_mlx
from paritylab_adapters.mlx.training_graph import MlxGraph


class _Noting(MlxCapture):
    """Also tells a graph about every function that runs, inside layers too."""

    def __init__(self, tape: Tape, graph: MlxGraph | None) -> None:
        super().__init__(tape)
        self._graph = graph

    def step(self, name: str, describer: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = partial(self._graph.note, run, False) if self._graph else run
        return super().step(name, describer, run, *args, **kwargs)

    def _in_place(self, name: str, describer: Any, run: Any, x: Any, *rest: Any) -> Any:
        run = partial(self._graph.note, run, True) if self._graph else run
        return super()._in_place(name, describer, run, x, *rest)

    def layer(self, describer: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        def distinct(*args: Any, **kwargs: Any) -> Any:
            result = run(*args, **kwargs)
            return self.copy(result) if args and result is args[0] else result

        # A norm is described once it has run, but is known by the statistics that it began with.
        as_it_was = partial(describer.func, copy.copy(describer.args[0]))
        return super().layer(as_it_was, distinct, *args, **kwargs)

    def copy(self, constant: Any) -> Any:
        """One that a gradient passes through."""
        return constant[...] if self.tensors.holds(constant) else super().copy(constant)


def _looked_up(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A function that a module keeps, as a pool keeps `mx.max`, would run with no hook."""

    def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(mx, name)(*args, **kwargs)

    names = {key: getattr(each, "__name__", "") for key, each in attributes.items()}
    kept = (key for key, name in names.items() if name and vars(mx).get(name) is attributes[key])
    return {key: partial(call, names[key]) for key in kept}


class Trainer(TrainingSide):
    def __init__(self, side: Any) -> None:
        super().__init__(side)
        modules = side.modules()
        outermost = {path: module for path, module in modules.items() if "." not in path}
        self.roots = {"": modules[""]} if "" in modules else outermost
        self._graph: MlxGraph | None = None

    @contextmanager
    def training(self, feed: Feed) -> Iterator[None]:
        with self.side.untouched(), ExitStack() as stack:
            for name in ("bernoulli", "normal", "uniform"):
                stack.enter_context(hooked_attribute(mx.random, name, getattr(self, f"_{name}")))
            for root in self.roots.values():
                if not root.training:  # else it keeps the parts that its owner put in eval mode
                    root.train()
            for module in self.side.modules().values():
                vars(module).update(_looked_up(vars(module)))
            self._graph = None
            yield

    def record(self, feed: Feed, folder: Path, whole: bool | Container[str] = True) -> Trace:
        trace = super().record(feed, folder, whole)
        if hidden := next((c for c in trace.calls if c.guessed and c.op.settings), None):
            raise ParityError(
                f"No gradient can be followed through the code before '{hidden.layer}', which no hook "
                "sees. Use no NumPy there, and call MLX's functions as `mx.name(...)`."
            )
        return trace

    def forward(self, feed: Feed, tape: Tape) -> None:
        capture = _Noting(tape, self._graph)

        def with_own_gradient(call: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
            return capture.step("custom_function", None, partial(call, function), *args, **kwargs)

        with hooked_attribute(mx.custom_function, "__call__", with_own_gradient):
            result = self.side.forward(feed, tape, capture)
        tape.outputs(result)

    def graph(self) -> MlxGraph:
        self._graph = MlxGraph(self._arrays("trainable_parameters"))
        return self._graph

    def weights(self) -> dict[str, Weight]:
        trained = self._arrays("trainable_parameters")
        return {name: Weight(read(x), name in trained) for name, x in self._arrays().items()}

    def statistics(self) -> dict[str, Array]:
        trained = self._arrays("trainable_parameters")
        held = self._arrays().items()
        return {name: read(x).copy() for name, x in held if x.ndim == 1 and name not in trained}

    def differentiate(self, loss: Callable[[Any, Any], Any], x: Array, targets: Array) -> Any:
        labels = to_mlx(targets)
        total, gradient = mx.value_and_grad(lambda given: loss(given, labels).sum())(to_mlx(x))
        return read(total), read(gradient)

    def groups(self, optimizer: Any) -> Mapping[str, Any]:
        if not isinstance(optimizer, optimizers.Optimizer):
            raise ParityError(
                f"A {type(optimizer).__name__} is not an MLX optimizer. "
                "Give one, or a function that makes one."
            )
        return {name: id(self._serving(optimizer, name)) for name in self._arrays()}

    def optimize(self, optimizer: Any, weight: str, start: Array, gradients: Array) -> Array:
        fresh = copy.copy(self._serving(optimizer, weight))
        settings = {name: x for name, x in fresh.state.items() if isinstance(x, mx.array)}
        fresh.state = settings | {"step": mx.array(0, mx.uint64)}
        path = [{"probe": to_mlx(start)}]
        for gradient in gradients:
            path.append(fresh.apply_gradients({"probe": to_mlx(gradient)}, path[-1]))
        return np.stack([read(each["probe"]) for each in path[1:]])

    def rule(self, optimizer: Any, weight: str) -> Rule | None:
        given = self._serving(optimizer, weight)
        rate = float(f"{given.learning_rate.item():.7g}")
        decay = getattr(given, "weight_decay", 0.0)
        if type(given) in (optimizers.Adam, optimizers.AdamW):
            beta1, beta2 = given.betas
            corrects = given.bias_correction
            return Rule("adam", rate, beta1, beta2, given.eps, "outside", corrects, decay, True)
        if type(given) is optimizers.SGD:
            return Rule("sgd", rate, given.momentum, decay=decay, nesterov=given.nesterov)
        if type(given) is optimizers.RMSprop:
            return Rule("rmsprop", rate, beta2=given.alpha, eps=given.eps)
        return Rule("adagrad", rate, eps=given.eps) if type(given) is optimizers.Adagrad else None

    def _serving(self, optimizer: Any, weight: str) -> Any:
        """Of a `MultiOptimizer`, the part whose filter takes this weight first."""
        if not isinstance(optimizer, optimizers.MultiOptimizer):
            return optimizer
        array = self._arrays()[weight]
        parts = zip(optimizer.optimizers, optimizer.filters)
        return next(part for part, takes in parts if takes(weight, array))

    def _arrays(self, method: str = "parameters") -> dict[str, Any]:
        trees = {path: getattr(root, method)() for path, root in self.roots.items()}
        found = tree_flatten(trees.get("", trees))
        return {name: x for name, x in found if mx.issubdtype(x.dtype, mx.floating)}

    def _bernoulli(self, _: Any, p: Any = 0.5, shape: Any = None, *rest: Any, **named: Any) -> Any:
        shape = np.shape(p) if shape is None else shape
        self.randomness.mask(1 - float(np.asarray(p).mean()), math.prod(shape))
        return mx.ones(shape, mx.bool_)

    def _normal(
        self,
        _: Any,
        shape: Any = (),
        dtype: Any = mx.float32,
        loc: Any = None,
        scale: Any = None,
        **named: Any,
    ) -> Any:
        return mx.ones(shape, dtype) * (1 if scale is None else scale) + (0 if loc is None else loc)

    def _uniform(
        self,
        _: Any,
        low: Any = 0,
        high: Any = 1,
        shape: Any = (),
        dtype: Any = mx.float32,
        **named: Any,
    ) -> Any:
        return (low + (high - low) * to_mlx(self.randomness.uniform(tuple(shape)))).astype(dtype)
