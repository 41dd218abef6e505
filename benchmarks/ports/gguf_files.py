"""Write transformers models as GGUF files. llama.cpp's own converter is in no package."""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from paritylab_adapters.gguf.library import find_library

_ARCHITECTURES = {"qwen3_moe": "qwen3moe"}  # where llama.cpp's name is another
Spoil = Callable[[str, np.ndarray], np.ndarray]


def write_gguf(
    model: Any,
    path: Path,
    kind: str = "F32",
    metadata: Mapping[str, float] | None = None,
    spoil: Spoil = lambda name, data: data,
    tokenizer: Any = None,
) -> Path:
    """`kind` is the matrices' type. `metadata` and `spoil`, which gets stored data, plant bugs.

    `tokenizer` is a byte-level BPE that splits text as SmolLM's does.
    """
    architecture = _ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (_settings(model.config) | dict(metadata or {})).items():
        add = writer.add_float32 if isinstance(value, float) else writer.add_uint32
        add(f"{architecture}.{key}", value)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_tokenizer(writer, tokenizer)
    for name, weight in _tensors(model, architecture):
        is_matrix = weight.ndim > 1 and "gate_inp" not in name  # routers stay in float32
        stored = gguf.GGMLQuantizationType[kind if is_matrix else "F32"]
        writer.add_tensor(name, spoil(name, gguf.quantize(weight, stored)), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def llama_quantize(source: Path, kind: str) -> Path:
    """A file beside `source`, of a type such as Q4_K_M that the gguf package cannot make."""
    home, path = find_library().parent, source.with_suffix(f".{kind}.gguf")
    program = shutil.which("llama-quantize", path=f"{home}:{home.parent / 'bin'}")
    subprocess.run([program, source, path, kind, "1"], check=True, capture_output=True)
    return path


def _settings(config: Any) -> dict[str, float]:
    def first(*names: str) -> Any:
        return next((value for name in names if (value := getattr(config, name, None))), None)

    head = first("head_dim") or config.hidden_size // config.num_attention_heads
    rope = first("rope_parameters") or {}
    settings = {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "feed_forward_length": first("intermediate_size") or 4 * config.hidden_size,
        "expert_feed_forward_length": first("moe_intermediate_size"),
        "expert_count": first("num_experts", "num_local_experts"),
        "expert_used_count": first("num_experts_per_tok"),
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": first("num_key_value_heads"),
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": first("rms_norm_eps"),
        "attention.layer_norm_epsilon": first("layer_norm_epsilon"),
        "attention.sliding_window": first("sliding_window") or 0,
        "attn_logit_softcapping": first("attn_logit_softcapping"),
        "final_logit_softcapping": first("final_logit_softcapping"),
        "rope.dimension_count": head,
        "rope.freq_base": float(rope["rope_theta"]) if rope else None,
    }
    return {key: value for key, value in settings.items() if value is not None}


def _tensors(model: Any, architecture: str) -> Iterator[tuple[str, np.ndarray]]:
    config = model.config
    known = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names = gguf.get_tensor_name_map(known, config.num_hidden_layers)
    weights = {name: each.detach().float().numpy() for name, each in model.named_parameters()}
    for name in [name for name in weights if name.endswith("experts.gate_up_proj")]:
        gate, up = np.split(weights.pop(name), 2, axis=1)
        down = weights.pop(name.replace("gate_up", "down"))
        for part, weight in {"gate": gate, "up": up, "down": down}.items():
            weights[f"{name.replace('gate_up', part)}.weight"] = weight
    for name, weight in weights.items():
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            # llama.cpp rotates neighbouring features, and transformers each head's halves.
            halves = weight.reshape(-1, 2, config.head_dim // 2, *weight.shape[1:])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            weight = weight + 1
        if architecture == "gpt2" and ".c_" in name:
            weight = weight.T
        yield names.get_name(name, (".weight", ".bias")), np.ascontiguousarray(weight)


def _add_tokenizer(writer: Any, tokenizer: Any) -> None:
    writer.add_tokenizer_model("gpt2" if tokenizer else "none")
    if tokenizer:
        tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
        merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
        added, kinds = tokenizer.get_added_vocab(), gguf.TokenType
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_types([kinds.CONTROL if t in added else kinds.NORMAL for t in tokens])
        writer.add_token_merges([" ".join(merge) for merge in merges])
        writer.add_bos_token_id(tokenizer.bos_token_id)
        writer.add_eos_token_id(tokenizer.eos_token_id)
