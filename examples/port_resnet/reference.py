"""The model to port: torchvision's ResNet-18."""

import torch
import torchvision


def model():
    """With seeded weights, so that nothing is downloaded. Pass weights="DEFAULT" for real ones."""
    torch.manual_seed(0)
    resnet = torchvision.models.resnet18()
    with torch.no_grad():  # gives each BatchNorm statistics of its own, as training would
        resnet(torch.randn(4, 3, 64, 64))
    return resnet.eval()
