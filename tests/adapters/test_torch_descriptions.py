"""Each of torch's functions that has a description computes what the description does."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision

from paritylab_adapters.torch.describe.table import DESCRIBERS
from shared_models.described import assert_reproduced, opaque, recorded

X = np.random.default_rng(0).standard_normal((2, 4, 6, 6), "float32")
ROWS = torch.tensor([3, 0, 0, 2])
MASK = torch.arange(6) % 2 == 0

UNARY = """
    abs acos angle asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor isfinite isinf
    isnan isneginf isposinf log log10 log1p log2 logical_not logit nan_to_num neg reciprocal relu round
    rsqrt sigmoid sign sin sinc sinh sqrt square tan tanh trunc
    all amax amin any argmax argmin argsort count_nonzero max mean min nonzero norm prod sort std sum var
    bfloat16 bool clone detach double flatten half int long ravel tril triu unbind zero_
"""
ACTIVATIONS = """
    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish normalize
    relu6 selu silu softplus softshrink softsign tanhshrink
"""
BINARY = """
    add atan2 copysign div eq floor_divide fmod ge gt hypot le logaddexp logical_and logical_or
    logical_xor lt matmul max maximum min minimum mul ne remainder sub true_divide xlogy
"""
ALONG_AN_AXIS = """
    all amax any argmax argmin argsort cumprod cumsum log_softmax logcumsumexp logsumexp max mean min
    prod softmax sort std sum unbind var
"""
FOURIER = "fft fft2 fftn ifft ifft2 irfft irfft2 rfft rfft2 rfftn"


def ids(x):
    return (x * 9).long() % 6


def boxes(x):
    corners = x.reshape(-1, 4)[:12].abs() * 2
    return torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:] + 1], 1)


def written(x):
    y = x.clone()
    y[0, :, ROWS[1:2]] = 1
    y[y > 1] = 0
    y[1, ..., 2] += x[0, ..., 0]
    y[:, 1].mul_(2)
    y[0, 2:].copy_(x[1, :2])
    y[1, 0].fill_(3)
    return y + 0


FORMULAS = {
    "operators": lambda x: (1 - x, 2 / x, 2**x, x**2, x // 0.3, x % 0.3, 2 // x, 2 % x, x * 1j, -x),
    "logic": lambda x: ((x > 0) & (x < 1) | ~(x == x.flip(1)) ^ MASK, ids(x) << 1, ids(x) >> 1),
    "factors": lambda x: (
        x.add(x, alpha=3),
        x.sub(1, alpha=2),
        x.addcmul(x, x, value=2),
        x.addcdiv(x, x),
    ),
    "divisions": lambda x: [(ids(x) - 3).div(2, rounding_mode=m) for m in ("floor", "trunc", None)],
    "clamps": lambda x: (
        x.clamp(max=x.flip(0)),
        x.clamp(-x.abs() / 2, x.flip(0).abs()),
        ids(x).clamp(1, 3),
        x.clamp_max(0),
        x.clamp_min(1),
    ),
    "parameters": lambda x: (
        F.softplus(x, 3),
        F.threshold(x, 0.2, 7),
        x.lerp(x.flip(0), 0.3),
        x.round(decimals=1),
    ),
    "where": lambda x: (
        torch.where(x > 0, x, 2),
        x.where(MASK, -x),
        *torch.where(x > 1),
        x.masked_fill(MASK, -torch.inf),
        ids(x).masked_fill(MASK, 0),
    ),
    "counts from masks": lambda x: (
        (x > 0).float() + (x > 1).float(),
        1 - (x > 0).to(x.dtype),
        (x > 0).sum(1),
        (x > 0).cumsum(1),
    ),
    "complex": lambda x: (
        torch.view_as_real(
            torch.view_as_complex(x.reshape(-1, 2)) * torch.polar(x.abs(), x).ravel()[:144]
        ),
        torch.complex(x, -x).conj().imag,
        torch.fft.rfft(x, 8, dim=1, norm="ortho").abs(),
    ),
    "stft": lambda x: torch.stft(
        x.reshape(2, -1), 16, 4, window=torch.hann_window(16), return_complex=True
    ),
    "moves": lambda x: (
        x.mT,
        x[0, 0].T,
        x.movedim(1, -1),
        x.narrow(2, -3, 2),
        x.select(1, 2),
        x.roll(1, 2),
        *x.tensor_split(3, 1),
        x.diagonal(1, 2, 3),
        x.unfold(2, 3, 2),
    ),
    "copies": lambda x: (
        x[:, :1].expand(3, -1, 5, -1, -1),
        x.repeat(2, 1, 2, 1, 1),
        x.tile(2),
        x.repeat_interleave(2, 1),
        x.repeat_interleave(ROWS, dim=1),
        torch.stack([x, -x], -2),
        *torch.meshgrid(x[0, 0, 0], x[0, :, 0, 0], indexing="xy"),
    ),
    "reads": lambda x: (
        x[:, ROWS],
        x[0, :, ROWS],
        x[..., MASK],
        x[x > 0],
        x[[1, 0], :, [2, 3]],
        x[x.argmax() % 2, None, ROWS],
        x.index_select(2, ROWS),
        x.masked_select(x > 0),
    ),
    "gathers": lambda x: (
        x.gather(3, ids(x)[:1, :2]),
        x.take_along_dim(ids(x)[:1], 2),
        F.one_hot(ids(x), 7),
        F.embedding(ids(x), x[0, 0]),
    ),
    "scatters": lambda x: (
        x.scatter(3, x.argsort()[:1, ..., :2], -x),
        x.scatter(3, ids(x), 1.0),
        x.scatter_add(2, ids(x), x),
        x.scatter_reduce(2, ids(x), -x, "amax"),
        x.masked_scatter(MASK, -x),
    ),
    "writes": written,
    "indexed writes": lambda x: (
        x.index_add(1, ROWS, x),
        x.index_fill(1, ROWS, 2),
        x.index_copy(1, ROWS[:2], x[:, 2:]),
        x[0].index_put((ROWS,), x[1], accumulate=True),
    ),
    "sources": lambda x: (
        x + torch.arange(6),
        torch.arange(2, 9, 3),
        torch.arange(0.5, end=3),
        torch.ones(2),
        torch.full((2,), 7),
        torch.eye(3),
        torch.linspace(0, 1, 4),
        torch.tensor([[1.5, 2]]),
        torch.empty(2),
        x.new_zeros(3),
        x.new_full((2,), 3),
        torch.ones_like(x),
        torch.full_like(x, 2),
    ),
    "statistics": lambda x: (
        x.var((1, 2), False, True),
        x.std(-1, correction=0),
        x.var(False),
        x.norm(1, 2),
        torch.linalg.vector_norm(x, 3, (1, 2)),
        torch.linalg.norm(x, dim=1, keepdim=True),
        x.sum(axis=1, keepdims=True),
        F.normalize(x, 1, -1),
    ),
    "orders": lambda x: (
        *x.topk(2),
        *x.topk(3, 1, largest=False, sorted=False),
        *ids(x).sort(descending=True),
        *x.max(1, keepdim=True),
        torch.bucketize(x, torch.arange(3.0)),
        x.histc(4, -1, 1),
        ids(x).ravel().bincount(),
    ),
    "products": lambda x: (
        torch.einsum("bcij,bcjk->bik", x, x),
        torch.einsum("...j,j", [x, MASK.float()]),
        torch.baddbmm(x[0], x[1], x[0], beta=2, alpha=3),
        torch.outer(x[0, 0, 0], x[1, 0, 0]),
        torch.tensordot(x, x, ([1, 3], [1, 2])),
        torch.cdist(x, x[:1], 1),
        torch.addmm(x[0, 0], x[0, 1], x[0, 2]),
    ),
    "computed weights": lambda x: (
        F.linear(x, x[0, 0], x[0, 0, 0]),
        F.conv2d(x, x[..., :3, :3]),
        F.layer_norm(x, (6,), x[0, 0, 0]),
    ),
    "images": lambda x: (
        F.pixel_unshuffle(x, 2),
        F.unfold(x, 3, padding=1, stride=2),
        F.grid_sample(x, x[..., :2], align_corners=False),
        F.grid_sample(x, x[..., :2], padding_mode="border", align_corners=True),
    ),
    "boxes": lambda x: (
        torchvision.ops.nms(boxes(x), x.ravel()[:12], 0.2),
        torchvision.ops.roi_align(x, [boxes(x)], 2, 0.9, 2, True),
        torchvision.ops.roi_align(x, [boxes(x)], (2, 3)),
    ),
}
FORMULAS |= {name: lambda x, name=name: getattr(x.clone(), name)() for name in UNARY.split()}
FORMULAS |= {f"F.{name}": getattr(F, name) for name in ACTIVATIONS.split()}
FORMULAS |= {
    f"{name}(y)": lambda x, name=name: getattr(torch, name)(x, x.flip(0)) for name in BINARY.split()
}
FORMULAS |= {
    f"{name}(dim)": lambda x, name=name: getattr(x, name)(dim=-2) for name in ALONG_AN_AXIS.split()
}
FORMULAS |= {f"fft.{name}": getattr(torch.fft, name) for name in FOURIER.split()}


class Formula(torch.nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.tables = formula, [ROWS, MASK]

    def forward(self, x):
        return self.formula(x)


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_a_function_is_described_as_it_computes(formula, tmp_path):
    trace = recorded(Formula(formula), tmp_path, X)
    assert opaque(trace) == []
    assert_reproduced(trace)


def test_a_function_that_is_not_described_keeps_its_arguments_by_name(tmp_path):
    def formula(x):
        return F.local_response_norm(x, 3, alpha=0.5), torch.kthvalue(x, 2, 1)

    first, second = recorded(Formula(formula), tmp_path, X).of_kind("opaque")
    assert first.op.settings.items() >= {"size": 3, "alpha": 0.5}.items()
    assert second.op.settings == {"type": "kthvalue", "k": 2, "dim": 1}


def test_a_describer_that_raises_leaves_its_op_opaque(tmp_path, monkeypatch):
    monkeypatch.setitem(DESCRIBERS, "tanh", lambda *_: {}["missing"])
    assert opaque(recorded(Formula(torch.tanh), tmp_path, X)) == ["tanh"]


def published(family, **config):
    """A tiny model of one of transformers' families, and its input."""
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **config))
    tokens = np.arange(3, 15).reshape(2, 6)
    inputs = {
        "swin": {"pixel_values": np.tile(X[:, :3], (1, 1, 4, 4))},
        "t5": {"input_ids": tokens, "decoder_input_ids": tokens},
        "whisper": {"input_features": X.reshape(2, 12, 12), "decoder_input_ids": tokens},
    }
    return model.eval(), inputs.get(
        family, {"input_ids": tokens, "attention_mask": tokens // 5 % 3 > 0}
    )


def detector(name):
    torch.manual_seed(0)
    small = {"min_size": 64, "max_size": 64, "rpn_post_nms_top_n_test": 8, "box_score_thresh": 0.0}
    small |= {"topk_candidates": 8, "score_thresh": 0.0, "weights_backbone": None, "num_classes": 3}
    model = torchvision.models.get_model(name, **small)
    return model.eval(), {"images": [np.abs(np.tile(X[0, :3], (1, 8, 10)))]}


TEXT = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
HEADS = {**TEXT, "num_attention_heads": 4, "num_key_value_heads": 2}
STACKS = ("encoder", "decoder")
WHISPER = {"d_model": 16, "num_mel_bins": 12, "max_source_positions": 6}
WHISPER |= {f"{stack}_{size}": 2 for stack in STACKS for size in ("layers", "attention_heads")}
MODELS = {
    "llama": lambda: published("llama", **HEADS),
    "mixtral": lambda: published("mixtral", **HEADS),
    "mixtral in a loop": lambda: published("mixtral", **HEADS, experts_implementation="eager"),
    "mamba": lambda: published("mamba", **TEXT),
    "whisper": lambda: published("whisper", **WHISPER),
    "t5": lambda: published("t5", vocab_size=20, d_model=16, d_kv=4, d_ff=24, num_layers=1),
    "swin": lambda: published(
        "swin",
        image_size=24,
        patch_size=2,
        embed_dim=8,
        depths=[2, 2],
        num_heads=[2, 2],
        window_size=3,
    ),
    "faster r-cnn": lambda: detector("fasterrcnn_mobilenet_v3_large_fpn"),
    "retinanet": lambda: detector("retinanet_resnet50_fpn"),
}


@pytest.mark.slow
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_all_that_a_published_model_runs_is_described(build, tmp_path):
    model, inputs = build()
    trace = recorded(model, tmp_path, **inputs)
    assert opaque(trace) == []
    assert_reproduced(trace, 1e-4)
    files = {call.line.file for call in trace.calls if call.op.kind not in ("input", "output")}
    assert all("/transformers/" in file or "/torchvision/" in file for file in files)
