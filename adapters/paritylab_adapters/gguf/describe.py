"""ggml's operations as neutral ops. docs/gguf.md lists those that stay opaque."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Op
from paritylab.ops.quantisation import Grid, Quantisation, Quantiser
from paritylab_adapters.gguf.files import Weight
from paritylab_adapters.gguf.nodes import Node
from paritylab_adapters.gguf.recorder import Recorder, Value
from paritylab_adapters.gguf.steps import Step, cache_written_by

_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")
_ACTIVATIONS = {
    **{name.upper(): name for name in ("abs", "cos", "elu", "exp", "log", "neg", "relu")},
    **{name.upper(): name for name in ("sigmoid", "silu", "sin", "softplus", "sqrt", "tanh")},
    **{"GELU": "gelu_tanh", "GELU_ERF": "gelu", "GELU_QUICK": "gelu_quick", "SQR": "square"},
}
_GATES = {
    "GEGLU": "gelu_tanh",
    "GEGLU_ERF": "gelu",
    "GEGLU_QUICK": "gelu_quick",
    "REGLU": "relu",
    "SWIGLU": "silu",
}
_TABULATED = ("gelu_tanh", "gelu_quick")  # looked up in a table of float16 values
_NEIGHBOURS, _HALVES = 0, 2  # the modes of ROPE


class Describer:
    """Records each step. A method returns None, before it records the node, to leave it opaque."""

    def __init__(self, recorder: Recorder, weights: Mapping[str, Weight], past: int) -> None:
        self.recorder, self.weights, self.past = recorder, weights, past
        self.read, self.kernel, self.compute = recorder.read, recorder.kernel, recorder.compute
        self._written: dict[Node, Node] = {}  # what this run put in each cache
        self._methods: dict[str, Callable[[Step], Value | None]] = {
            **dict.fromkeys(_ARITHMETIC, self._arithmetic),
            **dict.fromkeys(_ACTIVATIONS, self._activation),
            **dict.fromkeys(_GATES, self._gate),
            **dict.fromkeys(("NORM", "RMS_NORM"), self._norm),
            **dict.fromkeys(("CONT", "CPY", "DUP"), self._copy),
            "ARGSORT": self._argsort,
            "CLAMP": self._clamp,
            "GET_ROWS": self._rows,
            "MUL_MAT": self._product,
            "MUL_MAT_ID": self._experts,
            "ROPE": self._rope,
            "SCALE": self._scale,
            "SOFT_MAX": self._softmax,
            "SUM_ROWS": self._sum,
        }

    def record(self, step: Step) -> Value | None:
        """None for a step that only fills a cache, or makes an input ready."""
        node = step.first
        if cache := cache_written_by(node):
            self._written[cache] = node.sources[0]
            return None
        if node.op == "CPY" and (given := node.sources[0].given) is not None:
            node.given = given
            return None
        method = self._methods.get(node.op) if self._can_read(step) else None
        value = (method and method(step)) or self._opaque(step)
        self.recorder.values[step.last] = value
        return value

    def _can_read(self, step: Step) -> bool:
        node = step.first
        if any(not self.weights[name].is_described for name in step.weights.values()):
            return False
        constant = [n for n in node.sources if n.is_weight or n.is_cache]
        if not constant:
            return True
        place = node.sources.index(constant[0])
        if constant[0].is_cache:
            return (node.op, place, len(constant)) == ("MUL_MAT", 0, 1)
        usual = {
            "GET_ROWS": 0,
            "MUL_MAT": 0,
            "MUL_MAT_ID": 0,
            "ROPE": 2,
            **dict.fromkeys(_ARITHMETIC, 1),
        }
        return len(constant) == 1 and constant[0].op == "NONE" and usual.get(node.op) == place

    def _opaque(self, step: Step) -> Value:
        node, values = step.first, self.recorder.values
        inputs = [values[n.base] for n in node.sources if n.base in values]
        weights = {role: self.weights[name] for role, name in step.weights.items()}

        def describe() -> Op:
            op = Op("opaque", {"type": node.op}, {r: w.values() for r, w in weights.items()})
            exact = all(weight.type == "F32" for weight in weights.values())
            return op if exact else Quantisation(kernel=node.op).on(op)

        inputs = [replace(value, stale=False) for value in inputs]  # it cannot run in NumPy
        return self.kernel(step.last, node.op.lower(), describe, inputs, step.last.sizes)

    def _like_source(self, step: Step, name: str, op: Op, *inputs: Value) -> Value:
        """A kernel whose result has its first input's shape. Scores have fewer columns than ggml's."""
        shape = inputs[0].shape
        return self.kernel(step.last, name, op, inputs, shape, width=shape[-1])

    def _values(self, step: Step) -> dict[str, Array]:
        return {role: self.weights[name].values() for role, name in step.weights.items()}

    def _weighted(self, step: Step, kind: str) -> Op:
        op, weight = Op(kind, {}, self._values(step)), self.weights[step.weights["weight"]]
        if weight.type == "F32":
            return op
        how = weight.rounding() if kind == "dense" else Quantisation(kernel="GET_ROWS")
        return replace(how, grids={"weight": grid} if (grid := weight.grid()) else {}).on(op)

    def _rows(self, step: Step) -> Value | None:
        table, ids = step.first.sources
        if table.is_weight:
            indices = self.recorder.reshape(self.read(ids), ids.shape[-1:])
            return self.kernel(
                step.last, "embedding", lambda: self._weighted(step, "embedding"), [indices]
            )
        if ids.given is not None:  # the positions whose logits are wanted, which are all of them
            every = np.array_equal(ids.given.ravel(), np.arange(table.shape[-2]))
            return self._copy(step) if every else None
        if table.shape[-1] > 1 or ids.shape[:-1] != (1, 1, table.shape[1]):
            return None
        scores = self.recorder.reshape(
            self.read(table), table.shape[1:3]
        )  # of each token's experts
        op = Op("gather", {"axis": -1})
        return self.kernel(step.last, "gather", op, [scores, self.read(ids, 2)], ids.shape[2:])

    def _product(self, step: Step) -> Value | None:
        matrices, x = step.first.sources
        if matrices.is_weight:
            if len(matrices.sizes) > 2:
                return None
            return self.kernel(
                step.last, "dense", lambda: self._weighted(step, "dense"), [self.read(x)]
            )
        if x.shape[0] > 1:
            return None
        left = self.read(x, 3)
        right = self._cached(matrices) if matrices.is_cache else self._swapped(matrices)
        if right is None or right.shape[1] != left.shape[2]:
            return None
        if (count := left.shape[0] // right.shape[0]) > 1:
            right = self.compute(
                "repeat", Op("repeat", {"axis": 1}, {"fixed1": np.array(count)}), right
            )
        shape = (*left.shape[:2], right.shape[2])
        return self.kernel(step.last, "matmul", Op("matmul"), [left, right], shape, width=shape[2])

    def _swapped(self, matrices: Node) -> Value:
        return self.recorder.transpose(self.read(matrices, 3), 0, 2, 1)

    def _cached(self, view: Node) -> Value | None:
        """The keys as [heads, features, positions], or the values as [heads, positions, features].

        llama.cpp pads the positions to a multiple of 256, and masks the padding.
        """
        keys, heads = view.base.name.startswith("cache_k"), view.shape[1]
        written, width = self._written.get(view.base), view.shape[3 if keys else 2]
        if written is None or np.prod(written.shape) % (heads * width):
            return None
        while written.op in ("RESHAPE", "TRANSPOSE") or _views_all(written):
            written = written.sources[0]
        new = self.recorder.reshape(
            self.read(written), (int(np.prod(written.shape)) // (heads * width), heads, width)
        )
        seen = self.recorder.transpose(new, 1, 0, 2)
        if self.past:
            held = self.recorder.worker.ask("value", view.index)[:, 0]
            earlier = (held if keys else held.swapaxes(2, 3))[:, :, : self.past]
            seen = self.compute("cache", Op("concat", {"axis": 2}, {"fixed0": earlier}), seen)
        return self.recorder.transpose(seen, 0, 2, 1) if keys else seen

    def _experts(self, step: Step) -> Value:
        _, x, chosen = step.first.sources
        weight = self.weights[step.weights["weight"]]

        def describe() -> Op:
            op = Op("gathered_matmul", {}, {"1": weight.values().swapaxes(1, 2)})
            if weight.type == "F32":
                return op
            grids = {"1": _transposed(grid)} if (grid := weight.grid()) else {}
            return replace(weight.rounding(), grids=grids, kernel="MUL_MAT_ID").on(op)

        rows = self.recorder.reshape(self.read(x), (*x.shape[1:3], 1, x.shape[3]))
        tokens, count, width = step.last.shape[1:]
        result = self.kernel(
            step.last, "experts", describe, [rows, self.read(chosen, 2)], (tokens, count, 1, width)
        )
        return self.recorder.reshape(result, (tokens, count, width))

    def _norm(self, step: Step) -> Value:
        x, (eps,) = self.read(step.first.sources[0]), step.first.unpack("f")
        form = "rms" if step.first.op == "RMS_NORM" else "layer"
        settings = {"form": form, "axes": (len(x.shape),), "eps": _as_written(eps)}
        return self._like_source(step, "norm", Op("norm", settings, self._values(step)), x)

    def _rope(self, step: Step) -> Value | None:
        x, positions, *factors = step.first.sources
        _, dims, mode, _, _, base, scale, yarn, gain = step.first.unpack("5i4f")
        if mode not in (_NEIGHBOURS, _HALVES) or yarn or gain != 1 or positions.given is None:
            return None
        settings = {"dims": dims, "interleaved": mode == _NEIGHBOURS, "base": _as_written(base)}
        op = Op("rope", {**settings, "scale": scale, "offset": int(positions.given.flat[0])})
        if factors:
            periods = (
                base ** (np.arange(0, dims, 2) / dims) * self.weights[factors[0].name].values()
            )
            op = op.with_weights(fixed1=periods)
        by_head = self.recorder.transpose(self.read(x, 3), 1, 0, 2)
        turned = self.kernel(step.last, "rope", op, [by_head], x.shape[1:], (1, 0, 2))
        return self.recorder.transpose(turned, 1, 0, 2)

    def _softmax(self, step: Step) -> Value | None:
        x, *rest = step.first.sources
        scale, alibi = step.first.unpack("2f")
        if alibi or rest[1:] or (rest and rest[0].given is None):
            return None
        scores = self.read(x)
        if scale != 1:
            scores = self.compute("scale", _arithmetic("mul", scale), scores)
        if rest and (mask := rest[0].given) is not None:
            used = mask[0, 0, : scores.shape[-2], : scores.shape[-1]]
            scores = self.compute("mask", _arithmetic("add", used), scores)
        return self._like_source(
            step, "softmax", Op("softmax", {"axes": (len(scores.shape),)}), scores
        )

    def _arithmetic(self, step: Step) -> Value | None:
        node, name = step.first, step.first.op.lower()
        x, other = node.sources
        if any(size not in (1, whole) for size, whole in zip(other.shape, x.shape)):
            return None  # ggml repeats any operand that divides the other
        if other.is_weight:
            return self._like_source(
                step, name, _arithmetic(name, self._values(step)["weight"]), self.read(x)
            )
        rank = max(len(self.read(source).shape) for source in node.sources)
        left, right = (self._in_own_shape(source, rank) for source in node.sources)
        if right.shape[-1] not in (1, left.shape[-1]):
            return None
        return self._like_source(step, name, Op("arithmetic", {"function": name}), left, right)

    def _in_own_shape(self, node: Node, rank: int) -> Value:
        """A gather's result has no last axis of 1, as its node has."""
        value = self.read(node)
        whole = np.prod(value.shape) == np.prod(node.shape)
        return (
            self.recorder.reshape(value, node.shape[-max(rank, len(node.sizes)) :])
            if whole
            else value
        )

    def _activation(self, step: Step) -> Value:
        function = _ACTIVATIONS[step.first.op]
        op = _with_table(
            Op("activation", {"function": function}), function, step, [Quantiser("float16"), None]
        )
        return self._like_source(step, function, op, self.read(step.first.sources[0]))

    def _gate(self, step: Step) -> Value:
        function, halves = _GATES[step.first.op], list(map(self.read, step.first.sources))
        if len(halves) == 1:
            width, before = step.first.shape[-1], [(None, None, None)] * len(halves[0].shape)
            starts = (width, 0) if step.first.unpack("2i")[1] else (0, width)
            slices = (Op("slice", {"index": (*before, (at, at + width, 1))}) for at in starts)
            halves = [self.compute("half", op, halves[0]) for op in slices]
        gate = self.compute(function, Op("activation", {"function": function}), halves[0])
        op = _with_table(Op("arithmetic", {"function": "mul"}), function, step, [None])
        return self._like_source(step, "mul", op, gate, halves[1])

    def _scale(self, step: Step) -> Value:
        x, (factor, shift) = self.read(step.first.sources[0]), step.first.unpack("2f")
        if not shift:
            return self._like_source(step, "mul", _arithmetic("mul", factor), x)
        scaled = self.compute("mul", _arithmetic("mul", factor), x)
        return self._like_source(step, "add", _arithmetic("add", shift), scaled)

    def _clamp(self, step: Step) -> Value:
        low, high = step.first.unpack("2f")
        op = Op("activation", {"function": "clip", "low": low, "high": high})
        return self._like_source(step, "clamp", op, self.read(step.first.sources[0]))

    def _sum(self, step: Step) -> Value:
        x = self.read(step.first.sources[0])
        op = Op("reduce", {"function": "sum", "axes": (len(x.shape),), "keepdims": True})
        return self.kernel(step.last, "sum", op, [x])

    def _argsort(self, step: Step) -> Value:
        settings = {
            "axis": -1,
            "returns": ("indices",),
            "descending": bool(*step.first.unpack("i")),
        }
        return self._like_source(
            step, "argsort", Op("sort", settings), self.read(step.first.sources[0])
        )

    def _copy(self, step: Step) -> Value | None:
        node = step.first
        if node.type != node.sources[0].type:
            return None
        op = Op("reshape", {"shape": (self.recorder.rows, *node.sizes)})
        return self.kernel(node, "reshape", op, [self.read(node.sources[0])], node.sizes)


def _arithmetic(function: str, operand: Array | float) -> Op:
    return Op("arithmetic", {"function": function}, {"operand": np.asarray(operand, np.float32)})


def _with_table(op: Op, function: str, step: Step, first_input: Sequence[Quantiser | None]) -> Op:
    if function not in _TABULATED:
        return op
    return Quantisation(inputs=[first_input], arithmetic="float16", kernel=step.first.op).on(op)


def _transposed(grid: Grid) -> Grid:
    offset = None if grid.offset is None else np.swapaxes(grid.offset, 1, 2)
    return replace(grid, scale=np.swapaxes(grid.scale, 1, 2), offset=offset)


def _views_all(node: Node) -> bool:
    return node.op == "VIEW" and np.array_equal(
        node.addresses().ravel(), node.sources[0].addresses().ravel()
    )


def _as_written(number: float) -> float:
    """The shortest decimal that gives this float32, such as 1e-5."""
    return float(str(np.float32(number)))
