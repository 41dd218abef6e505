"""Saved models: `.keras` and `.h5`."""

from pathlib import Path

import keras

from paritylab.core.errors import ParityError, first_line
from paritylab.sides.base import Setup, Side
from paritylab_adapters.keras.side import KerasSide


def load(text: str, setup: Setup) -> Side:
    try:
        return KerasSide(
            keras.saving.load_model(Path(text).resolve(), compile=False, safe_mode=True)
        )
    except Exception as error:  # a damaged file can make the loader raise anything
        reason = first_line(error).partition(". ")[0][:200]
        raise ParityError(
            f"Cannot load {text}: {reason}. Code in a file is never run, so if the model has "
            "lambdas or custom layers, load it in a Python file and pass FILE.py:NAME."
        ) from None
