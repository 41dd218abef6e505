import linecache
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image
from safetensors.numpy import load_file, save_file

import paritylab
from paritylab.graph import Op
from paritylab.ops import evaluate
from paritylab.report.grouping import grouped
from paritylab.sides.base import Setup
from paritylab_adapters.candle.fixes import fix

MANIFEST = Path(__file__).parents[2] / "examples" / "candle-resnet" / "Cargo.toml"
RUN = ["cargo", "run", "--release", "--quiet", "--manifest-path", str(MANIFEST), "--"]
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 64, 64), np.float32)


def against_candle(model, *arguments, image=IMAGE, **options):
    side = f"exec:{shlex.join([*RUN, *arguments])}"
    return paritylab.diff("torch", side, image, model=model, **options)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [18, 34, 50, 101, 152])
def test_every_layer_and_block_of_each_resnet_matches(depth):
    report = against_candle(f"resnet{depth}")
    assert (report.verdict, report.unmatched) == ("match", {"a": (), "b": ()})
    compared = {row.layer: row.layer_b for row in report.layers}
    for name in ("maxpool", "layer2.0.downsample.1", "layer3.1.relu#2", "layer3.1", "layer4"):
        assert compared[name] == name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "layer", "cause", "advice"),
    [
        ("eps", "layer2.0.bn1", "norm-eps", "BatchNormConfig { eps: 1e-5"),
        ("pool-padding", "maxpool", "padding", "pad_with_same(2, 1, 1)"),
        ("train-mode", "layer1.0.bn2", "train-mode", "apply_t(&norm, false)"),
        ("no-skip", "layer3.1.add", "residual", ""),
    ],
)
def test_each_usual_mistake_is_located_and_confirmed(mistake, layer, cause, advice):
    (fault,) = against_candle("resnet18", "--mistake", mistake).faults
    assert (fault.layer, fault.cause, fault.confirmed) == (layer, cause, True)
    assert advice in fault.fix
    assert ".record(" in linecache.getline(*fault.source)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "layer", "cause"),
    [
        ("none", "", ""),
        ("eps", "layer1.0.bn1", "norm-eps"),
        ("no-relu", "layer1.0.relu#2", "activation"),
    ],
)
def test_a_model_with_no_records_is_compared_layer_by_layer(mistake, layer, cause):
    side = f"exec:{shlex.join([*RUN[:-1], '--example', 'unedited', '--', mistake])}"
    report = paritylab.diff("torch", side, IMAGE[..., :32, :32], model="resnet18")
    assert report.coverage.compared == report.coverage.layers >= 68
    assert (report.reasons, report.unmatched) == ((), {"a": (), "b": ()})
    found = [
        (each.first.layer, each.first.cause, len(each.findings)) for each in grouped(report.faults)
    ]
    assert found == [(layer, cause, 8)] * bool(cause)


@pytest.mark.slow
def test_pretrained_weights_match_on_a_photograph_and_name_the_same_class(tmp_path):
    from huggingface_hub import hf_hub_download

    Image.fromarray(skimage.data.chelsea()).save(photograph := tmp_path / "cat.png")
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    report = against_candle("resnet18", image=photograph, weights=weights)
    assert report.verdict == "match"
    assert "cat" in report.predictions["b"][0][0] or "tabby" in report.predictions["b"][0][0]

    trace = tmp_path / "cat.safetensors"
    paritylab.record("torch", photograph, trace, setup=Setup("resnet18", weights))
    alone = [*RUN, "--model", "resnet18", "--weights", weights, "--input", str(trace)]
    printed = subprocess.run(alone, capture_output=True, text=True, check=True).stdout
    chances = [float(each) / 100 for each in re.findall(r"([\d.]+)%", printed)]
    assert chances == pytest.approx([chance for _, chance in report.predictions["a"]], abs=1e-4)


def test_uneven_padding_is_worded_as_a_step_of_its_own():
    settings = {"padding": ((0, 1), (0, 1)), "stride": (2, 2), "dilation": (1, 1)}
    assert fix("padding", Op("conv", settings), Op("conv")) == (
        "x.pad_with_zeros(2, 0, 1)?.pad_with_zeros(3, 0, 1)?, then "
        "Conv2dConfig { padding: 0, stride: 2, dilation: 1, ..Default::default() }"
    )


PROGRAM = """
use candle_core::{safetensors, DType, Device, Result};
use candle_nn::*;

fn main() -> Result<()> {
    let data = safetensors::load("given.safetensors", &Device::Cpu)?;
    let (x, size, channels) = (data["x"].clone(), 4, 4);
    let root = VarBuilder::from_tensors(data, DType::F32, &Device::Cpu);
    let mut results = std::collections::HashMap::new();
    CASES
    safetensors::save(&results, "results.safetensors")
}
"""


def fixed_ops():
    """Each cause and op, with the Rust that uses its fix."""
    rng = np.random.default_rng(0)
    w, b, mean, var = rng.uniform(0.5, 2, (4, 4)).astype(np.float32)
    for function in ("gelu", "gelu_quick", "gelu_tanh", "relu", "relu6", "sigmoid", "silu", "tanh"):
        yield "activation", Op("activation", {"function": function}), "FIX"
    yield "activation", Op("activation", {"function": "elu", "alpha": 2}), "FIX"
    yield "activation", Op("activation", {"function": "leaky_relu", "slope": 0.2}), "FIX"
    for weights in ({"weight": w, "bias": b}, {}):
        settings = {"form": "batch", "axes": (1,), "eps": 1, "running": True, "momentum": 0.01}
        op = Op("norm", settings, {**weights, "mean": mean, "var": var})
        yield "norm-eps", op, "x.apply_t(&batch_norm(4, FIX, vb)?, false)?"
        if weights:
            yield "train-mode", op, "{ let norm = batch_norm(4, 1., vb)?; FIX }"
    last = {"axes": (3,), "eps": 0.5}
    for weights in ({"weight": w, "bias": b}, {"weight": w}):
        op = Op("norm", {"form": "layer", **last}, weights)
        yield "norm-eps", op, "x.apply(&layer_norm(4, FIX, vb)?)?"
    yield "norm-eps", Op("norm", {"form": "rms", **last}, {"weight": w}), "x.apply(&FIX)?"
    settings = {"form": "group", "axes": (1,), "eps": 0.5, "groups": 2}
    yield "norm-eps", Op("norm", settings, {"weight": w, "bias": b}), "x.apply(&FIX)?"
    window = {"stride": (2, 2), "dilation": (1, 1)}
    kernel = rng.standard_normal((4, 2, 3, 3), np.float32)
    for padding in (((1, 1), (1, 1)), ((0, 1), (0, 1))):
        op = Op("conv", {**window, "padding": padding, "groups": 2}, {"weight": kernel})
        yield "padding", op, "BEFORE.apply(&conv2d_no_bias(4, 4, 3, FIX, vb)?)?"
        for fill in (None, 0):
            pool = {"function": "max", "window": (3, 3), "padding": padding, "pad_value": fill}
            yield "padding", Op("pool", {**window, **pool}), "FIX"


@pytest.mark.slow
def test_each_form_of_fix_compiles_and_computes_what_the_reference_does(tmp_path):
    x = 4 * np.random.default_rng(1).standard_normal((2, 4, 6, 4), np.float32)
    cases, given, lines = list(fixed_ops()), {"x": x}, []
    for index, (cause, op, use) in enumerate(cases):
        before, _, code = fix(cause, op, Op("opaque")).rpartition(", then ")
        code = use.replace("FIX", code).replace("BEFORE", before or "x")
        lines.append(f'let vb = root.pp({index}); results.insert("{index}", {code});')
        for role, weight in op.weights.items():
            given[f"{index}.{'running_' * (role in ('mean', 'var'))}{role}"] = weight
    save_file(given, tmp_path / "given.safetensors")
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.rs").write_text(PROGRAM.replace("CASES", "\n".join(lines)))
    # With the example's locked dependencies and profile, its build of Candle is used again.
    subprocess.run(["cargo", "build", *RUN[2:-1]], check=True)
    shutil.copy(MANIFEST.with_suffix(".lock"), tmp_path)
    manifest = MANIFEST.read_text().replace("../..", MANIFEST.parents[2].as_posix())
    (tmp_path / "Cargo.toml").write_text(manifest.replace("candle-resnet", "candle-fixes"))
    target = os.environ.get("CARGO_TARGET_DIR", MANIFEST.parent / "target")
    command = [*RUN[:4], "--target-dir", target]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    results = load_file(tmp_path / "results.safetensors")
    for index, (_, op, _) in enumerate(cases):
        expected = evaluate(op, [x])[0]
        np.testing.assert_allclose(results[str(index)], expected, 1e-4, 1e-5, err_msg=lines[index])
