"""Take a few steps with each side's optimizer, from the same weights and gradients."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError, RunError, listing
from paritylab.registry import adapters
from paritylab.report.findings import Finding
from paritylab.sides.failures import users_traceback
from paritylab.sides.hosts import Host
from paritylab.sides.parts import parts
from paritylab.sides.parts.training import TrainingSide
from paritylab.sides.parts.update_rules import Rule
from paritylab.training.results import Results, phase_row
from paritylab.training.rule_fitting import Probe, budget_of, recognise
from paritylab.training.side import ask, loaded

Tried = tuple[Array, Rule | None]
"""The weights after each step, and the declared rule."""
_CLAUSES: dict[str, Any] = {
    "kind": "is {}",
    "lr": "has a learning rate of {:g}",
    "beta1": "has a momentum (beta1) of {:g}",
    "beta2": "decays the squared gradients by {:g} (beta2)",
    "eps": "uses eps {:g}",
    "decay": "has a weight decay of {:g}",
    "decoupled": {True: "decays the weights directly", False: "adds the decay to the gradient"},
    "bias_correction": {True: "corrects the bias of its moments", False: "has no bias correction"},
    "nesterov": {True: "uses Nesterov momentum", False: "uses plain momentum"},
    "dampening": "has a dampening of {:g}",
    "amsgrad": {True: "uses AMSGrad", False: "does not use AMSGrad"},
    "centered": {True: "centres the variance", False: "does not centre the variance"},
    "initial": "starts its accumulator at {:g}",
    "eps_place": {
        "outside": "adds eps to the root",
        "inside": "adds eps inside the root",
        "uncorrected": "adds eps before the bias correction, so that it acts as eps / sqrt(1 - beta2^t)",
    },
}


def _try(
    side: TrainingSide, given: Any, names: Sequence[str], probe: Probe
) -> tuple[dict[str, Any], dict[Any, Tried]]:
    """Each weight's group, and each group's steps."""
    optimizer = loaded(given)
    try:
        if inspect.isfunction(optimizer):
            takes_model = inspect.signature(optimizer).parameters
            optimizer = optimizer(side.side.model) if takes_model else optimizer()
        held = side.groups(optimizer)
        members = {held[name]: name for name in names if name in held}
        tried = {
            group: (
                side.optimize(optimizer, name, probe.start, probe.gradients),
                side.rule(optimizer, name),
            )
            for group, name in members.items()
        }
        # Groups that take the very same steps need to be judged only once.
        first = {path.tobytes(): group for group, (path, _) in tried.items()}
        return {n: first[tried[held[n]][0].tobytes()] for n in names if n in held}, tried
    except ParityError:
        raise
    except Exception as error:
        raise RunError(
            f"failed in its optimizer:\n{users_traceback(error)}\n"
            "It must be able to step from gradients alone."
        ) from error


def judge_optimizers(
    hosts: Sequence[Host],
    optimizers: tuple[Any, Any],
    weights: Sequence[tuple[str, str]],
    results: Results,
) -> None:
    """`weights` has A's and B's names for each weight that both sides train."""
    if not weights:
        results.reasons.append(
            "The optimizers were not compared: the sides train no weight in common."
        )
        return
    probe = Probe.seeded()
    started = [
        ask(host, _try, optimizer, [names[side] for names in weights], probe)
        for side, (host, optimizer) in enumerate(zip(hosts, optimizers))
    ]
    (groups_a, tried_a), (groups_b, tried_b) = (future.result() for future in started)
    alike: dict[tuple[Any, Any], list[str]] = {}
    for name_a, name_b in weights:
        alike.setdefault((groups_a.get(name_a), groups_b.get(name_b)), []).append(name_a)
    judged = Results()
    for (group_a, group_b), names in alike.items():
        finding = Finding("optimizer", "optimizer", "optimizer", False, phase="optimizer")
        if len(alike) > 1:
            finding = replace(finding, explanation=f"For {listing(names, 3)}: ")
        if (group_a is None) != (group_b is None):
            text = f"Only {'B' if group_a is None else 'A'}'s optimizer holds {listing(names, 3)}."
            fix = "Give both optimizers the same weights."
            fault = replace(finding, confirmed=True, explanation=text, fix=fix)
            judged.add(phase_row("optimizer", 1.0, 0.0), fault)
        elif group_a is not None:
            sides = tried_a[group_a], tried_b[group_b]
            _judge(probe, sides, hosts[1].profile.framework, finding, judged)
    results.faults += judged.faults[:1]
    results.notes += judged.notes[:1]
    results.rows += sorted(judged.rows, key=lambda row: row.status == "ok")[:1]


def _judge(
    probe: Probe, sides: tuple[Tried, Tried], framework: str, finding: Finding, results: Results
) -> None:
    (path_a, a), (path_b, b) = sides
    budget = budget_of(a, b)
    error = probe.miss(path_a, path_b, budget)
    if error <= budget:
        results.add(phase_row("optimizer", error, budget))
        return
    a = recognise(probe, path_a, a, b)
    b = recognise(probe, path_b, b, a)
    finding = replace(finding, error=error)
    if not (a and b and (names := _differing(probe, a, b))):
        text = "From the same weights and gradients, the two optimizers take different steps."
        fault = replace(finding, explanation=finding.explanation + text)
        results.add(phase_row("optimizer", error, budget), fault)
        return
    proof = max(probe.miss(path, probe.follow(r), budget) for path, r in ((path_a, a), (path_b, b)))
    # No setting moves eps across the bias correction, so that is not the port's mistake.
    lasting = {a.eps_place, b.eps_place} == {"outside", "uncorrected"}
    mistakes = [name for name in names if not (name == "eps_place" and lasting)]
    shown = mistakes or names
    text = f"{finding.explanation}A's optimizer {_says(a, shown)}. B's {_says(b, shown)}."
    finding = replace(
        finding, confirmed=True, a=getattr(a, shown[0]), b=getattr(b, shown[0]), proof=proof
    )
    if mistakes:
        fault = replace(finding, explanation=text, fix=_fix(framework, a, mistakes))
        results.add(phase_row("optimizer", error, budget), fault)
    else:
        results.add(phase_row("optimizer", proof, budget))
        text += (
            f" No constant makes them equal. It matters only for gradients below {_reach(a):.0e}."
        )
        results.notes.append(replace(finding, explanation=text))


def _reach(rule: Rule) -> float:
    """The gradient above which the place of eps changes a step by less than 1%."""
    return float(100 * rule.eps / (1 - rule.beta2) ** 0.5)


def _differing(probe: Probe, a: Rule, b: Rule) -> list[str]:
    """The settings that differ, and that change the steps of either side."""
    if a.kind != b.kind:
        return ["kind"]

    def matters(name: str, rule: Rule, other: Rule) -> bool:
        changed = replace(rule, **{name: getattr(other, name)})
        return probe.miss(probe.follow(rule), probe.follow(changed), 1e-6) > 1e-6

    names = [name for name in _CLAUSES if matters(name, a, b) or matters(name, b, a)]
    return [name for name in names if name != "decoupled" or (a.decay and b.decay)]


def _says(rule: Rule, names: Sequence[str]) -> str:
    clauses = ((_CLAUSES[name], getattr(rule, name)) for name in names)
    return " and ".join(c.format(v) if isinstance(c, str) else c[v] for c, v in clauses)


def _fix(framework: str, wanted: Rule, names: Sequence[str]) -> str:
    adapter = adapters()[framework]
    title, spelling = parts(adapter)["optimizer_names"].spelling(wanted)
    if not all(name in spelling for name in names):
        return f"Change B's optimizer so that it {_says(wanted, names)}."
    settings = dict.fromkeys(spelling[name].format(**asdict(wanted)) for name in names)
    return re.sub(r"e-0(?=\d)", "e-", f"{title}({', '.join(settings)})")
