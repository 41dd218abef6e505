"""Reduce a trace to the units that a person would call layers, and the edges between them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from paritylab.graph import Call, Trace, weight_size
from paritylab.ops.kinds import CONTRACTS, GENERIC, LEARNED

_STEPS = {"abs", "cos", "erf", "exp", "log", "neg", "rsqrt", "sin", "sqrt", "square"}
ANY = "any"  # the family of a layer that could be anything


@dataclass(eq=False)
class Node:
    """One call; a leaf module written as several; or sibling layers that the other side fuses."""

    index: int
    calls: list[Call]
    family: str | None  # None for a step that is too small to pair by its position
    outputs: tuple[str, ...]
    size: int  # of its first output
    weight_size: int  # of its largest weight
    fused: bool = False
    inner: bool = False  # its layer goes on to compute something else from it
    before: list["Node"] = field(default_factory=list, repr=False)
    after: list["Node"] = field(default_factory=list, repr=False)

    @property
    def layer(self) -> str:
        return self.calls[0].layer

    @cached_property
    def kind(self) -> str:
        """Whatever is no kind of layer counts as opaque."""
        kind = self.calls[0].op.kind
        return kind if kind not in GENERIC and (len(self.calls) == 1 or self.fused) else "opaque"

    @cached_property
    def learned(self) -> bool:
        return self.kind in LEARNED or (self.kind == "opaque" and self.weight_size > 1)

    @cached_property
    def fingerprint(self) -> int:
        if self.fused:
            return 0
        return max(self.calls, key=weight_size).fingerprint if self.weight_size else 0


def leaf_modules(trace: Trace) -> dict[str, list[Call]]:
    inside: dict[str, list[Call]] = defaultdict(list)
    for call in trace.calls:
        if call.layer == call.parent and call.parent in trace.scopes:
            inside[call.layer].append(call)
    return inside


def composites(trace: Trace) -> dict[str, list[Call]]:
    """Leaf modules that spell out one light operation, such as an RMS norm, in several calls."""
    return {
        name: calls
        for name, calls in leaf_modules(trace).items()
        if sum(not call.op.only_moves and call.op.kind != "pad" for call in calls) > 1
        and not any(call.op.kind in CONTRACTS | LEARNED for call in calls)
        and trace.scopes[name].outputs
    }


def build_nodes(trace: Trace, other: Trace) -> list[Node]:
    groups = {call.name: calls for calls in composites(trace).values() for call in calls}
    fused = {call.name: calls for calls in _siblings(trace, other) for call in calls}
    learning = {call.layer for call in trace.calls if call.op.kind in LEARNED}
    nodes: list[Node] = []
    home: dict[str, Node] = {}
    for call in trace.calls:
        calls = groups.get(call.name) or fused.get(call.name) or [call]
        if call is not calls[0 if call.name in fused else -1]:
            continue
        outputs = trace.scopes[call.layer].outputs if call.name in groups else call.outputs
        sizes = [weight_size(each) for each in calls]
        node = Node(
            len(nodes),
            calls,
            ANY if call.name in groups else _family(call, trace),
            outputs,
            trace.values[outputs[0]].size if outputs else 0,
            max(sizes),
        )
        if (
            call.op.kind in GENERIC
            and call.layer in learning
            and not (node.learned or call.is_mark)
        ):
            node.family = ANY if call.op.settings.get("type") == "activation" else None
        if call.name in fused:
            node.fused, node.weight_size = True, sum(sizes)
            node.outputs = tuple(each.outputs[0] for each in calls)
            node.size = sum(trace.values[key].size for key in node.outputs)
        sources = (home[key] for each in calls for key in each.inputs if key in home)
        node.before = list(dict.fromkeys(sources))
        for source in node.before:
            source.after.append(node)
        home.update({key: node for each in calls for key in each.outputs})
        nodes.append(node)
    for node in reversed(nodes):
        own = (later for later in node.after if later.layer == node.layer)
        node.inner = any(later.inner or not later.calls[0].op.only_moves for later in own)
    return nodes


def _family(call: Call, trace: Trace) -> str | None:
    op = call.op
    if op.kind in GENERIC:
        is_layer = call.layer == call.parent or not trace.wired or weight_size(call) > 1
        return ANY if is_layer or call.is_mark else None
    if op.kind == "arithmetic":
        makers = (trace.producer[key] for key in call.inputs)
        varying = sum(bool(each.inputs) or each.op.kind == "input" for each in makers)
        joins = varying > 1 and op.settings["function"] in ("add", "mul")
        return str(op.settings["function"]) if joins else None
    if op.kind == "activation" and op.settings["function"] in _STEPS:
        return None
    return op.definition.family


def _siblings(trace: Trace, other: Trace) -> Iterable[list[Call]]:
    """Dense layers on one input, such as Q, K and V, that `other` holds as a single layer."""

    def shapes(each: Trace, rest: Trace) -> Counter[tuple[int, ...]]:
        """Without the layers that the other side holds in code that cannot be read."""
        hidden = {call.fingerprint for call in rest.calls if call.op.kind in GENERIC} - {0}
        denses = (call for call in each.of_kind("dense") if "weight" in call.op.weights)
        return Counter(
            tuple(call.op.weights["weight"].shape)
            for call in denses
            if call.fingerprint not in hidden
        )

    ours, theirs = shapes(trace, other), shapes(other, trace)
    spare, wanted = ours - theirs, theirs - ours
    kept = {call.fingerprint for call in other.of_kind("dense")} - {0}
    by_input: dict[str, list[Call]] = defaultdict(list)
    for call in trace.of_kind("dense") if wanted else ():
        if "weight" in call.op.weights and spare[tuple(call.op.weights["weight"].shape)]:
            by_input[origin(trace, call.inputs[0])].append(call)
    for calls in by_input.values():
        rows, columns = zip(*(call.op.weights["weight"].shape for call in calls))
        also_split = any(call.fingerprint in kept for call in calls)
        if len(calls) > 1 and wanted[sum(rows), columns[0]] and not also_split:
            yield calls


def origin(trace: Trace, key: str, kinds: tuple[str, ...] = ("identity",)) -> str:
    """The value that `key` was made from by calls of these kinds alone."""
    while (call := trace.producer[key]).op.kind in kinds and call.inputs:
        key = call.inputs[0]
    return key


def unpadded(trace: Trace, call: Call) -> str:
    """A call's input. Hidden code that enlarges the input of a convolution is taken for padding."""
    key = origin(trace, call.inputs[0], ("identity", "pad"))
    before = trace.producer[key]
    if call.op.kind == "conv" and before.op.kind in GENERIC and len(before.inputs) == 1:
        source = before.inputs[0]
        if not before.op.weights and trace.values[source].size < trace.values[key].size:
            return source
    return key
