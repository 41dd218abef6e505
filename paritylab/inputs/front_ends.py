"""Make the input with a side's own tokenizer or processor, and compare the two sides' results."""

from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path

import numpy as np

from paritylab.core.array_files import holds_arrays
from paritylab.core.arrays import Array, is_float, roundoff
from paritylab.core.audio import is_audio, read_audio
from paritylab.core.errors import ParityError
from paritylab.core.gaps import measure
from paritylab.core.layouts import common_orders
from paritylab.inputs.arguments import role_of
from paritylab.inputs.carry import candidates
from paritylab.inputs.feeds import Input, describe
from paritylab.inputs.options import Options
from paritylab.report.findings import Finding
from paritylab.report.model import Report, Row
from paritylab.sides.base import Feed
from paritylab.sides.hosts import Host

# A processor's steps are not recorded. Two float32 spectrograms differ by about 1e-5.
_FEATURES_BUDGET = 1e-4
_MASKS = {"tokens": "mask", "segments": "mask", "decoder tokens": "decoder mask"}
_SHOWN = 6  # ids, from the first that differs


@dataclass(frozen=True)
class ComparedInput(Input):
    """A's input, where B's front end made one too."""

    row: Row | None = None
    fault: Finding | None = None


def prepared_input(lead: Host, follower: Host, options: Options) -> Input | None:
    """The lead's input from text, a sound or an image. None leaves it to `make_input`."""
    path = Path(options.inputs) if isinstance(options.inputs, str | Path) else None
    file = path if path and not holds_arrays(path) else None
    if not (options.text or file):
        return None
    needs_one = bool(options.text or (file and is_audio(file)))
    compares = lead is not follower and options.inputs_b is None and not options.in_turn
    feeds: dict[Host, Feed] = {}
    refusals = []
    for host in dict.fromkeys((lead, follower)):
        if host is lead or (compares if feeds else needs_one):
            try:
                if feed := host.submit(methodcaller("prepare", options.text, file)).result():
                    feeds[host] = feed
            except ParityError as error:
                refusals.append(error)
                host.profile  # noqa: B018  (this raises again if the model itself cannot load)
    if not feeds:
        if refusals:
            raise refusals[0]
        return _without_front_end(options, file)
    maker, feed = next(iter(feeds.items()))
    if not all(array.size for array in feed.arrays.values()):
        raise ParityError(
            f"The processor of {maker.spec.label} made nothing of this input. Give a longer one."
        )
    description = f"{describe(feed)} from the processor of {maker.spec.label}"
    feed = next(candidates(feed, maker.profile, lead.profile))
    if len(feeds) == 1:
        return Input(feed, description)
    a, b = (feeds[host] for host in sorted(feeds, key=lambda host: host.role))
    row, fault = compare_front_ends("processor" if file else "tokenizer", a, b)
    return ComparedInput(feed, description, row=row, fault=fault)


def _without_front_end(options: Options, file: Path | None) -> Input | None:
    if options.text:
        raise ParityError(
            "--text needs a side with a tokenizer, such as hf:ID. Give token ids with --input."
        )
    if not (file and is_audio(file)):
        return None
    feed = Feed((read_audio(file)[None],))
    return Input(feed, f"{describe(feed)} from {file.name}, as one channel at its own rate")


def with_front_ends(report: Report, given: Input, phase: str = "forward") -> Report:
    """The report with the comparison of the front ends first, if there was one."""
    if not (isinstance(given, ComparedInput) and given.row):
        return report
    faults = (replace(given.fault, phase=phase), *report.faults) if given.fault else report.faults
    return replace(report, layers=(replace(given.row, phase=phase), *report.layers), faults=faults)


def compare_front_ends(name: str, a: Feed, b: Feed) -> tuple[Row | None, Finding | None]:
    """Compare the arrays that mean the same. How either side pads a batch does not count."""
    ours, theirs = ({role_of(key): x for key, x in feed.arrays.items()} for feed in (a, b))
    rows = []
    for key, array in a.arrays.items():
        role = role_of(key)
        if role not in theirs or role in _MASKS.values():
            continue
        if is_float(array.dtype) or array.ndim != 2:
            budget = max(
                _FEATURES_BUDGET, *(4 * roundoff(x[role].dtype.name) for x in (ours, theirs))
            )
            error, fault = _compare_features(name, key, array, theirs[role], budget)
        else:
            budget = 0.0
            error, fault = _compare_ids(name, key, _unpadded(ours, role), _unpadded(theirs, role))
        row = Row(
            name, name, "ok", "input", array.shape, array.dtype.name, error, error, budget, "name"
        )
        if fault:
            return replace(row, status="fault"), replace(fault, error=error)
        rows.append(row)
    return max(rows, key=lambda row: row.error or 0.0, default=None), None


def _unpadded(arrays: dict[str, Array], role: str) -> list[list[int]]:
    ids = arrays[role]
    mask = arrays.get(_MASKS.get(role, ""), np.ones_like(ids))
    return [row[kept != 0].tolist() for row, kept in zip(ids, mask)]


def _compare_ids(
    name: str, key: str, a: list[list[int]], b: list[list[int]]
) -> tuple[float, Finding | None]:
    """The share of the texts whose ids differ, and where the first of them starts to."""
    differing = [index for index, (ours, theirs) in enumerate(zip(a, b)) if ours != theirs]
    if not differing:
        return 0.0, None
    ours, theirs = a[differing[0]], b[differing[0]]
    at = next(
        (i for i, (x, y) in enumerate(zip(ours, theirs)) if x != y), min(len(ours), len(theirs))
    )
    text = f" of text {differing[0] + 1}" * (len(a) > 1)
    shown = ours[at : at + _SHOWN], theirs[at : at + _SHOWN]
    explanation = (
        f"The {key}{text} first differ at position {at}: A goes on with {shown[0]}, and B with "
        f"{shown[1]}. A has {len(ours)} tokens, and B has {len(theirs)}."
    )
    fix = "Give B the tokenizer of A: its vocabulary, its normalisation and its special tokens."
    for role, longer, shorter, change in (
        ("A", ours, theirs, "Add"),
        ("B", theirs, ours, "Leave out"),
    ):
        for end, extra, rest in (("start", 0, longer[1:]), ("end", -1, longer[:-1])):
            if longer and rest == shorter:
                fix = f"{change} the token {longer[extra]} that only {role} puts at the {end}."
    return len(differing) / len(a), _fault(name, shown, explanation, fix)


def _compare_features(
    name: str, key: str, a: Array, b: Array, budget: float
) -> tuple[float, Finding | None]:
    """In whichever of the usual layouts fits best."""
    fix = "Give B's processor the settings of A's."
    laid_out = [b.transpose(order) for order in common_orders(b.ndim)]
    closest = min(laid_out, key=lambda each: measure(a, each).error)
    gap = measure(a, closest)
    if gap.error <= budget:
        return gap.error, None
    if a.shape != closest.shape:
        shapes = list(a.shape), list(b.shape)
        explanation = f"The {key} have the shape {shapes[0]} in A, and {shapes[1]} in B."
        return gap.error, _fault(name, shapes, explanation, fix)
    apart = ~(np.abs(a.astype(np.float64) - closest) <= min(budget * gap.peak, gap.worst / 2))
    at = tuple(np.argwhere(apart)[0].tolist())
    values = float(a[at]), float(closest[at])
    explanation = (
        f"The {key} first differ at {list(at)}: A has {values[0]:.6g}, and B has {values[1]:.6g}. "
        f"In all, {apart.mean():.0%} of them differ."
    )
    return gap.error, _fault(name, values, explanation, fix)


def _fault(name: str, values: tuple[object, object], explanation: str, fix: str) -> Finding:
    explanation += " Both models were then given A's."
    return Finding(name, name, "preprocessing", True, *values, fix, explanation)
