"""A checkpoint's weights are read where they lie, and give what loading them whole gives."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import paritylab
from paritylab.core.store import Store
from paritylab_adapters.torch import mapped

IDS = np.arange(3, 11)[None]
SIZES = {"vocab_size": 300, "hidden_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4}
KINDS = {
    "llama": {"intermediate_size": 256, "tie_word_embeddings": True},
    "gpt2": {},  # it multiplies by the transpose of what it stores
    "mixtral": {"intermediate_size": 256, "num_local_experts": 2, "num_key_value_heads": 4},
}


def saved(folder, kind, dtype=torch.bfloat16):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **KINDS[kind])
    transformers.AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(
        folder, max_shard_size="500kB"
    )
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.fixture
def largest_write(monkeypatch):
    sizes, put = [0], Store.put
    monkeypatch.setattr(
        Store, "put", lambda self, x, *rest: sizes.append(x.size) or put(self, x, *rest)
    )
    return lambda: max(sizes)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_no_large_weight_is_copied(tmp_path, largest_write, monkeypatch, kind, dtype):
    monkeypatch.setattr(mapped, "_AT_ONCE", 70_000)
    whole = saved(tmp_path, kind, dtype)
    report = paritylab.diff(f"hf:{tmp_path}", whole, IDS)
    assert report.verdict == "match" and {row.dtype for row in report.layers} >= {"float32"}
    assert max(row.own_error for row in report.layers) < 1e-6
    assert largest_write() < 256 * 256


def test_a_fault_is_proven_against_mapped_weights(tmp_path):
    port = saved(tmp_path, "llama")
    layer = port.model.layers[0].mlp.up_proj
    layer.weight.data = layer.weight.data.T.contiguous()
    (fault,) = paritylab.diff(f"hf:{tmp_path}", port, IDS).faults
    assert (fault.layer, fault.cause) == ("model.layers.0.mlp.up_proj", "weight-layout")


def test_weights_that_loading_rearranges_are_loaded_whole(tmp_path):
    whole = saved(tmp_path, "mixtral")
    assert paritylab.diff(f"hf:{tmp_path}", whole, IDS).verdict == "match"


@pytest.mark.parametrize("option", ["copy_weights", "train"])
def test_writing_and_training_leave_the_checkpoint_as_it_was(tmp_path, option):
    whole = saved(tmp_path, "llama")
    before = [file.read_bytes() for file in sorted(tmp_path.iterdir())]
    assert paritylab.diff(whole, f"hf:{tmp_path}", IDS, **{option: True}).verdict == "match"
    assert [file.read_bytes() for file in sorted(tmp_path.iterdir())] == before


def test_a_live_models_weights_are_not_copied(largest_write):
    model = nn.Sequential(nn.Linear(256, 256)).eval()
    assert paritylab.diff(model, copy.deepcopy(model), torch.ones(2, 256)).verdict == "match"
    assert largest_write() < 256 * 256
