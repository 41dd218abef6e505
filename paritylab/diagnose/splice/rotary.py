"""Read each side's rotary frequencies, and say how they differ in the words of a model's config."""

import math
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import number
from paritylab.diagnose.fitting import tidy
from paritylab.diagnose.splice.matching import unbroadcast
from paritylab.diagnose.splice.pieces import Stretch
from paritylab.diagnose.splice.programs import Program
from paritylab.diagnose.splice.uses import entries, following, makes_table, own_value
from paritylab.diagnose.splice.words import Wording
from paritylab.graph import Call, Op
from paritylab.ops.roles import in_order

_TURNS = ("cos", "polar")


def _rotation(stretch: Stretch) -> tuple[Array, float] | None:
    """The frequencies, highest first, and the factor on the cosines and sines."""
    program = stretch.program
    tables = [key for key in stretch.ends if key not in program.activations]
    later = following(program, tables, lambda call: makes_table(program, call))
    for call in (*stretch.calls, *(call for _, call in later)):
        if call.op.kind == "rope":
            return np.ravel(_of_fused(program, call)), 1.0
        if call.op.settings.get("function") in _TURNS and makes_table(program, call):
            key, user = next(entries(program, call.outputs), ("", call))
            if user.op.settings.get("function") != "mul" or not call.inputs:
                return None  # an added table of sines is no rotation
            angles, table = (own_value(program, each) for each in (call.inputs[-1], key))
            if angles is None or table is None or (found := _of_angles(angles)) is None:
                return None
            starts_at_zero = not np.abs(angles).min()
            return found, float(np.abs(table).max()) if starts_at_zero else 1.0
    return None


def _of_fused(program: Program, call: Call) -> Array:
    settings = call.op.settings
    given: list[Any] = in_order([*call.inputs], dict[str, Any](call.op.weights))[1:]
    periods = [own_value(program, each) if isinstance(each, str) else each for each in given]
    usual = np.arange(0, settings["dims"], 2) / settings["dims"]
    found = np.asarray(periods[0], np.float64) if periods else settings["base"] ** usual
    return np.asarray(settings.get("scale", 1.0) / found)


def _of_angles(angles: Array) -> Array | None:
    """From a table of positions times frequencies, in which each frequency may come twice."""
    table = unbroadcast(angles).astype(np.float64).squeeze()
    for rows in (table, table.T) if table.ndim == 2 else ():
        steps = np.diff(rows, axis=0)
        if (steps[0] > 0).all() and np.allclose(steps, steps[0], rtol=0.05):
            return np.unique(steps[0])[::-1]
    return None


def _plain(value: float, tolerance: float) -> float:
    return tidy(value, tolerance * abs(value))[0]


def _base(frequencies: Array, tolerance: float) -> float | None:
    """If the frequencies are the usual powers of one, up to a common factor."""
    powers = np.arange(len(frequencies)) / len(frequencies)
    base = float((frequencies[0] / frequencies[-1]) ** (1 / powers[-1]))
    fits = np.allclose(frequencies / frequencies[0], base**-powers, rtol=tolerance, atol=0)
    return _plain(base, tolerance) if fits else None


def _scaling(frequencies: Array, base: float, tolerance: float) -> tuple[str, str]:
    """How the frequencies depart from the powers of `base`: a value, and a clause."""
    usual = base ** -(np.arange(len(frequencies)) / len(frequencies))
    kept = frequencies / usual
    if np.allclose(kept, 1, rtol=tolerance):
        return "plain", "does not rescale the rotary frequencies"
    factor = number(_plain(1 / kept[-1], tolerance))
    if np.allclose(kept, kept[0], rtol=tolerance):
        return f"linear {factor}", f"rescales the rotary frequencies linearly, with factor {factor}"
    with np.errstate(all="ignore"):
        ramp = (kept - kept[-1]) / (1 - kept[-1])
    inner = np.flatnonzero((ramp > 2 * tolerance) & (ramp < 1 - 2 * tolerance))
    is_ramp = abs(kept[0] - 1) <= tolerance and inner.size and (np.diff(ramp) <= tolerance).all()

    def is_line(x: Array, y: Array) -> bool:
        return len(x) > 2 and np.allclose(np.polyval(np.polyfit(x, y, 1), x), y, 0, 2 * tolerance)

    name, details = "scaled", ""
    around = np.arange(inner[0] - 1, inner[-1] + 2) if is_ramp else inner[:0]
    if is_ramp and (is_line(around, ramp[around]) or is_line(inner, ramp[inner])):
        name, details = "YaRN", f" as YaRN does, on a ramp from pair {around[0]} to {around[-1]}"
    elif is_ramp and is_line(usual[inner], ramp[inner]):
        slope, start = np.polyfit(usual[inner], ramp[inner], 1)
        low, high = (_plain(2 * math.pi * slope / (end - start), 1e-5) for end in (1, 0))
        name, details = "Llama 3", f" as Llama 3 does, between wavelengths {low:g} and {high:g}"
    elif is_ramp:
        details = " from the lowest up, as Llama 3 and YaRN do"
    return f"{name} {factor}", f"rescales the rotary frequencies{details}, with factor {factor}"


def rotary_difference(a: Stretch, b: Stretch, tolerance: float) -> Wording | None:
    """None unless both sides' frequencies can be read, and differ."""
    first, second = _rotation(a), _rotation(b)
    if not first or not second or not 1 < len(first[0]) == len(second[0]):
        return None
    tolerance = max(tolerance, 2e-6)
    both = first[0], second[0]
    if np.allclose(*both, rtol=tolerance, atol=0) or not all((x > 0).all() for x in both):
        return None
    bases = [_base(each, tolerance) for each in both]
    # Rescaling leaves the highest frequencies as they were, so they give the base.
    usual = next(filter(None, bases), _plain((both[0][0] / both[0][1]) ** len(both[0]), 1e-3))
    values: list[Any] = []
    clauses = []
    for (frequencies, gain), base in zip((first, second), bases):
        value, clause = _scaling(frequencies, base or usual, tolerance)
        if base and None not in bases and bases[0] != bases[1]:
            clause = f"uses the rotary base {base:.6g}" + f" and {clause}" * (value != "plain")
            values.append(base)
        else:
            values.append(value)
        gained = not math.isclose(gain, 1, rel_tol=tolerance)
        clauses.append(clause + f", and multiplies the cosines and sines by {gain:.4g}" * gained)
    if clauses[0] == clauses[1]:
        return None
    ops = rotations(*values) if values == bases else None
    return Wording.of("rope", (values[0], values[1]), clauses[0], clauses[1], ops=ops)


def rotations(base_a: float, base_b: float) -> tuple[Op, Op]:
    """What an adapter needs, to say in its own words how to change the base."""
    return Op("rope", {"base": base_a}), Op("rope", {"base": base_b})
