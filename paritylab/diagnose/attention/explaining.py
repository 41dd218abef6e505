"""Mistakes inside an attention, proven from what enters it and what leaves it.

The code between the projections is rarely one op, and is often hidden, so it cannot be edited and
replayed as other causes do. Instead the form that reproduces our context is found, and then the
fewest changes to it that reproduce theirs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from paritylab.budgets.budget import Budget
from paritylab.core.arrays import Array, is_float
from paritylab.core.errors import RunError
from paritylab.diagnose.attention.forms import Form, Projections
from paritylab.diagnose.attention.search import Observation, identify, nearest, reconciled
from paritylab.diagnose.attention.sites import Layout, Site, find_sites, last_mixing
from paritylab.diagnose.attention.words import describe
from paritylab.diagnose.naming import fix_in_b
from paritylab.diagnose.splice.names import OF_MODULES
from paritylab.diagnose.splice.rotary import rotations
from paritylab.graph import Call, Trace
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.ops import computable
from paritylab.replay.rerun import rerun
from paritylab.replay.steps import downstream, run
from paritylab.report.findings import Finding
from paritylab.sides.base import Side
from paritylab.sides.hosts import Host


@dataclass(frozen=True)
class _Solved:
    ours: Form
    theirs: Form
    end: Link  # where their result was read
    error: float
    angles: Budget  # for a pair inside, since two sides' tables of angles are rounded differently


@dataclass(frozen=True)
class AttentionFindings:
    causes: dict[str, Finding] = field(default_factory=dict)  # by our key
    rounding: dict[str, Budget] = field(default_factory=dict)  # pairs that are no fault after all


def explain_attention(
    host: Host,
    isolation: Isolation,
    faults: Mapping[str, Finding],
    earlier: Sequence[Isolation] = (),
) -> AttentionFindings:
    """The cause of each fault that lies in an attention. `earlier` are the decoding steps before."""
    ours = isolation.plan.ours
    faults = {key: fault for key, fault in faults.items() if fault.cause not in OF_MODULES}
    suspected = [
        (site, ends)
        for site in (find_sites(ours) if faults else ())
        if (ends := _ends(isolation, site, faults))
        and not faults.keys().isdisjoint({*site.inside, ends[0].key})
    ]
    by_code: dict[str, list[tuple[Site, list[Link]]]] = {}
    for site, ends in suspected:
        fault = next(faults[key] for key in faults if key in site.inside or key == ends[0].key)
        by_code.setdefault(repr(fault.code) if fault.confirmed else "", []).append((site, ends))
    # Code that fits no form in one layer fits none in the next, and each try costs a run.
    unproven = by_code.pop("", [])
    pending, found = dict(faults), AttentionFindings()
    solve = partial(_explain_sites, host, isolation, earlier, pending, found)
    solved = solve([*unproven, *(same[0] for same in by_code.values())])
    solve([each for same in by_code.values() if same[0][0].context in solved for each in same[1:]])
    return found


def _explain_sites(
    host: Host,
    isolation: Isolation,
    earlier: Sequence[Isolation],
    pending: dict[str, Finding],
    found: AttentionFindings,
    suspected: Sequence[tuple[Site, list[Link]]],
) -> set[str]:
    """Move the faults that a form explains from `pending` to `found`. Gives those sites' contexts."""
    contexts = _our_contexts(host, isolation, [site for site, _ in suspected])
    links, explained = isolation.links, set()
    for site, ends in suspected:
        inside = [key for key in pending if key in site.inside]
        if site.context not in contexts or not (inside or ends[0].key in pending):
            continue
        if not (solved := _solve(isolation, site, contexts[site.context], ends, earlier)):
            continue
        explained.add(site.context)
        keys = list(dict.fromkeys([*inside, *({solved.end.key} & pending.keys())]))
        finding = _worded(isolation, site, solved, links[keys[0]]) if keys else None
        for key in keys:
            link = links[key]
            if finding:
                found.causes[key] = _with_lines(finding, pending.pop(key))
            elif solved.ours.rope != "none" and not link.rule and solved.angles.allows(link.gap):
                found.rounding[key] = solved.angles
                del pending[key]
    return explained


def _with_lines(finding: Finding, known: Finding) -> Finding:
    """The form names the mistake, and the splice has found its lines."""
    # Frequencies are fitted one by one, so they can stand for much else. What was read is surer.
    is_fitted = any(isinstance(v, list) for f in (finding, *finding.further) for v in (f.a, f.b))
    is_fitted |= "backwards" in (finding.a, finding.b)  # as exchanged sines and cosines look
    if known.confirmed and (is_fitted or not finding.confirmed):
        return known
    parts = known, *known.further
    first, *rest = (
        replace(part, code=next((p for p in parts if p.cause == part.cause), known).code)
        for part in (finding, *finding.further)
    )
    return replace(first, further=tuple(rest))


def _ends(isolation: Isolation, site: Site, faults: Mapping[str, Finding]) -> list[Link]:
    """Pairs that show their result: at the context, or, as in a dump, only after its projection."""
    trace, links = isolation.plan.ours, isolation.links
    later = downstream(trace.calls, set(site.output.outputs))
    after = next((link for key, link in links.items() if key in later), None)
    context = links.get(site.context)
    if context and after and not {context.key, after.key} <= faults.keys():
        after = None  # else their context may have been read in the wrong layout
    return [link for link in (after, context) if link]


def _our_contexts(host: Host, isolation: Isolation, sites: Sequence[Site]) -> dict[str, Array]:
    """Each site's context when nothing inside it is replaced by a different value of theirs."""
    plan, links = isolation.plan, isolation.links
    found, disturbed = {}, []
    for site in sites:
        if _is_stuck(isolation, site):
            found[site.context] = plan.ours.load(site.context)
        elif any(not links[key].passed for key in links.keys() & site.inside - {site.context}):
            disturbed.append(site)
        elif site.context in isolation.seen:
            found[site.context] = np.asarray(isolation.seen[site.context])
    return found | (host.submit(_run_whole, isolation, disturbed).result() if disturbed else {})


def _is_stuck(isolation: Isolation, site: Site) -> bool:
    """Whether our side is a recording that cannot run this site on other values."""
    plan = isolation.plan
    return any(plan.ours.producer[key].name in plan.stuck for key in site.inside)


def _run_whole(side: Side, isolation: Isolation, sites: Sequence[Site]) -> dict[str, Array]:
    inside = {key for site in sites for key in site.inside}
    wanted = {site.context for site in sites}
    try:
        return rerun(side, isolation.plan.feed, isolation.substituting(inside), collect=wanted)
    except RunError:  # our own values may not fit theirs
        return {}


def _solve(
    isolation: Isolation,
    site: Site,
    context: Array,
    ends: Sequence[Link],
    earlier: Sequence[Isolation],
) -> _Solved | None:
    trace = isolation.plan.ours
    our_value = trace.load if _is_stuck(isolation, site) else isolation.passed_on
    unit = max(link.unit for link in ends)

    def observe(
        layout: Layout, steps: Sequence[Isolation], value: Callable[[str], Array], result: Array
    ) -> Observation:
        parts = site.parts(value, layout)
        before = [site.parts(step.passed_on, layout) for step in steps]
        cached = tuple(
            np.concatenate([part[:, :0], *(each[index] for each in before)], 1)
            for index, part in enumerate(parts)
        )
        keys = layout.batch, cached[1].shape[1] + parts[1].shape[1]
        masks = tuple(mask for mask in _masks(isolation) if mask.shape == keys)
        rows = layout.read(context, site.width).shape[:2]
        counted = next((~m for m in isolation.plan.masks if m.shape == rows), np.ones(rows, bool))
        result = layout.read(result, result.size // counted.size)
        return Observation(Projections(parts, cached, masks), result, counted, unit)

    # An encoder that runs again at each step has no cache.
    for steps in (earlier, ()) if earlier else ((),):
        readings = {}
        for layout in site.layouts(trace):
            with suppress(ValueError, KeyError):  # the shapes or the earlier steps do not fit
                readings[layout] = observe(layout, steps, our_value, context)
        if not (identified := identify(list(readings.values()))):
            continue
        layout, ours = list(readings)[identified[0]], identified[1]
        for end in ends:
            with suppress(ValueError):
                seen = observe(layout, steps, isolation.passed_on, isolation.recorded(end))
                if end.key != site.context:
                    seen = replace(seen, tail=_tail(isolation, site, layout, end))
                if theirs := nearest(ours, seen):
                    # Our result may leave a choice open, as one visible key does the heads.
                    ours = reconciled(ours, theirs, readings[layout])
                    angles = Budget(4, 32).times(seen.rounding(ours))
                    return _Solved(ours, theirs, end, seen.error(theirs), angles)
    return None


def _masks(isolation: Isolation) -> Iterator[Array]:
    """The padding masks, or else the one that a model may derive from tokens that are 0."""
    plan = isolation.plan
    yield from plan.masks
    for call in () if plan.masks else plan.ours.of_kind("input"):
        value = plan.ours.values[call.outputs[0]]
        if not is_float(value.dtype) and (hidden := np.asarray(value.data) == 0).any():
            yield hidden


def _tail(isolation: Isolation, site: Site, layout: Layout, end: Link) -> Callable[[Array], Array]:
    """Our calls from the context to a later pair, as a function."""
    step = isolation.our_step(end)
    changed = downstream(step, {site.context})
    calls = [call for call in step if changed.intersection(call.inputs)]
    if not all(computable(call.op) for call in calls):
        raise ValueError("the reference ops cannot run these calls")
    fixed = {k: isolation.passed_on(k) for call in calls for k in call.inputs if k not in changed}
    shape = isolation.plan.ours.values[site.context].shape

    def tail(context: Array) -> Array:
        result = run(calls, {**fixed, site.context: layout.write(context, shape)})[end.key]
        return layout.read(result, result.size // (context.size // site.width))

    return tail


def _worded(isolation: Isolation, site: Site, solved: _Solved, link: Link) -> Finding | None:
    """`link` is the first pair that differs."""
    plan = isolation.plan
    ours, theirs = plan.ours.producer[link.key], plan.theirs.producer[link.partner]
    names = ours.layer, theirs.layer
    # A layer that makes a mask or a table of positions for several attentions keeps its own name.
    if ours.layer != ours.parent or link.key in downstream(plan.ours.calls, set(site.entries)):
        ours = last_mixing(plan.ours, site.context)
        theirs = last_mixing(plan.theirs, solved.end.partner)
        names = _module(plan.ours, ours), _module(plan.theirs, theirs)
    source = oriented(plan, ours, theirs)[1].source
    blank = partial(Finding, *oriented(plan, *names), source=source, error=link.gap.error)
    a, b = oriented(plan, solved.ours, solved.theirs)
    base_fix = fix_in_b(plan, "rope", *rotations(a.base, b.base)) if a.base != b.base else None
    findings = [
        blank(
            cause,
            cause != "unknown",
            *values,
            fix=(values == (a.base, b.base) and base_fix) or f"Change B so that it {clauses[0]}.",
            explanation="A {}. B {}.".format(*clauses),
            proof=solved.error,
        )
        for cause, values, clauses in describe(a, b)
    ]
    return replace(findings[0], further=tuple(findings[1:])) if findings else None


def _module(trace: Trace, call: Call) -> str:
    scope = trace.scopes.get(call.parent)
    return scope.name if scope and scope.outputs else call.layer
