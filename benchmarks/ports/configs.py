"""Tiny configurations of the transformers library's models."""

from typing import Any

from benchmarks.ports.references import VOCABULARY

# Each model takes those of these settings that it has. Windows are shorter than the prompt.
_SMALL: dict[Any, str] = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    64: """hidden_size d_model n_embd max_position_embeddings n_positions lru_width
        original_max_position_embeddings max_target_positions""",
    96: """intermediate_size intermediate_size_mlp ffn_hidden_size encoder_ffn_dim decoder_ffn_dim
        d_ff hidden_dim""",
    32: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        moe_shared_expert_intermediate_size expert_ffn_hidden_size kv_lora_rank embedding_size
        image_size""",
    48: "q_lora_rank",
    16: """head_dim d_kv v_head_dim qk_nope_head_dim query_pre_attn_scalar index_head_dim
        hidden_size_per_layer_input linear_head_dim linear_key_head_dim linear_value_head_dim
        mamba_d_head mamba_head_dim""",
    8: """qk_rope_head_dim rotary_dim sliding_window attention_window_size attention_chunk_size
        num_experts num_local_experts n_routed_experts moe_num_experts state_size ssm_state_size
        mamba_d_state mamba_n_heads mamba_num_heads chunk_size mamba_chunk_size time_step_rank
        mamba_dt_rank patch_size""",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads
        decoder_attention_heads linear_num_heads linear_num_value_heads index_n_heads""",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers
        num_decoder_layers num_key_value_heads linear_num_key_heads num_experts_per_tok
        num_experts_per_token moe_k moe_topk n_group num_expert_group eos_token_id""",
    1: "topk_group first_k_dense_replace num_dense_layers n_shared_experts n_groups bos_token_id",
    0: "pad_token_id",
}
_SETTINGS = {name: value for value, names in _SMALL.items() for name in names.split()}

_LATENT = {"num_key_value_heads": 4, "head_dim": 8}
_ROUTER = {"topk_method": "noaux_tc", "scoring_func": "sigmoid", "moe_layer_freq": 1}
_YARN = {
    "type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 16,
    "mscale": 0.707,
    "mscale_all_dim": 0.707,
}
_NO_WINDOW = {"sliding_window": None}
_WINDOWED = {"layer_types": ["sliding_attention", "full_attention"]}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
# What a model needs besides, or what its published checkpoints set and the other libraries read.
_OWN: dict[str, dict[str, Any]] = {
    "afmoe": _WINDOWED,
    "apertus": {"mlp_bias": False, "post_norm": False, "qk_norm": True},
    "cohere2": {**_WINDOWED, "sliding_window_pattern": 2},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8.0, "rope_theta": 10000.0},
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "deepseek_v2": {**_LATENT, "rope_scaling": _YARN},
    "deepseek_v3": _LATENT,
    "deepseek_v32": _LATENT,
    "deit": {"architectures": ["DeiTForImageClassification"]},
    "detr": {
        "num_queries": 6,
        "backbone_config": {
            "model_type": "resnet",
            "embedding_size": 8,
            "hidden_sizes": [16, 32],
            "depths": [1, 1],
            "out_features": ["stage2"],
        },
    },
    "exaone4": {"head_dim": 16, "rope_scaling": None, "sliding_window_pattern": "LG", **_WINDOWED},
    "exaone_moe": {**_WINDOWED, "head_dim": 16, "is_moe_layer": [False, True]},
    "falcon_h1": {"mamba_d_ssm": 128, "head_dim": 16},
    "falcon_mamba": {"intermediate_size": 128},
    "gemma2": {"sliding_window": 64},
    "gemma3_text": {**_WINDOWED, "sliding_window_pattern": 2},
    "gemma4_text": {**_WINDOWED, "global_head_dim": 32},
    "glm4_moe": {"head_dim": 16, "rope_scaling": None},
    "glm4_moe_lite": {**_LATENT, **_ROUTER},
    "glm_moe_dsa": {**_LATENT, **_ROUTER},
    "gpt2": {"n_ctx": 64},
    "gpt_bigcode": {"n_inner": 96},
    "gpt_neox": {"rotary_emb_base": 10000, "rotary_pct": 0.25, "intermediate_size": 256},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {
        **_LATENT,
        "rope_theta": 10000.0,
        "q_lora_rank": None,
        "first_k_dense_replace": 0,
        "linear_attn_config": {"kda_layers": [1], "full_attn_layers": [2], "head_dim": 16, "num_heads": 4},
    },
    "lfm2": {"full_attn_idxs": [1], "block_multiple_of": 16, "block_dim": 64},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {
        **_LATENT,
        "num_layers": 1,
        "zero_expert_num": 2,
        "attention_method": "MLA",
        "zero_expert_type": "identity",
        "mla_scale_q_lora": True,
        "mla_scale_kv_lora": True,
    },
    "mamba": {"intermediate_size": 128},
    "mamba2": {"num_heads": 8, "intermediate_size": 128},
    "minicpm3": {**_LATENT, "rope_scaling": {}},
    "minimax_m2": {"shared_intermediate_size": 0, "rotary_dim": 16},
    "ministral3": _NO_WINDOW,
    "mistral": _NO_WINDOW,
    "mixtral": _NO_WINDOW,
    "nemotron_h": {"layers_block_type": ["mamba", "attention", "moe"]},
    "olmo3": {**_WINDOWED, "rope_theta": 500000.0},
    "phi3": _NO_WINDOW,
    "phimoe": {"attention_bias": True, "lm_head_bias": True},
    "qwen3_5_text": {**_LINEAR, "full_attention_interval": 2},
    "qwen3_moe": {"head_dim": 16},
    "qwen3_next": {**_LINEAR, "full_attention_interval": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "num_key_value_heads": 1},
    "roberta": {"pad_token_id": 1},
    "segformer": {
        "num_encoder_blocks": 2,
        "depths": [1, 1],
        "sr_ratios": [2, 1],
        "hidden_sizes": [16, 32],
        "patch_sizes": [7, 3],
        "strides": [4, 2],
        "num_attention_heads": [1, 2],
        "mlp_ratios": [2, 2],
        "decoder_hidden_size": 32,
    },
    "smollm3": {"no_rope_layer_interval": 2},
    "solar_open": {"intermediate_size": 96, "first_k_dense_replace": 0, "partial_rotary_factor": 1.0},
    "starcoder2": _NO_WINDOW,
    "swin": {"patch_size": 2, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4},
    "t5": {"decoder_start_token_id": 0, "use_cache": False},
    "wav2vec2": {
        "conv_dim": [16, 16],
        "conv_stride": [5, 2],
        "conv_kernel": [10, 3],
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
    },
    "whisper": {"num_mel_bins": 16, "max_source_positions": 20, "decoder_start_token_id": 1},
    "xlm-roberta": {"pad_token_id": 1},
    "yolos": {"image_size": [32, 32], "num_detection_tokens": 6},
}  # fmt: skip


def tiny_settings(model_type: str, defaults: dict[str, Any]) -> dict[str, Any]:
    """What to change in a model type's default settings."""
    small = {name: value for name, value in _SETTINGS.items() if name in defaults}
    return small | _OWN.get(model_type, {})
