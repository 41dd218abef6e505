from dataclasses import replace

import numpy as np
import pytest
import torch

import paritylab
from shared_models.transformer import (
    DEPTH,
    MASK,
    TOKENS,
    Decoder,
    Encoder,
    Style,
    keras_encoder,
    tiny,
    with_permuted_queries_and_keys,
)
from shared_models.transformer_flax import FlaxDecoder

PADDED = {"input_ids": TOKENS, "attention_mask": MASK}
MISTAKES = [
    (Style(scale=1 / DEPTH), "attention-scale", DEPTH**-0.5, 1 / DEPTH),
    (Style(causal=False), "attention-mask", "causal", "none"),
    (Style(window=3), "attention-mask", "causal", "window 3"),
    (Style(interleaved=True), "rope", "halves", "interleaved"),
    (Style(base=1234.0), "rope", 10000, 1234),
    (Style(tiled=True), "kv-heads", "repeated", "tiled"),
    (Style(swaps_keys_and_values=True), "weight-order", "Q, K, V", "Q, V, K"),
]


def only_fault(report):
    (fault,) = report.faults
    assert fault.confirmed
    return fault.layer, fault.cause, fault.a, fault.b


def assert_matches(report):
    assert (report.verdict, report.faults) == ("match", ())
    assert report.coverage.weighted_compared == report.coverage.weighted


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_eager_and_fused_attention_match(family):
    assert_matches(paritylab.diff(tiny(family, "eager"), tiny(family, "sdpa"), PADDED))


def test_fused_and_split_projections_match():
    assert_matches(paritylab.diff(Decoder(), Decoder(Style(fused_qkv=True)), PADDED))


def test_interleaved_rotation_matches_when_queries_and_keys_are_permuted_to_suit():
    port = with_permuted_queries_and_keys(Decoder(*[Style(interleaved=True)] * 2))
    assert_matches(paritylab.diff(Decoder(), port, PADDED))


@pytest.mark.parametrize("batch_first", [True, False])
def test_torch_and_keras_attention_layers_match(batch_first):
    reference = Encoder(batch_first)
    assert_matches(paritylab.diff(reference, keras_encoder(reference), PADDED))


def test_a_flax_decoder_matches():
    assert_matches(paritylab.diff(Decoder(), FlaxDecoder(Decoder()), PADDED))


@pytest.mark.parametrize(("style", "cause", "a", "b"), MISTAKES)
def test_a_mistake_in_a_flax_port_is_proven(style, cause, a, b):
    report = paritylab.diff(Decoder(), FlaxDecoder(Decoder(), style), PADDED)
    assert only_fault(report) == ("blocks.1.attn", cause, a, b)
    assert report.faults[0].layer_b == "layers.1.attention"


def test_a_padding_mask_missing_from_a_flax_port_is_proven():
    padded_at_start = {"input_ids": TOKENS, "attention_mask": MASK[:, ::-1]}
    port = FlaxDecoder(Decoder(), Style(padding=False))
    report = paritylab.diff(Decoder(), port, padded_at_start)
    assert only_fault(report) == ("blocks.1.attn", "attention-mask", "padding", "none")


def test_an_rms_norm_that_adds_one_to_its_weight_is_proven():
    report = paritylab.diff(Decoder(), FlaxDecoder(Decoder(), Style(norm_offset=1.0)), PADDED)
    assert only_fault(report)[:2] == ("blocks.1.norm1", "norm-formula")


@pytest.mark.parametrize(("style", "cause", "a", "b"), MISTAKES[2:6])
def test_the_mistake_may_be_on_the_side_that_runs_again(style, cause, a, b):
    report = paritylab.diff(Decoder(style), Decoder(Style(fused_attention=True)), PADDED)
    assert only_fault(report) == ("blocks.1.attn", cause, b, a)


def test_a_mask_in_hidden_keras_code_is_proven():
    a, b = keras_encoder(Encoder()), keras_encoder(Encoder(), masked=False)
    report = paritylab.diff(a, b, {"token_ids": TOKENS, "padding_mask": MASK})
    assert only_fault(report) == ("attention_1", "attention-mask", "padding", "none")


def test_a_dump_of_the_projections_outputs_is_enough(tmp_path):
    port, dump = Decoder(Style(tiled=True)), {"input": TOKENS}
    for name, module in port.named_modules():
        if name and not list(module.children()):
            module.register_forward_hook(lambda _, __, y, name=name: dump.update({name: y.numpy()}))
    with torch.no_grad():
        port(torch.from_numpy(TOKENS))
    np.savez(tmp_path / "port.npz", **dump)
    report = paritylab.diff(Decoder(), tmp_path / "port.npz")
    assert only_fault(report) == ("blocks.1.attn", "kv-heads", "repeated", "tiled")


def test_two_traces_are_enough(tmp_path):
    paths = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    for model, path in zip((Decoder(), Decoder(Style(scale=1.0))), paths):
        paritylab.record(model, TOKENS, path, weights=True)
    assert only_fault(paritylab.diff(*paths)) == (
        "blocks.1.attn",
        "attention-scale",
        DEPTH**-0.5,
        1,
    )


def test_two_mistakes_in_one_attention_are_both_named():
    (fault,) = paritylab.diff(Decoder(), Decoder(Style(tiled=True, scale=1.0)), PADDED).faults
    assert {fault.cause, *fault.also} == {"kv-heads", "attention-scale"}


def test_a_shared_table_of_positions_is_one_fault():
    port = tiny("llama", "sdpa")
    port.model.rotary_emb.inv_freq.pow_(1.5)
    report = paritylab.diff(tiny("llama", "eager"), port, PADDED)
    assert only_fault(report) == ("model.rotary_emb", "rope", 1e4, 1e6)


def test_another_kind_of_mistake_is_located_but_not_named():
    port = Decoder()
    ramp = torch.linspace(0.5, 1.5, 7)[:, None]
    port.blocks[1].attn.o_proj.register_forward_pre_hook(lambda _, x: x[0].roll(1, 1) * ramp)
    (fault,) = paritylab.diff(Decoder(), port, TOKENS).faults
    assert fault.layer.startswith("blocks.1.attn")
    assert fault.cause not in {cause for _, cause, *_ in MISTAKES}


@pytest.mark.parametrize(
    ("scale", "fused_qkv", "qk_norm"), [(0.0271, True, False), (0.2937, False, True)]
)
def test_an_arbitrary_scale_is_fitted(scale, fused_qkv, qk_norm):
    style = Style(fused_qkv=fused_qkv, qk_norm=qk_norm)
    report = paritylab.diff(Decoder(style), Decoder(replace(style, scale=scale)), PADDED)
    assert only_fault(report)[1::2] == ("attention-scale", pytest.approx(scale, rel=1e-4))


def test_angles_rounded_in_single_precision_match_on_a_long_sequence():
    tokens = np.random.default_rng(1).integers(0, 50, (1, 64))
    assert_matches(paritylab.diff(Decoder(), Decoder(Style(angles="float32")), tokens))
    report = paritylab.diff(Decoder(), Decoder(Style(angles="float32", base=10010.0)), tokens)
    assert only_fault(report) == ("blocks.1.attn", "rope", 10000, 10010)


def test_a_side_that_sees_one_key_is_blamed_for_its_mask_alone():
    report = paritylab.diff(Decoder(Style(window=1)), Decoder(), TOKENS)
    assert only_fault(report) == ("blocks.1.attn", "attention-mask", "window 1", "causal")
    assert report.faults[0].also == ()


class Fused(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.q, self.k, self.v, self.o = (torch.nn.Linear(8, 8) for _ in "qkvo")

    def forward(self, x):
        q, k, v = (layer(x)[:, None] for layer in (self.q, self.k, self.v))
        attend = torch.nn.functional.scaled_dot_product_attention
        return self.o(attend(q, k, v, scale=self.scale, is_causal=True)[:, 0])


@pytest.mark.parametrize("seed", [103, 166, 250])  # where the error resembles bfloat16's noise
def test_a_slightly_wrong_scale_does_not_pass_for_coarse_arithmetic(seed):
    models = []
    for scale in (8**-0.5, 0.351):
        torch.manual_seed(seed)
        models.append(Fused(scale).eval())
    report = paritylab.diff(*models, 3 * torch.randn(1, 4, 8))
    assert [fault.cause for fault in report.faults] == ["attention-scale"]
