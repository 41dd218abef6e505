"""How a test that `--repro` writes finds and calls a torch module."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from paritylab.core.arrays import Array
from paritylab.sides.base import Feed
from paritylab.sides.parts.repro import Spelling
from paritylab_adapters.torch import state
from paritylab_adapters.torch.reading import to_numpy
from paritylab_adapters.torch.side import TorchSide


def select(port: Any, path: str) -> Any:
    return getattr(port, "_orig_mod", port).get_submodule(path) if path else port


def tensor(values: Any, dtype: str) -> Any:
    return torch.tensor(values).to(getattr(torch, dtype))


def array(result: Any) -> Any:
    return result.detach().cpu().double().numpy()


def write_weights(part: Any, weights: dict[str, Any]) -> None:
    part.load_state_dict({name: torch.tensor(x) for name, x in weights.items()}, strict=False)


def _read_weights(part: Any) -> dict[str, Array]:
    return {name: to_numpy(weight) for name, weight in part.state_dict().items()}


@contextmanager
def _untouched(side: TorchSide, feed: Feed) -> Iterator[None]:
    with state.untouched(side.model), torch.device(side.profile().device):
        yield


def _loading(side: Any, label: str, file: str) -> tuple[str, ...]:
    prefix, _, name = label.partition(":")
    if prefix == "timm":
        name = name.removeprefix("timm/")
        return "import timm", f"timm.create_model({name!r}, pretrained=True).eval()"
    model = side.model
    options = {
        "revision": side.revision,
        "dtype": str(model.dtype).removeprefix("torch."),
        "attn_implementation": model.config._attn_implementation,
    }
    source = (
        str(Path(side.repository).resolve()) if Path(side.repository).is_dir() else side.repository
    )
    loader = f"transformers.{type(model).__name__}.from_pretrained"
    return "import transformers", f"{loader}({source!r}, **{options!r}).eval()"


SPELLING = Spelling(
    ("import torch",),
    select,
    tensor,
    array,
    port_of=lambda side: side.function or side.model,
    untouched=_untouched,
    loading=_loading,
    read_weights=_read_weights,
    write_weights=(write_weights,),
)
