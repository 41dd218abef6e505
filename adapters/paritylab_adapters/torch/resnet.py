"""torchvision's own ResNet."""

import numpy as np
import torch
import torchvision

from paritylab.core.errors import ParityError
from paritylab_adapters.resnet.blueprint import Blueprint, input_spec
from paritylab_adapters.torch.side import TorchSide


def build(blueprint: Blueprint) -> TorchSide:
    if blueprint.injected:
        raise ParityError("The torch ResNet is torchvision's own. Use --inject with another B.")
    with torch.device("meta"):  # skips initialising weights that are about to be replaced
        model = torchvision.models.get_model(blueprint.model, num_classes=blueprint.classes or 1)
    if not blueprint.classes:
        model.fc = torch.nn.Identity()
    state = {key: torch.from_numpy(np.array(weight)) for key, weight in blueprint.weights().items()}
    counters = {key: torch.tensor(0) for key in model.state_dict() if key.endswith("_tracked")}
    model.load_state_dict(state | counters, assign=True)
    return TorchSide(model.eval(), first_input=input_spec("NCHW"))
