"""How the engine's own costs grow."""

import copy
import statistics
from functools import partial

import numpy as np

import paritylab
from benchmarks.speed.measuring import PARITYLAB, Result, run, seconds
from benchmarks.speed.models import chain, resnet
from paritylab.align.pairing import align
from paritylab.graph import Call, Op, Trace, Value

MOVED_STRIDE = "stride@layer3.0.conv1"  # two faults: it leaves one layer for another
ONE_OF_EACH = (
    *("padding@layer2.0.conv2", "pad-value@layer1.0.conv2", "ceil-mode@maxpool"),
    *("dilation@layer2.1.conv2", "norm-eps@layer1.0.bn3"),
    *("norm-formula@layer1.1.bn1", "train-mode@layer2.0.bn3", "activation@layer1.0.relu#3"),
    *("weight-layout@layer4.0.conv2", "weight-order@layer1.2.bn3", "weights-differ@layer3.1.conv2"),
    *("bias@layer2.2.conv1", "preprocessing@input", "residual@layer1.1"),
    *("missing-layer@layer2.3.bn2", "scale@layer3.2.conv3"),
)


def images(batch=1, channels=3, size=224):
    return np.random.default_rng(0).standard_normal((batch, channels, size, size), np.float32)


def numpy_forward(_):
    import torch

    from paritylab_adapters.numpy.resnet import forward

    model, x = resnet("torch", "resnet50").model, images()
    blueprint = resnet_blueprint(model)
    ours = seconds(lambda: forward(blueprint, x), 5)
    with torch.no_grad():
        theirs = seconds(lambda: model(torch.from_numpy(x)), 5)
    yield Result(
        "NumPy ResNet-50 forward, over torch's",
        f"{ours:.3f} s against {theirs:.3f} s",
        ours / theirs,
        3,
    )


def resnet_blueprint(model):
    from paritylab_adapters.resnet.blueprint import describe

    return describe("resnet50", 1000, {key: t.numpy() for key, t in model.state_dict().items()})


def scaling(_):
    def cost(depth, batch):
        a, b, x = chain(depth), chain(depth), images(batch, 16, 64)
        return seconds(lambda: paritylab.diff(a, b, x), 2)

    base = cost(20, 2)
    for work, larger in (("layers", cost(200, 2)), ("batch", cost(20, 20))):
        yield Result(
            f"ten times the {work}", f"{larger:.2f} s against {base:.2f} s", larger / base, 11
        )
    sides = (f"benchmarks.speed.models:{name}" for name in ("shallow", "deep"))
    few, many = (
        run(*PARITYLAB, "diff", "--a", s, "--b", s, "--shape", "8,16,128,128") for s in sides
    )
    yield Result(
        "memory at ten times the depth (2.5 GB of activations a side)",
        f"{many} against {few}",
        many.gigabytes / few.gigabytes,
        1.1,
    )


def alignment(_):
    def trace(prefix):
        """Residual blocks in which neither names nor weights say anything."""
        calls = [Call("input", "input", Op("input", {"name": ""}), (), ("input",))]
        dense, relu = (
            Op("dense", {}, {"weight": np.zeros((4, 4))}),
            Op("activation", {"function": "relu"}),
        )
        for _ in range(1250):
            skip = calls[-1].outputs
            for op in (dense, relu, dense, Op("arithmetic", {"function": "add"})):
                name = f"{prefix}{len(calls)}"
                inputs = calls[-1].outputs + (skip if op.kind == "arithmetic" else ())
                calls.append(Call(name, name, op, inputs, (name,)))
        return Trace("numpy", tuple(calls), {call.name: Value((1, 4), "float32") for call in calls})

    a, b = trace("a"), trace("b")
    assert all(x.index == y.index for x, (y, _) in align(a, b).pairs.items())
    taken = seconds(lambda: align(a, b), 1)
    yield Result("aligning 5,000 layers, in seconds", f"{len(align(a, b).pairs):,} pairs", taken, 2)


def diagnosis(_):
    a, x = resnet("torch", "resnet50"), images()

    def cost(*injections):
        b = resnet("keras", "resnet50", *injections)
        return seconds(lambda: paritylab.diff(a, b, x), 3)

    plain = cost()
    added = {fault: cost(fault) - plain for fault in ONE_OF_EACH}
    added[MOVED_STRIDE] = (cost(MOVED_STRIDE) - plain) / 2
    slowest = max(added, key=added.get)
    yield Result(
        f"seconds that one fault adds to ResNet-50, for the slowest of {len(added)} causes",
        f"{slowest}; the median is {statistics.median(added.values()):.2f} s, on {plain:.2f} s",
        added[slowest],
        0.5,
    )
    faulty = cost("norm-eps@*=1e-3")
    work = "seconds that eps in all 53 norms adds to ResNet-50"
    yield Result(work, f"{faulty:.2f} s against {plain:.2f} s", faulty - plain, 2)


def training(_):
    import tensorflow as tf
    import torch

    a, b, x = resnet("torch").model, resnet("keras").model, images(8)
    inference = seconds(lambda: paritylab.diff(a, b, x), 1)
    ours = seconds(lambda: paritylab.diff(a, b, x, train=True), 1)

    def both_steps():
        a.train()(torch.from_numpy(x)).sum().backward()
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(b(x.transpose(0, 2, 3, 1), training=True))
        tape.gradient(total, b.trainable_variables)

    allowed = inference + 3 * seconds(both_steps, 1)
    work = "training ResNet-18 at batch 8, over an inference diff and three steps of each side"
    yield Result(work, f"{ours:.1f} s against {allowed:.1f} s", ours / allowed, 1)


def diagnosis_in_dumps(folder):
    """Nothing of B can be read, so each cause has to guess."""
    import torch

    a, x = resnet("torch", "resnet50").model, images()

    def cost(depth, change):
        b, saved = copy.deepcopy(a), {}
        with torch.no_grad():
            change(b)
            for name, module in b.named_modules():
                is_leaf = not list(module.children()) and "relu" not in name
                if (is_leaf and (depth > 1 or "." not in name)) or name.count(".") == depth == 1:
                    module.register_forward_hook(partial(keep, saved, name))
            b(torch.from_numpy(x))
        np.savez(dump := folder / "b.npz", **saved)
        return seconds(lambda: paritylab.diff(a, dump, x), 2)

    def keep(saved, name, module, inputs, output):
        saved[name] = output.numpy().copy()

    def other_weights(b):
        weight = b.layer1[0].conv2.weight
        weight *= 1 + 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))

    changes = {
        "eps": lambda b: setattr(b.layer1[1].bn2, "eps", 1e-3),
        "padding": lambda b: setattr(b.layer2[1].conv2, "padding_mode", "reflect"),
        "other weights": other_weights,
        "no known cause": lambda b: b.layer3[1].bn2.register_forward_hook(lambda *io: io[2].sin()),
    }
    for depth, what in ((2, "every layer"), (1, "each block")):
        plain = cost(depth, lambda b: None)
        added = (f"{name} {cost(depth, change) - plain:.1f} s" for name, change in changes.items())
        yield Result(f"what a fault adds to ResNet-50 against a dump of {what}", ", ".join(added))
