"""Read a model's configuration, whose keys transformers, mlx-lm and keras-hub largely share."""

from collections.abc import Mapping
from typing import Any

_WINDOW, _ROPE = "the sliding window", "the range past which RoPE is rescaled"
_BUCKETS = "the farthest bucket of relative positions"
_RANGES = {
    "sliding_window": _WINDOW,
    "sliding_window_size": _WINDOW,
    "attention_window_size": _WINDOW,
    "attention_chunk_size": "the attention's second chunk",
    "index_topk": "the sparse attention's limit on keys",
    "relative_attention_max_distance": _BUCKETS,
}
_WINDOW_SWITCHES = ("use_sliding_window", "use_sliding_window_attention")
_ROPES_BY_LENGTH = ("dynamic", "longrope", "su")  # the other forms act at every position


def ranges_of(model: object) -> dict[str, int]:
    """`Profile.ranges` for a model that holds its configuration as `config` or `args`."""
    config = getattr(model, "config", None) or getattr(model, "args", None)
    return ranges_in(_as_mapping(config))


def ranges_in(config: Mapping[str, Any]) -> dict[str, int]:
    """What acts only on a sequence longer than so many positions."""
    config = {**config, **_as_mapping(config.get("text_config"))}
    found = {what: config[key] for key, what in _RANGES.items() if config.get(key)}
    layers = config.get("layer_types") or ["sliding"]
    if "sliding" not in str(layers) or any(config.get(key) is False for key in _WINDOW_SWITCHES):
        found.pop(_WINDOW, None)
    rope = _as_mapping(config.get("rope_parameters") or config.get("rope_scaling"))
    if (form := rope.get("rope_type", rope.get("type"))) in _ROPES_BY_LENGTH:
        key = "max_position_embeddings" if form == "dynamic" else "original_max_position_embeddings"
        found[_ROPE] = rope.get(key) or config.get(key)
    return {what: size for what, size in found.items() if isinstance(size, int) and size > 0}


def _as_mapping(config: object) -> Mapping[str, Any]:
    return config if isinstance(config, Mapping) else getattr(config, "__dict__", {})
