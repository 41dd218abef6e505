"""Models of the transformers library: `hf:ID`, or `hf:ID:OPTION,OPTION`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image, ImageOps

from paritylab.core.errors import ParityError, first_line
from paritylab.sides.base import Feed, InputSpec, Profile
from paritylab_adapters.eager.side import parameters_of
from paritylab_adapters.torch.side import TorchSide

_ATTENTIONS = ("eager", "sdpa")
_DTYPES = ("float32", "float64", "float16", "bfloat16")
_PRETRAINING_HEADS = ("ForMaskedLM", "ForPreTraining")
_SEEDED_TOKENS = 16


@dataclass
class HubSide(TorchSide):
    repository: str = ""

    def profile(self) -> Profile:
        general = super().profile()
        specs = self._inputs(general.inputs[0])
        named = {spec.name for spec in specs}
        optional = tuple(name for name in general.optional if name not in named)
        return replace(general, inputs=specs, optional=optional)

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "transformers": transformers.__version__}

    def prepare(self, text: Sequence[str], image: Path | None) -> Feed:
        """Text and an image as the model's own processor prepares them."""
        config, first = self.model.config, self.profile().inputs[0]
        arrays: dict[str, Any] = {}
        if text and image:
            processor = self._processor("AutoProcessor", "text with an image")
            arrays |= processor(text=list(text), images=_opened(image), padding=True)
        elif image:
            arrays |= self._processor("AutoImageProcessor", "an image")(_opened(image))
        else:
            tokenizer = self._processor("AutoTokenizer", "text")
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            arrays |= tokenizer(list(text), padding=True, truncation=True)
            if config.is_encoder_decoder and first.name != "input_ids" and first.usual:
                # The text is the decoder's, and the encoder hears seeded noise.
                ids = arrays["input_ids"]
                noise = np.random.default_rng(0).standard_normal((len(ids), *first.usual[1:]))
                arrays = {first.name: noise.astype(np.float32), "decoder_input_ids": ids}
        if first.name not in arrays:
            given = "an image" if image else "text"
            raise ParityError(f"The model takes {first.name}, which {given} does not give.")
        if config.is_encoder_decoder and "decoder_input_ids" not in arrays:
            # With one position, the decoder's mask and scale would have no effect.
            ids = np.asarray(arrays.get("input_ids", [range(4)] * len(arrays[first.name])))
            start = getattr(config, "decoder_start_token_id", None) or 0
            arrays["decoder_input_ids"] = np.insert(ids, 0, start, axis=1)
        taken = parameters_of(self.signed).names
        return Feed((), {name: np.asarray(x) for name, x in arrays.items() if name in taken})

    def forward(self, feed: Feed, *args: Any, **kwargs: Any) -> Any:
        names = [spec.name for spec in self.profile().inputs]
        if len(feed.args) == len(names):  # the decoder's tokens are not the second parameter
            feed = Feed((), {**dict(zip(names, feed.args)), **feed.kwargs})
        return super().forward(feed, *args, **kwargs)

    def _inputs(self, guessed: InputSpec) -> tuple[InputSpec, ...]:
        config, name = self.model.config, self.model.main_input_name
        vocabulary = getattr(config.get_text_config(), "vocab_size", None)
        tokens = InputSpec(name, dtype="int64", vocabulary=vocabulary, usual=(1, _SEEDED_TOKENS))
        if name == "input_ids":
            first = tokens
        elif name == "pixel_values":
            size = np.broadcast_to(getattr(config, "image_size", 224), 2).tolist()
            first = replace(
                guessed, name=name, usual=(1, getattr(config, "num_channels", 3), *size)
            )
        elif hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
            usual = (1, config.num_mel_bins, 2 * config.max_source_positions)
            first = InputSpec(name, layout=guessed.layout, usual=usual)
        else:
            first = replace(guessed, name=name)
        if config.is_encoder_decoder and "decoder_input_ids" in parameters_of(self.signed).names:
            return first, replace(tokens, name="decoder_input_ids")
        return (first,)

    def _processor(self, kind: str, wanted: str) -> Any:
        try:
            loader = getattr(transformers, kind)
            return loader.from_pretrained(self.repository, trust_remote_code=False)
        except Exception as error:  # transformers passes on the hub client's errors
            raise ParityError(
                f"{self.repository} has no processor for {wanted}: {first_line(error)}\n"
                "Give the input as arrays, with --input FILE.npz."
            ) from None


def load(name: str) -> HubSide:
    """The class that the checkpoint was saved from, less any pretraining head, in float32."""
    repository, _, rest = name.partition(":")
    settings, class_name = _options(rest)
    try:
        config = transformers.AutoConfig.from_pretrained(repository, trust_remote_code=False)
        saved = next((n for n in config.architectures or () if _is_model_class(n)), "AutoModel")
        model, found = getattr(transformers, class_name or saved).from_pretrained(
            repository, trust_remote_code=False, output_loading_info=True, **settings
        )
    except Exception as error:  # transformers passes on the hub client's errors
        raise ParityError(
            f"Cannot load hf:{repository}: {first_line(error)}\n"
            "Check the ID. For a model that needs its own code, load it in FILE.py:NAME."
        ) from None
    if missing := sorted(found["missing_keys"]):
        raise ParityError(
            f"hf:{repository} has no weights for {missing[0]} of {type(model).__name__}, which "
            f"would be random. Name a class that it was trained as: hf:{repository}:CLASS."
        )
    if not class_name and saved.endswith(_PRETRAINING_HEADS):
        model = model.base_model
    return HubSide(model.eval(), repository=repository)


def _options(text: str) -> tuple[dict[str, str], str]:
    settings, class_name = {"dtype": "float32"}, ""
    for option in filter(None, text.split(",")):
        if option in _ATTENTIONS:
            settings["attn_implementation"] = option
        elif option in _DTYPES:
            settings["dtype"] = option
        elif option.startswith("AutoModel") or _is_model_class(option):
            class_name = option
        else:
            raise ParityError(
                f"Unknown option '{option}' after the model's ID. Choose from "
                f"{', '.join(_ATTENTIONS + _DTYPES)}, or name a model class of transformers."
            )
    return settings, class_name


def _is_model_class(name: str) -> bool:
    found = getattr(transformers, name, None)
    return isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)


def _opened(path: Path) -> Any:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise ParityError(f"Cannot read {path} as an image: {error}") from None
