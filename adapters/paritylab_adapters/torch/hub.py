"""Models of the transformers library: `hf:ID`, `hf:ID@REVISION`, `hf:ID:OPTION,OPTION`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from paritylab.core.arrays import Array, Tensor, dtype_named
from paritylab.core.audio import is_audio, read_audio
from paritylab.core.errors import ParityError, first_line
from paritylab.core.images import open_image
from paritylab.core.store import Reordered, Stored
from paritylab.sides.base import Feed, InputSpec, Profile
from paritylab_adapters.eager.side import parameters_of
from paritylab_adapters.published import parse_published
from paritylab_adapters.torch.mapped import load_mapped, stored_weights, widen_for_good
from paritylab_adapters.torch.side import TorchSide

_ATTENTIONS = ("eager", "sdpa")
_DTYPES = ("float32", "float64", "float16", "bfloat16")
_PRETRAINING_HEADS = ("ForMaskedLM", "ForPreTraining")
_MASK_EMBEDDINGS = ("masked_spec_embed", "mask_token")
_SEEDED_TOKENS = 16


@dataclass
class HubSide(TorchSide):
    repository: str = ""
    revision: str | None = None
    dtype: str = "float32"
    places: dict[int, Stored] = field(default_factory=dict)  # of the mapped weights, by address

    def refer_to(self, weight: Array) -> Tensor | None:
        stored, axes = self.places.get(weight.ctypes.data), tuple(range(weight.ndim))
        for order in (axes, axes[::-1]) if stored else ():  # a layer may use its transpose
            turned = weight.transpose(order)
            if stored and turned.shape == stored.shape and turned.flags.c_contiguous:
                return Reordered(stored, order, dtype_named(self.dtype))
        return super().refer_to(weight)

    def make_writable(self) -> None:
        super().make_writable()
        self.places = {}
        widen_for_good(self.model)

    def move_to(self, device: str) -> None:
        if device != "cpu":
            self.make_writable()
        super().move_to(device)

    def profile(self) -> Profile:
        general = super().profile()
        specs = self._inputs(general.inputs[0])
        named = {spec.name for spec in specs}
        optional = tuple(name for name in general.optional if name not in named)
        return replace(general, inputs=specs, optional=optional)

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "transformers": transformers.__version__}

    def prepare(self, text: Sequence[str], file: Path | None) -> Feed:
        """Text, an image or a sound as the model's own processor prepares them."""
        config, first = self.model.config, self.profile().inputs[0]
        arrays: dict[str, Any] = {}
        if file and is_audio(file):
            given, extractor = "a sound", self._processor("AutoFeatureExtractor", "a sound")
            rate = extractor.sampling_rate
            arrays |= extractor([read_audio(file, rate)] * (len(text) or 1), sampling_rate=rate)
            if text and not config.is_encoder_decoder:
                raise ParityError("The model has no decoder to read --text. Leave it out.")
            if text:
                arrays["decoder_input_ids"] = self._tokenized(text)["input_ids"]
        elif file and text:
            given, processor = "an image", self._processor("AutoProcessor", "text with an image")
            arrays |= processor(text=list(text), images=open_image(file), padding=True)
        elif file:
            given, processor = "an image", self._processor("AutoImageProcessor", "an image")
            arrays |= processor(open_image(file))
        else:
            given, arrays = "text", self._tokenized(text)
            if config.is_encoder_decoder and first.name != "input_ids" and first.usual:
                # The text is the decoder's, and the encoder hears seeded noise.
                ids = arrays["input_ids"]
                noise = np.random.default_rng(0).standard_normal((len(ids), *first.usual[1:]))
                arrays = {first.name: noise.astype(np.float32), "decoder_input_ids": ids}
        if first.name not in arrays:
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

    def _tokenized(self, text: Sequence[str]) -> dict[str, Any]:
        tokenizer = self._processor("AutoTokenizer", "text")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return dict(tokenizer(list(text), padding=True, truncation=True))

    def _processor(self, kind: str, wanted: str) -> Any:
        try:
            loader = getattr(transformers, kind)
            return loader.from_pretrained(
                self.repository, revision=self.revision, trust_remote_code=False
            )
        except Exception as error:  # transformers passes on the hub client's errors
            raise ParityError(
                f"{self.repository} has no processor for {wanted}: {first_line(error)}\n"
                "Give the input as arrays, with --input FILE.npz."
            ) from None


def load(text: str) -> HubSide:
    """The class that the checkpoint was saved from, less any pretraining head, in float32."""
    repository, revision, options = parse_published(text)
    settings, class_name = _options(options)
    source = {"revision": revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(repository, **source)
        saved = next((n for n in config.architectures or () if _is_model_class(n)), "AutoModel")
        from_pretrained = partial(
            getattr(transformers, class_name or saved).from_pretrained,
            output_loading_info=True,
            **settings,
        )
        quantised = hasattr(config, "quantization_config")
        stored = {} if quantised else stored_weights(repository, revision)
        mapped = stored and load_mapped(
            lambda state: from_pretrained(None, config=config, state_dict=state),
            stored,
            settings["dtype"],
        )
        (model, found), places = mapped or (from_pretrained(repository, **source), {})
    except Exception as error:  # transformers passes on the hub client's errors
        raise ParityError(
            f"Cannot load {text}: {first_line(error)}\n"
            "Check the ID. For a model that needs its own code, load it in FILE.py:NAME."
        ) from None
    # What stands for a masked frame or patch is read only in training, and often not saved.
    unused = {key for key in found["missing_keys"] if key.endswith(_MASK_EMBEDDINGS)}
    for key in unused:
        model.get_parameter(key).detach().zero_()
    if missing := sorted(set(found["missing_keys"]) - unused):
        raise ParityError(
            f"hf:{repository} has no weights for {missing[0]} of {type(model).__name__}, which "
            f"would be random. Name a class that it was trained as: hf:{repository}:CLASS."
        )
    if not class_name and saved.endswith(_PRETRAINING_HEADS):
        model = model.base_model
    return HubSide(
        model.eval(),
        repository=repository,
        revision=revision,
        dtype=settings["dtype"],
        places=places,
    )


def _options(options: list[str]) -> tuple[dict[str, str], str]:
    settings, class_name = {"dtype": "float32"}, ""
    for option in options:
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
