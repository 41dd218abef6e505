"""Models of the mlx-lm library: `mlx-lm:ID`, `mlx-lm:ID@REVISION` or `mlx-lm:FOLDER`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import mlx_lm
from huggingface_hub import snapshot_download
from mlx_lm.utils import DEFAULT_ALLOW_PATTERNS, load_model, load_tokenizer

from paritylab.core.errors import ParityError, first_line
from paritylab.sides.base import Feed, Setup
from paritylab_adapters.mlx.side import MlxSide, tokenized
from paritylab_adapters.published import parse_published

_DTYPES = ("float32", "float16", "bfloat16")


@dataclass
class MlxLmSide(MlxSide):
    folder: Path = Path()

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "mlx-lm": mlx_lm.__version__}

    def prepare(self, text: Sequence[str], file: Path | None) -> Feed | None:
        if file:
            return None
        try:
            return tokenized(load_tokenizer(self.folder, {"trust_remote_code": False}), text)
        except Exception as error:  # transformers raises whatever its readers do
            raise ParityError(
                f"{self.folder} has no tokenizer that works: {first_line(error)}\n"
                "Give token ids with --input."
            ) from None


def load(text: str, setup: Setup) -> MlxLmSide:
    """In float32 unless an option says otherwise, like `hf:`. Quantised layers stay quantised."""
    repository, revision, options = parse_published(text)
    if unknown := [option for option in options if option not in _DTYPES]:
        raise ParityError(
            f"Unknown option '{unknown[0]}' after the model's ID. Choose from {', '.join(_DTYPES)}."
        )
    try:
        folder = Path(repository)
        if not folder.is_dir():
            wanted = DEFAULT_ALLOW_PATTERNS
            folder = Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))
        model, _ = load_model(folder, trust_remote_code=False)
    except Exception as error:  # the hub client's errors, and those of each model's own code
        raise ParityError(
            f"Cannot load {text}: {first_line(error)}\n"
            "Check the ID. For a model that needs its own code, load it in FILE.py:NAME."
        ) from None
    model.set_dtype(getattr(mx, options[-1] if options else "float32"))
    mx.eval(model.parameters())
    return MlxLmSide(model, folder=folder)
