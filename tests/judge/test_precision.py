from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import paritylab
from shared_models.traces import IMAGE, found, hooked, net, saved


def tf32(x, carry=0x1000):
    return ((x.contiguous().view(torch.int32) + carry) & -0x2000).view(torch.float32)


ROUNDINGS = {
    "TF32": tf32,
    "TF32 truncated": lambda x: tf32(x, 0),
    "bfloat16": lambda x: x.bfloat16().float(),
}
LAYERS = {
    "all": lambda name: True,
    "norms": lambda name: "conv" not in name and "relu" not in name,
    "blocks": lambda name: name in ("stem", "blocks.0", "blocks.1", "fc"),
    "ends": lambda name: name in ("blocks", "fc"),
}


def coarse(model, rounding, spared=("stem", "blocks.0.conv2")):
    """As on a GPU, where only some of the convolutions get a coarse kernel."""
    for name, conv in model.named_modules():
        if isinstance(conv, nn.Conv2d) and name not in spared:
            conv.weight.data = rounding(conv.weight.data)
            conv.register_forward_pre_hook(lambda _, inputs: rounding(inputs[0]))
    return model


def against(model, tmp_path, layers="all"):
    return paritylab.diff(net(), saved(hooked(model, LAYERS[layers]), tmp_path / "x.safetensors"))


def precisions(report):
    return [(note.a, note.b) for note in report.notes if note.cause == "precision"]


@pytest.mark.parametrize("layers", LAYERS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_coarse_products_are_one_note(tmp_path, rounding, layers):
    report = against(coarse(net(), ROUNDINGS[rounding]), tmp_path, layers)
    assert report.verdict == "match"
    assert precisions(report) == [("float32", rounding.split()[0])]
    assert "3 of 5 convolutions" in report.notes[0].explanation


@pytest.mark.parametrize(("layers", "eps"), [("all", 1.2e-5), ("norms", 2e-5), ("blocks", 1e-3)])
def test_a_small_fault_is_proven_beside_tf32(tmp_path, layers, eps):
    report = against(coarse(net({"blocks.1.bn1": eps}), tf32), tmp_path, layers)
    assert found(report) == [("blocks.1.bn1", "norm-eps", True)]
    assert report.faults[0].b == pytest.approx(eps, rel=0.1)


@pytest.mark.slow
def test_a_fault_of_the_noises_size_is_still_seen_in_a_step_of_many_layers(tmp_path):
    report = against(coarse(net({"blocks.1.bn1": 1e-4}), tf32), tmp_path, "blocks")
    assert [fault.layer for fault in report.faults] == ["blocks.1"]


def test_a_fault_in_a_tf32_layer_is_proven(tmp_path):
    model = net()
    model.blocks[1].conv1.weight.data = model.blocks[1].conv1.weight.data.flip(2, 3)
    report = against(coarse(model, tf32), tmp_path)
    assert found(report) == [("blocks.1.conv1", "weight-layout", True)]


@pytest.mark.parametrize(("layers", "size"), [("all", 3e-4), ("norms", 3e-3)])
def test_other_noise_of_that_size_is_a_fault(tmp_path, layers, size):
    model = net()
    weight = model.blocks[1].conv2.weight.data
    weight *= 1 + size * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    report = against(model, tmp_path, layers)
    assert (report.verdict, precisions(report)) == ("diverged", [])


@pytest.mark.slow
def test_a_fault_that_shrinks_values_is_not_taken_for_truncation(tmp_path):
    model = coarse(net(), lambda x: x * (1 - 3.5e-4))
    assert against(model, tmp_path, "blocks").verdict == "diverged"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_that_were_saved_narrow_are_a_note_on_either_side(dtype):
    rounded = net().to(getattr(torch, dtype)).float()
    report = paritylab.diff(net(), rounded, IMAGE)
    assert (report.verdict, precisions(report)) == ("match", [("float32", f"{dtype} weights")])
    report = paritylab.diff(rounded, net(), IMAGE)
    assert (report.verdict, precisions(report)) == ("match", [(f"{dtype} weights", "float32")])


def test_tf32_on_the_side_that_is_run_again(monkeypatch):
    """The rounding is below what the adapter can see, as a GPU's is."""

    class Tf32Kernels(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.convolution.default:
                args = (tf32(args[0]), tf32(args[1]), *args[2:])
            return function(*args, **(kwargs or {}))

    reference = net()
    forward = reference.forward

    def on_gpu(image):
        with Tf32Kernels():
            return forward(image)

    monkeypatch.setattr(reference, "forward", on_gpu)
    report = paritylab.diff(reference, net(), IMAGE)
    assert (report.verdict, precisions(report)) == ("match", [("TF32", "float32")])
    report = paritylab.diff(reference, net({"blocks.0.bn2": 2e-5}), IMAGE)
    assert found(report) == [("blocks.0.bn2", "norm-eps", True)]


@pytest.mark.parametrize("layers", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_correct_half_precision_run_matches(tmp_path, dtype, layers):
    assert against(net().to(dtype), tmp_path, layers).verdict == "match"


@pytest.mark.parametrize(
    ("dtype", "eps", "layers"),
    [
        (torch.float16, 1e-4, "all"),
        (torch.bfloat16, 1e-3, "all"),
        (torch.bfloat16, 1e-2, "all"),
        (torch.bfloat16, 3e-3, "norms"),
    ],
)
def test_a_fault_as_small_as_half_precisions_rounding_is_proven(tmp_path, dtype, eps, layers):
    report = against(net({"blocks.1.bn1": eps}).to(dtype), tmp_path, layers)
    assert found(report) == [("blocks.1.bn1", "norm-eps", True)]
    assert report.faults[0].b == pytest.approx(eps, rel=0.1)


def test_a_kernel_that_rounds_after_every_operation_is_no_fault(tmp_path):
    def stepwise(norm, inputs, _):
        mean, var, weight, bias = (
            x[:, None, None] for x in (norm.running_mean, norm.running_var, norm.weight, norm.bias)
        )
        return (inputs[0] - mean) / (var + norm.eps).sqrt() * weight + bias

    model = net().bfloat16()
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.register_forward_hook(stepwise)
    assert against(model, tmp_path).verdict == "match"


H100 = Path(__file__).parents[3] / "shared" / "gpu-dumps"
needs_h100 = pytest.mark.skipif(not H100.is_dir(), reason="no H100 dumps beside the checkout")


def against_resnet18(dump):
    return paritylab.diff("torch", dump, model="resnet18", weights="hf:timm/resnet18.tv_in1k")


@pytest.mark.slow
@needs_h100
@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("float32-correct", []),
        ("bfloat16-correct", []),
        ("float32-eps", [("layer4.0.bn1", "norm-eps", True, 1e-3)]),
        ("bfloat16-padding", [("layer3.0.conv1", "padding", True, ((0, 1), (0, 1)))]),
    ],
)
def test_dumps_from_an_h100(name, faults):
    report = against_resnet18(H100 / f"h100-{name}.safetensors")
    assert [(f.layer, f.cause, f.confirmed, f.b) for f in report.faults] == faults
    assert report.verdict == ("diverged" if faults else "match")
    if name.startswith("float32"):
        assert precisions(report) == [("float32", "TF32")]
        assert "17 of 20 convolutions" in report.notes[0].explanation


@pytest.mark.slow
@needs_h100
@pytest.mark.parametrize(
    ("name", "faults"), [("correct", []), ("eps", [("layer4.0.bn1", "norm-eps", True)])]
)
def test_only_the_blocks_of_a_dump_from_an_h100(tmp_path, name, faults):
    tensors = load_file(H100 / f"h100-float32-{name}.safetensors")
    blocks = {key: x for key, x in tensors.items() if key.count(".") < 2}
    assert found(against_resnet18(saved(blocks, tmp_path / "blocks.safetensors"))) == faults
