"""A GGUF file's metadata and weights, read with the gguf package."""

import re
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError, first_line
from paritylab.ops.quantisation import Grid, Quantisation, Quantiser
from paritylab_adapters.gguf.permutation import PERMUTED, in_halves

_FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FP4 = (-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12)
# Blocks of these types begin with a float16 scale and, in the "_1" types, a float16 offset.
_PLAIN = {
    "Q4_0": (-8, 7),
    "Q4_1": (0, 15),
    "Q5_0": (-16, 15),
    "Q5_1": (0, 31),
    "Q8_0": (-127, 127),
    "IQ4_NL": _IQ4,
}
# Types with packed scales: their codes, the weights that share a scale, the bytes of a block that
# hold the codes, and the codes that those bytes give when all their bits are 0, and when all are 1.
_PACKED = {
    "Q2_K": ((0, 3), 16, slice(16, 80), (0, 3)),
    "Q3_K": ((-4, 3), 16, slice(0, 96), (-4, 3)),
    "Q4_K": ((0, 15), 32, slice(16, 144), (0, 15)),
    "Q5_K": ((0, 31), 32, slice(16, 176), (0, 31)),
    "Q6_K": ((-32, 31), 16, slice(0, 192), (-32, 31)),
    "IQ4_XS": (_IQ4, 32, slice(8, 136), (-127, 113)),
    "MXFP4": (_FP4, 32, slice(1, 17), (0, -12)),
}


class Weight:
    """With `permuted_head`, its rows are given in the order that they had before the conversion."""

    def __init__(self, tensor: Any, permuted_head: int) -> None:
        self._tensor, self.permuted_head = tensor, permuted_head
        self.type = str(tensor.tensor_type.name)
        self.shape = tuple(map(int, tensor.shape[::-1]))
        self._block, self._bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]

    @property
    def is_described(self) -> bool:
        """False for the types whose blocks are entries of a lattice, such as IQ2_XS."""
        return self.type in (*_FLOATS, *_PLAIN, *_PACKED)

    def values(self) -> Array:
        """Dequantised to float32, or else in the float type that the file has."""
        if self.type in _FLOATS:
            return np.asarray(self._data().view(_FLOATS[self.type]).reshape(self.shape))
        return self._dequantised(self._blocks())

    def grid(self) -> Grid | None:
        by_block = (*self.shape[:-1], -1)
        if self.type in _PLAIN:
            scale, offset = (self._blocks()[:, :4].view(np.float16).T).reshape(2, *by_block)
            has_offset = self.type.endswith("_1")
            return Grid(_PLAIN[self.type], scale, offset if has_offset else None, name=self.type)
        if self.type not in _PACKED:
            return None
        # Two known codes in every place give each scale and offset, however those are packed.
        codes, shared, code_bytes, (first, second) = _PACKED[self.type]
        ends, blocks = [], self._blocks().copy()
        for byte in (0x00, 0xFF):
            blocks[:, code_bytes] = byte
            ends.append(self._dequantised(blocks)[..., ::shared].astype(np.float64))
        scale = ((ends[1] - ends[0]) / (second - first)).astype(np.float32)
        offset = ends[0].astype(np.float32) if codes[0] == 0 else None
        return Grid(codes, scale, offset, name=self.type)

    def rounding(self) -> Quantisation:
        """How ggml's matrix product rounds what it multiplies by this weight. BLAS does not."""
        if self.type in _FLOATS:
            quantiser = Quantiser(np.dtype(_FLOATS[self.type]).name)
        else:
            scale_type = "float16" if self._block == 32 else "float32"
            quantiser = Quantiser(
                (-127, 127), dynamic="peak", block=self._block, scale_type=scale_type
            )
        # The offset is multiplied by each block's sum, which is kept in float16.
        arithmetic = "float16" if self.type.endswith("_1") else "float32"
        return Quantisation(inputs=[[quantiser, None]], arithmetic=arithmetic, kernel="MUL_MAT")

    def _data(self) -> Array:
        return np.asarray(self._tensor.data[in_halves(self.shape[0], self.permuted_head)])

    def _blocks(self) -> Array:
        return self._data().reshape(-1, self._bytes)

    def _dequantised(self, blocks: Array) -> Array:
        with np.errstate(all="ignore"):  # a damaged scale may be infinite
            return np.asarray(gguf.dequantize(blocks, self._tensor.tensor_type)).reshape(self.shape)


class GgufFile:
    def __init__(self, path: Path) -> None:
        try:
            readers = [gguf.GGUFReader(part) for part in _parts(path)]
        except (OSError, ValueError, IndexError, KeyError) as error:
            raise ParityError(f"Cannot read {path} as a GGUF file: {first_line(error)}") from None
        architecture = readers[0].fields["general.architecture"].contents()
        # The model's own metadata, under keys such as "attention.causal".
        self.settings: dict[str, Any] = {
            key.removeprefix(f"{architecture}."): field.contents()
            for key, field in readers[0].fields.items()
            if key.startswith(f"{architecture}.")
        }
        head = self._rotated_head() if architecture in PERMUTED else 0
        self.weights = {
            tensor.name: Weight(tensor, head if re.search(r"\.attn_[qk]\.", tensor.name) else 0)
            for reader in readers
            for tensor in reader.tensors
        }

    def _rotated_head(self) -> int:
        """The width of a head, or 0 unless RoPE rotates all of it."""
        heads = np.max(self.settings["attention.head_count"])  # it may be a list, by block
        head = self.settings.get("attention.key_length", self.settings["embedding_length"] // heads)
        return int(head) if self.settings.get("rope.dimension_count", head) == head else 0


def _parts(path: Path) -> list[Path]:
    """The file, and any others that the model is split into."""
    if not (split := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name)):
        return [path]
    numbers = range(1, int(split[2]) + 1)
    return [path.with_name(f"{split[1]}-{number:05}-of-{split[2]}.gguf") for number in numbers]
