"""Language models: beside the hand script, and at sizes where only memory and disk are judged."""

import json
import sys
from functools import partial

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.speed.baseline import HAND_SCRIPT
from benchmarks.speed.measuring import PARITYLAB, Result, in_turns, run

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMAS = {  # the width, the feed-forward width, layers, heads, key heads and the vocabulary
    "1.1B": (2048, 5632, 22, 32, 4, 32000),
    "8B": (4096, 14336, 32, 32, 8, 128256),
}


def prompt(folder, length):
    np.save(
        path := folder / f"{length}.npy",
        np.random.default_rng(length).integers(3, 30000, (1, length)),
    )
    return path


def eager_against_fused(model, ids):
    return run(
        *PARITYLAB, "diff", "--a", f"hf:{model}:eager", "--b", f"hf:{model}:sdpa", "--input", ids
    )


def small_model(folder):
    script = HAND_SCRIPT.with_name("hand_script_llm.py")
    for length, rounds, (time, memory, disk) in ((32, 3, (0.9, 0.5, 0.1)), (512, 1, (0.8, 0.4, 1))):
        ids, work = prompt(folder, length), f"SmolLM2-135M at {length} tokens"
        ours, theirs = in_turns(
            rounds,
            partial(eager_against_fused, SMALL, ids),
            partial(run, sys.executable, script, SMALL, ids),
        )
        yield Result(
            f"{work}, over the hand script: time",
            f"{ours.seconds:.1f} s against {theirs.seconds:.1f} s",
            ours.seconds / theirs.seconds,
            time,
        )
        yield Result(
            f"{work}, over the hand script: private memory",
            f"{ours.private:.2f} GB against {theirs.private:.2f} GB",
            ours.private / theirs.private,
            memory,
        )
        yield Result(f"{work}: temporary file, in GB", "", ours.disk, disk)


def large_model(size, memory, disk, folder):
    cost = eager_against_fused(seeded_llama(folder, *LLAMAS[size]), prompt(folder, 16))
    work = f"{size} weights in bfloat16 against themselves"
    yield Result(f"{work}: private memory, in GB", f"{cost.seconds:.0f} s", cost.private, memory)
    yield Result(f"{work}: temporary file, in GB", "", cost.disk, disk)


def seeded_llama(folder, width, inner, layers, heads, key_heads, vocabulary):
    """A checkpoint written a layer at a time, so that it never has to fit in memory."""
    rng, keys, index = np.random.default_rng(0), width * key_heads // heads, {}
    pool = (rng.standard_normal(1 << 22, np.float32) * 0.02).astype(ml_dtypes.bfloat16)
    layer = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    shards = [
        {f"model.layers.{n}.{name}": shape for name, shape in layer.items()} for n in range(layers)
    ]
    shards += [
        {"model.embed_tokens": (vocabulary, width), "model.norm": (width,)},
        {"lm_head": (vocabulary, width)},
    ]
    for number, shapes in enumerate(shards):
        tensors = {
            f"{name}.weight": np.resize(pool[rng.integers(1 << 21) :], shape)
            if shape[1:]
            else 1 + rng.choice(pool, shape)
            for name, shape in shapes.items()
        }
        save_file(
            {name: x.astype(pool.dtype, copy=False) for name, x in tensors.items()},
            folder / f"{number}.safetensors",
            {"format": "pt"},
        )
        index |= dict.fromkeys(tensors, f"{number}.safetensors")
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": index})
    )
    return folder
