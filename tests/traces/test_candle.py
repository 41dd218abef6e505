import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

import paritylab
from paritylab.graph import Op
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
