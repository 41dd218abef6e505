"""Checkpoints in the transformers format, which each library then loads with its own loader."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from benchmarks.ports.cache import cached
from benchmarks.ports.configs import tiny_settings
from benchmarks.ports.pair import Pair
from benchmarks.ports.references import reveal

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def checkpoint(pair: Pair, loader: str) -> Path:
    """The folder of a trained checkpoint, or of a tiny seeded one saved from the class `loader`."""
    if pair.trained:
        return Path(
            snapshot_download(pair.model, allow_patterns=["config.json", "model.safetensors"])
        )
    settings = tiny_settings(pair.model, transformers.AutoConfig.for_model(pair.model).to_dict())

    def save(folder: Path) -> None:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(pair.model, **settings)
        model = reveal(getattr(transformers, loader).from_config(config))
        model.to(getattr(torch, pair.dtype)).save_pretrained(folder)
        saved = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(_earlier_spellings(config) | saved))

    return cached(f"checkpoint/{pair.model}", (loader, settings, pair.dtype), save)


def load(pair: Pair, loader: str, **options: Any) -> Any:
    """The pair's reference. `options` choose kernels, or change the configuration."""
    folder = checkpoint(pair, loader)
    return getattr(transformers, loader).from_pretrained(folder, dtype=pair.dtype, **options).eval()


def _earlier_spellings(config: Any) -> dict[str, Any]:
    """Settings under the names that published checkpoints use, which the other libraries read."""
    spellings = {name: getattr(config, name, None) for name in config.attribute_map}
    rope = getattr(config, "rope_parameters", None) or {}
    spellings |= {name: rope.get(name) for name in ("rope_theta", "partial_rotary_factor")}
    if rope.get("rope_type", "default") != "default":
        spellings["rope_scaling"] = rope
    return {name: value for name, value in spellings.items() if value is not None}
