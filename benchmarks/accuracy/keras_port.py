"""Build a description in Keras, channels last."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from benchmarks.accuracy import formulas
from benchmarks.accuracy.description import Array, Inexpressible, Layer, Model
from benchmarks.accuracy.port import Part, Port

_FUSABLE = {"relu", "relu6", "gelu", "silu", "sigmoid", "tanh", "elu", "hard_swish"}
_CELLS = {"LSTM": layers.LSTM, "GRU": layers.GRU, "RNN": layers.SimpleRNN}


class Custom(keras.Layer):
    def __init__(
        self, function: Callable[..., Any], held: dict[str, Array] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.function = function
        self.held = {
            role: self.add_weight(weight.shape, keras.initializers.Constant(weight), name=role)
            for role, weight in (held or {}).items()
        }

    def call(self, inputs: Any) -> Any:
        return self.function(*keras.tree.flatten(inputs), **self.held)


class Network(keras.Model):
    def __init__(self, flow: Callable[[Any], Any], held: dict[str, Any]) -> None:
        super().__init__()
        for name, layer in held.items():
            setattr(self, name, layer)
        self.flow, self.built = flow, True

    def call(self, x: Any) -> Any:
        return self.flow(x)


class KerasPort(Port):
    framework = "keras"

    def laid_out(self, array: Array, image: bool) -> Array:
        return np.moveaxis(array, 1, -1).copy() if image else array

    def tensor(self, array: Array, image: bool) -> Any:
        return ops.convert_to_tensor(self.laid_out(array, image))

    def array(self, tensor: Any, image: bool) -> Array:
        array = np.asarray(ops.convert_to_numpy(tensor), np.float32)
        return np.moveaxis(array, -1, 1) if image else array

    def assemble(self, model: Model) -> Any:
        parts = self.all_parts(model)

        def flow(x: Any) -> Any:
            return [*self.flow(model, parts, x).values()][-1]

        if self.prefers("subclassing"):
            named = (part for chain in parts.values() for part in chain if part.name)
            return Network(flow, {part.name: part.call.args[0] for part in named})
        example = self.laid_out(model.input, model.takes_image)
        x = keras.Input(batch_shape=example.shape, dtype=example.dtype.name)
        return keras.Model(x, flow(x))

    def names(self, model: Model, key: int) -> dict[str, str]:
        names = super().names(model, key)
        return {"activation": names["main"]} | names if self._fused(model.layers[key]) else names

    def parts(self, layer: Layer) -> list[Part]:
        if layer["coupled"]:
            raise Inexpressible
        return super().parts(layer)

    def build(self, layer: Layer) -> Iterator[Part]:
        yield from getattr(self, f"_{layer.kind}")(layer)
        if layer["activation"] and not self._fused(layer):
            yield self._part(layer, "activation", *_activation(layer))
        if layer["factor"]:
            yield self._part(layer, "scale", layers.Rescaling, layer["factor"])

    def _fused(self, layer: Layer) -> str | None:
        possible = layer.kind in ("conv", "dense") and layer["activation"] in _FUSABLE
        wanted = self.prefers("fusing", layer) and not layer["glitch"]
        return layer["activation"] if possible and wanted else None

    def _part(self, layer: Layer, role: str, kind: type, *args: Any, **options: Any) -> Part:
        main, weights = role == "main", options.pop("weights", None)
        name, dtype = self.name(layer, role), (main and layer["dtype"]) or self.precision
        built = (_altered(kind, layer) if main else kind)(*args, name=name, dtype=dtype, **options)
        if weights:
            channels = layer.shape[1 if layer.reads_image else -1]
            shape = (None, *[None] * layer.rank, channels)
            built.build((None, len(weights[0])) if layer.kind == "dense" else shape)
            built.set_weights(weights)
            built.trainable = not layer["frozen"]
        # Keras lets one layer's `training=True` spread to those after it, unless they say otherwise.
        has_modes = main and (layer["form"] == "batch" or layer.kind == "dropout")
        mode = {"training": bool(layer["training"])} if has_modes and not self.trains else {}
        return Part(role, partial(_call, built, **mode), name)

    def _identity(self, layer: Layer) -> Iterator[Part]:
        yield from ()

    def _padding(self, layer: Layer) -> Iterator[Part]:
        width, fill = layer["padding"], layer["fill"]
        widths = [(0, 0), *[(width, width)] * layer.rank, (0, 0)]

        def replicate(x: Any) -> Any:
            for axis in range(1, layer.rank + 1):
                size = x.shape[axis]
                x = ops.take(x, np.arange(-width, size + width).clip(0, size - 1), axis)
            return x

        if fill == "zeros":
            yield self._part(layer, "pad", getattr(layers, f"ZeroPadding{layer.rank}D"), width)
        elif fill == "replicate":
            yield self._part(layer, "pad", Custom, replicate)
        elif fill == "reflect":
            yield Part("pad", lambda x: ops.pad(x, widths, "reflect"))
        else:
            yield Part("pad", lambda x: ops.pad(x, widths, constant_values=-math.inf))

    def _conv(self, layer: Layer) -> Iterator[Part]:
        if layer["stride"] > 1 and layer["dilation"] > 1:
            raise Inexpressible
        kernel = np.moveaxis(layer.weights["weight"], (0, 1), (-1, -2))
        same = layer["padding"] == "same" or (
            _keeps_size(layer) and layer["fill"] == "zeros" and self.prefers("same", layer)
        )
        if layer["padding"] and not same:
            yield from self._padding(layer)
        if layer["groups"] > 1:
            kernel = kernel.reshape(*kernel.shape[:-2], layer["groups"], -1)
            kind, count = f"DepthwiseConv{layer.rank}D", {"depth_multiplier": kernel.shape[-1]}
        else:
            kind, count = f"Conv{layer.rank}D", {"filters": kernel.shape[-1]}
        yield self._linear(
            layer,
            getattr(layers, kind),
            kernel,
            kernel_size=layer["window"],
            strides=layer["stride"],
            dilation_rate=layer["dilation"],
            padding="same" if same else "valid",
            **count,
        )

    def _linear(self, layer: Layer, kind: type, kernel: Array, **options: Any) -> Part:
        bias = [layer.weights["bias"]] if "bias" in layer.weights else []
        options |= {"use_bias": bool(bias), "activation": self._fused(layer)}
        return self._part(layer, "main", kind, weights=[kernel, *bias], **options)

    def _conv_transpose(self, layer: Layer) -> Iterator[Part]:
        kernel = np.moveaxis(layer.weights["weight"], (0, 1), (-1, -2))
        spare = len(kernel) - 2
        same = layer["crop"] == (spare // 2, spare - spare // 2)
        yield self._linear(
            layer,
            getattr(layers, f"Conv{layer.rank}DTranspose"),
            kernel,
            filters=kernel.shape[-2],
            kernel_size=len(kernel),
            strides=2,
            padding="same" if same else "valid",
        )
        if not same:
            crop = layer["crop"] if layer.rank == 1 else (layer["crop"],) * layer.rank
            yield self._part(layer, "pad", getattr(layers, f"Cropping{layer.rank}D"), crop)

    def _dense(self, layer: Layer) -> Iterator[Part]:
        if layer.reads_image:
            if layer["order"] == "channels first":
                order = (layer.rank + 1, *range(1, layer.rank + 1))
                yield self._part(layer, "glue", layers.Permute, order)
            yield self._part(layer, "flatten", layers.Flatten)
        kernel = layer.weights["weight"].T
        yield self._linear(layer, layers.Dense, kernel, units=kernel.shape[1])

    def _embedding(self, layer: Layer) -> Iterator[Part]:
        table = layer.weights["weight"]
        yield self._part(layer, "main", layers.Embedding, *table.shape, weights=[table])

    def _norm(self, layer: Layer) -> Iterator[Part]:
        form = layer["form"]
        if layer["variant"] or layer["axis"] or (form == "rms" and self.prefers("own", layer)):
            function = partial(formulas.norm, ops, layer)
            yield self._part(layer, "main", Custom, function, dict(layer.weights))
            return
        kind, options = {
            "batch": (layers.BatchNormalization, {"momentum": 1 - (layer["momentum"] or 0)}),
            "instance": (layers.GroupNormalization, {"groups": -1}),
            "group": (layers.GroupNormalization, {"groups": layer["groups"]}),
            "layer": (layers.LayerNormalization, {}),
            "rms": (layers.RMSNormalization, {}),
        }[form]
        weights = list(layer.weights.values())
        yield self._part(layer, "main", kind, epsilon=layer["eps"], weights=weights, **options)

    def _pool(self, layer: Layer) -> Iterator[Part]:
        window, stride, largest = layer["window"], layer["stride"], layer["function"] == "max"
        same = layer["padding"] == "same" or (_keeps_size(layer) and not layer["fill"])
        if layer["ceil"]:
            if (window, stride, layer["padding"]) != (2, 2, 0):
                raise Inexpressible
            same = True
        if layer["padding"] and not same:
            if not (largest or layer["fill"]):
                raise Inexpressible
            yield from self._padding(layer)
        kind = getattr(layers, f"{'Max' if largest else 'Average'}Pooling{layer.rank}D")
        yield self._part(layer, "main", kind, window, stride, "same" if same else "valid")

    def _global_pool(self, layer: Layer) -> Iterator[Part]:
        yield self._part(layer, "main", getattr(layers, f"GlobalAveragePooling{layer.rank}D"))

    def _mean(self, layer: Layer) -> Iterator[Part]:
        form = "channels_last" if layer["axis"] == 1 else "channels_first"
        yield self._part(layer, "main", layers.GlobalAveragePooling1D, form)

    def _softmax(self, layer: Layer) -> Iterator[Part]:
        axis = (layer["axis"] - 1 or -1) if layer.reads_image else layer["axis"]
        yield self._part(layer, "main", layers.Softmax, axis)

    def _dropout(self, layer: Layer) -> Iterator[Part]:
        yield self._part(layer, "main", layers.Dropout, layer["rate"], seed=self.seed)

    def _add(self, layer: Layer) -> Iterator[Part]:
        yield self._part(layer, "main", layers.Add)

    def _concat(self, layer: Layer) -> Iterator[Part]:
        yield self._part(layer, "main", layers.Concatenate)

    def _slice(self, layer: Layer) -> Iterator[Part]:
        yield Part("glue", lambda x: x[..., layer["columns"]])

    def _resize(self, layer: Layer) -> Iterator[Part]:
        if layer["corners"]:
            raise Inexpressible
        options = {"interpolation": layer["kernel"]}
        if layer["size"]:
            options["antialias"] = bool(layer["antialias"])
            yield self._part(layer, "main", layers.Resizing, *layer["size"], **options)
        else:
            yield self._part(layer, "main", layers.UpSampling2D, **options)

    def _pixel_shuffle(self, layer: Layer) -> Iterator[Part]:
        def shuffle(x: Any) -> Any:
            n, h, w, _ = x.shape
            if layer["depth_first"]:
                x = ops.transpose(ops.reshape(x, (n, h, w, 2, 2, -1)), (0, 1, 3, 2, 4, 5))
            else:
                x = ops.transpose(ops.reshape(x, (n, h, w, -1, 2, 2)), (0, 1, 4, 2, 5, 3))
            return ops.reshape(x, (n, 2 * h, 2 * w, -1))

        yield self._part(layer, "main", Custom, shuffle)

    def _preprocess(self, layer: Layer) -> Iterator[Part]:
        yield self._part(
            layer, "main", Custom, partial(formulas.preprocess, ops, layer, layer.rank + 1)
        )

    def _rnn(self, layer: Layer) -> Iterator[Part]:
        directions, _, size = layer.weights["recurrent"].shape
        weights = [w for direction in range(directions) for w in _rnn_weights(layer, direction)]
        options = {"return_sequences": not layer["last"], "go_backwards": bool(layer["backward"])}
        options |= {"reset_after": False} if layer["reset_before"] else {}
        kind = _CELLS[layer["cell"]]
        if directions == 2:
            inner = kind(size, **options)
            part = self._part(layer, "main", layers.Bidirectional, inner, weights=weights)
        else:
            part = self._part(layer, "main", kind, size, weights=weights, **options)

        def run(rnn: Any, x: Any, tokens: Any = None) -> Any:
            return rnn(x, mask=ops.not_equal(tokens, 0)) if layer["masked"] else rnn(x)

        yield part._replace(call=partial(run, part.call.args[0]))
        if layer["flip_back"]:
            yield self._part(layer, "flip", Custom, lambda x: ops.flip(x, 1))

    def _attention(self, layer: Layer) -> Iterator[Part]:
        def attention(*inputs: Any) -> Any:
            heads = formulas.split_heads(ops, layer, *inputs)
            return formulas.merge_heads(ops, formulas.attend(ops, layer, *heads))

        yield self._part(layer, "main", Custom, attention)


def _call(built: Any, *tensors: Any, **mode: bool) -> Any:
    return built(tensors[0] if len(tensors) == 1 else list(tensors), **mode)


def _keeps_size(layer: Layer) -> bool:
    reach = (layer["window"] - 1) * (layer["dilation"] or 1)
    return layer["stride"] == 1 and 2 * layer["padding"] == reach


def _activation(layer: Layer) -> tuple[Any, ...]:
    name, slope = layer["activation"], layer["slope"]
    if name in ("relu", "relu6"):
        return layers.ReLU, 6 if name == "relu6" else None
    if name == "leaky_relu":
        return layers.LeakyReLU, slope
    if name in _FUSABLE or (name, slope) == ("hard_sigmoid", 1 / 6):
        return layers.Activation, name
    return Custom, partial(formulas.activation, ops, name, slope)


def _rnn_weights(layer: Layer, direction: int) -> list[Array]:
    kernel, recurrent, *biases = (both[direction].T for both in layer.weights.values())
    gru = layer["cell"] == "GRU"
    found = [
        kernel,
        recurrent,
        np.stack(biases) if gru and not layer["reset_before"] else sum(biases),
    ]
    # Keras puts a GRU's update gate before its reset gate.
    columns = np.arange(kernel.shape[1])
    return [w[..., columns.reshape(3, -1)[[1, 0, 2]].ravel() if gru else columns] for w in found]


def _altered(kind: type, layer: Layer) -> type:
    """The class with its own `call`, if a fault calls for one."""

    def call(self: Any, inputs: Any) -> Any:
        if layer["glitch"]:
            return formulas.glitch(ops, *layer["glitch"], 1, kind.call(self, inputs))
        cut = ops.stop_gradient(inputs)
        return kind.call(self, cut + layer["gradient"] * (inputs - cut))

    altered = layer["glitch"] or layer["gradient"] is not None
    return type("Altered", (kind,), {"call": call}) if altered else kind
