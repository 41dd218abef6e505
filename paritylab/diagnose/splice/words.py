"""Say what two stretches of code do differently: this op for that, this constant, this step missing."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import number
from paritylab.diagnose.causes.scales import factor_of
from paritylab.diagnose.fitting import tidy
from paritylab.diagnose.splice.pieces import Stretch
from paritylab.diagnose.splice.programs import is_given, rearranges, unported
from paritylab.diagnose.splice.tables import differing_tables
from paritylab.graph import Call, Op
from paritylab.replay.steps import Step

_MOST_CLAUSES = 6
_OF_LAYOUT = {"axes", "axis", "channels_last", "equation", "in_axes", "index", "keepdims", "order"}
_OF_LAYOUT |= {"out_shape", "shape", "sizes", "returns", "reverse", "broadcasts", "from_integers"}
_UNSAID = {
    "type",
    "function",
    "keepdims",
    "channels_last",
    "cancellation",
    "same",
    "broadcasts",
    "returns",
}
_ARITHMETIC = {  # with a constant; with the constant first; on two values
    "add": ("adds {}", "adds {}", "adds two values"),
    "sub": ("subtracts {}", "subtracts from {}", "subtracts one value from another"),
    "mul": ("multiplies by {}", "multiplies by {}", "multiplies two values"),
    "div": ("divides by {}", "divides {} by the value", "divides one value by another"),
    "pow": ("raises to the power {}", "raises {} to that power", "raises one value to another"),
    "maximum": ("keeps it above {}", "keeps it above {}", "takes the larger of two values"),
    "minimum": ("keeps it below {}", "keeps it below {}", "takes the smaller of two values"),
}
_VERBS = {
    "concat": "joins values",
    "dense": "applies a dense layer",
    "floor_divide": "divides and rounds down",
    "gather": "gathers elements",
    "index": "picks elements",
    "matmul": "multiplies two matrices",
    "roll": "rolls",
    "slice": "slices",
    "split": "splits",
    "table": "takes a table",
    "transpose": "transposes",
    "trunc_divide": "divides and rounds towards zero",
    "where": "chooses by a mask",
}


@dataclass(frozen=True)
class Wording:
    cause: str
    values: tuple[Any, Any]  # A's and B's
    explanation: str
    fix: str
    own: tuple[Step, Step] = field(default=((), ()))  # the calls that the other side has no like of
    ops: tuple[Op, Op] | None = None  # if one op stands for one other, for an adapter's own fix

    @classmethod
    def of(cls, cause: str, values: tuple[Any, Any], a: str, b: str, **rest: Any) -> "Wording":
        """`a` and `b` say what each side does, to follow "A" or "B"."""
        return cls(cause, values, f"A {a}. B {b}.", f"Change B so that it {a}.", **rest)


def constant(op: Op) -> float | None:
    """The one number that an arithmetic op, a comparison or the like holds."""
    weights = list(op.weights.values())
    if len(weights) != 1 or math.prod(weights[0].shape) != 1:
        return None
    value = np.asarray(weights[0]).item()
    if isinstance(value, complex):
        return None
    return tidy(float(value), 0.0)[0] if 1e-30 < abs(value) < 1e30 else float(value)


def _shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        return _shown(value[0]) if len(value) == 1 else f"({', '.join(map(_shown, value))})"
    return number(float(f"{value:.7g}")) if isinstance(value, float) else str(value)


def _subscript(index: Sequence[Any]) -> str:
    def entry(each: Any) -> str:
        if not isinstance(each, tuple | list):
            return str(each)
        return ":".join("" if n is None else str(n) for n in each).removesuffix(":")

    return f"[{', '.join(map(entry, index))}]"


def _settings(op: Op, names: Sequence[str]) -> str:
    given = ((name, op.settings.get(name)) for name in names)
    return ", ".join(_subscript(v) if n == "index" and v else f"{n}={_shown(v)}" for n, v in given)


def differing_settings(one: Op, other: Op) -> list[str]:
    names = sorted((one.settings.keys() | other.settings.keys()) - _UNSAID)
    return [name for name in names if _settings(one, [name]) != _settings(other, [name])]


def name_of(op: Op) -> str:
    return str(op.settings.get("type" if op.kind == "opaque" else "function", op.kind))


def clause(op: Op) -> str:
    """What an op does, to follow "A" or "B"."""
    settings, value = op.settings, constant(op)
    if op.kind == "arithmetic":
        forms = _ARITHMETIC[settings["function"]]
        form = forms[bool(settings.get("reverse")) if op.weights else 2]
        return form.format("a table" if value is None else _shown(value))
    details = _settings(op, [n for n, v in settings.items() if n not in _UNSAID and v is not None])
    details = ", ".join(filter(None, ["" if value is None else f"with {_shown(value)}", details]))
    verb = _VERBS.get(name_of(op), f"applies {name_of(op)}")
    if op.kind in ("reduce", "statistic", "cumulative"):
        verb = f"takes the {'running ' * (op.kind == 'cumulative')}{name_of(op)}"
    return f"{verb} ({details})" if details else verb


def _clauses(stretch: Stretch, calls: Step, other: Stretch) -> str:
    """How a table is made is left out if the other side makes none."""
    activations = stretch.program.activations
    main = tuple(call for call in calls if activations.intersection(call.outputs))
    calls = main if main and not other.table_calls else calls

    def clause_of(call: Call) -> str:
        takes_table = call.op.kind == "arithmetic" and len(call.inputs) == 2
        if takes_table and call.inputs[0] in activations and call.inputs[1] not in activations:
            return clause(call.op.with_weights(operand=stretch.program.value(call.inputs[1])))
        return clause(call.op)

    said = list(dict.fromkeys(map(clause_of, calls)))
    more = f", and {len(said) - _MOST_CLAUSES} more steps" * (len(said) > _MOST_CLAUSES)
    return ", then ".join(said[:_MOST_CLAUSES]) + more


def _essence(op: Op) -> Hashable:
    """What two ops share if they do the same in another layout or spelling."""
    if (scale := factor_of(op)) is not None:
        return "mul", f"{scale:.6g}"
    value = constant(op)
    if (name_of(op), value) in (("square", None), ("pow", 2)):
        return "square"
    ordered = name_of(op) in ("sub", "div", "pow") and bool(op.settings.get("reverse"))
    rest = _settings(op, sorted(op.settings.keys() - _OF_LAYOUT - _UNSAID))
    return op.kind, name_of(op), value and f"{value:.6g}", ordered, rest


def _spelled(call: Call) -> Op:
    """`x * x` is a square."""
    read = [unported(key) for key in call.inputs]
    is_square = name_of(call.op) == "mul" and len(read) == 2 and read[0] == read[1]
    return Op("activation", {"function": "square"}) if is_square else call.op


def _own(a: Step, b: Step, essence: Callable[[Op], Hashable]) -> tuple[Step, Step]:
    """Each side's calls, less those that the other side has the like of."""
    only_a, only_b = [], [(essence(_spelled(call)), call) for call in b]
    for call in a:
        like = next((each for each in only_b if each[0] == essence(_spelled(call))), None)
        if like:
            only_b = [each for each in only_b if each is not like]
        else:
            only_a.append(call)
    return tuple(only_a), tuple(call for _, call in only_b)


def _of_steps(first: Stretch, second: Stretch, own: tuple[Step, Step]) -> Wording:
    only_a, only_b = own
    a, b = _clauses(first, only_a, second), _clauses(second, only_b, first)
    if not b:
        return Wording(
            "code", (a, "none"), f"A {a}. B does not.", f"Add a step to B that {a}.", own
        )
    if not a:
        text = f"B {b}. A does not."
        return Wording("code", ("none", b), text, f"Remove the step of B that {b}.", own)
    values: tuple[Any, Any] = a, b
    x, y = only_a[0].op, only_b[0].op
    is_one_op = all(len({clause(call.op) for call in calls}) == 1 for calls in own)
    if is_one_op and (x.kind, name_of(x)) == (y.kind, name_of(y)):
        names = differing_settings(x, y)
        if constant(x) != constant(y):
            values = constant(x), constant(y)
        elif (
            names
            and x.kind != "arithmetic"
            and (x.kind != "opaque" or x.settings.keys() == y.settings.keys())
        ):
            values = _settings(x, names), _settings(y, names)
            a, b = (f"applies {name_of(x)} with {value}" for value in values)
    return Wording.of("code", values, a, b, own=own, ops=(x, y) if is_one_op else None)


def _origin(stretch: Stretch) -> str:
    """Of the first value that only this side reads."""
    key = stretch.strays[0]
    call = stretch.program.maker(key)
    while rearranges(call) and len(call.outputs) == 1 and call.inputs:
        call = stretch.program.maker(key := call.inputs[0])
    part = f"part {call.outputs.index(key)}" if len(call.outputs) > 1 else "the result"
    return f"{part} of '{call.layer}'"


def _of_shapes(a: Stretch, b: Stretch) -> Wording | None:
    """An attention's axes mean the same in every framework, so its inputs' shapes must be equal."""
    if not all([call.op.kind for call in each.working] == ["attention"] for each in (a, b)):
        return None
    for place, name in enumerate(("queries", "keys", "values")):
        x, y = (list(s.program.value(s.working[0].inputs[place]).shape) for s in (a, b))
        if x[-2:] != y[-2:]:
            return Wording.of(
                "code", (x, y), *(f"attends with {name} of shape {s}" for s in (x, y))
            )
    return None


def describe(
    a: Stretch, b: Stretch, results: tuple[Array, Array] | None, tolerance: float
) -> Wording | None:
    """None if both sides run the same ops, with the same settings, on the same values.

    `results` are the two stretches' own, in one layout, unless their shapes differ.
    """
    if other_shapes := _of_shapes(a, b):
        return other_shapes
    acting = (tuple(call for call in each.working if factor_of(call.op) != 1) for each in (a, b))
    steps = _own(next(acting), next(acting), _essence)
    given = any(any(map(is_given, s.calls)) and not s.working for s in (a, b))
    tables = differing_tables(a, b, results if given else None, tolerance)
    if any(steps) and not (tables and given):
        found = _of_steps(a, b, steps)
        text = " ".join([found.explanation, *(table.text for table in tables[:1])])
        return replace(found, explanation=text)
    for table in tables:
        own = (table.user_a,), (table.user_b,)
        return Wording(table.cause, table.values, table.text, table.fix, own)
    if a.strays and b.strays and (x := _origin(a)) != (y := _origin(b)):
        return Wording.of("code", (x, y), f"reads {x}", f"reads {y}")
    if any(steps := _own(a.working, b.working, clause)):
        return _of_steps(a, b, steps)
    # Layouts differ between frameworks, so only two moves of one kind can be set side by side.
    moves = [tuple(call for call in each.calls if call.inputs) for each in (a, b)]
    steps = _own(moves[0], moves[1], clause)
    kinds = [{call.op.kind for call in calls} for calls in steps]
    return _of_steps(a, b, steps) if len(kinds[0]) == 1 and kinds[0] == kinds[1] else None


REARRANGED = Wording(
    "code",
    (None, None),
    "Both sides take the same steps here, but B passes the values on in another order or layout.",
    "Make B reshape, transpose and pass its values here as A does.",
)
