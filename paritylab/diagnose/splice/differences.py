"""The splice's entry point: from two programs that differ at their ends, to each mistake in them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from paritylab.core.arrays import Array
from paritylab.diagnose.splice.constants import with_constants
from paritylab.diagnose.splice.lines import MOST_LINES, lines_of, needed_lines
from paritylab.diagnose.splice.matching import Reading, Tolerance, difference
from paritylab.diagnose.splice.names import named
from paritylab.diagnose.splice.opening import opened
from paritylab.diagnose.splice.pieces import Piece, Stretch, line_of, pieces
from paritylab.diagnose.splice.programs import Program, is_given
from paritylab.diagnose.splice.search import Search
from paritylab.diagnose.splice.words import REARRANGED, Wording, describe, differing_settings
from paritylab.graph import Call
from paritylab.judge.case import Effort
from paritylab.ops import computable
from paritylab.report.findings import CodeLine

MOST_EFFORT = 4e8  # for one span
_KEYWORDS = {"attention-mask": ["mask", "causal"], "attention-scale": ["scale"]}
_GROSS = 1e-3
_MOST_UNLINED = 12  # calls of a side that has no source, such as a graph


@dataclass(frozen=True)
class Difference:
    """One mistake, in terms of A and B."""

    piece: Piece
    ours_is_a: bool
    tolerance: float

    @property
    def sides(self) -> tuple[Stretch, Stretch]:
        piece = self.piece if self.ours_is_a else self.piece.exchanged()
        return piece.ours, piece.theirs

    @cached_property
    def _read(self) -> Wording | None:
        ours = self.piece.ours.program
        key, reading = next(iter(self.piece.splices.items()))
        tables = None
        if self.piece.fits:
            tables = ours.value(key), reading.onto(ours.value(key))
        oriented = tables if self.ours_is_a or not tables else (tables[1], tables[0])
        return describe(*self.sides, oriented, self.tolerance)

    @cached_property
    def wording(self) -> Wording:
        return named(*self.sides, self._read or REARRANGED, self.tolerance)

    @cached_property
    def code(self) -> Mapping[str, tuple[CodeLine, ...]]:
        (a, b), own = self.sides, self.wording.own
        settings = differing_settings(own[0][0].op, own[1][0].op) if all(own) else []
        settings += _KEYWORDS.get(self.wording.cause, []) + ["mask"] * ("causal" in settings)
        return {"a": lines_of(a, b, own[0], settings), "b": lines_of(b, a, own[1], settings)}

    @cached_property
    def is_short(self) -> bool:
        """A splice proves little once it covers much."""
        a, b = self.sides
        return all(
            len(needed_lines(one, other)) <= MOST_LINES
            and sum(not line_of(call) for call in one.working) <= _MOST_UNLINED
            for one, other in ((a, b), (b, a))
        )

    @cached_property
    def is_readable(self) -> bool:
        """Whether it is known what each call reads and does, and what differs can be said."""
        calls = [call for stretch in self.sides for call in stretch.calls if not is_given(call)]
        if any(call.guessed or call.op.is_random or _is_hidden(call) for call in calls):
            return False
        # The same ops differ only if they are given other values, and then not by a little.
        is_gross = max(reading.error for reading in self.piece.splices.values()) > _GROSS
        is_rewired = is_gross and all(computable(call.op) for call in calls if call.inputs)
        return self._read is not None or is_rewired

    @cached_property
    def is_proven(self) -> bool:
        return self.is_short and self.is_readable and all(map(self._is_faithful, self.sides))

    def _is_faithful(self, stretch: Stretch) -> bool:
        """Whether each op, as described, gives what its side gave. A sort may break ties its way."""
        program = stretch.program
        for call in (c for c in stretch.working if computable(c.op) and c.op.kind != "sort"):
            results = program.run(call, [*map(program.value, call.inputs)], Effort())
            recorded = program.value(call.outputs[0])
            if difference(results[0] if results else None, recorded) > self.tolerance:
                return False
        return True


def _is_hidden(call: Call) -> bool:
    """A layer without its weights, or of which only the class is known. A function's name tells."""
    settings = call.op.settings
    is_bare = len(settings) < 2 and not settings.get("type", "").islower()
    return "withheld" in settings or (call.op.kind == "opaque" and is_bare)


def splice(
    ours: Program,
    theirs: Program,
    unit: float,
    *,
    ours_is_a: bool = True,
    end: Reading | None = None,
    error_at_end: Callable[[Array | None], float] | None = None,
    effort: Effort | None = None,
) -> list[Difference]:
    """Both programs ran on the same inputs, in a type of roundoff `unit`. Ours is replayed.

    `end` is their result in our layout, if the layouts differ. `error_at_end` judges a repaired
    result, and is infinite for one that does not agree. `effort` counts up to zero.
    """
    result = ours.value(ours.end)
    if end is None:
        wanted = theirs.value(theirs.end)
        end = Reading(theirs.end, wanted, wanted.shape, difference(result, wanted))
    tolerance = Tolerance(unit)
    allowed = tolerance.within(end.error)

    def within_rounding(result: Array | None) -> float:
        error = difference(result, end.turned.reshape(end.shape))
        return error if error <= allowed else math.inf

    ours, theirs = opened(with_constants(ours), theirs), opened(with_constants(theirs), ours)
    search = Search(ours, theirs, end, tolerance, effort or Effort(-MOST_EFFORT))
    cut = search.run(error_at_end or within_rounding)
    return [Difference(piece, ours_is_a, allowed) for piece in pieces(cut)]
