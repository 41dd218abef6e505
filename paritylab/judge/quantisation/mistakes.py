"""The known ways to get a weight's codes wrong. Each is named only if it gives those very codes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from paritylab.core.arrays import Array
from paritylab.judge.quantisation.placed import Placed
from paritylab.ops.quantisers import limits, nearest

FEWEST = 16  # elements, below which a mistake could fit by chance
_FEWEST_ON_LINE = 6
_TIES = 0.02  # the share of codes that may differ from another rounding of the same positions
_PERIODS = (2, 4, 8, 16, 32, 64, 128, 256)
_WORD = 8  # the most codes that are packed together across rows


class Mistake(NamedTuple):
    name: str
    does: str  # follows "B's weight"
    fix: str


Test = Callable[[Placed], Mistake | None]


def wrong_codes(placed: Placed) -> Mistake | None:
    """A mistake in turning positions into codes, which no optimiser would make."""
    tests = (
        (_zero_point, _truncation, _wrapping, _common_factor) if placed.has_integer_codes else ()
    )
    return None if placed.is_rounding else _first(placed, (*tests, _packing))


def wrong_grid(placed: Placed) -> Mistake | None:
    """A mistake in the scales. An optimiser moves them too, so that must be ruled out first."""
    return _first(placed, (_clipping, _other_scales))


def _first(placed: Placed, tests: tuple[Test, ...]) -> Mistake | None:
    if placed.stored.size < FEWEST:
        return None
    with np.errstate(all="ignore"):
        return next(filter(None, (test(placed) for test in tests)), None)


def _inside(placed: Placed) -> Array:
    """The codes that cannot have been clipped, even to less than the format's whole range."""
    codes = placed.codes
    return np.asarray((codes > codes.min()) & (codes < codes.max()))


def _zero_point(placed: Placed) -> Mistake | None:
    inside = _inside(placed)
    total = placed.by_block(np.add, np.where(inside, placed.codes - placed.exact, 0))
    shift = np.nan_to_num(np.rint(total / placed.by_block(np.add, inside.astype(np.float32))))
    usual = np.full_like(shift, np.median(shift))
    for tried in (usual, shift):
        if tried.any() and placed.rounds(placed.exact + tried):
            by = (
                f"by {-tried.flat[0]:+g}" if tried is usual else f"by up to {np.abs(shift).max():g}"
            )
            return Mistake(
                "zero point",
                f"is read with a zero point that is off {by} from the one that made its codes",
                "Store the zero point that the codes were made with.",
            )
    return None


def _truncation(placed: Placed) -> Mistake | None:
    towards_zero = np.sign(placed.original.astype(np.float32) / placed.scale)
    for way, bias in (("down", 1), ("towards zero", towards_zero), ("up", -1)):
        if placed.rounds(placed.exact - 0.5 * bias):
            share = placed.misses(placed.exact).mean()
            does = f"is rounded {way}, so {share:.0%} of its codes are not the nearest"
            return Mistake("truncation", does, "Round to the nearest code before casting.")
    return None


def _wrapping(placed: Placed) -> Mistake | None:
    low, high = limits(placed.grid.codes)
    count = high - low + 1
    count += count % 2  # a symmetric format leaves one code of its type unused
    if np.median(placed.slack) > count / 32:  # then any codes would fit
        return None
    excess = np.mod(placed.codes - placed.exact + 0.5 + placed.slack, count)
    if (excess <= 1 + 2 * placed.slack).all():
        does = "wraps around where it leaves the range of its codes"
        return Mistake("wrap-around", does, "Clip the codes to their range before casting.")
    if (np.abs(excess - count / 2 - 0.5 - placed.slack) <= 0.5 + placed.slack).all():
        does = "has signed codes that are read as unsigned, or the reverse"
        return Mistake("signedness", does, "Store the codes in the type that they are read as.")
    return None


def _common_factor(placed: Placed) -> Mistake | None:
    """As when one formula divides by 127 and the other by 128."""
    inside, original = _inside(placed), placed.original.astype(np.float32)
    x, y = (each / placed.scale * inside for each in (original, placed.stored.astype(np.float32)))
    factor = np.float32((x * y).sum(dtype=np.float64) / (x * x).sum(dtype=np.float64))
    misses = placed.misses(placed.exact + (factor - 1) * original / placed.scale)
    if not (
        factor > 0
        and misses.mean() <= _TIES
        and 5 * misses.sum() < placed.misses(placed.exact).sum()
    ):
        return None
    does = f"is read with scales that are {factor:.4g} times those that made its codes"
    return Mistake("other scales", does, "Store the scales that made the codes.")


def _packing(placed: Placed) -> Mistake | None:
    if placed.stored.ndim < 2:
        return None
    found, wanted = (
        each.reshape(len(each), -1)
        for each in (placed.codes, nearest(placed.exact, placed.grid.codes))
    )
    for order in (*_orders(found, wanted, _PERIODS[-1]), *_orders(found.T, wanted.T, _WORD)):
        shown = ", ".join(map(str, order[:8])) + ", ..." * (len(order) > 8)
        does = f"has the right codes, but each {len(order)} of them are read in the order {shown}"
        return Mistake("packing order", does, "Pack the codes in the order that the kernel reads.")
    return None


def _orders(found: Array, wanted: Array, longest: int) -> Iterator[Array]:
    """Each reordering within short runs of codes that turns the wanted ones into those found."""
    # An order that does not repeat within a row is one of the features, which may be undone.
    longest = min(longest, max(found.shape[1] // 2, _WORD))
    for period in (n for n in _PERIODS if n <= longest and found.shape[1] % n == 0):
        ours, theirs = found.reshape(-1, period), wanted.reshape(-1, period)
        order = (ours[:64, :, None] == theirs[:64, None, :]).sum(0).argmax(1)
        is_new = len(set(order)) == period and (order != np.arange(period)).any()
        if is_new and len(ours) >= 4 and (ours != theirs[:, order]).mean() <= _TIES:
            yield order


def clips_much(placed: Placed) -> bool:
    """Whether clipping costs the weight more than all its rounding does."""
    low, high = limits(placed.grid.codes)
    errors = np.square((placed.stored - placed.original.astype(np.float32)).astype(np.float64))
    clipped = (placed.exact < low - 1 - placed.slack) | (placed.exact > high + 1 + placed.slack)
    return bool(errors[clipped].sum() > errors[~clipped].sum())


def _clipping(placed: Placed) -> Mistake | None:
    if not placed.is_rounding:
        return None
    low, high = limits(placed.grid.codes)
    share = ((placed.exact < low - 1) | (placed.exact > high + 1)).mean()
    does = f"has scales that are too small, so {share:.2%} of it is clipped"
    return Mistake("clipping", does, "Choose scales that cover the weight's range.")


def coarse_grid(placed: Placed) -> Mistake | None:
    """A format may give up one bit, as ONNX Runtime's `reduce_range` does, but no more."""
    low, high = limits(placed.grid.codes)
    codes = placed.codes
    if not placed.has_integer_codes or high - low > 2**16 or codes.size < 4 * FEWEST:
        return None
    zero = -placed.offset / placed.scale
    reach = np.abs(codes - zero) / np.maximum(np.abs(high - zero), np.abs(zero - low))
    used = int(codes.max() - codes.min()) + 1
    if max(reach.max(), used / (high - low + 1)) > 1 / 3:
        return None
    does = f"has scales so large that it uses only {used} of its {int(high - low) + 1} codes"
    return Mistake("coarse scales", does, "Choose scales that just cover the weight's range.")


def _other_scales(placed: Placed) -> Mistake | None:
    """The codes are a rounding of the original, on another grid than the one that is stored."""
    if not placed.has_integer_codes:
        return None
    if _on_lines(placed, lambda x: placed.by_block(np.add, x)):
        does = "has the right codes, but they were made with other scales or offsets than it stores"
        return Mistake("other scales", does, "Store the scales that made the codes, in order.")
    every = range(placed.stored.ndim)
    for axis in every[:2] if len(every) > 1 and placed.scale.size > 1 else ():
        others = tuple(each for each in every if each != axis)
        if _on_lines(placed, partial(np.sum, axis=others, keepdims=True)):
            does = "has codes that were made with scales along another axis than they are read on"
            return Mistake(
                "scales' axis", does, "Divide by the scales along the axis that they serve."
            )
    return None


def _on_lines(placed: Placed, total: Callable[[Array], Array]) -> bool:
    """Whether, in each group that `total` sums, the codes are a straight line's rounded values."""
    inside = _inside(placed).astype(np.float32)
    count, both = total(inside), (placed.original.astype(np.float32), placed.codes)
    x, y = ((each - total(each * inside) / count) * inside for each in both)
    left = np.nan_to_num(y - x * total(x * y) / total(x * x))
    # Rounding leaves 0.29 of a step on average, and a fitted line is itself a little off.
    is_rounded = np.abs(left).max() < 1 and np.square(left).sum() < 0.1 * inside.sum()
    is_flat = (count >= _FEWEST_ON_LINE) & (total(y * y) == 0) & (total(x * x) > 0)
    enough = np.median(count) >= _FEWEST_ON_LINE and np.nanstd(y) > 1
    return bool(is_rounded and enough and not is_flat.any())
