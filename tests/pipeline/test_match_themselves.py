"""Real architectures match themselves in another memory format and in other precisions.

Four run by default. PARITYLAB_ALL_ARCHITECTURES=1 runs all twenty.
"""

import copy
import os

import pytest
import timm
import torch
import torchvision
from torch import nn

import paritylab

pytestmark = pytest.mark.slow

SIZE = 64
ARCHITECTURES = {
    "torchvision": {
        "resnet18": {},
        "shufflenet_v2_x0_5": {},
        "resnext50_32x4d": {},
        "densenet121": {},
        "googlenet": {"aux_logits": False, "init_weights": False},
        "squeezenet1_1": {},
        "mobilenet_v2": {},
        "mobilenet_v3_small": {},
        "efficientnet_b0": {},
        "regnet_y_400mf": {},
        "swin_t": {},
        "vit_b_32": {"image_size": SIZE},
    },
    "timm": {
        "convnext_atto": {},
        "vit_tiny_patch16_224": {"img_size": SIZE},
        "ghostnet_050": {},
        "mixer_s32_224": {"img_size": SIZE},
        "poolformer_s12": {},
        "nf_regnet_b0": {},
        "mobilevit_xxs": {},
        "pvt_v2_b0": {},
    },
}
EVERY = os.environ.get("PARITYLAB_ALL_ARCHITECTURES")
CHOSEN = [
    (library, name)
    for library, names in ARCHITECTURES.items()
    for name in list(names)[: None if EVERY else 2]
]
VARIANTS = {
    "channels_last": {"memory_format": torch.channels_last},
    "float64": {"dtype": torch.float64},
    "bfloat16": {"dtype": torch.bfloat16},
}


def give_signal(model, images):
    """Initialisers zero whole branches and heads, and unfitted statistics let values fade away."""
    for name, weight in model.named_parameters():
        if weight.numel() > 1 and weight.min() < weight.max():
            continue
        if name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif sum(n > 1 for n in weight.shape) > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        else:
            weight.uniform_(0.5, 1)
    model.eval()
    for norm in (m for m in model.modules() if isinstance(m, nn.BatchNorm2d)):
        norm.train().momentum = 1.0
    model(images)
    return model.eval()


@pytest.fixture(scope="module", params=CHOSEN, ids=lambda chosen: chosen[1])
def reference(request):
    library, name = request.param
    create = timm.create_model if library == "timm" else torchvision.models.get_model
    torch.manual_seed(0)
    model = create(name, num_classes=10, **ARCHITECTURES[library][name])
    images = torch.randn(8, 3, SIZE, SIZE)
    with torch.no_grad():
        return give_signal(model, images), images[:1]


def test_every_layer_has_signal(reference):
    model, image = reference
    spreads = {}

    def note(module, _, output):
        if isinstance(output, torch.Tensor):
            spreads[module] = float(output.std())

    with nn.modules.module.register_module_forward_hook(note), torch.no_grad():
        model(image)
    assert min(spreads.values()) > 1e-4


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_model_matches_itself(reference, variant):
    model, image = reference
    change = VARIANTS[variant]
    report = paritylab.diff(model, copy.deepcopy(model).to(**change), image, image.to(**change))
    assert (report.verdict, report.faults, report.reasons) == ("match", (), ())
    assert report.coverage.weighted_compared == report.coverage.weighted > 10
