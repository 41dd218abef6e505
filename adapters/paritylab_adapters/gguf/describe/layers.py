"""The steps that read the file's weights."""

from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Op
from paritylab.ops.quantisation import Grid, Quantisation
from paritylab_adapters.gguf.describe.tensor import with_operand
from paritylab_adapters.gguf.recorder import Recorder, Value
from paritylab_adapters.gguf.steps import Step
from paritylab_adapters.graph_files import as_written


def values(run: Recorder, step: Step) -> dict[str, Array]:
    return {role: run.weights[name].values() for role, name in step.weights.items()}


def embedding(run: Recorder, step: Step) -> Value:
    ids = run.read(step.first.sources[1], 1)
    return run.kernel(step, "embedding", lambda: _quantised(run, step, "embedding"), [ids])


def dense(run: Recorder, step: Step) -> Value | None:
    matrix, x = step.first.sources
    if len(matrix.sizes) > 2:
        return None
    head = run.weights[matrix.name].permuted_head
    return run.kernel(
        step, "dense", lambda: _quantised(run, step, "dense"), [run.read(x)], head=head
    )


def experts(run: Recorder, step: Step) -> Value:
    matrices, x, chosen = step.first.sources
    weight = run.weights[matrices.name]

    def describe() -> Op:
        op = Op("gathered_matmul", {}, {"1": weight.values().swapaxes(1, 2)})
        if weight.type == "F32":
            return op
        grids = {"1": _transposed(grid)} if (grid := weight.grid()) else {}
        return replace(weight.rounding(), grids=grids, kernel="MUL_MAT_ID").on(op)

    inputs = [run.reshape(run.read(x), (*x.shape[1:3], 1, x.shape[3]), "rows"), run.read(chosen, 2)]
    tokens, count, width = step.last.shape[1:]
    result = run.kernel(step, "experts", describe, inputs, (tokens, count, 1, width))
    return run.reshape(result, (tokens, count, width))


def norm(run: Recorder, step: Step) -> Value:
    x, (eps,) = run.read(step.first.sources[0]), step.first.unpack("f")
    form = "rms" if step.first.op == "RMS_NORM" else "layer"
    settings = {"form": form, "axes": (len(x.shape),), "eps": as_written(eps)}
    return run.elementwise(step, "norm", Op("norm", settings, values(run, step)), x)


def arithmetic(run: Recorder, step: Step) -> Value | None:
    x, weight = step.first.sources
    if not weight.broadcasts_to(x):
        return None
    name = step.first.op.lower()
    return run.elementwise(step, name, with_operand(name, values(run, step)["weight"]), run.read(x))


def _quantised(run: Recorder, step: Step, kind: str) -> Op:
    op, weight = Op(kind, {}, values(run, step)), run.weights[step.weights["weight"]]
    if weight.type == "F32":
        return op
    how = weight.rounding() if kind == "dense" else Quantisation(kernel="GET_ROWS")
    return replace(how, grids={"weight": grid} if (grid := weight.grid()) else {}).on(op)


def _transposed(grid: Grid) -> Grid:
    offset = None if grid.offset is None else np.swapaxes(grid.offset, 1, 2)
    return replace(grid, scale=np.swapaxes(grid.scale, 1, 2), offset=offset)
