"""What a pair is, before and after it is built. Nothing here imports a framework."""

import hashlib
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

DECODED_STEPS = 3


@dataclass(frozen=True)
class Built:
    """Both sides of a pair, ready to run. The reference is always a torch module."""

    arguments: dict[str, Any]  # for paritylab.diff
    source: ModuleType  # where the port's forward code is written
    # These run without paritylab, and give corresponding outputs in the reference's layout.
    run_reference: Callable[[Any], Sequence[np.ndarray]]  # takes the reference, or a float64 copy
    run_port: Callable[[], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Pair:
    group: str  # built by the module of this name in benchmarks/ports/groups
    model: str  # a transformers model type, a vision architecture or a checkpoint's hub ID
    family: str  # an architecture's pairs share this across groups, and are set aside together
    variant: str = ""  # what the group varies: the kernel, the exporter or the port's library
    dtype: str = "float32"
    changed: Mapping[str, Any] = field(default_factory=dict)  # settings of the port alone
    shared: Mapping[str, Any] = field(default_factory=dict)  # settings of both sides
    decode: bool = False

    @property
    def name(self) -> str:
        """Such as `mlx-lm/llama`, `onnx/bert/dynamo` or `mlx-lm/llama/rope_theta=5000.0`."""
        return "/".join(
            [
                self.group,
                self.model.rpartition("/")[2],
                *[self.variant] * bool(self.variant),
                *(f"with-{setting}" for setting in self.shared),
                *(f"{setting}={value}" for setting, value in self.changed.items()),
                *[self.dtype] * (self.dtype != "float32"),
                *["decode"] * self.decode,
            ]
        )

    @property
    def trained(self) -> bool:
        return "/" in self.model

    @property
    def set_aside(self) -> bool:
        """A third of the families, which are kept for the final figures."""
        return int(hashlib.sha256(self.family.encode()).hexdigest(), 16) % 3 == 0

    def build(self) -> Built:
        module = importlib.import_module(f"benchmarks.ports.groups.{self.group.replace('-', '_')}")
        return module.build(self)
