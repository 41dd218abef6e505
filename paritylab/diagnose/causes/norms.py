"""Mistakes in a normalisation."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from paritylab.core.errors import number
from paritylab.diagnose.fitting import fit
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.replay.steps import Step

_USUAL_EPS = (1e-3, 1e-5, 1e-6, 1e-12)
_PLAIN = {"eps_outside": False, "unbiased": False, "weight_offset": 0.0}


def _eps(op: Op) -> tuple[float, str]:
    value = op.settings["eps"] if op.kind == "norm" else np.asarray(op.weights["operand"]).item()
    eps = float(f"{value:.7g}")  # it may have been stored in float32
    return eps, f"uses eps {number(eps)}"


def _with_eps(op: Op, eps: float) -> Op:
    return (
        op.with_settings(eps=eps) if op.kind == "norm" else op.with_weights(operand=np.array(eps))
    )


def _step_with_eps(case: Case, call: Call, eps: float) -> Step:
    return case.changed(call, _with_eps(call.op, eps))


def _adds_eps(case: Case, call: Call) -> bool:
    """Whether this is the `+ eps` of a norm in plain ops, parts of which were paired."""
    operand = call.op.weights.get("operand")
    if call.op.settings["function"] != "add" or operand is None or np.size(operand) != 1:
        return False
    around = (case.trace.producer[call.inputs[0]], *case.trace.consumers[call.outputs[0]])
    return any(each.op.settings.get("function") in ("sqrt", "rsqrt") for each in around)


def norm_eps(case: Case) -> Iterator[Guess]:
    additions = (call for call in case.calls("arithmetic") if _adds_eps(case, call))
    for call in (*case.calls("norm"), *additions):
        theirs = case.counterpart(call) if call.op.kind == "norm" else None
        if theirs:
            op = _with_eps(call.op, theirs.settings["eps"])
            yield from case.vary("norm-eps", call, op, _eps, visible=True)
        elif case.guessing:
            ours, build = _eps(call.op)[0], partial(_step_with_eps, case, call)
            yield from case.vary("norm-eps", call, _with_eps(call.op, _USUAL_EPS[0]), _eps)
            for eps, loose in fit(case, build, ours, 2 * ours + 1e-6, least=0.0):
                yield from case.vary("norm-eps", call, _with_eps(call.op, eps), _eps, loose=loose)
            # An eps far below the variance cannot be told from any other that is.
            for eps in (eps for eps in _USUAL_EPS[1:] if eps < ours):
                yield from case.vary("norm-eps", call, _with_eps(call.op, eps), _eps)


def _formula(op: Op) -> dict[str, Any]:
    found = {name: op.settings.get(name, usual) for name, usual in _PLAIN.items()}
    return {**found, "centred": op.settings["form"] != "rms"}


def formulas(op: Op) -> Iterator[Op]:
    """The op with eps in the other place, the other count of elements, or both."""
    ours = _formula(op)
    names = ["eps_outside"] if op.settings.get("running") else ["eps_outside", "unbiased"]
    for count in (1, 2):
        for chosen in itertools.combinations(names, count):
            yield op.with_settings(**{name: not ours[name] for name in chosen})


def _clauses(op: Op, names: list[str]) -> tuple[str, str]:
    formula = _formula(op)
    offset = formula["weight_offset"]
    words = {
        "eps_outside": f"adds eps {'outside' if formula['eps_outside'] else 'inside'} the root",
        "unbiased": f"divides the variance by {'N - 1' if formula['unbiased'] else 'N'}",
        "weight_offset": f"multiplies by {f'{offset:g} + w' if offset else 'w'}",
        "centred": "removes the mean" if formula["centred"] else "does not remove the mean",
    }
    text = " and ".join(words[name] for name in names)
    return text, text


def _vary(case: Case, call: Call, op: Op, visible: bool = False) -> Iterator[Guess]:
    ours, theirs = _formula(call.op), _formula(op)
    describe = partial(_clauses, names=[name for name in ours if ours[name] != theirs[name]])
    return case.vary("norm-formula", call, op, describe, visible=visible)


def _recentred(op: Op) -> Iterator[Op]:
    if op.settings["form"] == "rms":
        yield op.with_settings(form="layer")
    elif op.settings["form"] == "layer":
        yield op.with_settings(form="rms")
        yield op.with_settings(form="rms").with_weights(bias=None)  # RMS norms seldom have one


def _reweighted(op: Op) -> list[Op]:
    offset = _formula(op)["weight_offset"]
    steps = (-1, 1) if offset else (1, -1)
    return [op.with_settings(weight_offset=offset + n) for n in steps if "weight" in op.weights]


def _gain(op: Op) -> Any:
    weight = np.asarray(op.weights.get("weight", 1.0), np.float32)
    return weight + np.float32(_formula(op)["weight_offset"])


def norm_formula(case: Case) -> Iterator[Guess]:
    for call in case.calls("norm"):
        if theirs := case.counterpart(call):
            wanted = _formula(theirs)
            op = call.op.with_settings(
                eps_outside=wanted["eps_outside"], unbiased=wanted["unbiased"]
            )
            if wanted["centred"] != _formula(op)["centred"]:
                options = list(_recentred(op)) or [op]
                op = options[0 if "bias" in theirs.weights else -1]
            op = next(
                (each for each in _reweighted(op) if case.alike(_gain(each), _gain(theirs))), op
            )
            yield from _vary(case, call, op, visible=True)
        elif case.guessing:
            for op in (*formulas(call.op), *_reweighted(call.op), *_recentred(call.op)):
                yield from _vary(case, call, op)
