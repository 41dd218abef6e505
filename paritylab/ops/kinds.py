"""The table of op kinds: each one's NumPy function, its traits, and how much it may round.

To add a kind, write its function and add its record here. The engine asks for traits, through
the sets at the end of this file, so nothing else needs to know of it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import partial
from typing import Any

from paritylab.ops import (
    activations,
    elementwise,
    indexing,
    layers,
    products,
    regions,
    sequence,
    spatial,
    statistics,
    tensor,
    terms,
)
from paritylab.ops.terms import Sizes


class Trait(Flag):
    NONE = 0
    MOVES = auto()  # it only rearranges or selects the elements of its one input
    LEARNED = auto()  # it holds a layer's trained weights
    CONTRACTS = auto()  # it sums products, which an accelerator may do in TF32
    LINEAR = auto()  # it is one input times a weight, plus a bias
    SPATIAL = auto()  # it has a channel axis and spatial axes, and takes `channels_last`
    KEEPS_AXES = auto()  # each axis of its result means what that axis of its input does
    LOCAL = auto()  # each result depends only on nearby positions
    LIGHT = auto()  # it can be a step of a norm or an activation that is spelled out
    GENERIC = auto()  # it is no kind of layer, so only its name, weights or values can pair it
    DISCRETE = auto()  # its result jumps, so rounding may flip it and a difference may vanish in it


@dataclass(frozen=True)
class Allowance:
    """The relative error that one correct call may add, in units of roundoff."""

    floor: float = 4  # in float32 and float64, before any sum
    half: float = 2  # in float16 and bfloat16, whose kernels keep their sums in float32
    terms: Callable[[Sizes], float] | None = terms.by_sizes  # of the longest sum
    extra: Callable[[Sizes], float] | None = None

    def in_full_precision(self, call: Sizes) -> float:
        count = self.terms(call) if self.terms and call.inputs else 1
        # A plain loop that adds n terms errs by about 0.3 sqrt(n) roundoffs, and each side may be one.
        summing = 0.6 * math.sqrt(max(count - 1, 0))
        return self.floor + summing + (self.extra(call) if self.extra else 0)


@dataclass(frozen=True)
class Kind:
    function: Callable[..., Any] | None  # its docstring defines the settings and weights
    traits: Trait
    allowance: Allowance
    family: str | None = None  # layers of one family may be paired by their position


EXACT = Allowance(0, 0, None)
_LAYER = Trait.LEARNED | Trait.CONTRACTS | Trait.LINEAR
_POINTWISE = Trait.KEEPS_AXES | Trait.LOCAL


def _generic(
    function: Callable[..., Any] | None, allowance: Allowance = EXACT, traits: Trait = Trait.NONE
) -> Kind:
    return Kind(function, Trait.GENERIC | Trait.LIGHT | traits, allowance)


def _computed(*inputs: Any, layer: str, roles: Sequence[str], of: Mapping[str, Any]) -> Any:
    """A `layer` with the settings `of`, whose weights the run computed: they are the last inputs."""
    function, count = KINDS[layer].function, len(inputs) - len(roles)
    if function is None:
        raise ValueError(f"'{layer}' is not a layer")
    return function(*inputs[:count], **of, **dict(zip(roles, inputs[count:])))


_SAMPLING = Allowance(10, 3, None, terms.image_size)
_LONG_SUM = Allowance(10, 3, terms.longest_axis)

KINDS: dict[str, Kind] = {
    "input": Kind(None, Trait.NONE, EXACT, "input"),
    "output": Kind(tensor.identity, Trait.MOVES | _POINTWISE, EXACT, "output"),
    "opaque": _generic(None, Allowance(10, 3)),
    "identity": Kind(tensor.identity, Trait.MOVES | _POINTWISE | Trait.LIGHT, EXACT),
    "reshape": Kind(tensor.reshape, Trait.MOVES | Trait.LIGHT, EXACT),
    "transpose": Kind(tensor.transpose, Trait.MOVES | Trait.LIGHT, EXACT),
    "slice": Kind(tensor.slice_, Trait.MOVES | Trait.KEEPS_AXES, EXACT),
    "split": Kind(tensor.split, Trait.MOVES | Trait.KEEPS_AXES, EXACT),
    "pixel_shuffle": Kind(spatial.pixel_shuffle, Trait.MOVES | Trait.SPATIAL, EXACT),
    "concat": Kind(tensor.concat, _POINTWISE, EXACT, "concat"),
    "pad": Kind(tensor.pad, Trait.KEEPS_AXES, EXACT),
    "roll": Kind(tensor.roll, Trait.KEEPS_AXES, EXACT),
    "dropout": Kind(tensor.identity, _POINTWISE, Allowance()),
    "arithmetic": Kind(tensor.arithmetic, _POINTWISE | Trait.LIGHT, Allowance(1.5, 1, None)),
    "activation": Kind(
        activations.activation, _POINTWISE | Trait.LIGHT, Allowance(terms=None), "activation"
    ),
    "softmax": Kind(
        activations.softmax, Trait.KEEPS_AXES, Allowance(6, 2, terms.along_axes), "activation"
    ),
    "reduce": Kind(tensor.reduce, Trait.LIGHT, Allowance(), "pool"),
    "matmul": Kind(tensor.matmul, Trait.CONTRACTS, Allowance(terms=terms.matmul)),
    "attention": Kind(sequence.attention, Trait.CONTRACTS, Allowance(10, 2, terms.attention)),
    "pool": Kind(spatial.pool, Trait.SPATIAL | Trait.LOCAL, Allowance(terms=terms.window), "pool"),
    "adaptive_pool": Kind(spatial.adaptive_pool, Trait.SPATIAL, Allowance(), "pool"),
    "resize": Kind(
        spatial.resize, Trait.SPATIAL, Allowance(4, 2, None, terms.sample_positions), "resize"
    ),
    "dense": Kind(layers.dense, _LAYER, Allowance(4, 1.5, terms.fan_in), "linear"),
    "conv": Kind(
        spatial.conv,
        _LAYER | Trait.SPATIAL | Trait.LOCAL,
        Allowance(4, 1.5, terms.fan_in),
        "linear",
    ),
    "conv_transpose": Kind(
        spatial.conv_transpose,
        _LAYER | Trait.SPATIAL,
        Allowance(terms=partial(terms.fan_in, output_axis=1)),
        "linear",
    ),
    "embedding": Kind(layers.embedding, Trait.LEARNED, EXACT, "embedding"),
    "norm": Kind(
        layers.norm, Trait.LEARNED | Trait.KEEPS_AXES, Allowance(terms=terms.norm), "norm"
    ),
    "rnn": Kind(
        sequence.rnn, Trait.LEARNED | Trait.CONTRACTS, Allowance(10, 4, terms.recurrent), "rnn"
    ),
    "stored": Kind(None, Trait.NONE, EXACT),  # in `Trace.prepared`: what was made before the run
    "mark": _generic(tensor.identity, EXACT, _POINTWISE),  # on a value that a recorded call made
    "computed": _generic(_computed, Allowance(10, 3, terms.longest_row), Trait.CONTRACTS),
    "elementwise": _generic(elementwise.elementwise, Allowance(6, 2, None), _POINTWISE),
    "compare": _generic(elementwise.compare, EXACT, _POINTWISE | Trait.DISCRETE),
    "round": _generic(elementwise.round_, Allowance(2, 1, None), _POINTWISE | Trait.DISCRETE),
    "cast": _generic(elementwise.cast, EXACT, _POINTWISE | Trait.DISCRETE),
    "where": _generic(elementwise.where, Allowance(1, 1, None)),  # it rounds a fill value
    "glu": _generic(elementwise.glu, Allowance(6, 2, None), Trait.KEEPS_AXES),
    "pairs_to_complex": _generic(elementwise.pairs_to_complex),
    "complex_to_pairs": _generic(elementwise.complex_to_pairs),
    "index": _generic(indexing.index),
    "put": _generic(indexing.put, Allowance(terms=None), Trait.KEEPS_AXES),
    "overwrite": _generic(indexing.overwrite, EXACT, Trait.KEEPS_AXES),
    "gather": _generic(indexing.gather),
    "scatter": _generic(indexing.scatter, Allowance(terms=terms.longest_axis)),
    "masked_scatter": _generic(indexing.masked_scatter),
    "nonzero": _generic(indexing.nonzero, EXACT, Trait.DISCRETE),
    "stack": _generic(indexing.stack),
    "unstack": _generic(indexing.unstack),
    "broadcast": _generic(indexing.broadcast),
    "meshgrid": _generic(indexing.meshgrid),
    "tile": _generic(indexing.tile),
    "repeat": _generic(indexing.repeat),
    "triangle": _generic(indexing.triangle),
    "diagonal": _generic(indexing.diagonal),
    "frames": _generic(indexing.frames),
    "one_hot": _generic(indexing.one_hot),
    "arange": _generic(indexing.arange, Allowance(terms=None)),
    "full": _generic(indexing.full, Allowance(1, 1, None)),
    "table": _generic(indexing.table),
    "statistic": _generic(statistics.statistic, Allowance(10, 3)),
    "count": _generic(statistics.count, EXACT, Trait.DISCRETE),
    "normalize": _generic(statistics.normalize, _LONG_SUM, Trait.KEEPS_AXES),
    "cumulative": _generic(statistics.cumulative, _LONG_SUM, Trait.KEEPS_AXES),
    "sort": _generic(statistics.sort, EXACT, Trait.DISCRETE),
    "bucket": _generic(statistics.bucket, EXACT, Trait.DISCRETE),
    "histogram": _generic(statistics.histogram, EXACT, Trait.DISCRETE),
    "einsum": _generic(products.einsum, Allowance(10, 3, terms.contraction), Trait.CONTRACTS),
    "add_matmul": _generic(products.add_matmul, _LONG_SUM, Trait.CONTRACTS),
    "grouped_matmul": _generic(products.grouped_matmul, _LONG_SUM, Trait.CONTRACTS),
    "gathered_matmul": _generic(products.gathered_matmul, _LONG_SUM, Trait.CONTRACTS),
    "roi_align": _generic(regions.roi_align, _SAMPLING),
    "grid_sample": _generic(regions.grid_sample, _SAMPLING),
    "suppress_overlaps": _generic(regions.suppress_overlaps, EXACT, Trait.DISCRETE),
    "patches": _generic(regions.patches),
    "pixel_unshuffle": _generic(regions.pixel_unshuffle),
    "cdist": _generic(products.cdist, _LONG_SUM),
    "fft": _generic(products.fft, _LONG_SUM),
    "stft": _generic(products.stft, _LONG_SUM),
    "rope": _generic(products.rope, Allowance(10, 3, None, terms.last_angle)),
}


def _having(trait: Trait) -> frozenset[str]:
    return frozenset(name for name, kind in KINDS.items() if trait in kind.traits)


MOVES = _having(Trait.MOVES)
LEARNED = _having(Trait.LEARNED)
CONTRACTS = _having(Trait.CONTRACTS)
LINEAR = _having(Trait.LINEAR)
SPATIAL = _having(Trait.SPATIAL)
KEEPS_AXES = _having(Trait.KEEPS_AXES)
LOCAL = _having(Trait.LOCAL)
LIGHT = _having(Trait.LIGHT)
GENERIC = _having(Trait.GENERIC)
DISCRETE = _having(Trait.DISCRETE)
