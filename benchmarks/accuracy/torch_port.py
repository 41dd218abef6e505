"""Build a description in torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.accuracy import formulas
from benchmarks.accuracy.description import Array, Inexpressible, Layer, Model
from benchmarks.accuracy.port import Part, Port

_ACTIVATIONS = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "hard_swish": nn.Hardswish,
}
_STATE = {"mean": "running_mean", "var": "running_var"}
_RNN_STATE = {
    "weight": "weight_ih",
    "recurrent": "weight_hh",
    "bias": "bias_ih",
    "recurrent_bias": "bias_hh",
}


class Custom(nn.Module):
    def __init__(self, function: Callable[..., Any], **weights: Array) -> None:
        super().__init__()
        self.function = function
        for role, weight in weights.items():
            self.register_parameter(role, nn.Parameter(torch.tensor(weight)))

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs, **dict(self.named_parameters()))


class Network(nn.Module):
    def __init__(self, port: "TorchPort", model: Model) -> None:
        super().__init__()
        parts = port.all_parts(model)
        for part in (part for chain in parts.values() for part in chain if part.name):
            self.add_module(part.name, part.call)
        self.training = False
        self.flow = lambda x: [*port.flow(model, parts, port.cast(x)).values()][-1]

    def forward(self, x: Any) -> Any:
        return self.flow(x)


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Any, factor: float) -> Any:
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient * context.factor, None


class TorchPort(Port):
    framework = "torch"

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision, torch.float32)

    def cast(self, x: Any) -> Any:
        return x.to(self.dtype) if x.is_floating_point() else x

    def tensor(self, array: Array, image: bool) -> Any:
        return self.cast(torch.tensor(array))

    def array(self, tensor: Any, image: bool) -> Array:
        return tensor.detach().float().numpy()

    def assemble(self, model: Model) -> Any:
        return Network(self, model)

    def apply(self, parts: Sequence[Part], tensors: Sequence[Any]) -> Any:
        if not self.precision.startswith("mixed_"):
            return super().apply(parts, tensors)
        with torch.autocast("cpu", getattr(torch, self.precision.removeprefix("mixed_"))):
            return super().apply(parts, tensors)

    def names(self, model: Model, key: int) -> dict[str, str]:
        if model.layers[key].kind != "add":
            return super().names(model, key)
        count = [k for k, layer in model.layers.items() if layer.kind == "add"].index(key) + 1
        return super().names(model, key) | {"main": "add" if count == 1 else f"add#{count}"}

    def build(self, layer: Layer) -> Iterator[Part]:
        steps = list(getattr(self, f"_{layer.kind}")(layer))
        if layer["activation"]:
            steps.append(("activation", _activation(layer)))
        if layer["factor"]:
            steps.append(("scale", Custom(lambda x: x * layer["factor"])))
        for role, call in steps:
            if isinstance(call, nn.Module):
                call.train(bool(layer["training"])).to(self.dtype)
                yield Part(
                    role, _altered(call, layer) if role == "main" else call, self.name(layer, role)
                )
            else:
                yield Part(role, call)

    def _identity(self, layer: Layer) -> Iterator[Any]:
        yield from ()

    def _padded(self, layer: Layer, native: bool, value: float = 0.0) -> Iterator[Any]:
        """A padding layer, unless the next layer can pad for itself."""
        if layer["padding"] == "same":
            yield "pad", Custom(lambda x: functional.pad(x, _same(layer, x), value=value))
        elif layer["padding"] and not native:
            widths = [layer["padding"]] * 2 * layer.rank
            mode = layer["fill"] if layer["fill"] in ("reflect", "replicate") else "constant"
            yield "pad", Custom(partial(functional.pad, pad=widths, mode=mode))

    def _conv(self, layer: Layer) -> Iterator[Any]:
        filters, fan, *window = layer.weights["weight"].shape
        groups, padding = layer["groups"], layer["padding"]
        yield from self._padded(layer, native=True)
        conv = getattr(nn, f"Conv{layer.rank}d")(
            fan * groups,
            filters,
            window,
            layer["stride"],
            0 if padding == "same" else padding,
            layer["dilation"],
            groups,
            "bias" in layer.weights,
            layer["fill"],
        )
        yield "main", _loaded(conv, layer)

    def _conv_transpose(self, layer: Layer) -> Iterator[Any]:
        fan, filters, *window = layer.weights["weight"].shape
        before, after = layer["crop"]
        own = (before, before - after) if before >= after else (0, 0)
        conv = getattr(nn, f"ConvTranspose{layer.rank}d")(
            fan, filters, window, 2, *own, bias="bias" in layer.weights
        )
        yield "main", _loaded(conv, layer)
        if before < after:
            yield "glue", lambda x: x[(..., *[slice(before, -after)] * layer.rank)]

    def _dense(self, layer: Layer) -> Iterator[Any]:
        if layer.reads_image:
            if layer["order"] == "channels last":
                yield "glue", lambda x: x.movedim(1, -1)
            yield "flatten", nn.Flatten()
        dense = nn.Linear(*layer.weights["weight"].shape[::-1], "bias" in layer.weights)
        yield "main", _loaded(dense, layer)

    def _embedding(self, layer: Layer) -> Iterator[Any]:
        yield "main", _loaded(nn.Embedding(*layer.weights["weight"].shape), layer)

    def _norm(self, layer: Layer) -> Iterator[Any]:
        size, eps, form = len(layer.weights["weight"]), layer["eps"], layer["form"]
        if form == "batch":
            norm = getattr(nn, f"BatchNorm{max(layer.rank, 1)}d")(size, eps, layer["momentum"])
        elif form == "instance":
            norm = getattr(nn, f"InstanceNorm{layer.rank}d")(size, eps, affine=True)
        elif form == "group":
            norm = nn.GroupNorm(layer["groups"], size, eps)
        elif layer["variant"] or layer["axis"] or (form == "rms" and self.prefers("own", layer)):
            norm = Custom(partial(formulas.norm, torch, layer), **layer.weights)
        else:
            norm = (nn.LayerNorm if form == "layer" else nn.RMSNorm)(size, eps)
        yield "main", _loaded(norm, layer)

    def _pool(self, layer: Layer) -> Iterator[Any]:
        fill, largest = layer["fill"], layer["function"] == "max"
        if layer["padding"] == "same" and not largest:
            raise Inexpressible
        native = layer["padding"] != "same" and (not fill or (fill == "zeros" and not largest))
        yield from self._padded(layer, native, -math.inf)
        pool = getattr(nn, f"{'Max' if largest else 'Avg'}Pool{layer.rank}d")
        counting = {} if largest else {"count_include_pad": fill == "zeros"}
        sliding = layer["window"], layer["stride"], layer["padding"] if native else 0
        yield "main", pool(*sliding, ceil_mode=bool(layer["ceil"]), **counting)

    def _global_pool(self, layer: Layer) -> Iterator[Any]:
        yield "main", getattr(nn, f"AdaptiveAvgPool{layer.rank}d")(1)
        yield "glue", lambda x: x.flatten(1)

    def _mean(self, layer: Layer) -> Iterator[Any]:
        yield "main", Custom(lambda x: x.mean(layer["axis"]))

    def _softmax(self, layer: Layer) -> Iterator[Any]:
        yield "main", nn.Softmax(layer["axis"])

    def _dropout(self, layer: Layer) -> Iterator[Any]:
        yield "main", nn.Dropout(layer["rate"])

    def _add(self, layer: Layer) -> Iterator[Any]:
        yield "main", lambda x, y: x + y

    def _concat(self, layer: Layer) -> Iterator[Any]:
        yield "main", lambda *branches: torch.cat(branches, 1)

    def _slice(self, layer: Layer) -> Iterator[Any]:
        yield "glue", lambda x: x[..., layer["columns"]]

    def _resize(self, layer: Layer) -> Iterator[Any]:
        options = {"mode": layer["kernel"], "antialias": bool(layer["antialias"])}
        options |= {"size": layer["size"]} if layer["size"] else {"scale_factor": 2}
        yield (
            "main",
            Custom(partial(functional.interpolate, align_corners=layer["corners"], **options)),
        )

    def _pixel_shuffle(self, layer: Layer) -> Iterator[Any]:
        def depth_first(x: Any) -> Any:
            n, _, h, w = x.shape
            return (
                x.reshape(n, 2, 2, -1, h, w).permute(0, 3, 4, 1, 5, 2).reshape(n, -1, 2 * h, 2 * w)
            )

        yield "main", Custom(depth_first) if layer["depth_first"] else nn.PixelShuffle(2)

    def _preprocess(self, layer: Layer) -> Iterator[Any]:
        yield "main", Custom(partial(formulas.preprocess, torch, layer, 1))

    def _rnn(self, layer: Layer) -> Iterator[Any]:
        if layer["reset_before"] or layer["masked"]:
            raise Inexpressible
        directions, _, size = layer.weights["recurrent"].shape
        rnn = getattr(nn, layer["cell"])(
            layer.shape[-1], size, batch_first=True, bidirectional=directions == 2
        )
        rnn.load_state_dict(
            {
                f"{_RNN_STATE[role]}_l0{suffix}": torch.tensor(weight)
                for role, both in layer.weights.items()
                for suffix, weight in zip(("", "_reverse"), both)
            }
        )
        yield "glue", lambda x, *_: x.flip(1) if layer["backward"] else x
        yield "main", rnn
        yield "glue", lambda result: result[0][:, -1] if layer["last"] else result[0]
        if layer["flip_back"]:
            yield "flip", Custom(lambda x: x.flip(1))

    def _attention(self, layer: Layer) -> Iterator[Any]:
        def attention(*inputs: Any) -> Any:
            q, k, v = formulas.split_heads(torch, layer, *inputs)
            if not fused:
                return formulas.merge_heads(torch, formulas.attend(torch, layer, q, k, v))
            causal = layer["mask"] == "causal" and not layer["window"]
            seen = formulas.visible(layer, q.shape[2])
            mask = None if causal or seen.all() else torch.tensor(seen)
            y = functional.scaled_dot_product_attention(
                q, k, v, mask, is_causal=causal, scale=layer["scale"]
            )
            return formulas.merge_heads(torch, y)

        fused = self.prefers("fused attention")
        yield "main", Custom(attention)


def _activation(layer: Layer) -> nn.Module:
    name, slope = layer["activation"], layer["slope"]
    if name == "leaky_relu":
        return nn.LeakyReLU(slope)
    if name == "hard_sigmoid" and slope == 1 / 6:
        return nn.Hardsigmoid()
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name]()
    return Custom(partial(formulas.activation, torch, name, slope))


def _same(layer: Layer, x: Any) -> list[int]:
    """TensorFlow's "same" padding, in the order that `functional.pad` takes."""
    span, stride = (layer["window"] - 1) * (layer["dilation"] or 1) + 1, layer["stride"]
    totals = (max((math.ceil(n / stride) - 1) * stride + span - n, 0) for n in x.shape[:1:-1])
    return [width for total in totals for width in (total // 2, total - total // 2)]


def _loaded(module: nn.Module, layer: Layer) -> nn.Module:
    for role, weight in layer.weights.items():
        getattr(module, _STATE.get(role, role)).data = torch.tensor(weight)
    return module.requires_grad_(not layer["frozen"])


def _altered(module: nn.Module, layer: Layer) -> nn.Module:
    """The module as a subclass with its own `forward`, if a fault calls for one."""
    plain = type(module).forward

    def forward(self: nn.Module, x: Any) -> Any:
        if layer["dtype"]:
            return plain(self, x.half()).float()
        if layer["glitch"]:
            return formulas.glitch(torch, *layer["glitch"], 1 + layer.gives_image, plain(self, x))
        factor = layer["gradient"]
        return plain(self, ScaledGradient.apply(x, factor) if factor else x.detach())

    if layer["dtype"] or layer["glitch"] or layer["gradient"] is not None:
        module.__class__ = type("Altered", (type(module),), {"forward": forward})
    return module.half() if layer["dtype"] else module
