"""Seeded random models, small enough to compare in a fraction of a second."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.accuracy.description import INPUT, Array, Layer, Model, Rng, log_uniform, pick
from benchmarks.accuracy.torch_port import TorchPort

ACTIVATIONS = (
    *("relu", "relu6", "leaky_relu", "gelu", "gelu_tanh", "quick_gelu"),
    *("silu", "sigmoid", "tanh", "elu", "hard_sigmoid", "hard_swish"),
)
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_TOKENS = 20


def random_activation(rng: Rng) -> dict[str, Any]:
    name = pick(rng, *ACTIVATIONS, *["relu"] * 4)
    slopes = {"leaky_relu": pick(rng, 0.01, 0.1, 0.2, 0.3), "hard_sigmoid": pick(rng, 1 / 6, 0.2)}
    return {"activation": name, "slope": slopes.get(name)}


class Sketch:
    """A model that grows one layer at a time. Each is run, so that the next can suit its output."""

    def __init__(self, rng: Rng, x: Array, image: bool) -> None:
        self.rng, self.port, self.model = rng, TorchPort(0), Model({}, x, image)
        self.values, self.images, self.last = {INPUT: x}, {INPUT: image}, INPUT

    @property
    def x(self) -> Array:
        return self.values[self.last]

    @property
    def channels(self) -> int:
        return self.x.shape[1 if self.images[self.last] else -1]

    @property
    def extent(self) -> int:
        return min(self.x.shape[2:])

    def pick(self, *options: Any) -> Any:
        return pick(self.rng, *options)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def at(self, key: int) -> "Sketch":
        self.last = key
        return self

    def add(self, kind: str, *others: int, weights: Any = None, **settings: Any) -> int:
        key, image = len(self.model.layers), self.images[self.last]
        keeps = image and kind not in ("dense", "global_pool")
        layer = Layer(key, kind, (self.last, *others), self.x.shape, image, keeps, settings)
        layer = layer.load(**weights or {})
        self.model = self.model.changed(layer)
        self.values[key], self.images[key] = self.port.alone(layer, self.values), keeps
        return self.at(key).last

    def linear(self, *shape: int, outputs: int, gain: float = 1.4) -> dict[str, Array | None]:
        weight = self.rng.normal(0, gain / math.sqrt(math.prod(shape) / outputs), shape)
        bias = self.rng.normal(0, 0.3, outputs)
        return {"weight": weight, "bias": bias if self.chance(0.7) else None}

    def conv(self, filters: int, window: int = 3, gain: float = 1.4, **settings: Any) -> int:
        usual = {"stride": 1, "dilation": 1, "groups": 1, "fill": "zeros", "window": window}
        settings = usual | {"padding": window // 2 * settings.get("dilation", 1)} | settings
        shape = (filters, self.channels // settings["groups"], *[window] * (self.x.ndim - 2))
        return self.add("conv", weights=self.linear(*shape, outputs=filters, gain=gain), **settings)

    def dense(self, units: int, **settings: Any) -> int:
        fan = self.x[0].size if self.images[self.last] else self.channels
        return self.add("dense", weights=self.linear(units, fan, outputs=units), **settings)

    def norm(self, form: str, **settings: Any) -> int:
        size = self.channels
        weights = {"weight": self.rng.uniform(0.5, 1.5, size)}
        if form != "rms":
            weights["bias"] = self.rng.normal(0, 0.3, size)
        if form == "batch":
            rows = np.moveaxis(self.x, 1, 0).reshape(size, -1).astype(float)
            variance = (rows.var(1) + 0.1 * rows.var()) * self.rng.uniform(0.7, 1.4, size)
            weights |= {"mean": rows.mean(1) + self.rng.normal(0, 0.1 * rows.std(), size)}
            weights |= {"var": variance}
            settings["momentum"] = self.pick(0.1, 0.1, 0.01)
        settings |= {"groups": 2} if form == "group" else {}
        eps = self.pick(1e-5, 1e-5, 1e-6, 1e-3)
        return self.add("norm", weights=weights, form=form, eps=eps, **settings)

    def activation(self) -> dict[str, Any]:
        return random_activation(self.rng)

    def width(self) -> int:
        return self.pick(4, 6, 8, 12, self.channels + self.channels % 2)

    def finish(self) -> Model:
        if self.chance(0.4):
            self.dense(self.pick(8, self.channels), **self.activation())
        if self.chance(0.3):
            self.add("dropout", rate=self.pick(0.1, 0.2, 0.5))
        self.dense(self.pick(5, 10))
        if self.chance(0.2):
            self.add("softmax", axis=1)
        else:
            self.add("identity")
        return self.model


def _image(rng: Rng, rank: int) -> Sketch:
    low, high = {1: (16, 33), 2: (10, 19), 3: (6, 9)}[rank]
    extents = (
        rng.integers(low, high, rank) if rng.random() < 0.5 else [rng.integers(low, high)] * rank
    )
    shape = (pick(rng, 1, 2, 3), 3, *extents)
    x = rng.random(shape) if rng.random() < 0.5 else rng.normal(size=shape)
    sketch = Sketch(rng, x.astype(np.float32), image=True)
    sketch.add("identity")
    return sketch


def _conv_block(s: Sketch) -> None:
    roomy, rank = s.extent >= 6, s.x.ndim - 2
    options: dict[str, Any] = s.pick(
        {},
        {"window": s.pick(1, 5 if roomy and rank < 3 else 3)},
        {"stride": 2, "padding": s.pick(1, 1, "same")} if roomy else {},
        {"dilation": 2} if roomy else {},
        {"padding": 0} if roomy else {},
        {"fill": s.pick("reflect", "replicate")} if s.extent > 2 else {},
        {"groups": s.channels} if rank < 3 and s.channels in (4, 6, 8) else {},
    )
    filters = s.channels * s.pick(1, 2) if "groups" in options else s.width()
    form = s.pick(None, None, "batch", "batch", "batch", "group", "instance" if roomy else None)
    # Before a norm the scale is free, and it decides how much eps matters.
    gain = log_uniform(s.rng, 0.1, 10) if form else 1.4
    s.conv(filters, gain=gain, **options, **({} if form else s.activation()))
    if form:
        s.norm(form, **s.activation())


def _pool(s: Sketch) -> None:
    if s.extent < 4:
        return
    function = s.pick("max", "mean")
    halving = {"window": 2, "stride": 2, "padding": 0, "ceil": s.chance(0.3)}
    level = {"window": 3, "stride": 1, "padding": 1}
    if function == "mean":
        options = s.pick(halving, level, level | {"fill": "zeros"})
    else:
        options = s.pick(halving, level, level | {"stride": 2}, level | {"stride": 2})
    s.add("pool", function=function, **options)


def _enlarge(s: Sketch) -> None:
    rank, form = s.x.ndim - 2, s.pick("transpose", "transpose", "resize", "resize", "shuffle")
    if s.extent > 12 and rank == 2:
        s.add("resize", kernel="bilinear", size=(7, 8), antialias=s.chance(0.5))
    elif form == "transpose" or rank != 2:
        window, crop = s.pick((3, (1, 0)), (3, (0, 1)), (4, (1, 1)))
        weights = s.linear(s.channels, 4, *[window] * rank, outputs=4)
        s.add("conv_transpose", weights=weights, crop=crop, **s.activation())
    elif form == "resize":
        s.add("resize", kernel=s.pick("nearest", "bilinear", "bilinear"))
    else:
        s.conv(s.pick(8, 16))
        s.add("pixel_shuffle")


def _branches(s: Sketch) -> None:
    start = s.last
    left = s.conv(4, 1, **s.activation())
    right = s.at(start).conv(4, s.pick(1, 3), **s.activation())
    s.at(left).add("concat", right)


def _large_values(s: Sketch) -> None:
    """Activations beyond the range of float16, which are no trouble in float32."""
    s.conv(s.width(), 1, gain=300 / float(s.x.std()))
    s.conv(s.width(), 1, gain=300, large=True)
    s.norm("batch")


def _channel_softmax(s: Sketch) -> None:
    s.add("softmax", axis=1)


def _image_head(s: Sketch) -> Model:
    if s.x[0].size <= 1500 and s.chance(0.4):
        s.dense(8, order="channels first", **s.activation())
    else:
        s.add("global_pool")
    return s.finish()


def convolutional(rng: Rng) -> Model:
    s = _image(rng, pick(rng, 1, 2, 2, 2, 3))
    _conv_block(s)
    extras = [_pool, _pool, _pool, _enlarge, _enlarge, _branches, _large_values, _channel_softmax]
    for index in rng.permutation(len(extras))[:2]:
        extras[index](s)
        _conv_block(s)
    return _image_head(s)


def _residual_block(s: Sketch) -> None:
    skip = start = s.last
    stride = 2 if s.extent >= 6 and s.chance(0.35) else 1
    width = s.width() if stride > 1 else s.channels
    steps = s.pick([(3, stride), (3, 1)], [(1, 1), (3, stride), (1, 1)])
    for index, (window, step) in enumerate(steps, 1):
        s.conv(width, window, stride=step)
        branch = s.norm("batch", **(s.activation() if index < len(steps) else {}))
    if stride > 1:
        s.at(start).conv(width, 1, stride=stride)
        skip = s.norm("batch")
    s.at(branch).add("add", skip, **s.pick({"activation": "relu"}, s.activation(), {}))


def residual(rng: Rng) -> Model:
    s = _image(rng, pick(rng, 1, 2, 2))
    s.conv(s.width(), stride=s.pick(1, 2))
    s.norm("batch", activation="relu")
    if s.chance(0.5):
        _pool(s)
    for _ in range(s.pick(1, 2, 2)):
        _residual_block(s)
    return _image_head(s)


def _embedded(rng: Rng, time: int, size: int, padded: bool) -> Sketch:
    tokens = rng.integers(1, _TOKENS, (2, time))
    if padded:
        tokens[0, -2:] = 0
    s = Sketch(rng, tokens, image=False)
    table = {"weight": rng.normal(0, 0.5, (_TOKENS, size))}
    s.add("embedding", weights=table, factor=pick(rng, None, None, math.sqrt(size)))
    return s


def recurrent(rng: Rng) -> Model:
    time, size, tokens = pick(rng, 4, 5, 6), pick(rng, 4, 6), rng.random() < 0.5
    x = rng.normal(size=(2, time, size)).astype(np.float32)
    s = _embedded(rng, time, size, padded=True) if tokens else Sketch(rng, x, image=False)
    for final in s.pick([True], [False, True]):
        cell, hidden = s.pick("LSTM", "LSTM", "GRU", "GRU", "RNN"), s.pick(time, 6, 8)
        form = s.pick("forward", "both", "backward", "last" if final else "forward")
        rows = (1 + (form == "both"), _GATES[cell] * hidden)
        shapes = {"weight": (*rows, s.channels), "recurrent": (*rows, hidden)}
        shapes |= {"bias": rows, "recurrent_bias": rows}
        weights = {role: rng.normal(0, 0.4, shape) for role, shape in shapes.items()}
        settings = {"backward": form == "backward", "flip_back": form == "backward"}
        s.add("rnn", *[INPUT] * tokens, weights=weights, cell=cell, last=form == "last", **settings)
        if s.chance(0.6):
            s.norm(s.pick("layer", "layer", "rms"))
    if s.x.ndim == 3:
        if s.chance(0.3):
            s.dense(s.pick(time, 8))
            s.add("softmax", axis=s.pick(1, 2))
        s.add("mean", axis=1)
    return s.finish()


def transformer(rng: Rng) -> Model:
    (heads, shared), width = pick(rng, (2, 2), (4, 4), (4, 2), (4, 2), (4, 1)), pick(rng, 4, 8)
    size, form = pick(rng, 12, 16), pick(rng, "layer", "rms")
    s = _embedded(rng, pick(rng, 5, 7, 9), size, padded=False)
    attention = {"width": width, "scale": width**-0.5, "mask": s.pick("none", "causal", "causal")}
    attention |= {"base": s.pick(None, 100.0, 10000.0), "interleaved": s.chance(0.5)}
    attention |= {"window": s.pick(None, None, 3), "shared": 1 < shared < heads}
    for _ in range(s.pick(1, 1, 2)):
        skip, normed = s.last, s.norm(form)
        q, k, v = (s.at(normed).dense(count * width) for count in (heads, shared, shared))
        s.at(q).add("attention", k, v, **attention)
        s.dense(size)
        skip = s.add("add", skip)
        s.norm(form)
        s.dense(24, **s.activation())
        s.dense(size)
        s.add("add", skip)
    s.norm(form)
    s.dense(_TOKENS)
    return s.model


def plain(rng: Rng) -> Model:
    """Only layers that both frameworks can run in half precision and train on a CPU."""
    if rng.random() < 0.5:
        return residual(rng)
    s = _image(rng, 2)
    for _ in range(2):
        _conv_block(s)
        _pool(s)
    return _image_head(s)


def trained(rng: Rng) -> Model:
    model = plain(rng)
    last = list(model.layers.values())[-1]
    loss = {"logits": True, "reduction": pick(rng, "mean", "sum"), "smoothing": pick(rng, 0, 0.1)}
    optimizer = {"rate": log_uniform(rng, 1e-4, 0.1), "momentum": pick(rng, 0.8, 0.9)}
    adam = {"rule": "adam", "beta2": pick(rng, 0.98, 0.999), "eps": pick(rng, 1e-8, 1e-7)}
    sgd = {"rule": "sgd", "nesterov": bool(rng.integers(2))}
    optimizer |= pick(rng, sgd, adam | {"decay": 0}, adam | {"decay": 0.05})
    return model.changed(
        replace(last.becomes("loss", **loss), key=last.key + 1, inputs=(last.key,)),
        replace(last.becomes("optimizer", **optimizer), key=last.key + 2, inputs=(last.key + 1,)),
    )
