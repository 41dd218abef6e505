"""Decide the value of every element of B's parameters, without touching either model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from paritylab.align.fused import fused_order
from paritylab.align.nodes import Node
from paritylab.core.arrays import Array
from paritylab.core.errors import listing
from paritylab.graph import Call, Op
from paritylab.ops.kinds import LEARNED, LINEAR
from paritylab.transfer.branches import align_by_structure
from paritylab.transfer.features import Features
from paritylab.transfer.loose import Loose, in_target_order, leftovers, pair_loose
from paritylab.transfer.survey import Survey

# What a weight is worth to a layer that does not have it.
_ABSENT = {"weight": 1.0, "var": 1.0, "bias": 0.0, "recurrent_bias": 0.0, "mean": 0.0}


@dataclass
class Transfer:
    """What a copy did. Each list holds sentences for a person."""

    copied: dict[str, str] = field(default_factory=dict)  # B's parameter, and its source in A
    reordered: list[str] = field(default_factory=list)
    unfilled: list[str] = field(default_factory=list)  # weights that B runs on and did not get
    skipped: list[str] = field(default_factory=list)  # the other weights with no counterpart
    revealed: list[str] = field(default_factory=list)  # A's weights that a diff varied

    @property
    def remarks(self) -> tuple[str, ...]:
        varied = (
            "A's weights whose elements were all equal got random values for this diff, since "
            f"they could hide a fault ({listing(self.revealed, 3)})"
        )
        gaps = [*self.unfilled, *self.skipped, *self.reordered]
        return tuple(dict.fromkeys([varied] * bool(self.revealed) + gaps))


class Plan:
    def __init__(self, a: Survey, b: Survey, layer_map: Mapping[str, str]) -> None:
        self.a, self.b, self.result = a, b, Transfer()
        self.momenta: dict[str, float] = {}  # A's, by the name of B's running mean
        self.norms: dict[str, float] = {}  # the same, by the name of B's call
        self.computed: dict[tuple[str, str], Array] = {}  # weights that B derives from others
        self.unplaced: list[Loose] = []  # A's parameters of which B gets nothing
        self._values = b.flat.copy()
        self._filled, self._read = np.zeros(b.flat.size, bool), np.zeros(a.flat.size, bool)
        self._done: tuple[dict[str, int], dict[str, int]] = {}, {}  # calls, with their pair's rank
        self._explained: set[str] = set()  # parameters of B that a message has covered
        alignment = align_by_structure(a.trace, b.trace, layer_map)
        self._features = Features(a.trace, b.trace, alignment)
        for node, (partner, _) in alignment.pairs.items():
            kinds = {node.kind, partner.kind}
            if kinds <= LEARNED and (len(kinds) == 1 or kinds == {"conv", "dense"}):
                self._copy_pair(node, partner)
        self._copy_loose()

    def parameters(self) -> dict[str, Array]:
        """B's new parameters, in their own shapes and types."""
        old = {name: np.asarray(self.b.parameters[name]) for name in self.result.copied}
        return {
            name: self._values[self.b.spans[name]].astype(x.dtype, copy=False).reshape(x.shape)
            for name, x in old.items()
        }

    def _copy_pair(self, node: Node, partner: Node) -> None:
        for done, each in zip(self._done, (node, partner)):
            done.update({call.name: node.index + 1 for call in each.calls})
        for call in node.calls:
            self._mark_read(call)
        for source, target in _regrouped(node, partner):
            given = self._as_roles_of(target, source.op)
            their_sum = _added_bias(self.b, target)
            has_place = their_sum or "bias" in target.op.weights
            if has_place and (added := _added_bias(self.a, source)):
                given["bias"] = np.asarray(added.op.weights["operand"]).ravel()
                self._mark_read(added)
                self._done[0][added.name] = node.index + 1
            if their_sum and "bias" in given:
                bias = given.pop("bias")[self._features.rows.get(target.name, slice(None))]
                shape = their_sum.op.weights["operand"].shape
                fits = bias.size == math.prod(shape)
                self._copy_layer(
                    source, their_sum, {"operand": bias.reshape(shape) if fits else bias}
                )
            for role in given.keys() - target.op.weights.keys():
                if (given[role] != _ABSENT.get(role)).any() and not _is_unused(source.op, role):
                    self.result.skipped.append(
                        f"A's {source.layer} has a {role}, and B's {target.layer} has none."
                    )
            self._copy_layer(source, target, self._in_feature_order(source, target, given))

    def _mark_read(self, call: Call) -> None:
        for role in call.op.weights:
            if (addresses := self.a.addresses(call, role)) is not None:
                self._read[addresses[addresses >= 0]] = True

    def _as_roles_of(self, target: Call, source: Op) -> dict[str, Array]:
        given = {role: np.asarray(w) for role, w in source.weights.items() if role != "mask"}
        if (second := given.get("recurrent_bias")) is not None:
            # Whatever of a second bias B has no place for is added to its first.
            held = None
            if "recurrent_bias" in target.op.weights:
                held = self.b.addresses(target, "recurrent_bias")
            placeless = True if held is None or held.shape != second.shape else held < 0
            given["bias"] = given.get("bias", 0) + second.astype(np.float64) * placeless
            given["recurrent_bias"] = np.where(placeless, 0, second)
        offsets = [op.settings.get("weight_offset", 0) for op in (source, target.op)]
        if offsets[0] != offsets[1] and "weight" in given:
            given["weight"] = given["weight"].astype(np.float64) + offsets[0] - offsets[1]
        return given

    def _in_feature_order(
        self, source: Call, target: Call, given: dict[str, Array]
    ) -> dict[str, Array]:
        op, moved = source.op, dict(given)
        if (order := self._features.order(source, target)) is not None:
            axis = {"conv": 1, "conv_transpose": 0}.get(op.kind, -1)
            roles = list(given) if op.kind == "norm" else ["weight"]
            # The features of a group cannot be told apart from their places in it.
            if op.settings.get("groups", 1) == 1 and op.kind != "embedding":
                moved |= {role: given[role].take(order, axis) for role in roles if role in given}
        if (rows := self._features.rows.get(target.name)) is not None:
            moved = {role: w[rows] if len(w) == len(rows) else w for role, w in moved.items()}
        if any(moved[role] is not given[role] for role in given):
            self.result.reordered.append(
                f"B's {target.layer} has the features of A's {source.layer} in another order, "
                "and its weights follow that order."
            )
        return moved

    def _copy_layer(self, source: Call, target: Call, given: Mapping[str, Array]) -> None:
        for role, old in target.op.weights.items():
            if role == "mask":
                continue
            new = given[role] if role in given else np.full(old.shape, _ABSENT[role])
            addresses = self.b.addresses(target, role)
            if new.shape[:2] == old.shape[:2] and new.size == math.prod(old.shape[:2]) == math.prod(
                old.shape
            ):
                new = new.reshape(old.shape)  # a dense layer is a convolution of one pixel
            if new.shape != old.shape:
                self._explained.update(() if addresses is None else self.b.owners(addresses))
                self.result.unfilled.append(
                    f"B's {target.layer} has a {role} of shape {list(old.shape)}, "
                    f"and A's {source.layer} one of {list(new.shape)}."
                )
            elif addresses is None or new[addresses < 0].any():
                self.computed[target.name, role] = new
            else:
                self._fill(addresses[addresses >= 0], new[addresses >= 0], source.layer)
                if role == "mean" and (momentum := source.op.settings.get("momentum")) is not None:
                    self.momenta |= dict.fromkeys(self.b.owners(addresses), momentum)
                    self.norms[target.name] = momentum

    def _fill(self, addresses: Array, new: Array, source: str) -> None:
        new, names = new.astype(self._values.dtype), list(self.b.owners(addresses))
        again = self._filled[addresses]
        if not np.array_equal(self._values[addresses[again]], new[again], equal_nan=True):
            self.result.unfilled.append(
                f"B uses {names[0]} for both A's {self.result.copied[names[0]]} and A's {source}, "
                "whose weights differ."
            )
            return
        self._values[addresses], self._filled[addresses] = new, True
        for name in names:
            self.result.copied.setdefault(name, source)

    def _copy_loose(self) -> None:
        ours = leftovers(self.a, self._read, self._done[0])
        theirs = leftovers(self.b, self._filled, self._done[1])
        theirs = [each for each in theirs if each.name not in self._explained]
        pairs = pair_loose(ours, theirs)
        for source, target in pairs.items():
            span = self.b.spans[target.name]
            new = in_target_order(source, target, self._features)
            self._fill(np.arange(span.start, span.stop), new.ravel(), source.name)
        for each in theirs:
            if each.learned and each not in pairs.values():
                gaps = self.result.unfilled if each.call else self.result.skipped
                gaps.append(f"B's {each} has no source in A.")
        self.unplaced = [x for x in ours if x not in pairs and not self._was_derived(x)]
        for each in self.unplaced:
            if each.learned:
                self.result.skipped.append(f"A's {each} has no place in B.")

    def _was_derived(self, loose: Loose) -> bool:
        """Whether it goes into a weight that was copied whole, as under weight normalisation."""
        layers = (call.layer for call in self.a.trace.calls if call.name in self._done[0])
        return not loose.call and any(loose.name.startswith(f"{layer}.") for layer in layers)


def _regrouped(node: Node, partner: Node) -> Iterator[tuple[Call, Call]]:
    """A pair's calls, with A's weights joined or cut where one side fuses projections."""
    source, target = node.calls[0], partner.calls[0]
    if node.fused == partner.fused:
        yield from zip(node.calls, partner.calls)
    elif node.fused:
        parts = [call.op.weights for call in fused_order(node, partner)]
        weight = np.concatenate([part["weight"] for part in parts])
        bias = np.concatenate([p.get("bias", np.zeros(p["weight"].shape[0])) for p in parts])
        yield replace(source, op=source.op.with_weights(weight=weight, bias=bias)), target
    else:
        start = 0
        for part in fused_order(node, partner):
            rows = slice(start, start := start + part.op.weights["weight"].shape[0])
            cut = {role: np.asarray(w)[rows] for role, w in source.op.weights.items()}
            yield replace(source, op=source.op.with_weights(**cut)), part


def _added_bias(survey: Survey, layer: Call) -> Call | None:
    """The call that adds a bias to a layer which has none of its own, as in `x @ w + b`."""
    readers = survey.trace.consumers.get(layer.outputs[0], [])
    if layer.op.kind not in LINEAR or "bias" in layer.op.weights or len(readers) != 1:
        return None
    op = readers[0].op
    if op.kind != "arithmetic" or op.settings["function"] != "add" or "operand" not in op.weights:
        return None
    rows = layer.op.weights["weight"].shape[layer.op.kind == "conv_transpose"]
    is_stored = not survey.parameters or survey.addresses(readers[0], "operand") is not None
    return readers[0] if is_stored and math.prod(op.weights["operand"].shape) == rows else None


def _is_unused(op: Op, role: str) -> bool:
    return (
        role in ("mean", "var")
        and op.settings.get("form") != "batch"
        and not op.settings["running"]
    )
