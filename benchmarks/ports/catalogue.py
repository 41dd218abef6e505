"""Every pair, by name. Nothing here imports a framework."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.ports.pair import Pair

# Left out, as the port's loader refuses what transformers saves: bailing_hybrid, bitnet, gpt_oss,
# llama4_text, mimo_v2_flash, nanochat, olmo_hybrid and qwen3_5_moe in mlx-lm; esm and gpt_oss in
# keras-hub. MLX has no bfloat16 experts on the CPU.
_MLX_LM = """afmoe apertus cohere cohere2 dbrx deepseek_v2 deepseek_v3
    deepseek_v32 dots1 ernie4_5 ernie4_5_moe exaone exaone4 exaone_moe falcon_h1 falcon_mamba gemma
    gemma2 gemma3_text gemma4_text glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode
    gpt_neox gptj granite granitemoe granitemoehybrid helium hunyuan_v1_dense internlm3
    iquestcoder jamba kimi_linear laguna lfm2 lfm2_moe llama longcat_flash mamba mamba2
    mellum minicpm3 minimax_m2 ministral3 mistral mixtral nemotron nemotron_h
    olmo2 olmo3 olmoe phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_text
    qwen3_moe qwen3_next recurrent_gemma seed_oss smollm3 solar_open stablelm starcoder2"""
_KERAS_HUB = """albert bart bert deit dinov2 dinov3_vit distilbert gemma gemma2 gemma3_text
    gemma4_text gpt2 llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe roberta smollm3
    swin vit xlm-roberta"""
_EXPORTS = """bert convnext deeplabv3 detr dinov2 gpt2 llama lraspp resnet segformer shufflenet swin
    densenet distilbert mobilenet_v3 qwen2 vit wav2vec2 whisper yolos"""

# group, variant, models, and those of them that are also run in bfloat16
_PUBLISHED = (
    ("mlx-lm", "", _MLX_LM, """cohere gemma2 gemma3_text glm4 gpt2 granite lfm2 llama
        mamba mamba2 mistral olmo2 phi phi3 qwen2 qwen3 smollm3 starcoder2"""),
    ("transformers", "sdpa", "bert falcon gemma3_text gpt2 gpt_neox llama mistral opt phi qwen3",
        "gpt2 llama opt qwen3"),
    ("transformers", "grouped_mm", "deepseek_v3 gpt_oss mixtral olmoe qwen3_moe", "mixtral olmoe"),
    ("transformers", "batched_mm", "deepseek_v3 mixtral qwen2_moe", "qwen2_moe"),
    ("transformers", "cache", "bloom deepseek_v3 gemma3_text gpt2 granite jamba llama mistral qwen2 qwen3",
        "llama qwen3"),
    ("timm", "", "convnext densenet efficientnet mobilenet_v2 mobilenet_v3 resnet resnext swin vit",
        "convnext resnet vit"),
    ("keras-applications", "torchvision", "convnext densenet mobilenet_v2 mobilenet_v3 vgg", "vgg"),
    ("keras-applications", "timm", "efficientnet_v2", ""),
    ("keras-hub", "", _KERAS_HUB, "bert gpt2 llama qwen3 vit"),
    ("keras-hub", "timm", "efficientnet_b0", ""),
    ("onnx", "dynamo", _EXPORTS, ""),
    ("onnx", "legacy", f"{_EXPORTS} faster_rcnn t5", ""),
)  # fmt: skip
# group, variant, hub ID, family
_TRAINED = (
    ("mlx-lm", "", "HuggingFaceTB/SmolLM2-135M-Instruct", "llama"),
    ("transformers", "sdpa", "distilbert/distilgpt2", "gpt2"),
    ("keras-hub", "", "distilbert/distilbert-base-uncased", "distilbert"),
    ("keras-hub", "timm", "timm/resnet18.a1_in1k", "resnet"),
    ("onnx", "legacy", "timm/resnet18.a1_in1k", "resnet"),
)
# group, variant, model, and one setting that the port is given wrongly
_CHANGED: tuple[tuple[str, str, str, dict[str, Any]], ...] = (
    ("mlx-lm", "", "cohere", {"logit_scale": 0.06}),
    ("mlx-lm", "", "deepseek_v3", {"routed_scaling_factor": 1.0}),
    ("mlx-lm", "", "gemma2", {"final_logit_softcapping": 20.0}),
    ("mlx-lm", "", "gemma3_text", {"sliding_window": 9}),
    ("mlx-lm", "", "glm4", {"partial_rotary_factor": 1.0}),
    ("mlx-lm", "", "gpt2", {"layer_norm_epsilon": 1e-6}),
    ("mlx-lm", "", "granite", {"residual_multiplier": 0.99}),
    ("mlx-lm", "", "llama", {"rope_traditional": True}),
    ("mlx-lm", "", "mamba2", {"layer_norm_epsilon": 1e-4}),
    ("mlx-lm", "", "mixtral", {"num_experts_per_tok": 3}),
    ("mlx-lm", "", "olmoe", {"norm_topk_prob": True}),
    ("mlx-lm", "", "phi3", {"rms_norm_eps": 1e-6}),
    ("mlx-lm", "", "qwen2", {"rope_theta": 1e6}),
    ("mlx-lm", "", "qwen3_moe", {"norm_topk_prob": True}),
    ("transformers", "sdpa", "gpt_neox", {"hidden_act": "gelu_new"}),
    ("transformers", "sdpa", "mistral", {"sliding_window": 11}),
    ("transformers", "sdpa", "gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("transformers", "cache", "qwen3", {"rms_norm_eps": 1e-5}),
    ("timm", "", "convnext", {"act_layer": "gelu_tanh"}),
    ("timm", "", "resnet", {"output_stride": 16}),
    ("timm", "", "vit", {"num_heads": 2}),
    ("timm", "", "efficientnet", {"bn_eps": 1e-3}),
    ("keras-hub", "", "llama", {"layer_norm_epsilon": 1e-5}),
    ("keras-hub", "", "mistral", {"rope_max_wavelength": 5000}),
    ("keras-hub", "", "qwen3", {"rope_scaling_factor": 2.0}),
    ("keras-hub", "", "vit", {"layer_norm_epsilon": 1e-3}),
    ("onnx", "legacy", "bert", {"layer_norm_eps": 1e-5}),
    ("onnx", "legacy", "wav2vec2", {"feat_extract_activation": "gelu_new"}),
    ("onnx", "legacy", "segformer", {"hidden_act": "relu"}),
    ("onnx", "legacy", "whisper", {"activation_function": "gelu_new"}),
)
# Settings that a checkpoint may have, and that a port may ignore.
_SHARED: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("mlx-lm", "gemma2", {"sliding_window": 8}),
    ("mlx-lm", "mistral", {"sliding_window": 8}),
    ("mlx-lm", "llama", {"attention_bias": True, "mlp_bias": True}),
    ("mlx-lm", "qwen2", {"tie_word_embeddings": True}),
    ("keras-hub", "gemma2", {"sliding_window": 8}),
    ("keras-hub", "mistral", {"sliding_window": 8}),
)
_FAMILIES = {"efficientnet_b0": "efficientnet"}

QUICK = """mlx-lm/llama mlx-lm/deepseek_v3 mlx-lm/mamba mlx-lm/qwen3/bfloat16
    mlx-lm/llama/rope_traditional=True mlx-lm/olmoe/norm_topk_prob=True transformers/gpt2/sdpa
    transformers/mixtral/grouped_mm transformers/llama/cache timm/swin timm/vit/num_heads=2
    keras-applications/convnext/torchvision keras-hub/gpt2 keras-hub/llama/layer_norm_epsilon=1e-05
    onnx/whisper/legacy onnx/segformer/legacy onnx/bert/dynamo""".split()  # noqa: SIM905


def _pairs() -> Iterator[Pair]:
    for group, variant, models, halved in _PUBLISHED:
        for model in models.split():
            yield (pair := Pair(group, model, _FAMILIES.get(model, model), variant))
            if model in halved.split():
                yield replace(pair, dtype="bfloat16")
            if group == "mlx-lm":
                yield replace(pair, decode=True)
    for group, variant, model, family in _TRAINED:
        yield Pair(group, model, family, variant)
    for group, model, shared in _SHARED:
        yield Pair(group, model, model, shared=shared)
    for group, variant, model, changed in _CHANGED:
        yield Pair(group, model, model, variant, changed=changed)


PAIRS = {pair.name: pair for pair in _pairs()}
