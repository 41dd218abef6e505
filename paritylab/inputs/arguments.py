"""Match one side's named inputs to the other's."""

from collections.abc import Callable

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError, listing
from paritylab.sides.base import Feed, Profile

# Names that mean the same input. A `key_padding_mask` is not here: it is true where these are false.
_SPELLINGS = {
    "tokens": "input_ids token_ids tokens ids idx input_tokens input_word_ids encoder_token_ids",
    "mask": "attention_mask padding_mask mask input_mask encoder_padding_mask",
    "segments": "token_type_ids segment_ids segments type_ids input_type_ids",
    "positions": "position_ids positions",
    "pixels": "pixel_values images image pixels",
    "audio": "input_features encoder_features mel mels",
    "waveform": "input_values waveform audio wave",
    "decoder tokens": "decoder_input_ids decoder_token_ids decoder_tokens decoder_ids",
    "decoder mask": "decoder_attention_mask decoder_padding_mask decoder_mask",
}
_ROLES = {name: role for role, names in _SPELLINGS.items() for name in names.split()}
# An input that holds what a model assumes without it may be left out or made up.
_NEUTRAL: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "mask": ("tokens", np.ones_like),
    "segments": ("tokens", np.zeros_like),
    "positions": ("tokens", lambda like: np.ones_like(like).cumsum(-1) - 1),
    "decoder mask": ("decoder tokens", np.ones_like),
}
_DECODERS = {"tokens": "decoder tokens", "mask": "decoder mask"}
_WHOLE_DICT = frozenset({"inputs", "batch", "data", "features"})


def role_of(name: str) -> str:
    return _ROLES.get(name, name)


def keys_by_role(feed: Feed, profile: Profile) -> dict[str, str]:
    """The key of each of the feed's arrays by its meaning. Ids under any other name are tokens."""
    named = {str(index): name for index, name in enumerate(parameter_names(profile))}
    keys = {role_of(named.get(key, key)): key for key in feed.arrays}
    unknown = ((key, feed.arrays[key]) for role, key in keys.items() if role not in _SPELLINGS)
    ids = [key for key, array in unknown if array.ndim == 2 and array.dtype.kind in "iu"]
    return {"tokens": ids[0]} | keys if ids else keys


def parameter_names(profile: Profile) -> list[str]:
    """In order. A model whose parameters all have defaults declares one input with no name."""
    return [*_required(profile), *profile.optional]


def _required(profile: Profile) -> list[str]:
    names = [spec.name for spec in profile.inputs]
    return [] if names == [""] and profile.optional else names


def renamings(feed: Feed, source: Profile, target: Profile) -> list[Feed]:
    """The feed under the target's names, and then any other way in which the target may take it."""
    if not (feed.kwargs and _may_take_the_dict(feed, target)):
        return [rename(feed, source, target)]
    # A parameter called `inputs` may be the dict itself, or just the dict's tokens.
    if not (main := _by_role(feed, target)):
        return [feed]
    return [main, feed] if target.inputs[0].vocabulary else [feed, main]


def _may_take_the_dict(feed: Feed, target: Profile) -> bool:
    required = _required(target)
    if feed.args or len(feed.kwargs) == 1 or len(required) != 1 or target.inputs[0].shape:
        return False
    return required[0] in _WHOLE_DICT.difference(feed.kwargs) and "cache" not in target.optional


def rename(feed: Feed, source: Profile, target: Profile) -> Feed:
    """The feed under the target's names. Nothing that has an effect is dropped or guessed."""
    if not feed.kwargs:
        return _by_position(feed, source, target)
    names, required = parameter_names(target), _required(target)
    if feed.args or not names or set(required) <= set(feed.kwargs) <= set(names):
        return feed
    if len(feed.kwargs) == len(target.inputs) == 1:
        return Feed(tuple(feed.kwargs.values()))
    if renamed := _by_role(feed, target):
        return renamed
    # A model may take more than it declares: any keyword, or one argument that is the dict itself.
    takes_keywords = source.framework == target.framework and names[0] in feed.kwargs
    takes_dict = len(required) == 1 and not target.inputs[0].shape and "cache" not in names
    if takes_keywords or (takes_dict and names[0] not in _ROLES):
        return feed
    padded = any(
        role_of(k) == "mask" and not _is_neutral("mask", x) for k, x in feed.kwargs.items()
    )
    unpad = "It has no usual name for a padding mask: give texts of equal length, or just one. "
    raise ParityError(
        f"The inputs are named {listing(feed.kwargs)}, but the other side takes {listing(names)}. "
        f"{unpad * (padded and 'mask' not in map(role_of, names))}"
        "B can be given its own inputs with --input-b (inputs_b= in Python)."
    )


def _by_position(feed: Feed, source: Profile, target: Profile) -> Feed:
    """Arguments keep their order, unless both sides' names show that the orders differ."""
    ours = parameter_names(source)[: len(feed.args)]
    theirs = [spec.name for spec in target.inputs]
    if len(ours) == len(feed.args) and ours != theirs and set(ours) == set(theirs):
        return Feed((), dict(zip(ours, feed.args)))
    known = len(ours) == len(feed.args) and all(name in _ROLES for name in (*ours, *theirs))
    in_order = list(map(role_of, ours)) == list(map(role_of, theirs))
    if not known or in_order or len(theirs) < 2:
        return feed
    return _by_role(Feed((), dict(zip(ours, feed.args))), target) or feed


def _by_role(feed: Feed, target: Profile) -> Feed | None:
    given = {role_of(name): value for name, value in feed.kwargs.items()}
    names, required = parameter_names(target), _required(target)
    wanted = {role_of(name): name for name in reversed(names)}
    if "decoder tokens" in given and "tokens" not in given:  # as in Whisper's (mel, tokens)
        wanted = {_DECODERS.get(role, role): name for role, name in wanted.items()}
    if len(given) < len(feed.kwargs) or len(set(map(role_of, required))) < len(required):
        return None
    main = [role for role in given if role not in _NEUTRAL and role not in wanted]
    if len(main) == 1 and names[0] not in given and names[0] not in _ROLES:
        wanted[main[0]] = wanted.pop(names[0])  # a first parameter that is just called `x`
    named = {wanted[role]: value for role, value in given.items() if role in wanted}
    if not all(_is_neutral(role, value) for role, value in given.items() if role not in wanted):
        return None
    for name in (name for name in required if name not in named):
        like, make = _NEUTRAL.get(role_of(name), ("", np.asarray))
        if like not in given:
            return None
        named[name] = make(given[like])
    if len(required) == len(named) == 1:
        return Feed(tuple(named.values()))
    return Feed((), named)


def _is_neutral(role: str, value: Array) -> bool:
    return role in _NEUTRAL and np.array_equal(value, _NEUTRAL[role][1](np.asarray(value)))
