"""Make a trace of bare names and tensors, with what little they reveal about the run."""

import re
from collections.abc import Mapping

import numpy as np

from paritylab.core.arrays import Array, is_float, sample, survives
from paritylab.core.store import Stored
from paritylab.graph import Call, Op, Scope, Source, Trace, Value

_NARROWER = ("bfloat16", "float16", "float32")  # the coarsest first
_CONVINCING = 16  # distinct fractions that all fit a narrower type, which is no accident
_DEEPEST = 32  # parts of a name that count as enclosing blocks


def is_input(name: str) -> bool:
    return bool(re.fullmatch(r"input(#\d+)?", name))


def likely_order(tensors: Mapping[str, Stored]) -> list[str]:
    """For want of a recorded order: from large maps to small ones, then by name and number."""

    def rank(name: str) -> tuple[bool, int, list[str]]:
        shape = tensors[name].shape
        extent = shape[-2] if len(shape) > 2 else 0  # a spatial axis in either layout
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
        parts = [*padded.split("."), "\U0010ffff"]  # a block ends after its layers
        return not is_input(name), 0 if is_input(name) else -extent, parts

    return sorted(tensors, key=rank)


def dump_trace(
    tensors: Mapping[str, Stored],
    framework: str,
    versions: Mapping[str, str],
    sources: Mapping[str, Source | None],
) -> Trace:
    """One opaque call a tensor, in the given order. Dotted names give the blocks."""
    dtypes = _true_types(tensors)
    calls, values, scopes = [], {}, {}
    inside: dict[str, list[str]] = {}
    ends: dict[str, str] = {}
    for name, stored in tensors.items():
        # A block's output is often that of its last layer, and then it is not a step of its own.
        twins = (key for key in reversed(inside.get(name, ())) if _same(tensors[key], stored))
        ends[name] = next(twins, name)
        blocks = _blocks(name)
        for block in blocks:
            inside.setdefault(block, [])
        if ends[name] == name:
            op = Op("input", {"name": ""}) if is_input(name) else Op("opaque")
            parent = blocks[-1] if blocks else ""
            calls.append(Call(name, name, op, (), (name,), parent, sources.get(name)))
            values[name] = Value(stored.shape, dtypes[name], stored)
            for block in blocks:
                inside[block].append(name)
    for block in inside:
        outputs = (ends[block],) if block in ends else ()
        scopes[block] = Scope(block, "block", block.rpartition(".")[0], (), outputs)
    return Trace(framework, tuple(calls), values, scopes, wired=False, versions=versions)


def _blocks(name: str) -> list[str]:
    """The outermost first."""
    return [name[: dot.start()] for dot in re.finditer(r"(?<=.)\.", name)][:_DEEPEST]


def _same(one: Stored, other: Stored) -> bool:
    alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return alike and np.array_equal(one, other) and bool(np.asarray(one).any())


def _true_types(tensors: Mapping[str, Stored]) -> dict[str, str]:
    """Hooks often widen what they save, but the values still show the type that they had."""
    fitting = {name: _fitting_types(stored) for name, stored in tensors.items()}
    proven = {
        types[0]
        for name, types in fitting.items()
        if types and not is_input(name) and _has_many_fractions(sample(np.asarray(tensors[name])))
    }
    return {
        name: next((dtype for dtype in fitting[name] if dtype in proven), stored.dtype.name)
        for name, stored in tensors.items()
    }


def _fitting_types(stored: Stored) -> list[str]:
    if not is_float(stored.dtype) or stored.dtype.itemsize < 4:
        return []
    array = np.asarray(stored)
    narrower = (dtype for dtype in _NARROWER if dtype != stored.dtype.name)
    start = array.reshape(-1)[:256]  # enough to rule a type out, without reading the tensor
    return [dtype for dtype in narrower if survives(start, dtype) and survives(array, dtype)]


def _has_many_fractions(array: Array) -> bool:
    return len(np.unique(array[array != np.rint(array)])) >= _CONVINCING
