"""Compare two losses on the same outputs and targets."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.budgets.budget import SINGLE
from paritylab.core.array_files import read_arrays
from paritylab.core.arrays import Array, Shape, is_float
from paritylab.core.errors import ParityError, RunError
from paritylab.core.gaps import measure
from paritylab.graph import Trace
from paritylab.isolate.links import oriented
from paritylab.ops.activations import softmax
from paritylab.registry import adapters
from paritylab.report.findings import Finding
from paritylab.sides.base import Feed
from paritylab.sides.failures import users_traceback
from paritylab.sides.parts import parts
from paritylab.sides.parts.training import TrainingSide
from paritylab.training.loss_causes import (
    by_factor,
    by_form,
    by_splice,
    by_weights,
    differences_between,
    with_lines,
)
from paritylab.training.loss_forms import LossForm, identify, joined, loss_difference
from paritylab.training.results import Results, phase_row
from paritylab.training.side import ask, loaded
from paritylab.training.steps import Step, Steps

_TARGET_NAMES = ("y_true", "true", "target", "label")
_OUTPUT_NAMES = ("y_pred", "y_hat", "pred", "logit", "out", "input", "prob")


@dataclass(frozen=True)
class _Given:
    """One side's outputs, and the forms in which its loss may take the targets."""

    x: Array
    targets: Sequence[Array]
    positions: Shape  # the shape that class numbers have


def _evaluate(side: TrainingSide, loss: Any, cases: Sequence[_Given]) -> list[Array | None]:
    """The value and the gradient for each case. Only the first, the real one, must succeed."""
    function = _outputs_first(loaded(loss), side.targets_first)
    found: list[Array | None] = []
    for case in cases:
        errors = []
        for targets in case.targets:
            try:
                found.append(joined(*side.differentiate(function, case.x, targets)))
                break
            except Exception as error:
                errors.append(error)
        else:
            if not found:
                raise RunError(
                    f"failed in its loss:\n{users_traceback(errors[0])}\nA loss takes the model's "
                    "first output and the targets. Give targets that suit it with --targets, such as "
                    f"class numbers of the shape {case.positions}."
                )
            found.append(None)
    return found


def _record(side: TrainingSide, loss: Any, case: _Given, folder: Path) -> Trace | None:
    """The ops that a loss runs, on the first form of the targets that it takes."""
    function = _outputs_first(loaded(loss), side.targets_first)
    wrap = parts(adapters()[side.profile().framework])["side"].wrap
    recorder = wrap(lambda outputs, targets: function(outputs, targets))
    for targets in case.targets:
        with suppress(ParityError):
            return recorder.record(Feed((case.x, targets)), folder)
    return None


def _outputs_first(loss: Any, targets_first: bool) -> Callable[[Any, Any], Any]:
    """The parameters' names settle their order, or else the framework's habit does."""
    if not callable(loss):
        raise ParityError(f"A {type(loss).__name__} is not a loss. Give something to call.")
    try:
        given = list(inspect.signature(getattr(loss, "forward", loss)).parameters.values())
    except ValueError:
        given = []
    required = [p for p in given if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    if len(required) == 1 and required[0].kind != required[0].VAR_POSITIONAL:
        return lambda x, _: loss(x)
    hints = [p.name.startswith(_TARGET_NAMES) - p.name.startswith(_OUTPUT_NAMES) for p in given[:2]]
    if len(hints) == 2 and hints[0] != hints[1]:
        targets_first = hints[0] > hints[1]
    if targets_first:
        return lambda x, targets: loss(targets, x)
    return lambda x, targets: loss(x, targets)


def judge_losses(steps: Steps, losses: tuple[Any, Any], targets: Any, results: Results) -> None:
    step = next((each for each in steps.all.values() if each.kind == "output"), None)
    theirs = steps.plan.theirs.load(step.link.partner) if step else None
    if step is None or theirs is None or theirs.size != steps.plan.ours.values[step.link.key].size:
        results.reasons.append("The losses were not compared: the sides have no output in common.")
        return
    view = step.link.view
    to_a, to_b = oriented(steps.plan, view, view.inverse(theirs.shape))
    x = oriented(steps.plan, view(theirs), theirs)[0]
    x = x if x.dtype == np.float64 else x.astype(np.float32)
    axis = _class_axis(step, x)
    dense, ids = _targets(targets, x, axis)
    probe, positions = _probe(x, axis), x.shape[:axis] + x.shape[axis + 1 :]

    def cases(laid_out: Callable[[Array], Array]) -> list[_Given]:
        # A loss that wants class numbers refuses dense targets; the reverse may broadcast unseen.
        forms = [laid_out(dense)] if dense is not None else []
        forms += [] if ids is None else [ids]
        return [_Given(laid_out(each), forms, positions) for each in (x, probe)]

    layouts: list[Callable[[Array], Array]] = [np.asarray, to_b]
    hosts = steps.recording.a.host, steps.recording.b.host
    started = [
        ask(host, _evaluate, loss, cases(laid_out))
        for host, loss, laid_out in zip(hosts, losses, layouts)
    ]
    (a, probed_a), in_b = (future.result() for future in started)
    b, probed_b = (None if r is None else joined(r[0], to_a(r[1:])) for r in in_b)
    assert a is not None and b is not None
    # Each score is rounded before it is exponentiated, so large ones carry larger errors.
    budget = SINGLE * (32 + 0.6 * math.sqrt(x.size) + 4 * min(100, float(np.abs(x).max(initial=0))))
    error = loss_difference(a, b)
    if measure(a, b).nan:
        results.reasons.append("Both losses are NaN on these outputs, so they say nothing.")
    if error <= budget:
        results.add(phase_row("loss", error, budget))
        return
    forms = [
        None if dense is None else _recognised(found, (x, probe), dense, axis, budget)
        for found in ((a, probed_a), (b, probed_b))
    ]
    traces = [
        ask(host, _record, loss, cases(laid_out)[0], host.folder).result()
        for host, loss, laid_out in zip(hosts, losses, layouts)
    ]
    differences = differences_between(traces)
    text = (
        f"On the same outputs and targets, A's loss is {a[0]:.7g} and B's {b[0]:.7g}, "
        f"and their gradients are {measure(a[1:], b[1:]).error:.0e} apart."
    )
    finding = Finding("loss", "loss", "loss", False, explanation=text, error=error, phase="loss")
    finding = with_lines(finding, traces, differences)
    first, second = (each[1:].reshape(x.shape or 1) for each in (a, b))
    fault = (
        by_form(finding, forms)
        or by_factor(finding, a, b, budget)
        or by_weights(finding, first, second, axis, budget)
        or by_splice(finding, differences)
        or finding
    )
    results.add(phase_row("loss", error, budget), fault)


def _recognised(
    found: tuple[Array, Array | None],
    inputs: tuple[Array, Array],
    targets: Array,
    axis: int,
    budget: float,
) -> LossForm | None:
    if (form := identify(found[0], inputs[0], targets, axis, budget)) or found[1] is None:
        return form
    # Each framework clips in its own way what should have been a probability and is not.
    form = identify(found[1], inputs[1], targets, axis, budget)
    return form if form and form.takes == "probabilities" else None


def _probe(x: Array, axis: int) -> Array:
    """Probabilities, which every reading of the outputs accepts, to recognise each loss by."""
    scores = np.random.default_rng(1).standard_normal(x.shape)
    several = x.ndim > 1 and x.shape[axis] > 1
    return np.asarray(
        softmax(scores, axes=[axis]) if several else 1 / (1 + np.exp(scores)), x.dtype
    )


def _class_axis(step: Step, x: Array) -> int:
    layout = step.traces[0].values[step.ends[0]].layout
    return layout.index("C") if layout and "C" in layout else max(x.ndim - 1, 0)


def _targets(given: Any, x: Array, axis: int) -> tuple[Array | None, Array | None]:
    """In the shape of the outputs, and as class numbers or as given, as far as each form exists."""
    classes = x.shape[axis] if x.ndim else 1
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    if given is None:
        rng = np.random.default_rng(0)
        if classes == 1 or x.ndim < 2:
            return np.asarray(rng.integers(0, 2, x.shape), x.dtype), None
        given = rng.integers(0, classes, rest)
    elif isinstance(given, str | Path):
        given = next(iter(read_arrays(Path(given)).values()))
    targets = np.asarray(given)
    if targets.shape == x.shape:
        dense = targets.astype(x.dtype)
        one_hot = x.ndim > 1 and np.isin(dense, (0, 1)).all() and (dense.sum(axis) == 1).all()
        return dense, dense.argmax(axis) if one_hot else None
    if is_float(targets.dtype) or targets.shape != rest:  # such as CTC's label sequences
        return None, targets.astype(x.dtype if is_float(targets.dtype) else np.int64)
    if ((targets < 0) | (targets >= classes)).any():  # such as a label that is to be ignored
        return None, targets.astype(np.int64)
    dense = np.moveaxis(targets[..., None] == np.arange(classes), -1, axis)
    return dense.astype(x.dtype), targets.astype(np.int64)
