import itertools

import keras
import numpy as np
import pytest
import skimage.data
import timm
import transformers
from PIL import Image
from torch.fx.experimental.optimization import fuse

import paritylab
from paritylab.api.modes import compare
from paritylab.inputs.options import Options
from paritylab.pipeline.recording import hosting
from paritylab.pipeline.resolving import parse_side
from paritylab.sides.base import Setup
from paritylab.sides.specs import Live
from paritylab_adapters.resnet import MODELS
from shared_models.plain import assert_matches, causes, noise, pairs

SMALL = (2, 3, 45, 64)
A1 = "hf:timm/resnet50.a1_in1k"


def reports(setup, names=("torch", "keras", "numpy"), pairings=itertools.combinations, **options):
    """Each side is built once, and compared with the others."""
    specs = [parse_side(name, setup) for name in names]
    with hosting(*specs[:1]) as (host,):
        sides = [Live(spec.load(host.folder)) for spec in specs]
        for a, b in pairings(sides, 2):
            with hosting(a, b) as hosts:
                yield compare(*hosts, Options(setup, **options))


def test_resnet18_matches_in_every_pairing_and_direction():
    for report in reports(Setup("resnet18", classes=7), pairings=itertools.permutations):
        assert_matches(report)
        assert report.coverage.compared == report.coverage.layers == 69
        assert {"layer1.0.relu", "layer1.0.relu#2", "layer1.0.add", "flatten"} <= set(pairs(report))


def test_without_the_final_layer_and_in_float64():
    for report in reports(
        Setup("resnet18", classes=0), ("numpy", "torch"), inputs=noise(*SMALL).astype(np.float64)
    ):
        assert_matches(report)
        assert report.layers[-1].shape == (2, 512) and report.layers[1].dtype == "float64"


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS[1:])
def test_the_deeper_resnets_match_in_every_pairing(model):
    for report in reports(Setup(model), ("torch", "numpy", "keras"), shape=SMALL):
        assert_matches(report)
        assert report.coverage.compared == report.coverage.layers


@pytest.fixture
def cat(tmp_path):
    Image.fromarray(skimage.data.chelsea()).save(path := tmp_path / "cat.png")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("preprocess", ["imagenet", "raw"])
@pytest.mark.parametrize(("model", "weights"), [("resnet18", "imagenet"), ("resnet50", A1)])
def test_pretrained_weights_match_on_a_photograph(cat, model, weights, preprocess):
    for report in reports(Setup(model, weights), inputs=cat, preprocess=preprocess):
        assert_matches(report)
        if preprocess == "imagenet":
            assert all(
                "cat" in top[0][0] or "tabby" in top[0][0] for top in report.predictions.values()
            )
            assert len(report.predictions) == 2


@pytest.mark.slow
def test_an_eps_below_the_accumulated_noise_is_found_under_random_names(cat):
    spec = parse_side("keras", Setup("resnet50", A1, injections=("norm-eps@layer3.1.bn2=1e-3",)))
    with hosting(spec) as (host,):
        port = spec.load(host.folder).model
    rng = np.random.default_rng(0)
    names = {layer.name: f"n{rng.integers(1 << 40):x}" for layer in port.layers}
    for layer in port.layers:
        layer.name = names[layer.name]
    report = paritylab.diff(
        "torch", keras.Model(port.input, port.output), cat, model="resnet50", weights=A1
    )
    assert causes(report) == [("layer3.1.bn2", "norm-eps")] and len(report.faults) == 1
    weighted = [row for row in report.layers if row.kind in ("conv", "norm", "dense")]
    assert len(weighted) == 107 and all(row.layer_b == names[row.layer] for row in weighted)


@pytest.mark.slow
def test_timm_against_transformers(cat):
    port = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    report = paritylab.diff("timm:resnet50.a1_in1k", port, cat)
    assert_matches(report)
    assert report.coverage.weighted_compared == 107


@pytest.mark.slow
def test_a_folded_resnet_matches_and_a_fault_in_it_is_located(cat):
    original = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    folded = fuse(original)
    assert_matches(paritylab.diff(original, folded, cat))
    folded.get_submodule("layer2.0.conv2").bias.data += 0.01
    assert [fault.layer for fault in paritylab.diff(original, folded, cat).faults] == [
        "layer2.0.conv2"
    ]
