"""Checkpoints in the transformers format, which each library then loads with its own loader."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from benchmarks.ports.cache import cached, source_of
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
    settings |= pair.shared

    def save(folder: Path) -> None:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(pair.model, **copy.deepcopy(settings))
        model = reveal(getattr(transformers, loader).from_config(config))
        if pair.model == "gpt2":  # published without its head, which is tied
            model = model.base_model
        model.to(getattr(torch, pair.dtype)).save_pretrained(folder)
        saved = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(
            json.dumps(_earlier_spellings(config) | saved | settings)
        )

    return cached(
        f"checkpoint/{pair.model}",
        (loader, settings, pair.dtype, source_of(checkpoint, reveal)),
        save,
    )


def load(pair: Pair, loader: str, **options: Any) -> Any:
    """The pair's reference. `options` choose kernels, or change the configuration."""
    folder = checkpoint(pair, loader)
    return getattr(transformers, loader).from_pretrained(folder, dtype=pair.dtype, **options).eval()


def _earlier_spellings(config: Any) -> dict[str, Any]:
    """Settings under the names that published checkpoints use, which the other libraries read."""
    spellings = {
        name: value
        for name in config.attribute_map
        if isinstance(value := getattr(config, name, None), int | float)
    }
    rope = getattr(config, "rope_parameters", None) or {}
    spellings |= {name: rope.get(name) for name in ("rope_theta", "partial_rotary_factor")}
    if rope.get("rope_type", "default") != "default":
        spellings["rope_scaling"] = rope
    return {name: value for name, value in spellings.items() if value is not None}
