"""Find the tensors in safetensors, `.npz` and `.npy` files without loading them.

The safetensors library neither tells where a tensor lies nor writes one at a time, so it only
checks files here. Nothing is ever unpickled.
"""

import json
import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from paritylab.core.arrays import Tensor, dtype_named
from paritylab.core.errors import ParityError
from paritylab.core.files import readable
from paritylab.core.store import Store, Stored

MOST_TENSORS = 200_000
MOST_AXES = 16
MOST_ELEMENTS = 1 << 40
MOST_UNPACKED_BYTES = 16 << 30
_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
    "BOOL": "bool",
}
_CODES = {name: code for code, name in _TYPES.items()}
_METADATA = "__metadata__"
_AGAIN = "Copy or record it again."


class Typed(NamedTuple):
    tensor: Tensor
    dtype: str


def read_safetensors(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    """The tensors and the metadata."""
    readable(path)
    try:
        with safe_open(path, "numpy"), path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length))
    except (SafetensorError, ValueError) as error:
        raise ParityError(
            f"{path} is truncated, or is not a safetensors file ({error}). {_AGAIN}"
        ) from None
    metadata = header.pop(_METADATA, None) or {}
    check_count(path, len(header))
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in _TYPES:
            raise ParityError(f"'{name}' in {path} is {entry['dtype']}. Save it as float32.")
        start, dtype = 8 + length + entry["data_offsets"][0], dtype_named(_TYPES[entry["dtype"]])
        tensors[name] = _checked(
            Stored(str(path.resolve()), start, (*entry["shape"],), dtype), path
        )
    return tensors, metadata


def write_safetensors(
    path: Path, tensors: Mapping[str, Typed], metadata: Mapping[str, str] | None = None
) -> None:
    """Only one tensor is in memory at a time."""
    header: dict[str, object] = {_METADATA: dict(metadata)} if metadata else {}
    # The widest types go first, so that each tensor starts at a multiple of its element's size.
    names = sorted(tensors, key=lambda name: -dtype_named(tensors[name].dtype).itemsize)
    end = 0
    for name in names:
        tensor, dtype = tensors[name]
        if dtype not in _CODES:
            raise ParityError(f"'{name}' is {dtype}, which safetensors cannot hold. Cast it.")
        start, end = end, end + byte_size(tensors[name])
        header[name] = {"dtype": _CODES[dtype], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor, dtype in map(tensors.__getitem__, names):
            array = np.asarray(tensor, dtype_named(dtype), order="C")
            file.write(array.reshape(-1).view(np.uint8).data)


def byte_size(typed: Typed) -> int:
    return math.prod(typed.tensor.shape) * dtype_named(typed.dtype).itemsize


def read_folder(path: Path, scratch: Path) -> dict[str, Stored]:
    """`layer1/0/conv1.npy` and `layer1.0.conv1.npy` give the same name."""
    files = {
        ".".join(parts).removesuffix(".npy"): file
        for file in path.rglob("*.npy")
        if not (parts := file.relative_to(path).parts)[-1].startswith("._")  # macOS's side files
    }
    check_count(path, len(files))
    with Store(scratch) as store:
        return {name: _read_npy(readable(file), str(file), store) for name, file in files.items()}


def read_npz(path: Path, scratch: Path) -> dict[str, Stored]:
    """In the order of writing. The members are unpacked into `scratch`."""
    readable(path)
    unpacked, tensors = Path(tempfile.mkdtemp(dir=scratch)), {}
    try:
        with zipfile.ZipFile(path) as archive, Store(scratch) as store:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            check_count(path, len(members))
            if sum(member.file_size for member in members) > MOST_UNPACKED_BYTES:
                raise ParityError(
                    f"{path} unpacks to more than {MOST_UNPACKED_BYTES >> 30} GiB. "
                    "Save it as safetensors or as a folder of .npy files, which are read in place."
                )
            for number, member in enumerate(members):
                name, file = member.filename.removesuffix(".npy"), unpacked / str(number)
                with archive.open(member) as source, file.open("wb") as target:
                    shutil.copyfileobj(source, target)
                tensors[name] = _read_npy(file, f"'{name}' in {path}", store)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise ParityError(
            f"{path} is truncated, or is not an .npz file ({error}). {_AGAIN}"
        ) from None
    return tensors


def check_count(path: Path, count: int) -> None:
    if count > MOST_TENSORS:
        raise ParityError(f"{path} holds more than {MOST_TENSORS} tensors. Record fewer layers.")


def fits(shape: tuple[int, ...]) -> bool:
    return len(shape) <= MOST_AXES and math.prod(max(n, 1) for n in shape) <= MOST_ELEMENTS


def _read_npy(file: Path, label: str, store: Store) -> Stored:
    try:
        mapped = np.lib.format.open_memmap(file, mode="r")
    except (ValueError, EOFError, TokenError, SyntaxError, OverflowError) as error:
        if "Python objects" in str(error):
            raise ParityError(
                f"{label} holds pickled Python objects, and loading them could run code. "
                "Save each tensor as an array of numbers."
            ) from None
        raise ParityError(
            f"{label} is truncated, or is not an .npy file ({error}). {_AGAIN}"
        ) from None
    # NumPy saves bfloat16 as two bytes of no type.
    array = mapped.view(dtype_named("bfloat16")) if mapped.dtype == np.dtype("V2") else mapped
    if array.dtype.name in _CODES and array.dtype.isnative and array.flags.c_contiguous:
        return _checked(Stored(str(file.resolve()), mapped.offset, array.shape, array.dtype), label)
    if array.dtype.kind not in "biufc" and array.dtype.name not in _CODES:
        raise ParityError(f"{label} holds {array.dtype}, not numbers. Leave it out.")
    widest = "complex64" if array.dtype.kind == "c" else "float64"
    usual = array.dtype.name if array.dtype.name in _CODES else widest
    return _checked(store.put(array.astype(dtype_named(usual))), label)


def _checked(stored: Stored, label: object) -> Stored:
    if not fits(stored.shape):
        raise ParityError(
            f"{label} holds a tensor of more than {MOST_AXES} axes or 2^40 elements. Leave it out."
        )
    return stored
