"""Match one side's named inputs to the other's."""

import numpy as np

from paritylab.arrays import Array
from paritylab.errors import ParityError, listing
from paritylab.sides.base import Feed, Profile

# Names that mean the same input. A `key_padding_mask` is not here: it is true where these are false.
_SPELLINGS = {
    "tokens": "input_ids token_ids tokens ids idx input_tokens input_word_ids encoder_token_ids",
    "mask": "attention_mask padding_mask mask input_mask encoder_padding_mask",
    "segments": "token_type_ids segment_ids segments type_ids input_type_ids",
    "positions": "position_ids positions",
    "pixels": "pixel_values images image pixels",
    "audio": "input_features encoder_features mel",
    "decoder tokens": "decoder_input_ids decoder_token_ids decoder_tokens decoder_ids",
    "decoder mask": "decoder_attention_mask decoder_padding_mask decoder_mask",
}
_ROLES = {name: role for role, names in _SPELLINGS.items() for name in names.split()}
# An input that holds this everywhere changes nothing, so it may be left out or made up.
_NEUTRAL = {"mask": (1, "tokens"), "segments": (0, "tokens"), "decoder mask": (1, "decoder tokens")}
_WHOLE_DICT = ("inputs", "batch", "data", "features")


def role_of(name: str) -> str:
    return _ROLES.get(name, name)


def rename(feed: Feed, source: Profile, target: Profile) -> Feed:
    """The feed under the target's names. Nothing that has an effect is dropped or guessed."""
    required = [spec.name for spec in target.inputs]
    if not feed.kwargs:
        return _by_position(feed, source, target)
    accepted = {*required[len(feed.args) :], *target.optional}
    if not required or (
        set(feed.kwargs) <= accepted and set(required[len(feed.args) :]) <= set(feed.kwargs)
    ):
        return feed
    if len(feed.kwargs) == len(required) == 1 and not feed.args:
        return Feed(tuple(feed.kwargs.values()))
    takes_dict = len(required) == 1 and not target.inputs[0].shape and not feed.args
    if takes_dict and required[0] in _WHOLE_DICT:
        return feed
    if not feed.args and (renamed := _by_role(feed, target)):
        return renamed
    # A model may take more than it declares: any keyword, or one argument that is the dict itself.
    fits = source.framework == target.framework and (feed.args or required[0] in feed.kwargs)
    if fits or (takes_dict and required[0] not in _ROLES):
        return feed
    raise ParityError(
        f"The inputs are named {listing(feed.kwargs)}, but the other side takes "
        f"{listing([*required, *target.optional])}. "
        "Give B its own with --input-b (inputs_b= in Python)."
    )


def _by_position(feed: Feed, source: Profile, target: Profile) -> Feed:
    """Arguments keep their order, unless both sides' names show that the orders differ."""
    ours = [*(spec.name for spec in source.inputs), *source.optional][: len(feed.args)]
    theirs = [spec.name for spec in target.inputs]
    known = len(ours) == len(feed.args) and all(name in _ROLES for name in (*ours, *theirs))
    in_order = list(map(role_of, ours)) == list(map(role_of, theirs))
    if not known or in_order or len(theirs) < 2:
        return feed
    return _by_role(Feed((), dict(zip(ours, feed.args))), target) or feed


def _by_role(feed: Feed, target: Profile) -> Feed | None:
    given = {role_of(name): value for name, value in feed.kwargs.items()}
    required = [spec.name for spec in target.inputs]
    wanted = {role_of(name): name for name in (*reversed(target.optional), *required)}
    if len(given) < len(feed.kwargs) or len(set(map(role_of, required))) < len(required):
        return None
    main = [role for role in given if role not in _NEUTRAL and role not in wanted]
    if len(main) == 1 and required[0] not in given and required[0] not in _ROLES:
        wanted[main[0]] = wanted.pop(required[0])  # a first parameter that is just called `x`
    named = {wanted[role]: value for role, value in given.items() if role in wanted}
    if not all(_is_neutral(role, value) for role, value in given.items() if role not in wanted):
        return None
    for name in (name for name in required if name not in named):
        fill, like = _NEUTRAL.get(role_of(name), (0, ""))
        if like not in given:
            return None
        named[name] = np.full_like(given[like], fill)
    if len(required) == len(named) == 1:
        return Feed(tuple(named.values()))
    return Feed((), named)


def _is_neutral(role: str, value: Array) -> bool:
    return role in _NEUTRAL and bool(np.all(value == _NEUTRAL[role][0]))
