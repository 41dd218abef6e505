"""transformers against mlx-lm, which loads the same checkpoint."""

import inspect

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import load_model

from benchmarks.ports.checkpoints import checkpoint, load
from benchmarks.ports.pair import DECODED_STEPS, Built, Pair
from benchmarks.ports.references import decoding_chunks, logits, tokens

_LOADER = "AutoModelForCausalLM"


def build(pair: Pair) -> Built:
    settings = dict(pair.changed)
    if pair.model.startswith("qwen3_5"):  # published only inside a vision-language model
        settings["model_type"] = pair.model.removesuffix("_text")
    port, _ = load_model(checkpoint(pair, _LOADER), model_config=settings)
    if pair.trained:
        port.set_dtype(getattr(mx, pair.dtype))
    ids = tokens()

    def run_port() -> list[np.ndarray]:
        cache = make_prompt_cache(port) if pair.decode else None
        chunks = decoding_chunks(ids) if pair.decode else [ids]
        steps = [port(mx.array(chunk), cache=cache) for chunk in chunks]
        return [np.array(mx.concatenate(steps, axis=1).astype(mx.float32))]

    def run_reference(model: object) -> list[np.ndarray]:
        return logits(model, ids)

    arguments = {"a": load(pair, _LOADER), "b": port, "inputs": ids}
    if pair.decode:
        arguments["decode"] = DECODED_STEPS
    return Built(arguments, inspect.getmodule(port), run_reference, run_port)
