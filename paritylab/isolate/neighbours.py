"""Pair a value that has no target with one of theirs, near the same place, that agrees with it."""

import heapq
import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from paritylab.align.pairing import Target
from paritylab.budgets.budget import HALF
from paritylab.core.arrays import Array, Resident, is_float, roundoff
from paritylab.isolate.comparing import STEP_CALLS, Comparer
from paritylab.isolate.links import Link
from paritylab.ops.kinds import LEARNED

_MOST_NEARBY = 128
_CHUNK = 1 << 16


class Neighbours:
    def __init__(self, comparer: Comparer) -> None:
        self.comparer, self.plan = comparer, comparer.plan
        self._reserved = {target.key for target in self.plan.targets.values()}
        self._their_norm = cache(lambda key: _norm(self.plan.theirs.values[key].data))

    def agreeing(self, key: str, ours: Array) -> tuple[Link, Array] | None:
        call, dtype = self.plan.ours.producer[key], self.plan.ours.values[key].dtype
        our_norm = cache(lambda: _norm(ours))
        for partner in self._nearby(key):
            other = self.plan.theirs.values[partner]
            if (
                other.size != ours.size
                or other.data is None
                or is_float(other.dtype) != is_float(dtype)
                or (call.op.kind == "pad" and self._pad_other_layers(key, partner))
            ):
                continue
            slack = 0.02 if max(roundoff(dtype), roundoff(other.dtype)) >= HALF else 1e-4
            if self.plan.masks or math.isclose(
                our_norm(), self._their_norm(partner), rel_tol=slack
            ):
                link, theirs = self.comparer.compare(key, ours, Target(partner, "values"))
                # Agreement in zeros says nothing about whether these are the same layer.
                if link.passed and (link.gap.peak or call.op.kind == "input"):
                    same_name = call.layer == self.plan.theirs.producer[partner].layer
                    return replace(link, how="name" if same_name else "values"), theirs
        return None

    def _pad_other_layers(self, key: str, partner: str) -> bool:
        """Padding belongs to the layer that it serves, and a pool's may equal a convolution's."""
        readers = (*self.plan.ours.consumers[key], *self.plan.theirs.consumers[partner])
        return len(readers) == 2 and {call.op.kind for call in readers} == {"conv", "pool"}

    def _nearby(self, key: str) -> list[str]:
        """Their unpaired values downstream of where our step began, the earliest first."""
        ours, theirs = self.plan.ours, self.plan.theirs
        call, links, claimed = ours.producer[key], self.comparer.links, self.comparer.claimed
        if call.op.kind == "input":
            return [each.outputs[0] for each in theirs.of_kind("input")]
        step = ours.segment(key, links, STEP_CALLS)
        starts = [links[k].partner for each in step for k in each.inputs if k in links]
        if not (ours.wired and theirs.wired):
            free = [k for k in theirs.values if k not in claimed and k not in self._reserved]
            return [*free, *starts[:1]] if call.op.kind == "output" else free
        target = self.plan.targets.get(key)
        found: dict[str, None] = {}
        queue = [
            theirs.position[later.name] for start in starts for later in theirs.consumers[start]
        ]
        heapq.heapify(queue)
        while queue and len(found) < _MOST_NEARBY:
            later = theirs.calls[heapq.heappop(queue)]
            for partner in () if later.op.kind == "output" else later.outputs:
                is_pair = partner in claimed or partner in self._reserved
                passable = not is_pair or later.op.only_moves or (target and partner == target.key)
                for consumer in (
                    theirs.consumers[partner] if passable and partner not in found else ()
                ):
                    heapq.heappush(queue, theirs.position[consumer.name])
                found[partner] = None
        # Another value's target is open only to a layer that may or may not have been folded.
        is_open = call.op.kind in LEARNED or target
        return [k for k in found if k not in claimed and (is_open or k not in self._reserved)]


def _norm(array: Any) -> float:
    if isinstance(array, Resident):
        return math.sqrt(array.moments(array)[0])
    flat = np.asarray(array).reshape(-1)
    flat = (np.abs(flat) if np.iscomplexobj(flat) else flat).astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        return math.sqrt(sum(float(x @ x) for x in np.array_split(flat, flat.size // _CHUNK + 1)))
