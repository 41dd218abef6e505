"""Follow a value forwards, past the span's end if need be, to see what the model does with it."""

from collections.abc import Callable, Iterable, Iterator

from paritylab.core.arrays import Array
from paritylab.diagnose.splice.programs import Program, unported
from paritylab.graph import Call

_FURTHEST = 256  # calls


def following(
    program: Program, keys: Iterable[str], passes: Callable[[Call], bool]
) -> Iterator[tuple[str, Call]]:
    """Each later call, with the value by which it was reached. It goes on past those that pass."""
    pending, seen = list(keys), set[str]()
    while pending and len(seen) < _FURTHEST:
        key = pending.pop(0)
        inside = [call for call in program.calls if key in call.inputs]
        for call in (*inside, *program.trace.consumers.get(key, ())):
            if call.name not in seen:
                seen.add(call.name)
                yield unported(key), call
                pending += call.outputs if passes(call) else ()


def makes_table(program: Program, call: Call) -> bool:
    return program.activations.isdisjoint(call.outputs)


def entries(program: Program, keys: Iterable[str]) -> Iterator[tuple[str, Call]]:
    """Where these tables, or those made from them, meet an activation."""
    later = following(program, keys, lambda call: makes_table(program, call))
    return ((key, call) for key, call in later if not makes_table(program, call))


def own_value(program: Program, key: str) -> Array | None:
    """As its side computes it. Past the span, isolation has put the other side's in its place."""
    if key in program.keys or key in program.values:
        return program.value(key)
    return None if program.trace.values[key].data is None else program.trace.load(key)
