"""A quicker import for a worker that only runs a built-in model, and so none of the user's code."""

import os
import sys
from importlib import import_module
from typing import Any

# Keras and TensorFlow import these if they are installed, for features that a ResNet never uses.
_OPTIONAL = ("huggingface_hub", "jax", "matplotlib", "pandas", "scipy", "sklearn")


def import_sparingly() -> None:
    if os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
        return
    modules: dict[str, Any] = sys.modules
    hidden = [name for name in _OPTIONAL if name not in modules]
    modules.update(dict.fromkeys(hidden))
    try:
        import_module("keras")
    finally:
        for name in hidden:
            del modules[name]
