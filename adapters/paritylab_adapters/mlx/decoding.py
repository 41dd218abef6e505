"""How a model of the mlx-lm library takes its cache, which it fills in place."""

from dataclasses import replace
from typing import Any

from paritylab.sides.base import Side
from paritylab.sides.parts.decoding import Convention
from paritylab_adapters.mlx.side import MlxSide, is_written_for_mlx_lm


def convention(side: Side, cached: bool) -> Convention | None:
    """None for a model that follows the usual convention, and so returns its cache itself."""
    if not (cached and isinstance(side, MlxSide) and is_written_for_mlx_lm(side.model)):
        return None
    from mlx_lm.models.cache import make_prompt_cache

    model = side.model

    def step(inputs: Any, cache: Any = None) -> tuple[Any, Any]:
        cache = make_prompt_cache(model) if cache is None else cache
        return model(inputs, cache=cache), cache

    return Convention(side=replace(side, model=step))
