"""A dump of every tensor, with no names, as `paritylab_candle::run_all` writes."""

import numpy as np
import pytest
import torch
from torch import nn

import paritylab

X = np.random.default_rng(0).standard_normal((16, 8), np.float32)
BLOCKS = 10


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.norm, self.relu = nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU()

    def forward(self, x):
        return self.relu(x + self.norm(self.dense(x)))


@pytest.mark.parametrize("mistake", [None, "activation", "norm-eps"])
@torch.no_grad()
def test_one_mistake_in_every_block_is_found_in_each(tmp_path, mistake):
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(BLOCKS)), nn.Linear(8, 4))
    tensors, eps = [x := torch.tensor(X)], 1e-2 if mistake == "norm-eps" else 1e-5
    for block in model[:-1]:
        tensors += [y := block.dense(x), y := y - y.mean(1, keepdim=True)]
        tensors += [y := nn.functional.layer_norm(y, [8], eps=eps), x := x + y]
        if mistake != "activation":
            tensors.append(x := x.relu())
    named = {f"unnamed#{at}": each for at, each in enumerate(tensors[1:], 2)}
    np.savez(tmp_path / "dump.npz", input=X, **named, output=model[-1](x))
    report = paritylab.diff(model, tmp_path / "dump.npz")
    found = [(fault.cause, fault.confirmed) for fault in report.faults]
    assert found == [(mistake, True)] * BLOCKS * bool(mistake)
    assert (report.reasons, report.unmatched) == ((), {"a": (), "b": ()})
