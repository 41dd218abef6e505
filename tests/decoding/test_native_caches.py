"""mlx-lm's and transformers' models decode with their own caches, as they are."""

import json
import shutil

import mlx.core as mx
import numpy as np
import pytest
import torch
import transformers
from mlx_lm.utils import load_model

import paritylab

IDS = np.array([[5, 9, 2, 7, 11]])
SIZES = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3}


def saved(folder, family, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("llama"), "llama", **HEADS)


def test_a_folder_decodes_alike_in_both_libraries(llama):
    report = paritylab.diff(f"hf:{llama}", f"mlx-lm:{llama}", IDS, decode=3)
    assert (report.verdict, report.layers[-1].phase) == ("match", "step 3")
    assert report.coverage.weighted_compared == report.coverage.weighted


def test_a_cache_that_is_filled_in_place_agrees_with_no_cache(llama):
    model, _ = load_model(llama)
    assert paritylab.diff(model, model, IDS, decode=2, cache=(False, True)).verdict == "match"


def test_a_cache_that_loses_its_values_is_found_at_the_second_step(llama):
    from mlx_lm.models.cache import KVCache

    class Forgetful(KVCache):
        def update_and_fetch(self, keys, values):
            if self.values is not None:
                self.values = mx.zeros_like(self.values)
            return super().update_and_fetch(keys, values)

    model, _ = load_model(llama)
    model.make_cache = lambda: [Forgetful()]
    (fault,) = paritylab.diff(f"hf:{llama}", model, IDS, decode=2).faults
    assert fault.phase == "step 2" and "self_attn" in fault.layer


def test_a_slip_in_the_ports_configuration_is_named(llama, tmp_path):
    port = shutil.copytree(llama, tmp_path / "port")
    config = json.loads((port / "config.json").read_text()) | {"rms_norm_eps": 0.01}
    (port / "config.json").write_text(json.dumps(config))
    report = paritylab.diff(f"hf:{llama}", f"mlx-lm:{port}", IDS)
    assert {(fault.cause, fault.confirmed) for fault in report.faults} == {("norm-eps", True)}


def test_a_window_that_the_prompt_does_not_fill_is_noted(tmp_path):
    side = f"hf:{saved(tmp_path, 'mistral', **HEADS, sliding_window=6)}"

    def notes(**options):
        report = paritylab.diff(side, side, IDS, **options)
        return [note.explanation for note in report.notes if note.cause == "not-reached"]

    (note,) = notes()
    assert "the sliding window" in note and "7 tokens" in note
    assert notes(decode=3) == []


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("mlx-lm:{}:int4", "Unknown option 'int4'"),
        ("mlx-lm:{}@v2", "has no revisions"),
        ("mlx-lm:", "names no model"),
        ("mlx-lm:{}/..", "Cannot load mlx-lm:"),
    ],
)
def test_a_side_that_cannot_load_is_refused(llama, side, message):
    with pytest.raises(paritylab.ParityError, match=message):
        paritylab.diff(side.format(llama), f"hf:{llama}", IDS)


def test_a_row_that_no_token_reached_is_compared_too(llama):
    model, _ = load_model(llama)
    model.model.embed_tokens.weight[31] = 0
    (fault,) = paritylab.diff(f"hf:{llama}", model, IDS, decode=1).faults
    assert (fault.cause, fault.phase) == ("weights-differ", "step 1")
