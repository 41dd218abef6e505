"""The built-in ResNets, described once. Each adapter's `resnet.build` makes one from a blueprint."""

import json
import pickle
import runpy
from importlib.util import find_spec
from pathlib import Path

from paritylab.core.store import Store
from paritylab.sides.base import Setup
from paritylab_adapters.resnet.blueprint import DEPTHS, Blueprint, describe, input_spec
from paritylab_adapters.resnet.injections import inject
from paritylab_adapters.resnet.weights import download, load_weights, seeded_weights

MODELS = tuple(DEPTHS)
PART = "resnet"
INPUT = input_spec("NCHW")  # what an exec: program is given
_WEIGHTS = "resnet.weights"


def check(setup: Setup) -> None:
    """Refuse a bad injection before any framework loads."""
    inject(describe(str(setup.model), setup.classes), setup.injections)


def prepare(setup: Setup, folder: Path) -> None:
    """Store the weights once, for both sides to map."""
    if (folder / _WEIGHTS).exists():
        return
    model = str(setup.model)
    if setup.weights:
        weights = load_weights(setup.weights, model, setup.classes)
    else:
        weights = seeded_weights(describe(model, setup.classes), setup.seed)
    with Store(folder) as store:
        stored = {name: store.put(array) for name, array in weights.items()}
    (folder / _WEIGHTS).write_bytes(pickle.dumps(stored))


def blueprint(setup: Setup, folder: Path) -> Blueprint:
    weights = pickle.loads((folder / _WEIGHTS).read_bytes())  # written by `prepare`, just now
    classes = weights["fc.bias"].shape[0] if "fc.bias" in weights else 0
    return inject(describe(str(setup.model), classes, weights), setup.injections)


def class_names(count: int) -> list[str]:
    """ImageNet's class names, from torchvision's list (read without importing it) or the hub."""
    if count != 1000:
        return []
    if (spec := find_spec("torchvision")) and spec.origin:
        listed = runpy.run_path(str(Path(spec.origin).parent / "models" / "_meta.py"))
        return list(listed["_IMAGENET_CATEGORIES"])

    labels = json.loads(download("microsoft/resnet-50", "config.json").read_bytes())["id2label"]
    return [labels[str(index)].partition(",")[0] for index in range(count)]
