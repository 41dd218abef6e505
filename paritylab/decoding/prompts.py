"""The inputs of a decoder that grow with each token."""

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.inputs.arguments import keys_by_role
from paritylab.sides.base import Feed, Profile


class Prompt:
    def __init__(self, feed: Feed, profile: Profile) -> None:
        arrays = {key: x for key, x in feed.arrays.items() if x.ndim == 2}
        keys = {role: key for role, key in keys_by_role(feed, profile).items() if key in arrays}
        tokens = keys.get("decoder tokens") or keys.get("tokens")
        if tokens is None or arrays[tokens].dtype.kind not in "iu" or not arrays[tokens].size:
            raise ParityError(
                "--decode needs a prompt of token ids, as [batch, positions]. Give --text or --input."
            )
        prefix = "decoder " * ("decoder tokens" in keys)
        self.feed, self.tokens, self.length = feed, arrays[tokens], int(arrays[tokens].shape[1])
        self._roles = {tokens: "tokens"} | {
            keys[prefix + role]: role
            for role in ("mask", "positions", "segments")
            if prefix + role in keys
        }

    def check_not_padded_at_end(self) -> None:
        masks = (self.feed.arrays[key] for key, role in self._roles.items() if role == "mask")
        if not all(mask[:, -1].all() for mask in masks):
            raise ParityError(
                "A prompt that is padded at its end cannot be continued. "
                "Give one prompt, prompts of equal length, or prompts padded at the start."
            )

    def followed_by(self, tokens: Array) -> Feed:
        def extended(key: str, array: Array) -> Array:
            if key not in self._roles:
                return array
            counts = self._roles[key] == "positions"
            more = array[:, -1:] + counts * np.arange(1, tokens.shape[1] + 1)
            more = tokens if self._roles[key] == "tokens" else more
            return np.concatenate([array, more.astype(array.dtype)], 1)

        return self.feed.map(extended)

    def after(self, done: int) -> Feed:
        """Without the positions that a cache holds. The mask covers those too."""
        cut = {key for key, role in self._roles.items() if role != "mask"}
        return self.feed.map(lambda key, array: array[:, done:] if key in cut else array)
