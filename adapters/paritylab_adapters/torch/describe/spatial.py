"""Describe torch's convolutions, pools and resizing."""

from collections.abc import Sequence
from typing import Any

from paritylab.graph import Op
from paritylab_adapters.eager.describe import Described, Describer, each, pairs
from paritylab_adapters.torch.describe.table import describes, weights


def _sliding(rank: int, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    found = {"stride": each(stride, rank), "dilation": each(dilation, rank)}
    return found | {"padding": pairs(each(padding, rank), rank)}


@describes("conv1d", "conv2d", "conv3d")
def _conv(
    out: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Described:
    settings = _sliding(
        weight.ndim - 2, stride, 0 if isinstance(padding, str) else padding, dilation
    )
    if padding == "same":
        totals = ((k - 1) * d for k, d in zip(weight.shape[2:], settings["dilation"]))
        settings |= {"padding": tuple((n // 2, n - n // 2) for n in totals), "same": True}
    op = Op("conv", {**settings, "groups": groups}, weights(weight=weight, bias=bias))
    return (op, [input]) if input.ndim == weight.ndim else None


@describes("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _conv_transpose(
    out: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Described:
    rank = weight.ndim - 2
    cut = tuple((n, n - extra) for n, extra in zip(each(padding, rank), each(output_padding, rank)))
    settings = {**_sliding(rank, stride, 0, dilation), "padding": cut, "groups": groups}
    op = Op("conv_transpose", settings, weights(weight=weight, bias=bias))
    return (op, [input]) if input.ndim == weight.ndim else None


def _pools(rank: int) -> None:
    def pool(
        x: Any, window: Any, stride: Any, padding: Any, dilation: Any, **settings: Any
    ) -> Described:
        settings |= _sliding(rank, stride or window, padding, dilation)
        return (
            (Op("pool", {"window": each(window, rank), **settings}), [x])
            if x.ndim == rank + 2
            else None
        )

    @describes(f"max_pool{rank}d", f"max_pool{rank}d_with_indices")
    def largest(
        out: Any,
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Described:
        return (
            None
            if return_indices
            else pool(input, kernel_size, stride, padding, dilation, function="max", ceil=ceil_mode)
        )

    @describes(f"avg_pool{rank}d")
    def mean(
        out: Any,
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Described:
        fill = 0.0 if count_include_pad else None
        return (
            None
            if divisor_override
            else pool(
                input,
                kernel_size,
                stride,
                padding,
                1,
                function="mean",
                ceil=ceil_mode,
                pad_value=fill,
            )
        )

    def adaptive(function: str) -> Describer:
        def describe(out: Any, input: Any, *_: Any, **__: Any) -> Described:
            op = Op("adaptive_pool", {"function": function, "size": tuple(out.shape[2:])})
            return (op, [input]) if input.ndim == rank + 2 else None

        return describe

    describes(f"adaptive_avg_pool{rank}d")(adaptive("mean"))
    describes(f"adaptive_max_pool{rank}d")(adaptive("max"))


@describes("interpolate")
def _resize(
    out: Any,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Described:
    size = tuple(out.shape[2:])
    if mode == "area":
        return Op("adaptive_pool", {"function": "mean", "size": size}), [input]
    settings = {
        "size": size,
        "kernel": next(name for name in ("nearest", "linear", "cubic") if name in mode),
        "grid": "origin" if mode == "nearest" else "corners" if align_corners else "half_pixel",
        "antialias": antialias,
        "cubic": -0.5 if antialias else -0.75,
    }
    if scale_factor and not recompute_scale_factor:
        settings["scale"] = (
            tuple(scale_factor)
            if isinstance(scale_factor, Sequence)
            else (scale_factor,) * len(size)
        )
    return Op("resize", settings), [input]


@describes("pixel_shuffle")
def _pixel_shuffle(out: Any, input: Any, upscale_factor: int) -> Described:
    return Op("pixel_shuffle", {"factor": upscale_factor}), [input]


@describes("pixel_unshuffle")
def _pixel_unshuffle(out: Any, input: Any, downscale_factor: int) -> Described:
    return (
        (Op("pixel_unshuffle", {"factor": downscale_factor}), [input]) if input.ndim == 4 else None
    )


@describes("unfold_function")
def _patches(
    out: Any, input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Described:
    settings = {"window": each(kernel_size, 2), **_sliding(2, stride, padding, dilation)}
    return (Op("patches", settings), [input]) if input.ndim == 4 else None


@describes("grid_sample")
def _grid_sample(
    out: Any, input: Any, grid: Any, mode: str, padding_mode: str, align_corners: bool | None
) -> Described:
    op = Op("grid_sample", {"corners": bool(align_corners), "border": padding_mode == "border"})
    is_usual = input.ndim == 4 and mode == "bilinear" and padding_mode != "reflection"
    return (op, [input, grid]) if is_usual else None


@describes("roi_align")
def _roi_align(
    out: Any,
    input: Any,
    rois: Any,
    scale: float,
    height: int,
    width: int,
    ratio: int,
    aligned: bool,
) -> Described:
    settings = {"size": (height, width), "scale": scale, "samples": ratio, "half_pixel": aligned}
    return Op("roi_align", settings), [input, rois]


@describes("nms")
def _suppress_overlaps(out: Any, dets: Any, scores: Any, iou_threshold: float) -> Described:
    return Op("suppress_overlaps", {"threshold": iou_threshold}), [dets, scores]


for _rank in (1, 2, 3):
    _pools(_rank)
