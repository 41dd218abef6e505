"""Read a torch checkpoint without running any of it."""

from collections.abc import Mapping
from pathlib import Path

import torch

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab_adapters.torch.reading import to_numpy


def read_checkpoint(path: Path) -> dict[str, Array]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # the unpickler raises whatever the bytes lead it to
        state = None
    while isinstance(state, Mapping) and (
        key := next((k for k in ("state_dict", "model", "model_state_dict") if k in state), None)
    ):
        state = state[key]
    if not isinstance(state, Mapping):
        raise ParityError(
            f"{path} is not a checkpoint of plain tensors: it is damaged, or holds code, which is "
            "never run. Save it again with torch.save(model.state_dict(), path)."
        )
    return {key: to_numpy(t) for key, t in state.items() if isinstance(t, torch.Tensor)}
