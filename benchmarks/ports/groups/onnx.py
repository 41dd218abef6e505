"""torch models against their exports, by torch's `dynamo` exporter and its `legacy` one."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch

from benchmarks.ports.cache import cached, fingerprint
from benchmarks.ports.checkpoints import load
from benchmarks.ports.pair import Built, Pair
from benchmarks.ports.references import noise, outputs, tokens
from benchmarks.ports.vision import IMAGES, TORCHVISION, seeded

_PADDED = {"input_ids": tokens(), "attention_mask": (np.arange(12) < [[12], [9]]).astype(np.int64)}
_PIXELS = {"pixel_values": noise(2, 3, 32, 32)}
_DECODER = {"decoder_input_ids": tokens(6), "decoder_attention_mask": np.ones((2, 6), np.int64)}
_TRANSFORMERS = {
    "bert": ("AutoModelForSequenceClassification", _PADDED),
    "detr": ("AutoModelForObjectDetection", _PIXELS),
    "dinov2": ("AutoModel", _PIXELS),
    "distilbert": ("AutoModel", _PADDED),
    "gpt2": ("AutoModelForCausalLM", _PADDED),
    "llama": ("AutoModelForCausalLM", _PADDED),
    "qwen2": ("AutoModelForCausalLM", _PADDED),
    "segformer": ("AutoModelForSemanticSegmentation", _PIXELS),
    "t5": ("AutoModelForSeq2SeqLM", _PADDED | _DECODER),
    "wav2vec2": ("AutoModelForCTC", {"input_values": noise(2, 200)}),
    "whisper": ("AutoModelForSpeechSeq2Seq", {"input_features": noise(2, 16, 40), **_DECODER}),
    "yolos": ("AutoModelForObjectDetection", _PIXELS),
}


class _ByName(torch.nn.Module):
    """The legacy exporter passes every parameter by position, which transformers refuses."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs)))


def build(pair: Pair) -> Built:
    reference, inputs = _reference(pair)
    arrays = inputs if isinstance(inputs, dict) else {"images": inputs}

    def export(folder: Path) -> None:
        model, _ = _reference(pair, **pair.changed)
        torch.onnx.export(
            _ByName(model, list(inputs)).eval() if isinstance(inputs, dict) else model,
            tuple(map(torch.tensor, arrays.values())),
            folder / "model.onnx",
            input_names=list(arrays),
            dynamo=pair.variant == "dynamo",
            external_data=False,
            verbose=False,
        )

    path = cached(pair.name, (pair, list(arrays), fingerprint(reference)), export) / "model.onnx"
    return Built(
        {"a": reference, "b": path, "inputs": inputs},
        inspect.getmodule(reference),
        lambda model: outputs(model, inputs),
        lambda: onnxruntime.InferenceSession(path).run(None, arrays),
    )


def _reference(pair: Pair, **changed: Any) -> tuple[torch.nn.Module, Any]:
    if pair.model.startswith("timm/"):
        return timm.create_model(pair.model.removeprefix("timm/"), pretrained=True).eval(), IMAGES
    if pair.model in TORCHVISION:  # a detector's graph takes one image
        return seeded(TORCHVISION[pair.model]), IMAGES[: 1 if "rcnn" in pair.model else None]
    loader, inputs = _TRANSFORMERS[pair.family]
    model = load(pair, loader, **changed)
    model.config.use_cache = False
    return model, inputs
