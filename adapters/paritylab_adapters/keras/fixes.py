"""How to write a fix in Keras."""

from paritylab.graph import Op


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    if cause == "norm-eps":
        layer = {"batch": "Batch", "layer": "Layer", "rms": "RMS"}.get(
            wanted.settings["form"], "Group"
        )
        return f"{layer}Normalization(epsilon={wanted.settings['eps']:g})".replace("e-0", "e-")
    if cause == "padding":
        padding = wanted.settings["padding"]
        amount = padding[0][0] if len({n for pair in padding for n in pair}) == 1 else padding
        layer = "Conv" if wanted.kind == "conv" else "MaxPooling"
        return f'ZeroPadding{len(padding)}D({amount}), then {layer}{len(padding)}D(..., padding="valid")'
    return None
