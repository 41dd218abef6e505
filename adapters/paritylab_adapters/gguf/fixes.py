"""How to write a fix as a GGUF file's metadata. ARCH stands for its `general.architecture`."""

import numpy as np

from paritylab.core.errors import number
from paritylab.graph import Op
from paritylab_adapters.fixing import eps_of
from paritylab_adapters.gguf.permutation import in_halves


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    match cause, wanted.kind:
        case "norm-eps", "norm":
            key = (
                "layer_norm_rms_epsilon"
                if found.settings["form"] == "rms"
                else "layer_norm_epsilon"
            )
            return _set(f"attention.{key}", eps_of(wanted))
        case "rope", "rope" if wanted.settings["base"] != found.settings["base"]:
            return _set("rope.freq_base", number(wanted.settings["base"]))
        case "weights-differ" | "weight-order", "dense" if _is_not_permuted(wanted, found):
            return (
                "Permute this tensor's rows as llama.cpp's converter does: "
                "w.reshape(heads, 2, head_dim // 2, -1).swapaxes(1, 2).reshape(w.shape)"
            )
    return None


def _is_not_permuted(wanted: Op, found: Op) -> bool:
    """Whether the file has A's rows as they are, so that undoing the permutation disorders them."""
    if "weight" not in found.weights:
        return False
    ours, theirs = (np.asarray(op.weights["weight"])[:, 0] for op in (wanted, found))
    heads = (head for head in range(4, len(ours) + 1, 2) if not len(ours) % head)
    return any(np.array_equal(ours[in_halves(len(ours), head)], theirs) for head in heads)


def _set(key: str, value: str) -> str:
    return f"Set the metadata ARCH.{key} to {value}."
