"""transformers and timm against keras-hub's backbones, filled by keras-hub's own converters."""

import inspect
from typing import Any

import keras
import keras_hub
import numpy as np
import timm

from benchmarks.ports.cache import cached
from benchmarks.ports.checkpoints import checkpoint, load
from benchmarks.ports.pair import Built, Pair
from benchmarks.ports.references import calibrate, noise, outputs, reveal, tokens

# The converters read the names that the published checkpoints have, which depend on their head.
_HEADS = {
    "AutoModelForPreTraining": ("albert", "bert"),
    "AutoModelForMaskedLM": ("distilbert", "roberta", "xlm-roberta"),
    "AutoModelForImageClassification": ("deit", "swin", "vit"),
    "AutoModel": ("bart", "dinov2", "dinov3_vit"),
}


def build(pair: Pair) -> Built:
    return _from_timm(pair) if pair.variant == "timm" else _from_transformers(pair)


def _from_transformers(pair: Pair) -> Built:
    loader = next(
        (h for h, types in _HEADS.items() if pair.family in types), "AutoModelForCausalLM"
    )
    reference = load(pair, loader)
    if loader != "AutoModel":
        reference = reference.base_model
    port = _backbone(pair, str(checkpoint(pair, loader)))
    if reference.main_input_name == "pixel_values":
        inputs = {"pixel_values": noise(2, 3, *[reference.config.image_size] * 2)}
        images = inputs["pixel_values"].transpose(0, 2, 3, 1)
        given = dict.fromkeys(port.input, images) if isinstance(port.input, dict) else images
    else:
        ids = tokens()
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        if reference.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = ids
        given = {
            name: ids if "token" in name else np.full_like(ids, "mask" in name)
            for name in port.input
        }
        if "position_ids" in given:
            given["position_ids"] = np.indices(ids.shape)[1]

    def run_port() -> list[np.ndarray]:
        result = port(given)
        if isinstance(result, dict):
            result = result.get("sequence_output", result.get("decoder_sequence_output"))
        return [_numpy(result)]

    arguments = {"a": reference, "b": port, "inputs": inputs}
    return Built(arguments, inspect.getmodule(port), lambda m: outputs(m, inputs)[:1], run_port)


def _from_timm(pair: Pair) -> Built:
    images, name = noise(2, 3, 64, 64), pair.model.removeprefix("timm/")
    model = timm.create_model(name, pretrained=pair.trained).eval()
    if not pair.trained:
        calibrate(reveal(model), images)

    def save(folder: Any) -> None:
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)

    port = _backbone(pair, str(cached(f"checkpoint/{name}", pair.model, save)))
    model.reset_classifier(0, "")
    return Built(
        {"a": model, "b": port, "inputs": images},
        inspect.getmodule(port),
        lambda reference: outputs(reference, images),
        lambda: [_numpy(port(images.transpose(0, 2, 3, 1))).transpose(0, 3, 1, 2)],
    )


def _backbone(pair: Pair, folder: str) -> Any:
    return keras_hub.models.Backbone.from_preset(folder, dtype=pair.dtype, **pair.changed)


def _numpy(tensor: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))
