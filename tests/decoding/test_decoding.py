import pytest

import paritylab
from shared_models.transformer import (
    MASK,
    TOKENS,
    Decoder,
    Style,
    tiny,
    with_permuted_queries_and_keys,
)
from shared_models.transformer_flax import FlaxDecoder


def decoder(*styles):
    return Decoder(*styles, returns_cache=True)


def first(report):
    (fault,) = report.faults
    return fault.phase, fault.layer, fault.cause, fault.confirmed, fault.b


def test_a_position_offset_in_a_flax_port_shows_from_the_second_step():
    port = FlaxDecoder(decoder(), Style(forgets_offset=True))
    assert paritylab.diff(decoder(), port, TOKENS, decode=1).verdict == "match"
    report = paritylab.diff(decoder(), port, TOKENS, decode=3)
    assert first(report) == ("step 2", "blocks.1.attn", "rope", True, -7)
    assert {row.phase for row in report.layers} == {"step 1", "step 2"}


def test_a_window_shows_once_the_sequence_outgrows_it():
    report = paritylab.diff(decoder(), decoder(Style(window=8)), TOKENS, decode=4)
    assert first(report) == ("step 3", "blocks.1.attn", "attention-mask", True, "window 8")


@pytest.mark.parametrize(
    ("family", "cache"),
    [("llama", (True, True)), ("llama", (False, True)), ("gpt2", (True, False))],
)
def test_a_transformers_model_decodes_alike_with_and_without_its_cache(family, cache):
    model, prompts = tiny(family, "sdpa"), {"input_ids": TOKENS, "attention_mask": MASK[:, ::-1]}
    report = paritylab.diff(model, model, prompts, decode=3, cache=cache)
    assert report.verdict == "match"
    assert report.layers[-1].phase == "step 3"
    assert report.coverage.weighted_compared == report.coverage.weighted


def test_a_faulty_cache_is_found_against_the_same_model_without_it():
    model = decoder(Style(forgets_offset=True))
    report = paritylab.diff(model, model, TOKENS, decode=2, cache=(False, True))
    assert first(report) == ("step 2", "blocks.1.attn", "rope", True, -7)


def test_a_model_that_looks_ahead_cannot_match_its_cached_self():
    model = decoder(Style(causal=False))
    report = paritylab.diff(model, model, TOKENS, decode=2, cache=(True, False))
    assert report.verdict == "diverged"


def test_a_cache_may_hold_permuted_keys():
    port = with_permuted_queries_and_keys(decoder(*[Style(interleaved=True)] * 2))
    assert paritylab.diff(decoder(), port, TOKENS, decode=2).verdict == "match"


@pytest.mark.parametrize(
    ("port", "inputs", "steps", "message"),
    [
        (lambda: Decoder().embed, TOKENS, 2, "--no-cache-b"),
        (Decoder, TOKENS, 2, r"must return \(logits, cache\)"),
        (decoder, (TOKENS, MASK), 2, "padded at its end"),
        (decoder, TOKENS, 10**6, "1 to 128 steps"),
    ],
)
def test_what_cannot_decode_is_refused(port, inputs, steps, message):
    with pytest.raises(paritylab.ParityError, match=message):
        paritylab.diff(decoder(), port(), inputs, decode=steps)
