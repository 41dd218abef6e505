"""An adapter's ResNet has an injected mistake exactly as described, or refuses it."""

from dataclasses import replace

import numpy as np
import pytest

from paritylab.core.errors import ParityError
from paritylab.registry import adapters
from paritylab_adapters.numpy.resnet import forward
from paritylab_adapters.resnet.blueprint import describe
from paritylab_adapters.resnet.injections import inject
from shared_models.adapters import normal, record

BUILT = [
    *(
        "padding@conv1=2,0",
        "padding@maxpool",
        "pad-value@layer1.0.conv1=edge",
        "pad-value@maxpool=9",
    ),
    *(
        "stride@conv1=3",
        "dilation@layer1.0.conv2",
        "norm-eps@bn1=0.5",
        "bias@conv1",
        "bias@layer1.0.bn1",
    ),
]
REFUSED = [
    "ceil-mode@maxpool",
    "train-mode@bn1",
    "activation@relu",
    "scale@conv1",
    "norm-formula@bn1",
]


@pytest.fixture(scope="module")
def stem():
    """The first layers of a ResNet."""

    def filled(layer):
        found = {
            role: normal(*w.shape) / 8 + (role == "var") for role, w in layer.op.weights.items()
        }
        return replace(layer, op=layer.op.with_weights(**found))

    whole = describe("resnet18")
    return replace(whole, parts=whole.parts[:5]).map(filled)


@pytest.mark.parametrize("framework", [pytest.param("flax", marks=pytest.mark.slow), "mlx", "onnx"])
def test_mistakes_are_built_as_described(framework, stem, tmp_path):
    blueprint, image = inject(stem, BUILT), normal(1, 3, 30, 30)
    order = (0, 1, 2, 3) if framework == "onnx" else (0, 2, 3, 1)
    side = adapters()[framework].part("resnet").build(blueprint)
    found = record(side, tmp_path, image.transpose(order)).load("<output>")
    np.testing.assert_allclose(found, forward(blueprint, image).transpose(order), 1e-3, 1e-3)


@pytest.mark.parametrize("framework", ["flax", "mlx", "onnx"])
@pytest.mark.parametrize("injection", REFUSED)
def test_other_mistakes_are_refused(framework, injection, stem):
    with pytest.raises(ParityError, match="cannot be built with that fault"):
        adapters()[framework].part("resnet").build(inject(stem, [injection]))
