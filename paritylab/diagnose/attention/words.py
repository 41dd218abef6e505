"""Say how two forms of an attention differ."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from paritylab.diagnose.attention.forms import Form
from paritylab.diagnose.attention.search import differences


class Difference(NamedTuple):
    cause: str
    values: tuple[Any, Any]
    clauses: tuple[str, str]  # what each side does, to follow "A" or "B"


Wording = Callable[[Form], tuple[Any, str]]


def _heads(form: Form) -> tuple[Any, str]:
    return form.heads, f"splits the features into {form.heads} heads"


def _roles(form: Form) -> tuple[Any, str]:
    order = ", ".join("QKV"[form.roles.index(part)] for part in range(3))
    order += " for each head in turn" * form.per_head
    return order, f"reads the projections as {order}"


def _sharing(form: Form) -> tuple[Any, str]:
    if form.tiled:
        return "tiled", "tiles the key and value heads (0, 1, 0, 1)"
    return "repeated", "repeats each key and value head in place (0, 0, 1, 1)"


def _scale(form: Form) -> tuple[Any, str]:
    return form.scale, f"scales the scores by {form.scale:.6g}"


def _pairing(form: Form) -> tuple[Any, str]:
    return form.rope, {
        "none": "does not rotate the queries and keys",
        "halves": "rotates each feature with its partner in the head's other half",
        "interleaved": "rotates neighbouring features together (interleaved)",
    }[form.rope]


def _base(form: Form) -> tuple[Any, str]:
    return form.base, f"uses the rotary base {form.base:.6g}"


def _share(form: Form) -> tuple[Any, str]:
    return form.rotated, f"rotates {form.rotated:.0%} of each head's features"


def _frequencies(form: Form) -> tuple[Any, str]:
    if not form.bends:
        return "plain", "does not rescale the rotary frequencies"
    factors = [float(f"{math.exp(bend):.2g}") for bend in form.bends]
    return factors, f"rescales the rotary frequencies by {factors[0]:g} to {factors[-1]:g}"


def _direction(form: Form) -> tuple[Any, str]:
    way = "backwards" if form.backwards else "forwards"
    return way, f"rotates {way} with the position"


def _offset(form: Form) -> tuple[Any, str]:
    if form.offset:
        return form.offset, f"shifts the new token's position by {form.offset:+d}"
    return 0, "gives the new token the position after the cached ones"


def _query_offset(form: Form) -> tuple[Any, str]:
    if form.query_offset:
        return form.query_offset, f"shifts the queries' positions by {form.query_offset:+d}"
    return 0, "gives queries and keys the same positions"


def _band(form: Form) -> tuple[Any, str]:
    ahead, behind = form.ahead, form.behind
    if form.outside:
        name, _ = _band(replace(form, outside=False))
        return f"inverted {name}", f"hides just the keys that the mask ({name}) should show"
    if behind is None and ahead in (None, 0):
        return ("none", "has no causal mask") if ahead is None else ("causal", "has a causal mask")
    if ahead is None and behind == 0:
        return "transposed causal", "hides the earlier keys instead of the later ones"
    if ahead == 0 and behind is not None:
        return f"window {behind + 1}", f"attends to a causal window of {behind + 1}"
    first = "the first" if behind is None else f"t{-behind:+d}"
    last = "the last" if ahead is None else f"t{ahead:+d}"
    return f"{first} to {last}", f"lets query t see the keys from {first} to {last}"


def _padding(form: Form) -> tuple[Any, str]:
    if form.padding is None:
        return "none", "attends to the padded keys"
    if form.inverted:
        return "inverted padding", "hides every key but the padded ones"
    return "padding", "hides the padded keys"


def _stranded(form: Form) -> tuple[Any, str]:
    return form.stranded, f"gives {form.stranded} weights to a query whose keys are all hidden"


# A row's cause is named if any of its fields differ, unless one of the last column's does too.
_ROWS: tuple[tuple[str, Wording, set[str], set[str]], ...] = (
    ("unknown", _heads, {"heads"}, set()),
    ("weight-order", _roles, {"roles", "per_head"}, set()),
    ("kv-heads", _sharing, {"tiled"}, set()),
    ("rope", _pairing, {"rope"}, set()),
    ("rope", _base, {"base"}, {"bends"}),
    ("rope", _share, {"rotated"}, set()),
    ("rope", _frequencies, {"bends"}, set()),
    ("rope", _direction, {"backwards"}, set()),
    ("rope", _offset, {"offset"}, set()),
    ("rope", _query_offset, {"query_offset"}, set()),
    ("attention-scale", _scale, {"scale"}, {"heads"}),
    ("attention-mask", _band, {"ahead", "behind", "outside"}, set()),
    ("attention-mask", _padding, {"padding", "inverted"}, set()),
    ("attention-mask", _stranded, {"stranded"}, {"ahead", "behind", "outside", "inverted"}),
)


def _with_base(form: Form, base: float) -> Form:
    """The same frequencies, as factors on those of another base."""
    if not form.bends:
        return form
    step = math.log(base / form.base) / len(form.bends)
    return replace(form, base=base, bends=tuple(b + step * i for i, b in enumerate(form.bends)))


def describe(a: Form, b: Form) -> Iterator[Difference]:
    changed = set(differences(a, b))
    if "bends" in changed:  # then a base of its own is only an artefact of the fit
        a, b = (_with_base(form, b.base if a.bends else a.base) for form in (a, b))
    for cause, wording, names, implied_by in _ROWS:
        moot = cause == "rope" and wording is not _pairing and "none" in (a.rope, b.rope)
        if changed & names and not (changed & implied_by or moot):
            (value_a, clause_a), (value_b, clause_b) = wording(a), wording(b)
            yield Difference(cause, (value_a, value_b), (clause_a, clause_b))
