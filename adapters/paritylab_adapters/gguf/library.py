"""Find libllama and call it through ctypes, whichever build it is.

Its structs change from build to build. So a field is found from its default value, or checked on a
tensor made for the purpose, and a build in which that fails is refused.
"""

import ctypes
import os
import re
import shutil
import struct
from ctypes import c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from paritylab.core.errors import ParityError

_FILES = ("libllama.so", "libllama.dylib")
_HOW_TO_GET = (
    "Install it with `conda install -c conda-forge llama.cpp`, `brew install llama.cpp` or "
    "`pip install llama-cpp-python`, or set LLAMA_CPP_LIB to your own build's libllama."
)
Callback = ctypes.CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)


class Parameters(ctypes.Structure):
    """Room for any build's model or context parameters, which are passed on the stack."""

    _fields_ = (("words", ctypes.c_uint64 * 128),)


class Tensor(ctypes.Structure):
    """ggml_tensor."""

    _fields_ = (
        ("type", c_int32),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int32),
        ("op_params", ctypes.c_ubyte * 64),
        ("flags", c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", ctypes.c_char * 64),
    )


class Batch(ctypes.Structure):
    """llama_batch. Positions and sequences that are left out follow from the cache."""

    _fields_ = (
        ("n_tokens", c_int32),
        *((name, c_void_p) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
    )


class _Arena(ctypes.Structure):
    """ggml_init_params."""

    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, and then the arguments
    "ggml_add": (c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_backend_dev_count": (c_size_t,),
    "ggml_backend_load_all": (None,),
    "ggml_backend_load_all_from_path": (None, c_char_p),
    "ggml_free": (None, c_void_p),
    "ggml_init": (c_void_p, _Arena),
    "ggml_nbytes": (c_size_t, c_void_p),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int32, c_int64, c_int64),
    "ggml_op_desc": (c_char_p, c_void_p),
    "ggml_rms_norm": (c_void_p, c_void_p, c_void_p, c_float),
    "ggml_set_name": (c_void_p, c_void_p, c_char_p),
    "ggml_type_name": (c_char_p, c_int32),
    "llama_backend_init": (None,),
    "llama_batch_get_one": (Batch, c_void_p, c_int32),
    "llama_context_default_params": (Parameters,),
    "llama_decode": (c_int32, c_void_p, Batch),
    "llama_free": (None, c_void_p),
    "llama_init_from_model": (c_void_p, c_void_p, Parameters),
    "llama_model_default_params": (Parameters,),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_model_load_from_file": (c_void_p, c_char_p, Parameters),
    "llama_set_n_threads": (None, c_void_p, c_int32, c_int32),
    "llama_state_seq_get_data": (c_size_t, c_void_p, c_void_p, c_size_t, c_int32),
    "llama_state_seq_get_size": (c_size_t, c_void_p, c_int32),
    "llama_state_seq_set_data": (c_size_t, c_void_p, c_char_p, c_size_t, c_int32),
    "llama_tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    "llama_vocab_type": (c_int32, c_void_p),
}
# The defaults from rope_scaling_type to type_v. Only newer builds have the fourth -1, which is
# flash_attn_type; in older ones flash attention is off unless it is asked for.
_CONTEXT_DEFAULTS = re.compile(
    rb"\xff{12}(?P<flash>\xff{4})?\0{8}\0\0\x80\xbf.{20}(?:.{4})??(?P<callback>\0{16})(?:\x01\0\0\0){2}",
    re.DOTALL,
)


def find_library() -> Path:
    """LLAMA_CPP_LIB, then the library beside llama-cli, then llama-cpp-python's."""
    if given := os.environ.get("LLAMA_CPP_LIB"):
        if found := _first_file(Path(given), *(Path(given, name) for name in _FILES)):
            return found
        raise ParityError(f"LLAMA_CPP_LIB is '{given}', which is not libllama or its folder.")
    folders = []
    if program := shutil.which("llama-cli"):
        home = Path(program).resolve().parent
        folders += [home, home.parent / "lib", home.parent / "lib64"]
    if (package := find_spec("llama_cpp")) and package.origin:
        folders.append(Path(package.origin).parent / "lib")
    if found := _first_file(*(folder / name for folder in folders for name in _FILES)):
        return found
    raise ParityError(f"A .gguf file is run by llama.cpp, which was not found. {_HOW_TO_GET}")


def _first_file(*paths: Path) -> Path | None:
    return next((path.absolute() for path in paths if path.is_file()), None)


def open_library(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise ParityError(f"Cannot use {path} as llama.cpp: {error}\n{_HOW_TO_GET}") from None
    _check_tensor_layout(library)
    if not library.ggml_backend_dev_count():  # this build's backends are libraries of their own
        library.ggml_backend_load_all_from_path(os.fsencode(path.parent))
    if not library.ggml_backend_dev_count():
        library.ggml_backend_load_all()
    library.llama_backend_init()
    return library


def model_parameters(defaults: Parameters, no_devices: Any) -> Parameters:
    """For a model on the CPU, whose values can be read and written in place."""
    if defaults.words[0]:
        raise _unknown_layout("llama_model_params")
    defaults.words[0] = ctypes.addressof(no_devices)
    return defaults


def context_parameters(defaults: Parameters, positions: int, callback: Any) -> Parameters:
    """For one batch of at most so many positions, with a float32 cache and no flash attention."""
    found = _CONTEXT_DEFAULTS.search(bytes(defaults), 16, 256)
    if not found or found.start("callback") % 8:
        raise _unknown_layout("llama_context_params")
    struct.pack_into("3I", defaults, 0, *[positions] * 3)  # n_ctx, n_batch and n_ubatch
    if found["flash"]:
        struct.pack_into("i", defaults, found.start("flash"), 0)
    address = ctypes.cast(callback, c_void_p).value
    struct.pack_into("Q8xii", defaults, found.start("callback"), address, 0, 0)
    return defaults


def _check_tensor_layout(library: ctypes.CDLL) -> None:
    arena = library.ggml_init(_Arena(1 << 16, None, False))
    x = library.ggml_new_tensor_2d(arena, 0, 3, 5)
    norm = library.ggml_rms_norm(arena, x, 0.25)
    total = Tensor.from_address(library.ggml_set_name(library.ggml_add(arena, x, norm), b"total"))
    (eps,) = struct.unpack_from("f", Tensor.from_address(norm).op_params)
    seen = total.ne[:], total.nb[:], total.src[:3], total.view_src, total.name, eps
    follows = 0 < (total.data or 0) - ctypes.addressof(total) < 1024
    library.ggml_free(arena)
    if (
        seen != ([3, 5, 1, 1], [4, 12, 60, 60], [x, norm, None], None, b"total", 0.25)
        or not follows
    ):
        raise _unknown_layout("ggml_tensor")


def _unknown_layout(name: str) -> ParityError:
    return ParityError(
        f"This build of llama.cpp lays out {name} in a way that paritylab does not know. "
        "Set LLAMA_CPP_LIB to another build's libllama; b9222 is known to work."
    )
