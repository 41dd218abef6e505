"""A quicker import for a worker that only runs a built-in model, and so none of the user's code."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec


def import_sparingly() -> None:
    """Load torchvision's ResNet alone. Its other models import torch's compiler, doubling the time."""
    for package in ("torchvision", "torchvision.models"):
        spec = find_spec(package)
        assert spec
        sys.modules[package] = module_from_spec(spec)  # the package, without running its __init__
    import_module("torchvision.models.resnet")
    models = sys.modules["torchvision.models"]
    vars(models)["get_model"] = import_module("torchvision.models._api").get_model
    vars(sys.modules["torchvision"])["models"] = models
