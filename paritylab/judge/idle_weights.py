"""Compare the weights that the input did not reach: idle experts, and a table's other rows."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from paritylab.align.names import normalised
from paritylab.core.arrays import Array, Shape, rounded_to, roundoff
from paritylab.core.errors import listing
from paritylab.graph import Trace
from paritylab.ops.kinds import LINEAR
from paritylab.registry import adapters
from paritylab.report.findings import Finding
from paritylab.sides.base import Side
from paritylab.sides.hosts import Run
from paritylab.sides.parts import parts

_CHUNK = 1 << 22  # elements


@dataclass(frozen=True)
class _Table:
    shape: Shape
    rows: Array  # a checksum of each slice along the first axis, whatever its layout
    called: bool  # the run used some of it


def idle_weight_faults(a: Run, b: Run) -> Iterator[Finding]:
    """For sides whose every pair agreed. Two weights are one if they share a row, or a name."""
    runs = a, b
    known = [adapters().get(run.host.profile.framework) for run in runs]
    if not all(
        each and each.has("weights") and r.host.profile.live for each, r in zip(known, runs)
    ):
        return
    sizes = [run.host.submit(_partly_read, run.trace).result() for run in runs]
    wanted = sizes[0].keys() & sizes[1].keys()
    if not wanted:
        return
    dtype = max((each[size] for each in sizes for size in wanted), key=roundoff)
    ours, theirs = (run.host.submit(_tables, run.trace, wanted, dtype).result() for run in runs)
    twins = {table.rows.tobytes() for table in ours.values()}
    twins &= {table.rows.tobytes() for table in theirs.values()}
    ours, theirs = (
        {name: table for name, table in side.items() if table.rows.tobytes() not in twins}
        for side in (ours, theirs)
    )
    for (name, table), (other, each) in itertools.product(ours.items(), theirs.items()):
        if _are_one_weight(name, table, other, each):
            lacking = np.flatnonzero(table.rows != each.rows)
            if not np.array_equal(np.sort(table.rows), np.sort(each.rows)):  # else only reordered
                yield _fault(name, other, table, lacking)


def _are_one_weight(name: str, ours: _Table, other: str, theirs: _Table) -> bool:
    if ours.rows.shape != theirs.rows.shape:
        return False
    is_idle = normalised(name) == normalised(other) and not (ours.called or theirs.called)
    return is_idle or bool(((ours.rows == theirs.rows) & (ours.rows != 0)).any())


def _fault(name: str, other: str, table: _Table, lacking: Array) -> Finding:
    layer, layer_b = (each.rpartition(".")[0] or each for each in (name, other))
    text = (
        f"{lacking.size:,} of the {table.shape[0]:,} slices of '{name}' differ from those of B's "
        f"'{other}' ({listing(map(str, lacking), 4)}). This input does not reach them."
    )
    fix = f"Load all of '{other}' from A's checkpoint."
    return Finding(layer, layer_b, "weights-differ", True, fix=fix, explanation=text)


def _parameters(side: Side) -> dict[str, Array]:
    found = parts(adapters()[side.profile().framework])["weights"].read(side)
    return {name: array for name, array in found.items() if array.ndim > 1}


def _partly_read(side: Side, trace: Trace) -> dict[int, str]:
    """The sizes, with their type, of which the side has more matrices than its run read whole."""
    parameters = _parameters(side).values()
    whole = {
        (call.fingerprint, role): math.prod(weight.shape)
        for call in trace.calls
        for role, weight in call.op.weights.items()
        if call.op.kind in LINEAR or call.op.scales_or_shifts
    }
    spare = Counter(array.size for array in parameters) - Counter(whole.values())
    return {array.size: array.dtype.name for array in parameters if array.size in spare}


def _tables(side: Side, trace: Trace, sizes: set[int], dtype: str) -> dict[str, _Table]:
    layers = {normalised(call.layer.partition("#")[0]) for call in trace.calls}
    layers |= {normalised(name.partition("#")[0]) for name in trace.scopes}
    return {
        name: _Table(x.shape, _checksums(x, dtype), normalised(name.rpartition(".")[0]) in layers)
        for name, x in _parameters(side).items()
        if x.size in sizes
    }


def _checksums(array: Array, dtype: str) -> Array:
    """As the coarser of the two sides' types holds the weights."""
    found = []
    for part in np.array_split(array, min(len(array), array.size // _CHUNK + 1)):
        single = part.astype(np.float32, copy=False)
        if roundoff(dtype) > roundoff(array.dtype.name):
            single = rounded_to(single, dtype)
        bits = (single + np.float32(0)).view(np.uint32).reshape(len(part), -1)  # -0 is 0
        found.append(np.square(bits, dtype=np.uint64).sum(1))  # plain sums often collide
    return np.concatenate(found)
