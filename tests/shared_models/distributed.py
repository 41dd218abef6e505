"""Run by torchrun on two ranks: records one network under each kind of parallelism."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import paritylab


def network():
    torch.manual_seed(0)
    layers = nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 6), nn.LayerNorm(6), nn.Linear(6, 4)
    return nn.Sequential(*layers).eval()


def parallel(kind, mesh):
    model = network()
    if kind == "ddp":
        return model, nn.parallel.DistributedDataParallel(model)
    if kind == "tensor":
        return model, parallelize_module(
            model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()}
        )
    if kind == "flat":
        model[0] = FullyShardedDataParallel(model[0], device_id=torch.device("cpu"))
        return model, FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    fully_shard(model[0], mesh=mesh)
    return model, fully_shard(model, mesh=mesh)


def main(folder):
    dist.init_process_group("gloo")
    mesh, rank = init_device_mesh("cpu", (2,)), dist.get_rank()
    for kind in ("ddp", "sharded", "flat", "tensor"):
        inner, model = parallel(kind, mesh)
        x = torch.randn(3, 6, generator=torch.Generator().manual_seed(rank * (kind != "tensor")))
        paritylab.record(model, x, folder / f"{kind}.safetensors")
        y = model(x)  # it still runs, and trains
        torch.testing.assert_close(y + 0, network()(x))
        y.square().sum().backward()
        if rank == 1 and kind in ("ddp", "flat"):
            inner[3].eps = 0.1
        elif rank == 1:
            inner[2].weight.detach().to_local().mul_(1.5)
        paritylab.record(model, x, folder / f"{kind}-wrong.safetensors")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
