"""Make a side's input from what the user gave, or from a seed."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.core.array_files import holds_arrays, read_arrays
from paritylab.core.arrays import Array, Shape, compact, is_float, map_leaves
from paritylab.core.errors import ParityError
from paritylab.core.layouts import order_between
from paritylab.inputs.files import PREPARATIONS, read_image
from paritylab.inputs.options import Options
from paritylab.registry import adapter_of
from paritylab.sides.base import Feed, InputSpec, Profile
from paritylab.sides.parts import parts

_MOST_ELEMENTS = 1 << 31


@dataclass(frozen=True)
class Input:
    feed: Feed
    description: str
    is_image: bool = False


def make_input(given: Any, options: Options, own: Profile, other: Callable[[], Profile]) -> Input:
    """For the side with the `own` profile. The other side is asked only for what this one lacks."""
    if given is None:
        specs = _sized(own.inputs, options, other)
        rng = np.random.default_rng(options.setup.seed)
        feed = Feed(tuple(_seeded(spec, shape, rng) for spec, shape in specs))
        return Input(feed, f"{describe(feed)}, seed {options.setup.seed}")
    if not isinstance(given, str | os.PathLike):
        return Input(feed := as_feed(given), describe(feed))
    path = Path(given)
    if holds_arrays(path):
        arrays = read_arrays(path)
        feed = as_feed(
            next(iter(arrays.values())) if len(arrays) == 1 else arrays.get("input", arrays)
        )
        return Input(feed, f"{describe(feed)} from {path.name}")
    return _image(path, options, own, other)


def open_axes(spec: InputSpec, rank: int) -> set[int]:
    """The axes whose size a model may leave free: the batch, and those of space or time."""
    if spec.shape and len(spec.shape) == rank:
        return {axis for axis, size in enumerate(spec.shape) if size is None}
    layout = spec.layout or ("NW" if spec.vocabulary or "mask" in spec.name else "N")
    return {axis for axis, letter in enumerate(layout[:rank]) if letter != "C"}


def other_sizes(feed: Feed, own: Profile, other: Profile, seed: int) -> Iterator[Feed]:
    """Seeded inputs of sizes that neither side rules out, the most revealing first.

    An odd size where the first was even shows a mistake in padding. Some models take only halves.
    """
    rng, arrays = np.random.default_rng(seed + 1), list(feed.arrays.values())
    specs = own.inputs if len(own.inputs) == len(arrays) else [InputSpec()] * len(arrays)
    free = [open_axes(spec, x.ndim) for spec, x in zip(specs, arrays)]
    if any(spec.shape and spec.shape[0] for spec in other.inputs):
        free = [axes - {0} for axes in free]
    if any(spec.shape and all(spec.shape[1:]) for spec in other.inputs):
        free = [axes & {0} for axes in free]
    tried = {tuple(x.shape for x in arrays)}
    for resized in (lambda n: n - (n // 8 | 1), lambda n: n // 2, int):
        shapes = tuple(
            tuple(
                n if axis not in axes else max(resized(n), 1) if axis else n + 1
                for axis, n in enumerate(x.shape)
            )
            for x, axes in zip(arrays, free)
        )
        if shapes not in tried:
            tried.add(shapes)
            yield Feed(tuple(_like(x, shape, rng) for x, shape in zip(arrays, shapes)))


def _like(array: Array, shape: Shape, rng: np.random.Generator) -> Array:
    """Drawn from the array's own values, which the model is known to take."""
    return rng.choice(array.ravel(), shape)


def as_feed(given: Any) -> Feed:
    if isinstance(given, Feed):
        return given
    given = map_leaves(
        lambda _, leaf: _to_numpy(leaf), dict(given) if isinstance(given, Mapping) else given
    )
    if isinstance(given, Mapping):
        feed = Feed((), given)
    else:
        feed = Feed(tuple(given) if isinstance(given, tuple | list) else (given,))
    if not feed.arrays:
        raise ParityError("The inputs hold no array. Pass an array, or a tuple or a dict of them.")
    return feed


def _to_numpy(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        if leaf.dtype.kind in "OSU":
            raise ParityError(
                f"An input has the type {leaf.dtype}. Inputs must be arrays of numbers."
            )
        return np.asarray(leaf, leaf.dtype.newbyteorder("="), order="C")
    if not hasattr(leaf, "shape"):
        return leaf
    adapter = adapter_of(leaf)
    return np.array(
        parts(adapter)["side"].TENSORS.read(leaf) if adapter and adapter.installed else leaf,
        order="C",
    )


def describe(feed: Feed) -> str:
    return ", ".join(compact(array.dtype.name, array.shape) for array in feed.arrays.values())


def _declared_shape(spec: InputSpec) -> Shape | None:
    if spec.shape and all(spec.shape[1:]):
        return tuple(n or 1 for n in spec.shape)
    return spec.usual


def _sized(
    specs: tuple[InputSpec, ...], options: Options, other: Callable[[], Profile]
) -> list[tuple[InputSpec, Shape]]:
    specs = specs or (InputSpec(),)
    shapes = [options.shape or _declared_shape(spec) for spec in specs]
    if not all(shapes) and (theirs := other().inputs):
        specs = specs if len(specs) == len(theirs) else theirs
        shapes = [_in_layout(_declared_shape(b), b.layout, a.layout) for a, b in zip(specs, theirs)]
    known = [shape for shape in shapes if shape]
    if len(known) < len(shapes):
        raise ParityError(
            "Neither side declares the shape of its input. Give one in A's layout, such as "
            "--shape 1,3,224,224, or give the input itself with --input."
        )
    known = [(options.batch or shape[0], *shape[1:]) for shape in known]
    if (largest := max(known, key=math.prod)) and math.prod(largest) > _MOST_ELEMENTS:
        raise ParityError(
            f"An input of shape {list(largest)} is past the limit of {_MOST_ELEMENTS:,} elements. "
            "Use a smaller --shape or --batch."
        )
    return list(zip(specs, known))


def _in_layout(shape: Shape | None, source: str | None, target: str | None) -> Shape | None:
    order = order_between(source, target)
    return tuple(shape[axis] for axis in order) if shape and order else shape


def _seeded(spec: InputSpec, shape: Shape, rng: np.random.Generator) -> Array:
    if "mask" in spec.name.lower() or spec.dtype == "bool":
        return np.ones(shape, spec.dtype)
    if spec.vocabulary or not is_float(spec.dtype):
        return rng.integers(0, spec.vocabulary or (256 if spec.dtype == "uint8" else 2), shape)
    return rng.standard_normal(shape, np.float32)


def _image(path: Path, options: Options, own: Profile, other: Callable[[], Profile]) -> Input:
    spec = own.inputs[0] if own.inputs else InputSpec()
    layout = spec.layout if spec.layout in ("NCHW", "NHWC") else "NCHW"
    try:
        shape = _sized((spec,), options, other)[0][1]
    except ParityError:
        shape = tuple({"N": options.batch or 1, "C": 3}.get(axis, 224) for axis in layout)
    sizes = dict(zip(layout, shape))
    if len(shape) != 4 or sizes["C"] not in (1, 3):
        raise ParityError(
            f"{path} is an image, but the model takes {list(shape)}. Give an .npy file."
        )
    pixels = read_image(path, (sizes["H"], sizes["W"]), sizes["C"], options.preprocess)
    feed = as_feed(pixels.repeat(sizes["N"], 0).transpose(["NCHW".index(axis) for axis in layout]))
    text = f"{describe(feed)} from {path.name}, resized and cropped, {PREPARATIONS[options.preprocess]}"
    return Input(feed, text, is_image=True)
