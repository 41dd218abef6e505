"""What lies between the last values that agree and the splices: the fault, on each side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from paritylab.core.sources import Source
from paritylab.diagnose.splice.matching import Reading
from paritylab.diagnose.splice.programs import Program, is_given, is_port, rearranges, unported
from paritylab.diagnose.splice.search import Cut
from paritylab.graph import Call
from paritylab.replay.steps import Step


def line_of(call: Call) -> Source | None:
    return call.line or call.source


@dataclass(frozen=True)
class Stretch:
    """One side's part in a fault. It has no calls if that side does nothing there."""

    program: Program
    calls: Step
    ends: tuple[str, ...]
    reads: tuple[str, ...]  # the values that it starts from
    strays: tuple[str, ...] = ()  # those of them that the other side's stretch does not read
    readers: Step = ()  # the calls that take its ends, where only some of their readers do

    @cached_property
    def working(self) -> Step:
        """Those that compute something."""
        return tuple(call for call in self.calls if not (rearranges(call) or is_given(call)))

    @cached_property
    def table_calls(self) -> Step:
        """Those that compute from constants, positions and masks alone."""
        activations = self.program.activations
        return tuple(call for call in self.working if activations.isdisjoint(call.outputs))

    @cached_property
    def modules(self) -> tuple[str, ...]:
        """The outermost modules that lie in it from their input to their output."""
        trace = self.program.trace
        made = {key for call in self.calls for key in call.outputs}
        known = made | {*self.reads}

        def is_inside(name: str) -> bool:
            scope = trace.scopes[name]
            return bool(made & {*scope.outputs} and known & {*scope.inputs[:1]})

        around = (filter(is_inside, trace.ancestry(call)[::-1]) for call in self.working)
        return tuple(dict.fromkeys(filter(None, (next(each, None) for each in around))))


@dataclass(frozen=True)
class Piece:
    """One mistake, however many values of the span it spoils."""

    ours: Stretch
    theirs: Stretch
    splices: Mapping[str, Reading]
    left: float | None  # of the error at the span's end; None if that end was the earliest splice
    parts: tuple["Piece", ...] = ()  # one for each splice, if there are several

    @property
    def fits(self) -> bool:
        """False if the span's two results have different shapes."""
        ((key, reading), *_) = self.splices.items()
        return self.left is not None or reading.shape == self.ours.program.value(key).shape

    def exchanged(self) -> "Piece":
        return replace(self, ours=self.theirs, theirs=self.ours)


def pieces(cut: Cut) -> list[Piece]:
    """Splices belong to one mistake if they lie on the same lines."""
    groups: list[tuple[list[str], set[object]]] = []
    for key in sorted(cut.splices, key=cut.ours.keys.index):
        keys, marks = [key], _marks(_piece(cut, [key]))
        for group in [each for each in groups if each[1] & marks]:
            groups.remove(group)
            keys, marks = [*group[0], *keys], group[1] | marks
        groups.append((keys, marks))
    return [_piece(cut, keys) for keys, _ in groups]


def _marks(piece: Piece) -> set[object]:
    sides = enumerate((piece.ours, piece.theirs))
    calls = [(side, call) for side, stretch in sides for call in stretch.calls]
    if not (piece.ours.working and piece.theirs.working):  # a step may only have changed places
        calls += [(2, call) for call in piece.ours.readers]
    if piece.ours.strays and piece.theirs.strays:  # and so may two values
        calls += [(3, piece.ours.program.maker(key)) for key in piece.ours.strays]
    return {(side, line_of(call) or call.name, call.op.kind) for side, call in calls}


def _piece(cut: Cut, keys: list[str]) -> Piece:
    splices = {key: cut.splices[key] for key in keys}
    partners = [reading.key for reading in splices.values()]
    settled = [(key, r.key) for key, r in {**cut.passed, **cut.splices}.items() if key not in keys]
    pairs = [*cut.agreeing, *(pair for pair in settled if pair[1] not in partners)]
    ours = _stretch(cut.ours, keys, {key for key, _ in pairs} - {*keys})
    theirs = _stretch(cut.theirs, partners, {partner for _, partner in pairs})
    shared = [pair for pair in pairs if pair[0] in ours.reads and pair[1] in theirs.reads]
    readers = tuple(call for call in cut.ours.calls if set(call.inputs) & splices.keys())
    later = cut.theirs.behind([r.key for r in cut.passed.values()], {*partners, *theirs.reads})
    return Piece(
        replace(ours, strays=_without(ours.reads, (key for key, _ in shared)), readers=readers),
        replace(
            theirs,
            strays=_without(theirs.reads, (partner for _, partner in shared)),
            readers=tuple(call for call in later if set(call.inputs) & {*partners}),
        ),
        splices,
        cut.left,
        tuple(_piece(cut, [key]) for key in keys if len(keys) > 1),
    )


def _stretch(program: Program, ends: list[str], known: set[str]) -> Stretch:
    calls = program.behind([end for end in ends if end not in known], known)
    calls = tuple(call for call in calls if not is_port(call))
    made = {key for call in calls for key in call.outputs}
    needed = (*(key for call in calls for key in call.inputs), *ends)
    reads = dict.fromkeys(unported(key) for key in needed if key not in made)
    return Stretch(program, calls, tuple(dict.fromkeys(map(unported, ends))), tuple(reads))


def _without(keys: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    dropped = set(others)
    return tuple(key for key in keys if key not in dropped)
