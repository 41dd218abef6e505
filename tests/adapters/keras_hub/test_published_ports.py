"""keras-hub's ports, written by other people. It needs Keras 3.15 on PYTHONPATH."""

import keras_hub
import pytest
from PIL import Image
from skimage import data

import paritylab

pytestmark = pytest.mark.slow


def assert_matches(report):
    assert (report.verdict, report.faults, report.reasons) == ("match", (), ())
    assert report.coverage.weighted_compared >= 0.9 * report.coverage.weighted > 20


def test_distilbert_matches_on_a_padded_batch():
    name = "distilbert/distilbert-base-uncased"
    port = keras_hub.models.DistilBertBackbone.from_preset(f"hf://{name}")
    assert_matches(paritylab.diff(f"hf:{name}", port, text=["The cat sat on the mat.", "Hello"]))


def test_resnet18_matches_timm(tmp_path):
    Image.fromarray(data.chelsea()).save(photo := tmp_path / "cat.png")
    name = "resnet18.a1_in1k"
    port = keras_hub.models.ImageClassifier.from_preset(f"hf://timm/{name}", preprocessor=None)
    assert_matches(paritylab.diff(f"timm:{name}", port, photo))
