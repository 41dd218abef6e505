"""Checkpoints, exports and truths are made once, and kept outside the checkout."""

import hashlib
import inspect
import os
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

_LIBRARIES = {"keras", "mlx", "mlx-lm", "onnxruntime", "timm", "torch", "transformers"}


def cached(name: str, recipe: object, make: Callable[[Path], object]) -> Path:
    """The folder that `make` filled. It is made again when the recipe or a library changes."""
    home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "paritylab-ports"
    digest = hashlib.sha256(repr((recipe, _versions())).encode()).hexdigest()[:12]
    folder = home / f"{name.replace('/', '-')}-{digest}"
    if not folder.exists():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            (draft := Path(scratch) / "draft").mkdir()
            make(draft)
            if not folder.exists():  # another run may have made it meanwhile
                draft.rename(folder)
    return folder


def source_of(*code: Any) -> list[str]:
    """For a recipe that depends on these functions or modules."""
    return [inspect.getsource(each) for each in code]


def fingerprint(model: Any) -> str:
    """A digest of a torch module's weights, for a recipe that depends on them."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.flatten()[:64].double().numpy().tobytes())
    return digest.hexdigest()


@cache
def _versions() -> list[tuple[str, str]]:
    return sorted({(d.name, d.version) for d in distributions() if d.name in _LIBRARIES})
