"""Find the form of an attention from what enters it and what leaves it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from paritylab.budgets.budget import HALF, Budget
from paritylab.core.arrays import Array
from paritylab.core.gaps import measure
from paritylab.diagnose.attention.forms import Form, Projections, attend
from paritylab.replay.jitter import jitter

_SAMPLED_ROWS = 16  # guesses are tried on a few queries, and only the proof on all
_STARTS = 4
_HOPELESS = 1.0  # the error of a start that is no nearer than zeros
_EXPANSIONS = 12
_BRANCHES = 3
_NEWTON_STEPS = 8
_NEARBY = 32  # windows and offsets up to this size are all tried
_ROPES = ("none", "halves", "interleaved")
_BASES = (1e2, 1e3, 1e4, 1e5, 5e5, 1e6)
_STRANDED = ("uniform", "zero", "unmasked")


@dataclass(frozen=True)
class Observation:
    """An attention's inputs and its result, as [batch, positions, features]."""

    given: Projections
    result: Array
    counted: Array  # [batch, positions], false at the queries that a padding mask hides
    unit: float
    tail: Callable[[Array], Array] | None = None  # from the context to the result, if they differ
    rows: Array | None = None

    @cached_property
    def sampled(self) -> "Observation":
        if self.tail:
            return self
        lengths = self.counted.sum(1) - sum(mask.sum(1) for mask in self.given.masks)
        items = np.unique([lengths.argmin(), lengths.argmax(), len(lengths) // 2, len(lengths) - 1])
        rows = np.unique(np.linspace(0, self.result.shape[1] - 1, _SAMPLED_ROWS).astype(int))
        result, counted = (x[items][:, rows] for x in (self.result, self.counted))
        return Observation(self.given.of_items(items), result, counted, self.unit, rows=rows)

    @cached_property
    def wanted(self) -> Array:
        return np.asarray(self.result[self.counted], np.float64)

    def computed(self, form: Form, given: Projections | None = None) -> Array:
        """NaN if the form does not fit the shapes."""
        rows = np.arange(self.result.shape[1]) if self.rows is None else self.rows
        try:
            with np.errstate(all="ignore"):
                context = attend(form, given or self.given, rows)
            result = self.tail(context) if self.tail else context
            return np.asarray(result.reshape(self.result.shape)[self.counted])
        except (ValueError, IndexError):
            return np.full_like(self.wanted, np.nan)

    def error(self, form: Form) -> float:
        return measure(self.computed(form), self.wanted).error

    def rounding(self, form: Form) -> float:
        """The relative error of the parts as they are used. An angle's grows with the position."""
        positions = self.given.start + self.given.parts[0].shape[1]
        return self.unit * (3 if self.unit >= HALF else 16 + (form.rope != "none") * positions / 2)

    def reproduced_by(self, form: Form) -> bool:
        result = self.computed(form)
        gap = measure(result, self.wanted)
        rng, size = np.random.default_rng(0), self.rounding(form)
        if not gap.error < min(1e3 * size, 0.2):
            return False
        shaken = replace(self.given, parts=tuple(jitter(x, size, rng) for x in self.given.parts))
        moved = measure(self.computed(form, shaken), result)
        return Budget(size, 4 * size).widened(moved).allows(gap)


def identify(layouts: Sequence[Observation]) -> tuple[int, Form] | None:
    """Which of these readings of the same tensors is an attention, and in what form."""
    usual, *unusual = itertools.permutations(range(3))
    for orders, (index, seen) in itertools.product(([usual], unusual), enumerate(layouts)):
        forms = (form for roles in orders for form in _usual_forms(seen.given, roles))
        errors = {form: seen.sampled.error(form) for form in forms}
        for start in sorted(errors, key=errors.__getitem__)[:_STARTS]:
            if errors[start] < _HOPELESS and (form := nearest(start, seen)):
                return index, form
    return None


def nearest(start: Form, seen: Observation) -> Form | None:
    """The form that reproduces the result with the fewest changes to `start`."""
    sample = seen.sampled
    form = _descend(start, sample)
    if form is None:
        return None
    form = reconciled(form, start, seen)
    for name in sorted({"scale", "base"}.intersection(differences(start, form))):
        rounded = (_with(form, name, value) for value in _round_values(getattr(form, name)))
        form = next(filter(sample.reproduced_by, rounded), form)
    return form if seen.reproduced_by(form) else None


def reconciled(form: Form, other: Form, seen: Observation) -> Form:
    """`form`, with every choice of `other` that reproduces the result just as well."""
    for name in differences(other, form):
        restored = _with(form, name, getattr(other, name))
        free = [each for each in ("scale", "base", "bends") if each in differences(other, restored)]
        options = restored, _fitted(restored, seen.sampled, free)
        form = next(filter(seen.reproduced_by, filter(seen.sampled.reproduced_by, options)), form)
    return form


def _with(form: Form, name: str, value: Any) -> Form:
    return replace(form, **{name: value})


def differences(one: Form, other: Form) -> list[str]:
    return [f.name for f in fields(Form) if getattr(one, f.name) != getattr(other, f.name)]


def _descend(form: Form, seen: Observation) -> Form | None:
    """Follow the changes that help most. The best one may mislead, so a few are kept."""
    if seen.reproduced_by(form):
        return form
    errors, waiting = {form: seen.error(form)}, [form]
    for _ in range(_EXPANSIONS):
        if not waiting:
            break
        form, *waiting = sorted(waiting, key=errors.__getitem__)
        helpful: dict[tuple[str, ...], Form] = {}  # the best change of each kind
        for option in (each for each in _neighbours(form, seen) if each not in errors):
            error = errors[option] = seen.error(option)
            if error < errors[form] / 4 and seen.reproduced_by(option):
                return option
            kind = tuple(differences(form, option))
            if error < min(0.97 * errors[form], errors[helpful.get(kind, form)]):
                helpful[kind] = option
        waiting += sorted(helpful.values(), key=errors.__getitem__)[:_BRANCHES]
    form = min(errors, key=errors.__getitem__)
    if form.rope == "none":
        return None
    bends = form.bends or (0.0,) * form.pairs(_depth(form, seen.given))
    form = _fitted(replace(form, bends=bends), seen, ["scale", "bends"])
    return form if seen.reproduced_by(form) else None


def _usual_forms(given: Projections, roles: tuple[int, ...]) -> Iterator[Form]:
    widths = [given.parts[role].shape[-1] for role in roles]
    padding = 0 if given.masks else None
    aheads = (0,) if given.start else (None, 0)  # a step's one query has no later keys
    for heads, rope, ahead in itertools.product(_head_counts(*widths[:2]), _ROPES, aheads):
        scale = (widths[0] / heads) ** -0.5
        form = Form(heads, scale, roles, rope=rope, ahead=ahead, padding=padding)
        yield form
        if given.start and rope != "none":
            yield replace(form, offset=-given.start)
        if ahead == 0:
            yield replace(form, outside=True)
            yield replace(form, ahead=None, behind=0)
        if widths[0] != widths[1]:
            yield replace(form, tiled=True)
        elif len({part.shape for part in given.parts}) == 1:
            yield replace(form, per_head=True)


def _head_counts(queries: int, keys: int) -> list[int]:
    depths = (depth for depth in range(2, queries + 1) if queries % depth == keys % depth == 0)
    return [queries // depth for depth in depths if queries % keys == 0]


def _depth(form: Form, given: Projections) -> int:
    return int(given.parts[form.roles[0]].shape[-1] // form.heads)


def _neighbours(form: Form, seen: Observation) -> Iterator[Form]:
    """Each form that is one decision away, the likeliest first."""
    yield from (replace(form, **change) for change in _changes(form, seen.given))
    scales = (replace(form, scale=form.scale * 2.0**power) for power in range(-6, 7))
    yield _fitted(min(scales, key=seen.error), seen, ["scale"])
    if form.rope != "none":
        bases = (replace(form, base=base) for base in _BASES)
        yield _fitted(min(bases, key=seen.error), seen, ["base"])
        yield _fitted(form, seen, ["scale", "base"])
    yield from (replace(form, **change) for change in _distances(form, seen.given))


def _changes(form: Form, given: Projections) -> Iterator[dict[str, Any]]:
    yield {"tiled": not form.tiled}
    yield from ({"ahead": ahead} for ahead in (None, 0))
    yield {"behind": None}
    yield {"ahead": form.behind, "behind": form.ahead}
    for padding in (None, *range(len(given.masks))):
        yield {"padding": padding, "inverted": False}
    for stranded in _STRANDED:
        for padding in range(len(given.masks)):
            yield {"padding": padding, "inverted": True, "stranded": stranded}
        for ahead in (form.ahead, 0):
            yield {"ahead": ahead, "outside": not form.outside, "stranded": stranded}
        for ahead, behind in ((None, 0), (-1, form.behind), (form.ahead, form.behind)):
            yield {"ahead": ahead, "behind": behind, "stranded": stranded}
    yield from ({"rope": rope} for rope in _ROPES)
    if form.rope == "none":
        shapes = itertools.product(_ROPES[1:], _BASES, (1.0, 0.5, 0.25))
        yield from ({"rope": rope, "base": base, "rotated": part} for rope, base, part in shapes)
    else:
        yield from ({"bends": ()}, {"backwards": not form.backwards})
        yield from ({"rotated": part, "bends": ()} for part in (1.0, 0.75, 0.5, 0.4, 0.25))
    yield from ({"roles": roles} for roles in itertools.permutations(range(3)))
    yield {"per_head": not form.per_head}
    for heads in _head_counts(*(given.parts[role].shape[-1] for role in form.roles[:2])):
        yield {"heads": heads, "scale": form.scale * math.sqrt(heads / form.heads)}


def _distances(form: Form, given: Projections) -> Iterator[dict[str, Any]]:
    """Position offsets and windows."""
    keys = given.start + max(part.shape[1] for part in given.parts)
    far = (2**power - less for power in range(6, 16) for less in (0, 1))
    sizes = [size for size in (*range(_NEARBY + 1), *far) if size < keys]
    if form.rope != "none":
        shifts = [-given.start, 1 - given.start, *sizes, *(-size for size in sizes), keys]
        for name in ("offset", "query_offset")[not given.start :]:
            yield from ({name: shift} for shift in dict.fromkeys(shifts))
    yield from ({"ahead": ahead} for ahead in (1, -given.start))
    for size in sizes:
        yield {"behind": size}
        if form.behind == 0:
            yield {"ahead": size}
        if form.ahead != 0:
            yield {"behind": size, "ahead": size}


def _fitted(form: Form, seen: Observation, names: Sequence[str]) -> Form:
    """Gauss-Newton steps on these of "scale", "base" and "bends"."""
    plain = [name for name in names if name != "bends"]
    count = len(plain) + len(form.bends) * ("bends" in names)

    def moved(form: Form, step: Array) -> Form:
        changes: dict[str, Any] = {
            name: getattr(form, name) * math.exp(each) for name, each in zip(plain, step)
        }
        if "bends" in names:
            changes["bends"] = tuple((form.bends + step[len(plain) :]).tolist())
        return replace(form, **changes)

    error = seen.error(form)
    for _ in range(_NEWTON_STEPS if count and math.isfinite(error) else 0):
        here = seen.computed(form)
        slopes = [(seen.computed(moved(form, 1e-5 * axis)) - here) / 1e-5 for axis in np.eye(count)]
        matrix = np.reshape(slopes, (count, -1)).T
        step = np.linalg.lstsq(matrix, (seen.wanted - here).ravel())[0]
        better = moved(form, step.clip(-1, 1))
        if not (left := seen.error(better)) < 0.99 * error:
            break
        form, error = better, left
    return form


def _round_values(value: float) -> Iterator[float]:
    """What a person would have written, the simplest first."""
    yield 2 ** (round(2 * math.log2(value)) / 2) if value < 2 else float(f"{value:.1g}")
    yield from (float(f"{value:.{digits}g}") for digits in (1, 2))
    if value < 1:
        yield from (1 / round(1 / value), round(value**-2) ** -0.5)
    yield from (float(f"{value:.{digits}g}") for digits in range(3, 7))
