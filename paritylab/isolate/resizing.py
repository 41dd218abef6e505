"""After a fault that changed a shape, the settings that follow from sizes no longer hold."""

from paritylab.core.arrays import Shape
from paritylab.graph import Op
from paritylab.ops import spatial_sizes
from paritylab.ops.spatial import same_padding


def follows_sizes(op: Op) -> bool:
    is_same = op.kind in ("conv", "pool") and bool(op.settings.get("same"))
    return is_same or op.kind in ("pad", "reshape", "resize")


def resized(op: Op, given: Shape, made: Shape) -> Op:
    """The op as it ran, when it turned an input of one shape into an output of the other."""
    settings = op.settings
    if op.kind == "reshape":
        return op.with_settings(shape=made)
    if op.kind == "resize":
        return op.with_settings(size=spatial_sizes(made, op))
    if op.kind == "pad":  # code that pads by the input's size is spelling out "same"
        totals = (after - before for before, after in zip(given, made))
        widths = zip(settings["padding"], totals)
        padding = tuple(old if sum(old) == n else (n // 2, n - n // 2) for old, n in widths)
    else:
        sizes = spatial_sizes(given, op)
        padding = same_padding(sizes, op.window, settings["stride"], settings["dilation"])
    return op.with_settings(padding=padding)
