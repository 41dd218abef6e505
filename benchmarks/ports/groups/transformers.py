"""transformers against itself, with another kernel or with its cache."""

import inspect

from benchmarks.ports.checkpoints import load
from benchmarks.ports.pair import DECODED_STEPS, Built, Pair
from benchmarks.ports.references import cached_logits, logits, tokens

_LOADER = "AutoModelForCausalLM"
_KERNELS = {  # the reference's options, and the port's
    "sdpa": ({"attn_implementation": "eager"}, {"attn_implementation": "sdpa"}),
    "grouped_mm": ({"experts_implementation": "eager"}, {"experts_implementation": "grouped_mm"}),
    "batched_mm": ({"experts_implementation": "eager"}, {"experts_implementation": "batched_mm"}),
    "cache": ({}, {}),
}


def build(pair: Pair) -> Built:
    options_a, options_b = _KERNELS[pair.variant]
    reference, port = (
        load(pair, _LOADER, **options_a),
        load(pair, _LOADER, **options_b, **pair.changed),
    )
    ids = tokens()
    arguments = {"a": reference, "b": port, "inputs": ids}
    run = logits
    if pair.variant == "cache":
        arguments |= {"decode": DECODED_STEPS, "cache": (False, True)}
        run = cached_logits
    return Built(
        arguments, inspect.getmodule(port), lambda model: logits(model, ids), lambda: run(port, ids)
    )
