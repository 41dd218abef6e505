"""How to write a fix as a GGUF file's metadata. ARCH stands for its `general.architecture`."""

from paritylab.core.errors import number
from paritylab.graph import Op
from paritylab_adapters.fixing import eps_of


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
    return None


def _set(key: str, value: str) -> str:
    return f"Set the metadata ARCH.{key} to {value}."
