"""Each description of one of MLX's functions, against what MLX itself computes."""

from dataclasses import replace

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from mlx_lm.models.switch_layers import SwitchGLU

from paritylab.ops import computable
from paritylab.ops.quantisation import Quantisation, is_quantised, unquantised
from paritylab.ops.quantisers import nearest
from paritylab.ops.statistics import is_sorted_rightly
from paritylab_adapters.mlx.side import MlxSide
from shared_models.adapters import assert_ops_reproduce, normal, record

X = normal(2, 3, 4, 8)
PICKS = mx.array([2, 0, 2])
TABLE = mx.array(normal(4, 8, 5))
EXPERTS = SwitchGLU(8, 4, 8, bias=True)


def written(x):
    y = mx.zeros((2, 3, 6, 8))
    y[..., 1:5, :] = x
    y[0, PICKS[:2]] += 1
    return y


def rope(x, dims=8, traditional=False, base=100.0, scale=1.0, offset=0, **more):
    return mx.fast.rope(
        x, dims, traditional=traditional, base=base, scale=scale, offset=offset, **more
    )


FUNCTIONS = {
    "rope": rope,
    "partial rope": lambda x: rope(x, 4, True, scale=0.5, offset=3),
    "rope by table": lambda x: rope(x, base=None, freqs=mx.arange(1.0, 5), offset=PICKS[:2]),
    "attention": lambda x: mx.fast.scaled_dot_product_attention(x, x, x, scale=1, sinks=None),
    "gather_mm": lambda x: mx.gather_mm(x, TABLE, rhs_indices=mx.argmax(x[..., 0], -1)),
    "where": lambda x: mx.where((x > 0) & ~(x >= 1) | (x == 2), x, -1e9),
    "routing": lambda x: mx.take_along_axis(x, mx.argpartition(-x, 1, axis=-1)[..., :2], axis=-1),
    "put_along_axis": lambda x: mx.put_along_axis(x, mx.argsort(x)[..., :2], mx.array(0.0), -1),
    "topk": lambda x: mx.topk(x, 3, axis=-2) + mx.sort(x, 2)[:, :, 1:],
    "cumulative": lambda x: x.cumsum(1) + mx.cumprod(x, -1, reverse=True, inclusive=False),
    "logcumsumexp": lambda x: mx.logcumsumexp(x, 2) - mx.logsumexp(x, -1, keepdims=True),
    "einsum": lambda x: mx.einsum("bhqd,qde->bhe", x, TABLE),
    "inner": lambda x: mx.addmm(x[0, 0, :, :4], mx.inner(x, x[0, 0]), x[1, 1, :, :4], 2, 3),
    "statistics": lambda x: x.var(-1, True, 1) + mx.std(x, axis=(1, 2), keepdims=True),
    "norm": lambda x: mx.linalg.norm(x, axis=-1) * (x > 0).any(-1) + mx.prod(x, 3),
    "stack": lambda x: mx.stack([mx.repeat(x, 2, axis=1), mx.tile(x, (2, 1, 1))], -1),
    "broadcast": lambda x: mx.broadcast_to(x[:, :1], (2, 5, 4, 8)),
    "moves": lambda x: mx.tril(mx.roll(mx.flip(x, 1), 2, -1), 1) + mx.roll(x, (1, 2), (0, 2)),
    "index": lambda x: x[:, PICKS] + mx.take(x, PICKS, 1),
    "integers": lambda x: (mx.abs(x * 9).astype(mx.int32) // 2 % 3 << 1).astype(mx.float32),
    "elementwise": lambda x: mx.logaddexp(mx.expm1(x), mx.log1p(x * x)) + mx.floor(x) * mx.sign(x),
    "clip": lambda x: mx.clip(x, -mx.abs(TABLE[..., 0]), None),
    "activations": lambda x: nn.glu(nn.log_sigmoid(nn.relu2(x)), -1),
    "fft": lambda x: mx.fft.irfft(mx.fft.rfft(x) * 2) + mx.fft.fft(x, axis=1).real,
    "conv_general": lambda x: mx.conv_general(x, TABLE.mT[:, :2, None], 2, ([1, 0], [0, 1])),
    "written in place": written,
    "at": lambda x: x.at[:, PICKS].add(x).at[0].maximum(0.5),
    "experts": lambda x: EXPERTS(x, mx.argsort(x)[..., :3]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_described_as_it_computes(name, tmp_path):
    trace = record(MlxSide(FUNCTIONS[name]), tmp_path, X)
    assert [c.name for c in trace.calls if c.inputs and not computable(c.op)] == []
    for call in trace.of_kind("sort"):  # which has several right answers
        results = list(map(trace.load, call.outputs))
        assert is_sorted_rightly(trace.load(call.inputs[0]), results, **call.op.settings)
    assert_ops_reproduce(replace(trace, calls=[c for c in trace.calls if c.op.kind != "sort"]))


class Quantised(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(10, 64), nn.Linear(64, 64)
        self.experts = SwitchGLU(64, 64, 3)

    def __call__(self, ids):
        return self.table.as_linear(
            self.experts(self.linear(self.table(ids).astype(mx.float32)), ids[..., None] % 3)
        )


@pytest.mark.parametrize(
    ("mode", "bits", "group"),
    [("affine", 4, 64), ("affine", 3, 32), ("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)],
)
def test_a_quantised_layer_is_its_float_op_with_weights_on_their_grid(mode, bits, group, tmp_path):
    model = Quantised()
    nn.quantize(model, group, bits, mode=mode)
    model.set_dtype(mx.float32)
    trace = record(lambda ids: model(ids), tmp_path, np.array([[1, 5, 9]]))
    ops = [call.op for call in trace.calls if is_quantised(call.op)]
    assert [op.kind for op in ops] == ["embedding", "dense", *["gathered_matmul"] * 3, "dense"]
    assert_ops_reproduce(
        replace(trace, calls=[replace(c, op=unquantised(c.op)) for c in trace.calls])
    )
    for op in ops:
        ((role, grid),) = Quantisation.of(op).grids.items()
        weight = np.asarray(op.weights[role])
        offset = 0 if grid.offset is None else grid.spread(grid.offset, weight.shape)
        codes = nearest((weight - offset) / grid.spread(grid.scale, weight.shape), grid.codes)
        np.testing.assert_allclose(grid.dequantise(codes), weight, atol=1e-6)
