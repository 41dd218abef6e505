"""Run paritylab and `allclose` on a pair, and mark their answers against the truth."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import paritylab
from benchmarks.accuracy import recipes
from benchmarks.accuracy.pairs import Fault, Pair, Side, has_dead_layer, runnable

TOLERANCES = (1e-3, 1e-4, 1e-5)
PLAIN_TO_SEE = 10  # times the correct pair's own error
NO_EFFECT = 2


@dataclass
class Marks:
    """Counts by method, by family and by cause, and a line for each thing that paritylab got wrong."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    def count(self, what: str, *groups: str, times: int = 1) -> None:
        for group in groups:
            self.counts[group, what] += times


def diff(pair: Pair) -> dict[str, Any]:
    (a, inputs), (b, inputs_b) = runnable(pair.a), runnable(pair.b)
    prepared = any(layer["outside"] for s in (pair.a, pair.b) for layer in s.model.layers.values())
    options = {}
    if pair.family == "training":
        losses, optimizers = zip(_recipe(pair.a, a), _recipe(pair.b, b))
        options = {"train": True, "losses": losses, "optimizers": optimizers}
    return paritylab.diff(a, b, inputs, inputs_b if prepared else None, **options).to_dict()


def _recipe(side: Side, model: Any) -> tuple[Any, Any]:
    *_, loss, optimizer = side.model.layers.values()
    framework = side.port.framework
    return recipes.loss(framework, loss), recipes.optimizer(framework, optimizer, model)


def names_it(finding: dict[str, Any], fault: Fault, pair: Pair) -> bool:
    """Whether the finding names A's layer, or B's where A has no such layer."""
    for side, named in ((pair.a, finding["layer"]), (pair.b, finding["layer_b"])):
        names = side.port.names(side.model, fault.key) | {"input": "input"}
        # A step inside the layer, `name.op`, is still that layer.
        if any(re.fullmatch(rf"{names[r]}(\..*)?", named) for r in fault.roles if r in names):
            return True
        if all(role in names for role in fault.roles):
            break
    return False


def mark(pair: Pair, report: dict[str, Any], marks: Marks) -> None:
    groups = ("paritylab", pair.family)

    def error(text: str) -> None:
        marks.errors.append(f"{pair.label} {pair.family}: {text}")

    answers = _answers(pair, report)
    extra = answers[None]
    if not pair.faults:
        marks.count("correct pairs", *groups)
        # A random model can have a layer that is all zero, and then a match cannot be earned.
        if report["verdict"] == "inconclusive" and has_dead_layer(pair):
            marks.count("rightly inconclusive", *groups)
        elif report["verdict"] != "match":
            marks.count("false alarms", *groups)
            error(
                f"false alarm, {report['verdict']}: {_listed(extra)} {' '.join(report['reasons'])}"
            )
        return
    marks.count("faulty pairs", *groups)
    marks.count("extra faults", *groups, times=len(extra))
    marks.count("extras confirmed", *groups, times=sum(found["confirmed"] for found in extra))
    if extra:
        error(f"extra: {_listed(extra)} beside {[fault.cause for fault in pair.faults]}")
    if any(fault.size >= PLAIN_TO_SEE for fault in pair.faults) and report["verdict"] == "match":
        marks.count("faulty pairs passed", *groups)
    for fault in pair.faults:
        found = answers[fault]
        outcome = _outcome(fault, found)
        if fault.size < PLAIN_TO_SEE:
            band = "no effect" if fault.size < NO_EFFECT else "small"
            marks.count("faults", band)
            marks.count("located", band, times=bool(found))
            marks.count("causes wrong", band, times=outcome == "causes wrong")
            continue
        marks.count("faults", *groups, fault.cause)
        marks.count("located", *groups, fault.cause, times=bool(found))
        marks.count("catalogued", *groups, times=fault.cause != "unknown")
        marks.count(outcome, *groups, fault.cause)
        if outcome not in ("causes right", "proven as code", "rightly unknown"):
            planted = f"{fault.cause} ({fault.form}) at layer {fault.key}, size {fault.size:.0f}"
            error(f"{outcome}: {planted}; got {_listed(found)}")


def _answers(pair: Pair, report: dict[str, Any]) -> dict[Fault | None, list[dict[str, Any]]]:
    """Each reported cause under the one planted fault that it names, or under None."""
    answers: dict[Fault | None, list[dict[str, Any]]] = {key: [] for key in (*pair.faults, None)}
    for finding in (each for first in report["faults"] for each in (first, *first["further"])):
        named = [fault for fault in pair.faults if names_it(finding, fault, pair)]
        alike = [fault for fault in named if fault.cause == finding["cause"]]
        answers[next(iter(alike + named), None)].append(finding)
    return answers


def _outcome(fault: Fault, found: list[dict[str, Any]]) -> str:
    if not found:
        return "missed"
    claimed = {finding["cause"] for finding in found if finding["confirmed"]} - {"unknown", "code"}
    if claimed - {fault.cause}:
        return "causes wrong"
    if fault.cause == "unknown":
        is_proven = any(finding["confirmed"] for finding in found)
        return "proven as code" if is_proven else "rightly unknown"
    return "causes right" if claimed else "unexplained"


def _listed(findings: list[dict[str, Any]]) -> list[str]:
    return [f"{f['cause']}@{f['layer']}/{f['layer_b']}" for f in findings]


def mark_allclose(pair: Pair, marks: Marks) -> None:
    """`allclose` is given the true map of layers. It locates a fault if that layer fails."""
    layers = pair.a.model.layers.keys() & pair.b.model.layers.keys()
    empty = {
        key
        for key in layers
        if not any(s.port.parts(s.model.layers[key]) for s in (pair.a, pair.b))
    }
    values = {
        k: (pair.a.values[k], pair.b.values[k]) for k in layers - empty - pair.reshaped.keys()
    }
    planted = {fault.key for fault in pair.faults}
    plain = {fault.key for fault in pair.faults if fault.size >= PLAIN_TO_SEE}
    for tolerance in TOLERANCES:
        method = allclose_name(tolerance)
        failing = {
            key
            for key, (a, b) in values.items()
            if a.shape != b.shape or not np.allclose(b, a, tolerance, tolerance)
        }
        if not pair.faults:
            marks.count("correct pairs", method)
            marks.count("false alarms", method, times=bool(failing))
            continue
        marks.count("faulty pairs", method)
        marks.count("faulty pairs passed", method, times=bool(plain and not failing))
        marks.count("faults", method, times=len(plain & values.keys()))
        marks.count("located", method, times=len(plain & failing))
        marks.count("extra faults", method, times=len(failing - planted))


def allclose_name(tolerance: float) -> str:
    return f"allclose 1e{round(math.log10(tolerance))}"


def missed_targets(marks: Marks) -> list[str]:
    def total(what: str) -> int:
        return marks.counts["paritylab", what]

    targets = {
        "no false alarm": not total("false alarms"),
        "no faulty pair passed": not total("faulty pairs passed"),
        "no crash": not total("crashes"),
        "99% of faults located": total("located") >= 0.99 * total("faults"),
        "95% of causes right": total("causes right") >= 0.95 * total("catalogued"),
        "no wrong cause": not total("causes wrong") + total("extras confirmed"),
    }
    return [target for target, met in targets.items() if not met]
