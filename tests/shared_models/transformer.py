"""A small Llama-style decoder in torch, and a transformer layer in torch and Keras."""

from dataclasses import dataclass

import keras
import numpy as np
import torch
from torch import nn

VOCABULARY, WIDTH, HEADS, KV_HEADS, DEPTH, BLOCKS = 50, 32, 4, 2, 8, 2
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, (2, 7))
MASK = np.array([[1] * 7, [1] * 4 + [0] * 3])


@dataclass(frozen=True)
class Style:
    """How one block is written. The default is the reference."""

    scale: float = DEPTH**-0.5
    causal: bool = True
    window: int = 1000
    padding: bool = True
    interleaved: bool = False
    base: float = 10000.0
    rotated: int = DEPTH
    angles: str = "float64"
    tiled: bool = False
    forgets_offset: bool = False
    norm_offset: float = 0.0
    swaps_keys_and_values: bool = False
    fused_attention: bool = False
    fused_qkv: bool = False
    qk_norm: bool = False


def rotation(style, start, count):
    """cos, sin and the matrix that turns each pair of features, for `x*cos + (x@turn)*sin`."""
    half = style.rotated // 2
    positions = np.arange(count) + (0 if style.forgets_offset else start)
    index = np.arange(half)
    first, second = (2 * index, 2 * index + 1) if style.interleaved else (index, index + half)
    angles, turn = np.zeros((count, DEPTH), np.float32), np.zeros((DEPTH, DEPTH), np.float32)
    frequencies = np.exp(-np.log(style.base) * index / max(half, 1)).astype(style.angles)
    angles[:, first] = angles[:, second] = positions[:, None].astype(style.angles) * frequencies
    turn[second, first], turn[first, second] = -1, 1
    return np.cos(angles), np.sin(angles), turn


def visible(style, start, count):
    behind = np.arange(start, start + count)[:, None] - np.arange(start + count)
    return ((behind >= 0) | (not style.causal)) & (behind < style.window)


class RMSNorm(nn.Module):
    def __init__(self, width, offset=0.0):
        super().__init__()
        self.weight, self.offset = nn.Parameter(torch.rand(width) + 0.5), offset

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * (self.weight + self.offset)


class Attention(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style, self.widths = style, (WIDTH, KV_HEADS * DEPTH, KV_HEADS * DEPTH)
        parts = [nn.Linear(WIDTH, width, bias=False) for width in self.widths]
        for part in parts:
            nn.init.normal_(part.weight, std=WIDTH**-0.5)
        if style.fused_qkv:
            with torch.random.fork_rng():
                self.qkv = nn.Linear(WIDTH, sum(self.widths), bias=False)
            self.qkv.weight.data = torch.cat([part.weight.data for part in parts])
        else:
            self.q_proj, self.k_proj, self.v_proj = parts
        if style.qk_norm:
            self.q_norm, self.k_norm = RMSNorm(DEPTH), RMSNorm(DEPTH)
        self.o_proj = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x, mask, past):
        style, (batch, count, _) = self.style, x.shape
        if style.fused_qkv:
            parts = self.qkv(x).split(self.widths, -1)
        else:
            parts = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        q, k, v = (part.view(batch, count, -1, DEPTH).transpose(1, 2) for part in parts)
        if style.swaps_keys_and_values:
            k, v = v, k
        if style.qk_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        start = 0 if past is None else past[0].shape[2]
        cos, sin, turn = map(torch.from_numpy, rotation(style, start, count))
        q, k = (t * cos + torch.einsum("...i,ij->...j", t, turn) * sin for t in (q, k))
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        cache, groups = (k, v), HEADS // KV_HEADS
        k, v = (
            t.repeat(1, groups, 1, 1) if style.tiled else t.repeat_interleave(groups, 1)
            for t in (k, v)
        )
        allowed = torch.from_numpy(visible(style, start, count))
        if mask is not None and style.padding:
            allowed = allowed & mask[:, None, None].bool()
        if style.fused_attention:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, allowed, scale=style.scale)
        else:
            scores = (q @ k.transpose(2, 3) * style.scale).masked_fill(~allowed, -1e9)
            mixed = scores.softmax(-1) @ v
        return self.o_proj(mixed.transpose(1, 2).reshape(batch, count, WIDTH)), cache


class Block(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.norm1, self.attn = RMSNorm(WIDTH, style.norm_offset), Attention(style)
        self.norm2 = RMSNorm(WIDTH)
        self.gate, self.up = (nn.Linear(WIDTH, 48, bias=False) for _ in range(2))
        self.down = nn.Linear(48, WIDTH, bias=False)

    def forward(self, x, mask, past):
        mixed, cache = self.attn(self.norm1(x), mask, past)
        x = x + mixed
        h = self.norm2(x)
        return x + self.down(nn.functional.silu(self.gate(h)) * self.up(h)), cache


class Decoder(nn.Module):
    """`last` is the style of the last block, and `rest` of the others. Weights are always equal."""

    def __init__(self, last=Style(), rest=Style(), returns_cache=False):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block(style) for style in [rest] * (BLOCKS - 1) + [last])
        self.norm, self.returns_cache = RMSNorm(WIDTH), returns_cache
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        self.eval()

    def forward(self, input_ids, attention_mask=None, cache=None):
        x, caches = self.embed(input_ids), []
        for block, past in zip(self.blocks, cache or [None] * BLOCKS):
            x, kept = block(x, attention_mask, past)
            caches.append(kept)
        logits = self.head(self.norm(x))
        return (logits, caches) if self.returns_cache else logits


def with_permuted_queries_and_keys(model):
    """Reorder each head's features from halves to pairs, as interleaved rotation needs them."""
    for block in model.blocks:
        for layer in (block.attn.q_proj, block.attn.k_proj):
            halves = layer.weight.data.view(-1, 2, DEPTH // 2, WIDTH)
            layer.weight.data = halves.transpose(1, 2).reshape(-1, WIDTH)
    return model


class Encoder(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.batch_first = nn.Embedding(VOCABULARY, WIDTH), batch_first
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 48, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, BLOCKS, enable_nested_tensor=batch_first)
        for weight in self.encoder.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        self.eval()

    def forward(self, input_ids, attention_mask):
        x = self.embed(input_ids)
        x = x if self.batch_first else x.transpose(0, 1)
        x = self.encoder(x, src_key_padding_mask=attention_mask == 0)
        return x if self.batch_first else x.transpose(0, 1)


def keras_encoder(reference, masked=True, causal=False):
    """The port of an `Encoder`. The options apply to its last block."""
    layers = keras.layers
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    mask = keras.Input((None,), dtype="int32", name="padding_mask")

    def loaded(layer, inputs, *weights, **options):
        result = layer(*inputs, **options)
        shaped = zip(weights, layer.weights, strict=True)
        layer.set_weights([w.detach().numpy().reshape(held.shape) for w, held in shaped])
        return result

    def dense(x, source, **options):
        return loaded(
            layers.Dense(source.out_features, **options), [x], source.weight.T, source.bias
        )

    def norm(x, source):
        return loaded(layers.LayerNormalization(epsilon=1e-5), [x], source.weight, source.bias)

    x = loaded(layers.Embedding(VOCABULARY, WIDTH), [ids], reference.embed.weight)
    for index, block in enumerate(reference.encoder.layers):
        source, last = block.self_attn, index == BLOCKS - 1
        parts = zip(source.in_proj_weight.chunk(3), source.in_proj_bias.chunk(3))
        mixed = loaded(
            layers.MultiHeadAttention(HEADS, DEPTH, name=f"attention_{index}"),
            [x, x],
            *(each for weight, bias in parts for each in (weight.T, bias)),
            source.out_proj.weight.T,
            source.out_proj.bias,
            attention_mask=mask[:, None, :] if masked or not last else None,
            use_causal_mask=causal and last,
        )
        x = norm(x + mixed, block.norm1)
        x = norm(x + dense(dense(x, block.linear1, activation="relu"), block.linear2), block.norm2)
    return keras.Model({"token_ids": ids, "padding_mask": mask}, x)


def tiny(family, attention):
    """A two-layer model of transformers, with the same weights at every call."""
    import transformers

    sizes = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": BLOCKS}
    special = {"bos_token_id": 1, "eos_token_id": 2}
    extra = {
        "llama": {"num_key_value_heads": KV_HEADS, "intermediate_size": 48},
        "qwen3": {"num_key_value_heads": KV_HEADS, "intermediate_size": 48, "head_dim": DEPTH},
        "bert": {"intermediate_size": 48},
    }.get(family, {})
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY, initializer_range=0.2, **sizes, **special, **extra
    )
    torch.manual_seed(0)
    loader = transformers.AutoModel if family == "bert" else transformers.AutoModelForCausalLM
    return loader.from_config(config, attn_implementation=attention).eval()
