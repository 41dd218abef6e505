"""keras-hub's language models take text and decode, with no wrapper."""

import keras_hub
import numpy as np
import pytest

import paritylab

pytestmark = pytest.mark.slow
IDS = np.array([[5, 9, 2, 7]])


def llama(**changes):
    backbone = keras_hub.models.LlamaBackbone(32, 2, 4, 16, 24, 2, **changes)
    return keras_hub.models.LlamaCausalLM(backbone)


def test_a_cache_agrees_with_a_run_on_the_whole_sequence():
    model, given = llama(), {"token_ids": IDS, "padding_mask": np.ones_like(IDS)}
    report = paritylab.diff(model, model, given, decode=3, cache=(False, True))
    assert (report.verdict, report.faults) == ("match", ())
    other = llama(rope_max_wavelength=10)
    other.set_weights(model.get_weights())
    assert paritylab.diff(model, other, given, decode=2).verdict == "diverged"


def test_distilgpt2_differs_from_transformers_only_in_its_start_token():
    name = "distilbert/distilgpt2"
    port = keras_hub.models.GPT2CausalLM.from_preset(f"hf://{name}")
    (fault,) = paritylab.diff(f"hf:{name}", port, text="The cat", decode=1).faults
    assert fault.cause == "preprocessing" and "[50256, 464, 3797]" in fault.explanation
