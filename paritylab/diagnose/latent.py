"""Notes on settings that differ where the results agree. Only settings are read, so this is free."""

from collections.abc import Iterator
from typing import Any

from paritylab.core.errors import number
from paritylab.diagnose.causes.activations import function_of
from paritylab.diagnose.causes.fills import fill_of
from paritylab.diagnose.naming import fix_in_b
from paritylab.diagnose.pooled_activations import hidden_by_pool, is_max_pool
from paritylab.graph import Call, Op, Trace
from paritylab.isolate.links import Isolation, oriented
from paritylab.replay.steps import fold_padding
from paritylab.report.findings import Finding

Difference = tuple[str, Any, Any, str]  # the cause, A's value, B's value, and what to say


def latent_differences(isolation: Isolation) -> Iterator[Finding]:
    plan = isolation.plan
    for link in (link for link in isolation.links.values() if link.passed):
        calls = _with_padding(plan.ours, link.key), _with_padding(plan.theirs, link.partner)
        a, b = oriented(plan, *calls)
        compare = _COMPARISONS.get(a.op.kind)
        if note := hidden_by_pool(isolation, link):
            yield note
        if compare and a.op.kind == b.op.kind and a.op.settings != b.op.settings:
            for cause, value_a, value_b, text in compare(a.op, b.op):
                fix = fix_in_b(plan, cause, a.op, b.op) or ""
                if cause == "pad-value" and all(
                    map(_follows_relu, (plan.ours, plan.theirs), calls)
                ):
                    fix, text = "", f"{text} After a ReLU they never are."
                yield Finding(a.layer, b.layer, cause, True, value_a, value_b, fix, text, b.source)


def _with_padding(trace: Trace, key: str) -> Call:
    call = trace.producer[key]
    if call.op.kind != "pool" or not call.inputs:
        return call
    return fold_padding([trace.producer[call.inputs[0]], call])[-1]


def _follows_relu(trace: Trace, call: Call) -> bool:
    return trace.producer[call.inputs[0]].op.settings.get("function") in ("relu", "relu6")


def _norms(a: Op, b: Op) -> Iterator[Difference]:
    eps = a.settings["eps"], b.settings["eps"]
    if _differ(*eps):
        text = "A uses eps {} and B {}. ".format(*map(number, eps))
        yield "norm-eps", *eps, text + "It would matter if the variance were nearer to eps."
    momentum = a.settings.get("momentum"), b.settings.get("momentum")
    if None not in momentum and _differ(*momentum) and a.settings.get("running"):
        text = "A gives each new batch a share of {:.3g} in its running statistics, and B {:.3g}. "
        yield "bn-momentum", *momentum, text.format(*momentum) + "It would matter in training."


def _differ(a: Any, b: Any) -> bool:
    return bool(abs(a - b) > 1e-5 * abs(a))  # some formats store settings in float32


def _activations(a: Op, b: Op) -> Iterator[Difference]:
    (value_a, clause_a), (value_b, clause_b) = function_of(a), function_of(b)
    functions = {op.settings["function"] for op in (a, b)}
    if clause_a != clause_b and not functions & {"clip", "prelu", "linear"} and _unlike(a, b):
        when = "for values above 6" if functions == {"relu", "relu6"} else "on other inputs"
        text = f"A {clause_a}. B {clause_b}. It would matter {when}."
        yield "activation", value_a, value_b, text


def _unlike(a: Op, b: Op) -> bool:
    shared = a.settings.keys() & b.settings.keys()
    pairs = ((a.settings[name], b.settings[name]) for name in shared)
    return any(x != y if isinstance(x, str) else _differ(x, y) for x, y in pairs)


def _pools(a: Op, b: Op) -> Iterator[Difference]:
    (fill_a, clause_a), (fill_b, clause_b) = fill_of(a), fill_of(b)
    padded = all(any(map(any, op.settings["padding"])) for op in (a, b))
    if padded and {fill_a, fill_b} == {"-inf", "zeros"} and is_max_pool(a):
        when = "It would matter if the values at the border were negative."
        yield "pad-value", fill_a, fill_b, f"A {clause_a}. B {clause_b}. {when}"


_COMPARISONS = {"norm": _norms, "activation": _activations, "pool": _pools}
