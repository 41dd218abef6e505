"""Give a difference that the splice has found the name that the field has for it, if there is one.

The proof is the splice's. These rules only read what the calls are, and what their results are for.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import listing, number
from paritylab.diagnose.causes.scales import factor_of
from paritylab.diagnose.causes.soft_caps import cap_clause
from paritylab.diagnose.splice.matching import allowed_by
from paritylab.diagnose.splice.pieces import Stretch
from paritylab.diagnose.splice.programs import Program, rearranges, unported
from paritylab.diagnose.splice.rotary import rotary_difference
from paritylab.diagnose.splice.uses import entries, following, makes_table, own_value
from paritylab.diagnose.splice.words import Wording, constant, differing_settings, name_of
from paritylab.graph import Call, weight_size
from paritylab.ops.kinds import CONTRACTS, GENERIC, LEARNED, LINEAR

OF_MODULES = ("position-bias", "rope", "routing", "soft-cap")
"""These are the best names there are, and belong to a module and not to one of its ops."""
_CAUSES_BY_KIND = {
    "pixel_shuffle": "flatten-order",
    "pixel_unshuffle": "flatten-order",
    "resize": "resize",
}
_FILL = -80  # a score this much lower has no weight in float32
_ROUTER_STEPS = 12


def named(a: Stretch, b: Stretch, wording: Wording, tolerance: float) -> Wording:
    if rotary := rotary_difference(a, b, tolerance):
        return replace(rotary, own=wording.own)
    rules = (
        _missing_module,
        _soft_cap,
        _routing,
        _score_table,
        _score_scale,
        _norm_eps,
        _axis,
        _by_kind,
    )
    return next(filter(None, (rule(a, b, wording) for rule in rules)), wording)


def _function(call: Call) -> str:
    return name_of(call.op)


def _missing_module(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    """One side runs whole modules with weights, and the other side nothing."""
    modules = [stretch.modules if not other.working else () for stretch, other in ((a, b), (b, a))]
    has_weights = any(call.op.kind in LINEAR for call in (*a.working, *b.working))
    if not (any(modules) and has_weights):
        return None
    values = [listing(f"'{name}'" for name in names) or "none" for names in modules]
    first, second = (f"runs {v} here" if v != "none" else "has no such layer" for v in values)
    return Wording.of("missing-layer", (values[0], values[1]), first, second, own=wording.own)


def _cap(stretch: Stretch) -> tuple[float | None, float]:
    """The factor after a tanh, if there is one, and the slope at zero."""
    factors = [factor_of(call.op) or 1.0 for call in stretch.working]
    at = [index for index, call in enumerate(stretch.working) if _function(call) == "tanh"]
    return math.prod(factors[at[0] :]) if len(at) == 1 else None, math.prod(factors)


def _soft_cap(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    own = (*wording.own[0], *wording.own[1])
    caps, slopes = [_cap(each)[0] for each in (a, b)], [_cap(each)[1] for each in (a, b)]
    if caps[0] == caps[1] or not all(factor_of(c.op) or _function(c) == "tanh" for c in own):
        return None
    if any(cap is not None and cap <= max(1, slope) for cap, slope in zip(caps, slopes)):
        return None
    if None in caps or math.isclose(*slopes, rel_tol=1e-6):  # then x is the result with no cap
        usual = slopes[caps.index(None) if None in caps else 0]
        slopes = [slope / usual for slope in slopes]

    def clause(cap: float | None, slope: float) -> str:
        return cap_clause(cap, "x" if math.isclose(slope, 1, rel_tol=1e-6) else f"{slope:.7g} * x")

    first, second = (float(f"{cap:.7g}") if cap else "none" for cap in caps)
    return Wording.of("soft-cap", (first, second), *map(clause, caps, slopes), own=wording.own)


def _chooses_experts(program: Program, call: Call) -> bool:
    """A top-k whose indices pick weights, or the tokens that each of several experts gets."""
    if call.op.kind != "sort" or not call.inputs or "indices" not in call.op.settings["returns"]:
        return False
    indices = call.outputs[call.op.settings["returns"].index("indices")]

    later = following(program, [indices], lambda each: each.op.kind not in LEARNED)
    users = [user.op for _, user in later if user.op.kind in GENERIC]
    stacked = any(len(weight.shape) > 2 for op in users for weight in op.weights.values())
    return stacked or sum(name_of(op) in ("equal", "nonzero") for op in users) > 1


def _in_router(stretch: Stretch) -> bool:
    """Whether all its calls lie between the router's layer and the experts."""
    program = stretch.program

    def is_light(call: Call) -> bool:
        return call.op.kind not in CONTRACTS and call.op.kind != "opaque"

    keys, near = [*stretch.reads, *stretch.ends], list[Call]()
    for key in keys:  # it grows, back to the router's layer
        call = program.maker(key)
        if is_light(call) and len(near) < _ROUTER_STEPS:
            near.append(call)
            keys += map(unported, call.inputs[:1])
    sizes = [program.value(key).size for key in stretch.ends]
    later = following(program, keys, lambda call: is_light(call) and weight_size(call) < 2)
    for call in (*near, *(call for _, call in later)):
        if _chooses_experts(program, call):
            scores = program.trace.values.get(unported(call.inputs[0]))
            return bool(scores and max(sizes) <= scores.size) and all(map(is_light, stretch.calls))
    return False


def _routing(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    if not (_in_router(a) or _in_router(b)):
        return None
    steps = [{_function(call) for call in calls} - {"add"} for calls in wording.own]
    divides = [each in ({"sum", "div"}, {"normalize"}) for each in steps]
    if any(divides) and not all(steps):
        does = "renormalises the chosen experts' scores: it divides them by their sum"
        first, second = (does if each else "does not renormalise them" for each in divides)
        values = "renormalised" if divides[0] else "none", "renormalised" if divides[1] else "none"
        return Wording.of("routing", values, first, second, own=wording.own)
    text = f"The experts are chosen or weighted differently. {wording.explanation}"
    return replace(wording, cause="routing", explanation=text)


def _joins(call: Call) -> bool:
    return (
        _function(call) in ("add", "where", "add_matmul")
        and len(call.op.weights) + len(call.inputs) > 1
    )


def _weighs_values(program: Program, call: Call) -> bool:
    """Whether the call's result is an attention's scores: a softmax and a product follow."""

    def keeps_scores(each: Call) -> bool:
        return rearranges(each) or _joins(each) or _function(each) in ("maximum", "softmax")

    kinds = [each.op.kind for _, each in following(program, call.outputs, keeps_scores)]
    return "softmax" in kinds and not CONTRACTS.isdisjoint(kinds[kinds.index("softmax") :])


def _score_tables(stretch: Stretch, own: tuple[Call, ...]) -> Iterator[Array | None]:
    """The masks and biases of an attention that the stretch makes, or applies."""
    program = stretch.program
    tables = [key for key in stretch.ends if key not in program.activations]
    for key, call in list(entries(program, tables))[:1]:
        if call.op.kind == "attention" or (_joins(call) and _weighs_values(program, call)):
            yield own_value(program, key)
    for call in (call for call in stretch.working if call.op.kind == "attention"):
        yield from map(program.value, call.inputs[3:])
    for call in (c for c in own if _joins(c) and not makes_table(program, c)):
        if _weighs_values(program, call):
            yield from (np.asarray(w) for w in call.op.weights.values() if math.prod(w.shape) > 1)
            yield from (program.value(k) for k in call.inputs if k not in program.activations)


def _is_mask(table: Array) -> bool:
    if allowed_by(table) is not None:
        return True
    return bool(((table == 0) | (table <= _FILL)).all())


def _score_table(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    tables = []
    if not any(wording.own):
        return None
    for stretch, own in zip((a, b), wording.own):
        if not all(_joins(call) or makes_table(stretch.program, call) for call in own):
            return None
        tables += [
            each for each in _score_tables(stretch, own or stretch.working) if each is not None
        ]
    if len(kinds := set(map(_is_mask, tables))) != 1:
        return None
    cause, what = ("attention-mask", "mask") if kinds.pop() else ("position-bias", "bias")
    text = f"The {what} on the attention's scores differs. {wording.explanation}"
    return replace(wording, cause=cause, explanation=text)


def _score_scale(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    """Other constant factors, and nothing else, on the way to an attention's softmax."""
    fused = [
        call.op for stretch in (a, b) for call in stretch.working if call.op.kind == "attention"
    ]
    if len(fused) == 2 and len(a.working) == len(b.working) == 1:
        scales = [op.settings["scale"] for op in fused]
        is_scale = (
            fused[0].with_settings(scale=1).settings == fused[1].with_settings(scale=1).settings
        )
    else:
        own = [(s.program, call) for s, calls in zip((a, b), wording.own) for call in calls]
        scales = [math.prod(factor_of(call.op) or 1.0 for call in s.working) for s in (a, b)]
        is_scale = all(factor_of(call.op) for _, call in own) and any(
            _weighs_values(*e) for e in own
        )
    if not is_scale or math.isclose(*scales, rel_tol=1e-6):
        return None
    first, second = (f"scales the scores by {scale:.6g}" for scale in scales)
    return Wording.of("attention-scale", (scales[0], scales[1]), first, second, own=wording.own)


def _norm_eps(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    """Another constant under the root of a norm that is spelled out."""
    found = []
    for stretch, own in zip((a, b), wording.own):
        program = stretch.program
        if not own or any(_function(call) != "add" or not constant(call.op) for call in own):
            return None
        before = program.maker(own[0].inputs[0])
        after = {_function(call) for _, call in following(program, own[0].outputs, rearranges)}
        if _function(before) not in ("mean", "var") or after.isdisjoint(("rsqrt", "sqrt", "pow")):
            return None
        found.append(constant(own[0].op) or 0.0)
    first, second = (f"uses eps {number(eps)}" for eps in found)
    return Wording.of("norm-eps", (found[0], found[1]), first, second, own=wording.own)


def _axis(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    """One reduction along another axis, of a tensor that both sides lay out alike."""
    if not wording.ops or differing_settings(*wording.ops) != ["axes"]:
        return None
    inputs = (s.program.value(own[0].inputs[0]) for s, own in zip((a, b), wording.own))
    is_alike = len({x.shape for x in inputs}) == 1 and name_of(wording.ops[0]) == name_of(
        wording.ops[1]
    )
    return replace(wording, cause="axis") if is_alike and wording.ops[0].kind != "roll" else None


def _by_kind(a: Stretch, b: Stretch, wording: Wording) -> Wording | None:
    """Other settings of an op whose every mistake goes by one name."""
    ops = [call.op for calls in wording.own for call in calls]
    causes = {_CAUSES_BY_KIND.get(op.kind) for op in ops if op.kind != "opaque"}
    cause = causes.pop() if all(wording.own) and len(causes) == 1 else None
    return replace(wording, cause=cause) if cause else None
