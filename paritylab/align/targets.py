"""Turn paired layers into the pairs of values that have to agree.

Values outside these may still be paired, but only where they do agree, so they can never fail
a correct port.
"""

from collections.abc import Mapping
from dataclasses import replace

from paritylab.align.dumps import in_running_order, targets_by_name
from paritylab.align.fused import regrouped
from paritylab.align.names import named_values
from paritylab.align.nodes import ANY, Node, origin, unpadded
from paritylab.align.pairing import Alignment, Target
from paritylab.core.arrays import is_float
from paritylab.graph import Call, Trace, Value
from paritylab.ops.kinds import LEARNED

_TAIL_CALLS = 32


def find_targets(
    ours: Trace, theirs: Trace, alignment: Alignment, layer_map: Mapping[str, str]
) -> tuple[dict[str, Target], Trace]:
    """Our values' targets, and their trace with any values that had to be cut or joined."""
    targets: dict[str, Target] = {}
    extra: dict[str, tuple[Call, Value]] = {}
    paired = {*alignment.pairs, *(partner for partner, _ in alignment.pairs.values())}
    for node, (partner, how) in alignment.pairs.items():
        if node.fused or partner.fused:
            for key, call, value in regrouped(node, partner, theirs):
                targets[key], extra[call.name] = Target(call.name, f"{how}, fused"), (call, value)
        elif node.kind != "input":
            tentative = not node.learned and how != "map" and node.kind != "output"
            if node.learned and partner.learned and how != "map":
                node, partner = _folded(node, partner, paired), _folded(partner, node, paired)
                node, partner = _last_step(node, partner), _last_step(partner, node)
                ends = _activated(node, partner, paired), _activated(partner, node, paired)
                tentative = not node.learned or ends != (node, partner)
                node, partner = ends
            for key, other in _matching_outputs(node, partner, ours, theirs):
                mine, yours = ours.values[key], theirs.values[other]
                if node.kind == "output" or (is_float(mine.dtype) and not _shared(mine, yours)):
                    targets[key] = Target(other, how, tentative)
    for node, (partner, _) in alignment.pairs.items():
        if node.learned and partner.learned:
            _target_inputs(node, partner, ours, theirs, targets)
            _target_layer_end(node, ours, targets)
    if not (ours.wired and theirs.wired):
        targets |= targets_by_name(ours, theirs)
    targets |= _by_map(ours, theirs, layer_map, targets)
    if ours.wired and not theirs.wired:
        theirs = in_running_order(theirs, ours, {each.key: key for key, each in targets.items()})
    calls = (*theirs.calls, *(call for call, _ in extra.values()))
    values = {**theirs.values, **{key: value for key, (_, value) in extra.items()}}
    return targets, replace(theirs, calls=calls, values=values)


def _shared(*values: Value) -> bool:
    """Whether one side computes for the whole batch what the other computes for each item.

    Position embeddings often are. They are judged with the sum that they go into.
    """
    small, large = sorted(values, key=lambda value: value.size)
    item, each = ([n for n in shape if n != 1] for shape in (small.shape, large.shape[1:]))
    return small.size < large.size and item == each


def _cropped(node: Node, partner: Node, paired: set[Node]) -> Node:
    """The crop after a transposed convolution, which is how some frameworks spell its padding."""
    last = node
    while len(last.after) == 1 and last.after[0].layer == node.layer and not _crops(last.after[0]):
        last = last.after[0]
    (later,) = last.after if len(last.after) == 1 else (last,)
    is_padding = "conv_transpose" in (node.kind, partner.kind) and later.size < node.size
    return later if is_padding and _crops(later) and later not in paired else node


def _crops(node: Node) -> bool:
    return node.kind in ("pad", "slice")


def _folded(node: Node, partner: Node, paired: set[Node]) -> Node:
    """The last of the affine steps after a layer, which the other side may have folded in."""
    same_weights = node.fingerprint == partner.fingerprint
    end = node = _cropped(node, partner, paired)
    if _activated(partner, node, paired) is not partner:
        return end  # it holds an activation, and nothing folds through that
    # An opaque layer after the partner may be that very step, so there is nothing to fold.
    hiding = [later for later in partner.after if later.family == ANY and later not in paired]
    while len(node.after) == 1 and (node := node.after[0]) not in paired and len(node.before) == 1:
        op = node.calls[0].op
        if node.kind != op.kind or node.size != end.size:
            break
        if op.settings.get("running"):
            end = node
        elif _shifts(node):
            is_module = node.layer == node.calls[0].parent
            if any(len(later.before) == 1 or not is_module for later in hiding):
                break
            # A factor that was folded in would show in the weights, so a distant one is another's.
            if same_weights and node.before != [end] and op.settings["function"] in ("mul", "div"):
                break
            end = end if any(map(_continues_formula, node.after)) else node
        elif op.kind not in ("dropout", "identity", "reshape", "transpose") or not op.only_moves:
            break
    return end


def _shifts(node: Node) -> bool:
    """Whether it scales or shifts by channel. A table of positions folds into no layer."""
    call = node.calls[0]
    is_table = any(sum(n > 1 for n in each.shape) > 1 for each in call.op.weights.values())
    by_constant = call.op.scales_or_shifts and len(call.inputs) == 1
    return node.kind == "arithmetic" and by_constant and not is_table


def _continues_formula(node: Node) -> bool:
    """Whether the node is a small step on one value, such as the rounding in `round(x / q)`."""
    call = node.calls[0]
    computes = node.kind in ("activation", "arithmetic", "opaque", "roll") and not call.guessed
    return computes and node.family is None and len(call.inputs) == 1


def _activated(node: Node, partner: Node, paired: set[Node]) -> Node:
    """The activation after a layer, if the opaque partner may hold it inside."""
    (later,) = node.after if len(node.after) == 1 else (node,)
    inside = partner.kind == "opaque" and later.kind == "activation" and later not in paired
    # After a fault that changed a shape, an opaque activation is not paired by its position.
    has_its_own = any(
        each.kind == "activation"
        or (each.family == ANY and not each.learned and each.size == partner.size != later.size)
        for each in partner.after
    )
    return later if inside and not has_its_own else node


def _last_step(node: Node, partner: Node) -> Node:
    """The slice that picks from a recurrent layer's sequence what its partner returns alone."""
    picks = [later for later in node.after if later.kind == "slice" and later.size == partner.size]
    only_picked = node.kind == "rnn" and node.size > partner.size and picks == node.after
    return picks[0] if picks and only_picked else node


def _matching_outputs(
    node: Node, partner: Node, ours: Trace, theirs: Trace
) -> list[tuple[str, str]]:
    spare, found = list(partner.outputs), []
    for key in node.outputs:
        same_size = (k for k in spare if theirs.values[k].size == ours.values[key].size)
        if other := next(same_size, None):
            spare.remove(other)
            found.append((key, other))
    if len(node.outputs) != len(partner.outputs) and (
        node.kind == "rnn" or ANY in (node.family, partner.family)
    ):
        return found[:1]  # one direction's final state looks like any other
    return found or list(zip(node.outputs, partner.outputs))[:1]


def _target_inputs(
    node: Node, partner: Node, ours: Trace, theirs: Trace, targets: dict[str, Target]
) -> None:
    """What enters paired layers must agree too, which catches the unpaired code before them."""
    if not (node.calls[0].inputs and partner.calls[0].inputs):
        return
    directions = {tuple(n.calls[0].op.settings.get("backward", ())) for n in (node, partner)}
    if directions == {(False,), (True,)}:
        return  # one side reverses the sequence before its recurrent layer, and the other within it
    key, other = unpadded(ours, node.calls[0]), unpadded(theirs, partner.calls[0])
    # A mere rearrangement is judged with the layer that it feeds, whose weights may undo it.
    source = origin(
        ours,
        key,
        ("identity", "reshape", "transpose", "slice", "split", "pixel_shuffle", "dropout"),
    )
    if ours.producer[key].op.is_random:
        source = key
    # Each side may flatten in its own order, so what they flatten is compared instead.
    whole = origin(theirs, other, ("identity", "reshape", "transpose"))
    ranks = [len(value.shape) for value in (ours.values[source], theirs.values[whole])]
    if len(ours.values[key].shape) == 2 < min(ranks) and ours.producer[source].op.kind != "input":
        key, other = source, whole
    if (
        source not in targets
        and (source == key or ours.producer[source].op.kind != "input")
        and ours.values[key].size == theirs.values[other].size
        and is_float(ours.values[key].dtype)
    ):
        targets.setdefault(key, Target(other, "feeds a pair", tentative=True))


def _target_layer_end(node: Node, ours: Trace, targets: dict[str, Target]) -> None:
    """A module that goes on after its learned call answers for that too, not the next layer."""
    scope, target = ours.scopes.get(node.layer), targets.get(node.outputs[0])
    if not (node.inner and target and scope and len(scope.outputs) == 1):
        return
    end = scope.outputs[0]
    learned = [
        call for call in ours.segment(end, node.outputs, _TAIL_CALLS) if call.op.kind in LEARNED
    ]
    if not learned and ours.values[end].shape == ours.values[node.outputs[0]].shape:
        targets.setdefault(end, Target(target.key, "feeds a pair", tentative=True))


def _by_map(
    ours: Trace, theirs: Trace, layer_map: Mapping[str, str], found: Mapping[str, Target]
) -> dict[str, Target]:
    """The entries that pairing the learned layers has not served already."""
    left, right = named_values(ours), named_values(theirs)
    served = {
        ours.producer[key].layer for key, target in found.items() if target.how.startswith("map")
    }
    return {left[a]: Target(right[b], "map") for a, b in layer_map.items() if a not in served}
