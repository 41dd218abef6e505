"""How a model of the transformers library takes and returns its cache."""

from typing import Any

from paritylab.sides.base import Side
from paritylab.sides.parts.decoding import Convention

_CACHES = ("cache", "past_key_values", "cache_params", "state")  # by the release and the model


def convention(side: Side, cached: bool) -> Convention | None:
    """None for any other model, which follows the usual convention."""
    taken = side.profile().optional
    keyword = next((name for name in _CACHES if name in taken), None)
    generates = hasattr(getattr(side, "model", None), "can_generate")  # some take any keyword
    if keyword is None or not ("use_cache" in taken or generates):
        return None
    return Convention(keyword, _split, {"use_cache": cached})


def _split(result: Any) -> tuple[Any, Any]:
    if not hasattr(result, "to_tuple"):
        return Convention().split(result)
    if "logits" not in result:
        raise ValueError("The model gives no logits. Load it with its language-model head.")
    return result["logits"], next((result[name] for name in _CACHES if name in result), None)
