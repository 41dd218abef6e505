"""Llama as plain functions over a dict of weights, for NumPy or `jax.numpy`.

No library publishes such ports, so this one is written in the manner of those that people share.
"""


def rms_norm(xp, x, weight, eps):
    variance = xp.mean(x * x, axis=-1, keepdims=True)
    normed = x / xp.sqrt(variance + eps)
    return normed * weight


def rotary_tables(xp, length, depth, base):
    exponents = xp.arange(0, depth, 2, dtype=xp.float32) / depth
    frequencies = 1.0 / base**exponents
    angles = xp.outer(xp.arange(length, dtype=xp.float32), frequencies)
    return xp.cos(angles), xp.sin(angles)


def rotate(xp, x, cos, sin):
    first, second = xp.split(x, 2, axis=-1)
    real = first * cos - second * sin
    imaginary = second * cos + first * sin
    return xp.concatenate([real, imaginary], axis=-1)


def softmax(xp, scores):
    odds = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return odds / xp.sum(odds, axis=-1, keepdims=True)


def attention(xp, x, w, config, cos, sin):
    batch, length, _ = x.shape
    depth = config.head_dim
    q = (x @ w["self_attn.q_proj"].T).reshape(batch, length, -1, depth).transpose(0, 2, 1, 3)
    k = (x @ w["self_attn.k_proj"].T).reshape(batch, length, -1, depth).transpose(0, 2, 1, 3)
    v = (x @ w["self_attn.v_proj"].T).reshape(batch, length, -1, depth).transpose(0, 2, 1, 3)
    q = rotate(xp, q, cos, sin)
    k = rotate(xp, k, cos, sin)
    copies = config.num_attention_heads // config.num_key_value_heads
    k = xp.repeat(k, copies, axis=1)
    v = xp.repeat(v, copies, axis=1)
    scores = q @ k.transpose(0, 1, 3, 2) * depth**-0.5
    later = xp.arange(length)[None] > xp.arange(length)[:, None]
    scores = xp.where(later, -1e9, scores)
    context = softmax(xp, scores) @ v
    return context.transpose(0, 2, 1, 3).reshape(batch, length, -1) @ w["self_attn.o_proj"].T


def feed_forward(xp, x, w):
    gate = x @ w["mlp.gate_proj"].T
    gate = gate / (1 + xp.exp(-gate))
    hidden = gate * (x @ w["mlp.up_proj"].T)
    return hidden @ w["mlp.down_proj"].T


def llama(xp, weights, layers, config, ids):
    eps = config.rms_norm_eps
    cos, sin = rotary_tables(
        xp, ids.shape[1], config.head_dim, config.rope_parameters["rope_theta"]
    )
    x = weights["model.embed_tokens"][ids]
    for w in layers:
        normed = rms_norm(xp, x, w["input_layernorm"], eps)
        x = x + attention(xp, normed, w, config, cos, sin)
        normed = rms_norm(xp, x, w["post_attention_layernorm"], eps)
        x = x + feed_forward(xp, normed, w)
    x = rms_norm(xp, x, weights["model.norm"], eps)
    return x @ weights["lm_head"].T
