"""Show one evaluation of llama.cpp's graph to a tape, with a batch axis before each tensor's own.

A node may take several neutral calls, such as a scale, a mask and a softmax. The last is its
`kernel`, whose result is llama.cpp's own. The others, and all views, are computed in NumPy.

A single position needs fewer reshapes than a prompt. So whatever a quantised call reads is named
otherwise than "reshape", and then has the same key in every decoding step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from paritylab.core.arrays import Array, Shape
from paritylab.graph import Op
from paritylab.ops import evaluate
from paritylab.tape import Tape
from paritylab_adapters.gguf.files import Weight
from paritylab_adapters.gguf.nodes import VIEWS, Node
from paritylab_adapters.gguf.permutation import in_halves
from paritylab_adapters.gguf.process import Worker
from paritylab_adapters.gguf.steps import Step

ALL = (None, None, None)  # a whole axis, in a slice


@dataclass(frozen=True)
class Value:
    array: Array  # as the tape returned it
    stale: bool = False  # it was replaced, and llama.cpp's memory does not hold the replacement
    head: int = 0  # of queries or keys: llama.cpp's memory interleaves each head of this width

    @property
    def shape(self) -> Shape:
        """Without the batch."""
        return self.array.shape[1:]


@dataclass
class Recorder:
    worker: Worker
    tape: Tape
    weights: Mapping[str, Weight]
    rows: int
    past: int  # positions in the cache
    positions: int  # new ones
    values: dict[Node, Value] = field(default_factory=dict)
    written: dict[Node, Node] = field(default_factory=dict)  # what this run put in each cache

    def read(self, node: Node, rank: int | None = None) -> Value:
        """A node's value, with as many axes after the batch as `rank`, if that is given."""
        if node not in self.values:
            self.values[node] = self._view(node) if node.op in VIEWS else self._input(node)
        value = self.values[node]
        return self.reshape(value, _four(value.shape)[-rank:]) if rank else value

    def compute(self, name: str, op: Op, *inputs: Value) -> Value:
        """A call that llama.cpp has no node for."""
        result = evaluate(op, [value.array for value in inputs], np.float32)[0].copy()
        shown = self.tape.call(name, lambda: op, [value.array for value in inputs], result)
        stale = shown is not result or any(value.stale for value in inputs)
        return Value(shown, stale, inputs[0].head if inputs else 0)

    def reshape(self, value: Value, shape: Sequence[int], name: str = "reshape") -> Value:
        if value.shape == tuple(shape):
            return value
        return self.compute(name, Op("reshape", {"shape": (self.rows, *shape)}), value)

    def transpose(self, value: Value, *order: int) -> Value:
        """`order` does not count the batch."""
        if list(order) == sorted(order):
            return value
        return self.compute("transpose", Op("transpose", {"order": _after_batch(order)}), value)

    def kernel(
        self,
        step: Step,
        name: str,
        describe: Op | Callable[[], Op],
        inputs: Sequence[Value],
        shape: Shape | None = None,
        order: Sequence[int] | None = None,
        width: int | None = None,
        head: int = 0,
    ) -> Value:
        """Evaluate a step in llama.cpp, which goes on with whatever the tape returns.

        The op's result is the node's first `width` columns, in `shape`, and then transposed by
        `order`. By default it has as many axes as the first input. `head` is as in a `Value`.
        """
        described = describe if callable(describe) else lambda: describe
        real = self.worker.ask("value", step.last.index)[..., :width]
        rank = max(len(step.last.sizes), *(len(x.shape) for x in inputs[:1]), 2)
        shape = shape or real.shape[-rank:]
        axes, columns = _after_batch(order or range(len(shape))), in_halves(real.shape[-1], head)
        arrays, stale = [value.array for value in inputs], any(value.stale for value in inputs)
        if stale:
            result = evaluate(described(), arrays, np.float32)[0]
        else:
            result = real[..., columns].reshape(self.rows, *shape).transpose(axes)
        result = np.array(result, real.dtype, order="C")
        shown = self.tape.call(name, described, arrays, result)
        if stale or shown is not result:
            real[..., columns] = shown.transpose(np.argsort(axes)).reshape(real.shape)
            self.worker.ask("replace", real)
        return Value(shown, head=head)

    def elementwise(self, step: Step, name: str, op: Op, x: Value, *others: Value) -> Value:
        """A kernel whose result has the shape of x, which for scores is less than the node's."""
        return self.kernel(step, name, op, [x, *others], x.shape, width=x.shape[-1], head=x.head)

    def _input(self, node: Node) -> Value:
        assert node.given is not None, node.name
        rows = np.broadcast_to(node.given.reshape(node.sizes), (self.rows, *node.sizes))
        return self.compute("table", Op("table", {}, {"fixed0": rows}))

    def _view(self, node: Node) -> Value:
        source = node.sources[0]
        if node.op == "RESHAPE":
            return self.reshape(self.read(source), node.sizes)
        if node.op == "VIEW":
            return self.reshape(self._part(node), node.sizes)
        # ggml says where each axis goes, counting from the last.
        places = node.unpack("4i") if node.op == "PERMUTE" else (1, 0, 2, 3)
        order = [3 - places.index(3 - axis) for axis in range(4)]
        kept = next((a for a in (0, 1) if order[a] != a or node.shape[a] > 1), 2)
        return self.transpose(self.read(source, 4 - kept), *(a - kept for a in order[kept:]))

    def _part(self, node: Node) -> Value:
        """The elements of its source that a view holds, in the view's order."""
        whole, addresses = self.read(node.sources[0]), node.sources[0].addresses().ravel()
        ascending = addresses.argsort()
        positions = ascending[addresses.searchsorted(node.addresses().ravel(), sorter=ascending)]
        box = [
            (int(at.min()), int(at.max()) + 1, 1) for at in np.unravel_index(positions, whole.shape)
        ]
        boxed = np.arange(addresses.size).reshape(whole.shape)[tuple(slice(*b) for b in box)]
        if not np.array_equal(boxed.ravel(), positions):
            taking = Op("index", {"index": (ALL, "positions")}, {"fixed1": positions})
            return self.compute("view", taking, self.reshape(whole, (addresses.size,)))
        if boxed.size == addresses.size:
            return whole
        return self.compute("view", Op("slice", {"index": (ALL, *box)}), whole)


def _four(shape: Shape) -> Shape:
    return (1, 1, 1, 1, *shape)[-4:]


def _after_batch(order: Sequence[int]) -> tuple[int, ...]:
    return (0, *(axis + 1 for axis in order))
