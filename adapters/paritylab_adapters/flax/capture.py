"""Tell a tape about everything that JAX computes.

With jit off, every operation reaches `EvalTrace.process_primitive` with real numbers. Functions
that people think of as one step, such as GELU or a pool, are hooked above that.
"""

import inspect
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import jax
from jax._src import array, core
from jax._src.interpreters.batching import BatchTracer
from jax._src.numpy.array_methods import _IndexUpdateRef

from paritylab_adapters.eager import describe, generic
from paritylab_adapters.eager.capture import Capture
from paritylab_adapters.eager.patching import Hook, hooked_attribute, hooked_body
from paritylab_adapters.flax.describe import ACTIVATIONS, FUNCTIONS, NAMES, PRIMITIVES
from paritylab_adapters.flax.tensors import to_jax

_UPDATES = {"set": "set", "add": "add", "multiply": "mul", "max": "max", "min": "min"}


def hooked_primitives(hook: Hook) -> AbstractContextManager[None]:
    """Hook every operation on real numbers. It gets what `EvalTrace.process_primitive` does."""

    def in_trace(process: Any, trace: Any, *rest: Any) -> Any:
        with core.set_current_trace(trace):  # JAX 0.12 has none current while it binds
            return hook(process, trace, *rest)

    return hooked_attribute(core.EvalTrace, "process_primitive", in_trace)


class JaxCapture(Capture):
    @property
    def watching(self) -> bool:
        # Under `vmap` and the like there are only tracers, but their primitives come by later.
        return super().watching and core.trace_ctx.trace is core.eval_trace

    def from_numpy(self, array: Any) -> Any:
        return to_jax(array)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            hooks = [
                jax.disable_jit(),
                hooked_primitives(self._primitive),
                hooked_attribute(
                    array.ArrayImpl, "__getitem__", partial(self.step, "getitem", describe.index)
                ),
                *(
                    hooked_attribute(_IndexUpdateRef, method, partial(self._put, function))
                    for method, function in _UPDATES.items()
                ),
                hooked_body(inspect.unwrap(jax.checkpoint), _without_remat),
                hooked_body(inspect.unwrap(jax.nn.dot_product_attention), self._attention),
            ]
            for function, describer in (ACTIVATIONS | FUNCTIONS).items():
                step = self._on_whole_batch if function in ACTIVATIONS else self.step
                hook = partial(step, function.__name__, describer)
                hooks.append(hooked_body(inspect.unwrap(function), hook))
            for each in hooks:
                stack.enter_context(each)
            yield

    def _on_whole_batch(
        self, name: str, describer: describe.Describer, run: Any, x: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Keep an activation one step under `vmap`, by running it on the array behind the tracer."""
        trace = core.trace_ctx.trace
        mapped = isinstance(x, BatchTracer) and x._trace is trace and isinstance(x.batch_dim, int)
        if not mapped or any(isinstance(each, core.Tracer) for each in (*args, *kwargs.values())):
            return self.step(name, describer, run, x, *args, **kwargs)
        if "axis" in (signature := inspect.signature(run)).parameters:
            given = signature.bind(x, *args, **kwargs).arguments
            if given.get("where") is not None:
                return run(x, *args, **kwargs)
            axes = describe.axes_of(x, given.get("axis", -1))
            args, kwargs = (), {"axis": tuple(axis + (axis >= x.batch_dim) for axis in axes)}
        with core.set_current_trace(trace.parent_trace):
            result = self._on_whole_batch(name, describer, run, x.val, *args, **kwargs)
        return BatchTracer(trace, result, x.batch_dim)

    def _primitive(self, process: Any, trace: Any, primitive: Any, args: Any, params: Any) -> Any:
        def run(*operands: Any, **settings: Any) -> Any:
            return process(trace, primitive, operands, settings)

        name = primitive.name
        if not self.watching:
            return run(*args, **params)
        if name in ("checkpoint", "remat2"):
            return core.eval_jaxpr(params["jaxpr"], (), *args)
        if name == "dot_general" and not all(map(self.is_constant, args)):
            return self._product(run, *args, **params)
        return self.step(NAMES.get(name, name), PRIMITIVES.get(name), run, *args, **params)

    def _put(self, function: str, update: Any, place: Any, values: Any, **options: Any) -> Any:
        """`x.at[where].set(values)` and its like."""

        def run(x: Any, where: Any, values: Any) -> Any:
            return update(x.at[where], values, **options)

        describer = partial(generic.put, function=function)
        return self.step("put", describer, run, place.array, place.index, values)

    def _product(self, run: Any, x: Any, y: Any, dimension_numbers: Any, **params: Any) -> Any:
        """Any contraction, such as an einsum's, as moves around one matrix product."""
        summed, batch = ([tuple(map(int, axes)) for axes in pair] for pair in dimension_numbers)
        free = [
            tuple(axis for axis in range(t.ndim) if axis not in summed[i] + batch[i])
            for i, t in enumerate((x, y))
        ]
        lead, rows, columns, inner = (
            tuple(t.shape[axis] for axis in axes)
            for t, axes in ((x, batch[0]), (x, free[0]), (y, free[1]), (x, summed[0]))
        )
        x, y = (
            x.transpose(batch[0] + free[0] + summed[0]),
            y.transpose(batch[1] + summed[1] + free[1]),
        )
        x = x.reshape(*((*lead, math.prod(rows)) if lead else rows), math.prod(inner))
        y = y.reshape(*lead, math.prod(inner), math.prod(columns))
        shared = tuple(range(len(lead)))
        numbers = ((x.ndim - 1,), (len(lead),)), (shared, shared)
        product = partial(run, dimension_numbers=numbers, **params)
        return self.step("matmul", describe.matmul, product, x, y).reshape(lead + rows + columns)

    def _attention(self, run: Any, *args: Any, **kwargs: Any) -> Any:
        """As one op with heads before positions, unless an option makes it something else."""
        given = inspect.signature(run).bind(*args, **kwargs).arguments
        given = {name: value for name, value in given.items() if value is not None}
        inputs = [given.pop(name) for name in ("query", "key", "value")]
        extras = {name: given.pop(name) for name in ("bias", "mask") if name in given}
        plain = set(given) <= {"scale", "is_causal", "implementation"} and len(extras) < 2
        if not (self.watching and plain and inputs[0].ndim == 4):
            return run(*args, **kwargs)

        def heads_first(*tensors: Any, **mask: Any) -> Any:
            return run(*(t.swapaxes(1, 2) for t in tensors), **mask, **given).swapaxes(1, 2)

        def describer(out: Any, *tensors: Any, **mask: Any) -> describe.Described:
            extra = next(iter(mask.values()), None)
            causal = given.get("is_causal", False)
            return describe.attention(tensors, extra, given.get("scale"), causal)

        moved = [tensor.swapaxes(1, 2) for tensor in inputs]
        return self.step("attention", describer, heads_first, *moved, **extras).swapaxes(1, 2)


def _without_remat(checkpoint: Any, function: Any = None, **_: Any) -> Any:
    """Rematerialising changes no value, and would hand the layers inside it tracers."""
    return function or (lambda function: function)
