"""The decoder of `transformer`, ported to Flax."""

import jax
import jax.numpy as jnp
from flax import nnx

from shared_models.transformer import (
    BLOCKS,
    DEPTH,
    HEADS,
    KV_HEADS,
    WIDTH,
    Style,
    rotation,
    visible,
)


def array(weight):
    return jnp.asarray(weight.detach().numpy())


def dense(source):
    layer = nnx.Linear(source.in_features, source.out_features, use_bias=False, rngs=nnx.Rngs(0))
    layer.kernel[...] = array(source.weight.T)
    return layer


class RMSNorm(nnx.Module):
    def __init__(self, source, offset=0.0):
        self.weight, self.offset = nnx.Param(array(source.weight)), offset

    def __call__(self, x):
        normed = x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
        return normed * (self.weight[...] + self.offset)


class Attention(nnx.Module):
    def __init__(self, source, style):
        self.style = style
        self.wq, self.wk, self.wv = map(dense, (source.q_proj, source.k_proj, source.v_proj))
        self.wo = dense(source.o_proj)

    def __call__(self, x, mask, past):
        style, (batch, count, _) = self.style, x.shape
        q, k, v = (f(x).reshape(batch, count, -1, DEPTH) for f in (self.wq, self.wk, self.wv))
        if style.swaps_keys_and_values:
            k, v = v, k
        start = 0 if past is None else past[0].shape[1]
        cos, sin, turn = rotation(style, start, count)
        q, k = (t * cos[:, None] + t @ turn * sin[:, None] for t in (q, k))
        if past is not None:
            k, v = jnp.concatenate([past[0], k], 1), jnp.concatenate([past[1], v], 1)
        cache, groups = (k, v), HEADS // KV_HEADS
        k, v = (
            jnp.tile(t, (1, 1, groups, 1)) if style.tiled else jnp.repeat(t, groups, 2)
            for t in (k, v)
        )
        allowed = visible(style, start, count)
        if mask is not None and style.padding:
            allowed = allowed & (mask[:, None, None] > 0)
        scores = jnp.where(allowed, jnp.einsum("bqhd,bkhd->bhqk", q, k) * style.scale, -1e9)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)
        return self.wo(mixed.reshape(batch, count, WIDTH)), cache


class Block(nnx.Module):
    def __init__(self, source, style):
        self.attention_norm = RMSNorm(source.norm1, style.norm_offset)
        self.attention, self.ffn_norm = Attention(source.attn, style), RMSNorm(source.norm2)
        self.w1, self.w3, self.w2 = map(dense, (source.gate, source.up, source.down))

    def __call__(self, x, mask, past):
        mixed, cache = self.attention(self.attention_norm(x), mask, past)
        x = x + mixed
        h = self.ffn_norm(x)
        return x + self.w2(jax.nn.silu(self.w1(h)) * self.w3(h)), cache


class FlaxDecoder(nnx.Module):
    def __init__(self, source, last=Style(), rest=Style()):  # noqa: B008
        self.tokens = nnx.Embed(*source.embed.weight.shape, rngs=nnx.Rngs(0))
        self.tokens.embedding[...] = array(source.embed.weight)
        self.layers = nnx.List(map(Block, source.blocks, [rest] * (BLOCKS - 1) + [last]))
        self.norm, self.returns_cache = RMSNorm(source.norm), source.returns_cache

    def __call__(self, ids, mask=None, cache=None):
        x, caches = self.tokens(ids), []
        for layer, past in zip(self.layers, cache or [None] * BLOCKS):
            x, kept = layer(x, mask, past)
            caches.append(kept)
        logits = self.tokens.attend(self.norm(x))
        return (logits, caches) if self.returns_cache else logits
