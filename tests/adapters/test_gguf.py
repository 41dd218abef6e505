"""GGUF files in the real llama.cpp. The tests that run it are slow: they need it installed."""

import struct
import subprocess
import sys

import numpy as np
import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import paritylab
from benchmarks.ports.configs import tiny_settings
from benchmarks.ports.gguf_files import llama_quantize, write_gguf
from benchmarks.ports.references import logits, reveal, tokens
from paritylab.ops import evaluate
from paritylab.sides.base import Feed, Setup, Stop
from paritylab.tape import OUTPUT
from paritylab_adapters.gguf import library
from paritylab_adapters.gguf.loading import load
from shared_models.adapters import assert_ops_reproduce, faults

IDS = tokens()
needs_llama = pytest.mark.slow


def tiny(model_type="llama", **changed):
    settings = tiny_settings(model_type, transformers.AutoConfig.for_model(model_type).to_dict())
    config = transformers.AutoConfig.for_model(model_type, **settings | changed)
    return reveal(transformers.AutoModelForCausalLM.from_config(config))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def values_of(side, change=lambda key, array: None):
    seen = {}

    def visit(key, array):
        seen[key] = array.copy()
        return change(key, array)

    side.rerun(Feed((IDS,)), visit)
    return seen


def test_without_llama_cpp_the_error_says_how_to_get_it(path, monkeypatch):
    path.write_bytes(b"GGUF")
    monkeypatch.delenv("LLAMA_CPP_LIB", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(paritylab.ParityError, match=r"conda-forge llama\.cpp"):
        load(str(path), Setup())


def test_the_library_is_the_named_one_or_else_the_one_beside_llama_cli(tmp_path, monkeypatch):
    for name in ("bin/llama-cli", "lib/libllama.so", "own/libllama.so"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("LLAMA_CPP_LIB", raising=False)
    assert library.find_library() == tmp_path.resolve() / "lib/libllama.so"
    monkeypatch.setenv("LLAMA_CPP_LIB", str(tmp_path / "own"))
    assert library.find_library() == tmp_path / "own/libllama.so"
    with pytest.raises(paritylab.ParityError, match="Cannot use"):
        library.open_library(library.find_library())
    monkeypatch.setenv("LLAMA_CPP_LIB", str(tmp_path / "bin"))
    with pytest.raises(paritylab.ParityError, match="LLAMA_CPP_LIB"):
        library.find_library()


@pytest.mark.parametrize(
    ("counts", "unspecified", "callback_at"), [(6, 3, 72), (6, 4, 72), (8, 4, 80), (10, 4, 88)]
)
def test_the_callback_is_found_wherever_a_build_keeps_it(counts, unspecified, callback_at):
    floats = 0, 0, -1, 1, 32, 1, 0, -1
    fields = [512] * counts + [-1] * unspecified
    defaults = library.Parameters()
    struct.pack_into(f"{len(fields)}i8f2P2i", defaults, 0, *fields, *floats, 0, 0, 1, 1)
    written = library.context_parameters(defaults, 7, 12345)
    assert struct.unpack_from("3i", written) == (7, 7, 7)
    assert struct.unpack_from("2P2i", written, callback_at) == (12345, 0, 0, 0)
    assert struct.unpack_from("4i", written, 4 * counts) == (-1, -1, -1, 0)


def test_an_unknown_layout_is_refused():
    with pytest.raises(paritylab.ParityError, match="lays out llama_context_params"):
        library.context_parameters(library.Parameters(), 7, 12345)


def test_another_kind_of_file_is_refused(path):
    path.write_text("<html>")
    with pytest.raises(paritylab.ParityError, match="not a GGUF file"):
        load(str(path), Setup())


@needs_llama
@pytest.mark.parametrize(
    ("model_type", "changed"),
    [
        ("llama", {"attention_bias": True}),
        ("qwen3", {}),
        ("phi3", {}),
        ("olmoe", {"num_key_value_heads": 4}),
    ],
)
def test_every_node_is_described_and_the_file_matches(model_type, changed, path, tmp_path):
    model = tiny(model_type, **changed)
    trace = load(str(write_gguf(model, path)), Setup()).record(Feed((IDS,)), tmp_path)
    assert not trace.of_kind("opaque")
    assert_ops_reproduce(trace)
    np.testing.assert_allclose(trace.load(OUTPUT), logits(model, IDS)[0], atol=1e-4)
    report = paritylab.diff(model, path, IDS)
    assert (report.verdict, report.notes) == ("match", ())
    assert report.coverage.weighted_compared == report.coverage.weighted


@needs_llama
@pytest.mark.parametrize("model_type", ["gemma2", "gpt2"])
def test_gelu_from_a_float16_table_is_no_fault(model_type, path):
    model = tiny(model_type)
    assert paritylab.diff(model, write_gguf(model, path), IDS).verdict == "match"


@needs_llama
@pytest.mark.parametrize(
    "key", ["blk.0.attn_k.dense", "blk.0.rope", "blk.0.transpose#5", "blk.0.mask", "blk.1.silu"]
)
def test_llama_cpp_goes_on_with_a_substituted_value(key, path, tmp_path):
    side = load(str(write_gguf(tiny(), path)), Setup())
    trace = side.record(Feed((IDS,)), tmp_path)
    seen = values_of(side, lambda name, array: 2 * array if name == key else None)
    assert np.abs(seen[OUTPUT] - trace.load(OUTPUT)).max() > 0.01
    seen[key] *= 2
    for call in trace.calls[1:-1]:
        if call.name != key:
            (expected,) = evaluate(call.op, [seen[each] for each in call.inputs])
            np.testing.assert_allclose(seen[call.name], expected, atol=1e-4, err_msg=call.name)


@needs_llama
def test_a_run_that_is_cut_short_leaves_no_trace(path):
    side = load(str(write_gguf(tiny(), path)), Setup())
    before = values_of(side)

    def spoil(key, array):
        if key.startswith("blk.1"):
            raise Stop
        return array + 1

    assert OUTPUT not in values_of(side, spoil)
    np.testing.assert_equal(values_of(side), before)


@needs_llama
def test_quantised_files_match_with_a_note(path):
    model = tiny(hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    write_gguf(model, path)
    for kind in ("F16", "Q8_0", "Q4_1", "Q3_K_S", "Q4_K_M", "IQ4_XS"):
        report = paritylab.diff(model, llama_quantize(path, kind), IDS)
        assert (report.verdict, {note.cause for note in report.notes}) == (
            "match",
            {"quantisation"},
        )
    assert paritylab.diff(model, llama_quantize(path, "IQ3_S"), IDS).verdict == "inconclusive"


@needs_llama
@pytest.mark.parametrize("kind", ["F32", "Q4_0"])
def test_wrong_metadata_is_named_by_its_key(kind, path):
    model, key = tiny(), "attention.layer_norm_rms_epsilon"
    report = paritylab.diff(model, write_gguf(model, path, kind, {key: 1e-5}), IDS)
    assert {(fault.cause, fault.confirmed) for fault in report.faults} == {("norm-eps", True)}
    assert f"{key} to 1e-6" in report.faults[0].fix
    report = paritylab.diff(model, write_gguf(model, path, kind, {"rope.freq_base": 500.0}), IDS)
    assert {(fault.cause, fault.confirmed) for fault in report.faults} == {("rope", True)}
    assert "rope.freq_base to 10000" in report.faults[0].fix


@needs_llama
def test_keys_that_were_not_permuted_are_named_by_their_tensor(path):
    model = tiny()
    original = model.model.layers[1].self_attn.k_proj.weight.detach().numpy()
    write_gguf(model, path, spoil=lambda name, w: original if "1.attn_k" in name else w)
    (fault,) = paritylab.diff(model, path, IDS).faults
    assert (fault.layer_b, fault.confirmed) == ("blk.1.attn_k", True)
    assert "Permute this tensor's rows" in fault.fix


@needs_llama
@pytest.mark.parametrize("model_type", ["llama", "olmoe"])
def test_decoding_goes_through_llama_cpp_s_cache(model_type, path):
    model = tiny(model_type, num_key_value_heads=4 if model_type == "olmoe" else 2)
    report = paritylab.diff(model, write_gguf(model, path), IDS, decode=3)
    assert report.verdict == "match"
    assert "step 3" in {row.phase for row in report.layers}
    assert paritylab.diff(model, write_gguf(model, path, "Q8_0"), IDS, decode=2).verdict == "match"


@needs_llama
def test_text_goes_through_both_tokenizers(path, tmp_path):
    def tokenizer_of(corpus):
        learner = Tokenizer(models.BPE())
        learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=260, special_tokens=["<s>"], initial_alphabet=alphabet
        )
        learner.train_from_iterator([corpus], trainer)
        return transformers.TokenizersBackend(
            tokenizer_object=learner, bos_token="<s>", eos_token="<s>"
        )

    model, tokenizer = tiny(vocab_size=260), tokenizer_of("the cat the cat")
    for each in (model, tokenizer):
        each.save_pretrained(tmp_path / "hf")
    write_gguf(model, path, tokenizer=tokenizer)
    command = (
        "diff",
        "--a",
        f"hf:{tmp_path / 'hf'}",
        "--b",
        path,
        "--text",
        "the cat",
        "--text",
        "a",
    )
    done = subprocess.run(
        [sys.executable, "-m", "paritylab", *command], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    write_gguf(model, path, tokenizer=tokenizer_of("a dog a dog"))
    report = paritylab.diff(f"hf:{tmp_path / 'hf'}", path, text="the cat")
    assert faults(report) == [("tokenizer", "preprocessing", True)]


@needs_llama
def test_inputs_that_llama_cpp_cannot_take_are_refused(path):
    model = tiny()
    write_gguf(model, path)
    padded_at_start = {
        "input_ids": IDS,
        "attention_mask": (np.arange(12) >= [[0], [3]]).astype(int),
    }
    with pytest.raises(paritylab.ParityError, match="cannot skip this padding"):
        paritylab.diff(model, path, padded_at_start)
    with pytest.raises(paritylab.ParityError, match="from 0 to 127"):
        paritylab.diff(model, path, IDS, IDS + 100)


@needs_llama
@pytest.mark.parametrize(
    "damage", [lambda b: b[:40], lambda b: b[:-99], lambda b: b[:16] + b"\x7f" * 16 + b[32:]]
)
def test_a_damaged_file_gets_llama_cpp_s_reason(damage, path):
    path.write_bytes(damage(write_gguf(tiny(), path).read_bytes()))
    with pytest.raises(paritylab.ParityError, match=r"truncated or damaged\.\n\w+"):
        load(str(path), Setup())


@needs_llama
def test_an_abort_inside_llama_cpp_is_an_error_here(path):
    write_gguf(tiny(), path, metadata={"expert_used_count": 2})
    with pytest.raises(paritylab.ParityError, match=r"(?s)llama\.cpp crashed.*ASSERT"):
        load(str(path), Setup())
