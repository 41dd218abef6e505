"""One small residual network, written by hand for every adapter, and helpers to look at runs."""

import flax.linen as linen
import jax.numpy as jnp
import keras
import mlx.core as mx
import mlx.nn as mlx_nn
import numpy as np
import torch
from flax import nnx
from onnx import TensorProto, helper, numpy_helper

import paritylab
from paritylab.graph import Op
from paritylab.ops import computable, evaluate
from paritylab.sides.base import Feed
from paritylab.sides.specs import wrap


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


IMAGE = normal(2, 3, 6, 6)
IMAGE_LAST = IMAGE.transpose(0, 2, 3, 1).copy()


def weights(seed=0):
    """In torch's layout, under torch's names."""
    shapes = {"conv.weight": (3, 3, 3, 3), "fc.weight": (5, 3), "fc.bias": (5,)}
    vectors = ("conv.bias", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var")
    shapes |= dict.fromkeys(vectors, (3,))
    found = {
        name: normal(*shape, seed=10 * seed + i) for i, (name, shape) in enumerate(shapes.items())
    }
    return found | {"bn.running_var": 0.1 + found["bn.running_var"] ** 2}


class TorchNet(torch.nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 3, 3, padding=1)
        self.bn = torch.nn.BatchNorm2d(3, eps)
        self.fc = torch.nn.Linear(3, 5)

    def forward(self, x):
        return self.fc((x + self.bn(self.conv(x)).relu()).mean((2, 3)))


def torch_net(w, eps=1e-5):
    model = TorchNet(eps).eval()
    model.load_state_dict({name: torch.tensor(x) for name, x in w.items()}, strict=False)
    return model


def keras_net(w, eps=1e-5):
    x = keras.Input((6, 6, 3))
    conv = keras.layers.Conv2D(3, 3, padding="same", name="conv")
    bn = keras.layers.BatchNormalization(epsilon=eps, name="bn")
    fc = keras.layers.Dense(5, name="fc")
    pooled = keras.layers.GlobalAveragePooling2D()(x + keras.ops.relu(bn(conv(x))))
    model = keras.Model(x, fc(pooled))
    conv.set_weights([w["conv.weight"].transpose(2, 3, 1, 0), w["conv.bias"]])
    bn.set_weights([value for name, value in w.items() if name.startswith("bn.")])
    fc.set_weights([w["fc.weight"].T, w["fc.bias"]])
    return model


def numpy_net(w, eps=1e-5):
    window = {"stride": (1, 1), "dilation": (1, 1), "padding": ((1, 1), (1, 1))}
    conv = Op("conv", window, {"weight": w["conv.weight"], "bias": w["conv.bias"]})
    scale, shift, mean, var = (v[:, None, None] for name, v in w.items() if name.startswith("bn."))

    def forward(x):
        y = paritylab.mark("conv", evaluate(conv, [x], np.float32)[0])
        y = paritylab.mark("bn", (y - mean) / np.sqrt(var + np.float32(eps)) * scale + shift)
        pooled = (x + np.maximum(y, 0)).mean((2, 3))
        return paritylab.mark("fc", pooled @ w["fc.weight"].T + w["fc.bias"])

    return forward


class LinenNet(linen.Module):
    eps: float

    def setup(self):
        self.conv = linen.Conv(3, (3, 3))
        self.bn = linen.BatchNorm(use_running_average=True, epsilon=self.eps)
        self.fc = linen.Dense(5)

    def __call__(self, x):
        return self.fc((x + linen.relu(self.bn(self.conv(x)))).mean((1, 2)))


def linen_net(w, eps=1e-5):
    params = {
        "conv": {"kernel": w["conv.weight"].transpose(2, 3, 1, 0), "bias": w["conv.bias"]},
        "bn": {"scale": w["bn.weight"], "bias": w["bn.bias"]},
        "fc": {"kernel": w["fc.weight"].T, "bias": w["fc.bias"]},
    }
    statistics = {"bn": {"mean": w["bn.running_mean"], "var": w["bn.running_var"]}}
    return LinenNet(eps), {"params": params, "batch_stats": statistics}


class NnxNet(nnx.Module):
    def __init__(self, eps, rngs):
        zeros = {"kernel_init": nnx.initializers.zeros, "rngs": rngs}
        self.conv = nnx.Conv(3, 3, (3, 3), **zeros)
        self.bn = nnx.BatchNorm(3, use_running_average=True, epsilon=eps, rngs=rngs)
        self.fc = nnx.Linear(3, 5, **zeros)

    def __call__(self, x):
        return self.fc((x + nnx.relu(self.bn(self.conv(x)))).mean((1, 2)))


def nnx_net(w, eps=1e-5):
    model = NnxNet(eps, nnx.Rngs(0))
    for collection in linen_net(w)[1].values():
        for layer, arrays in collection.items():
            for name, array in arrays.items():
                getattr(getattr(model, layer), name).set_value(jnp.asarray(array))
    return model


class MlxNet(mlx_nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.conv = mlx_nn.Conv2d(3, 3, 3, padding=1)
        self.bn = mlx_nn.BatchNorm(3, eps)
        self.fc = mlx_nn.Linear(3, 5)

    def __call__(self, x):
        return self.fc((x + mlx_nn.relu(self.bn(self.conv(x)))).mean((1, 2)))


def mlx_net(w, eps=1e-5):
    moved = w | {"conv.weight": w["conv.weight"].transpose(0, 2, 3, 1).copy()}
    model = MlxNet(eps).load_weights([(name, mx.array(x)) for name, x in moved.items()])
    model.eval()
    return model


def onnx_model(nodes, shape, constants=(), opset=20):
    """From the input "x" to the last node's output."""
    initializers = [
        numpy_helper.from_array(np.asarray(x), name) for name, x in dict(constants).items()
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "model", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def onnx_net(w, eps=1e-5):
    statistics = [name for name in w if name.startswith("bn.")]
    nodes = [
        helper.make_node("Conv", ["x", "conv.weight", "conv.bias"], ["a"], pads=[1] * 4),
        helper.make_node("BatchNormalization", ["a", *statistics], ["b"], epsilon=eps),
        helper.make_node("Relu", ["b"], ["c"]),
        helper.make_node("Add", ["x", "c"], ["d"]),
        helper.make_node("ReduceMean", ["d"], ["e"], axes=[2, 3], keepdims=0),
        helper.make_node("Gemm", ["e", "fc.weight", "fc.bias"], ["y"], transB=1),
    ]
    return onnx_model(nodes, ["N", 3, 6, 6], w, opset=17)


def record(model, folder, *inputs):
    return wrap(model).record(Feed(inputs), folder)


def kinds(trace):
    """Of the calls that compute something."""
    return [call.op.kind for call in trace.calls[1:] if not call.op.only_moves]


def assert_ops_reproduce(trace):
    """Each described call, run in NumPy on its recorded inputs, gives its recorded outputs."""
    for call in trace.calls:
        if computable(call.op):
            results = evaluate(call.op, [trace.load(key) for key in call.inputs])
            for result, key in zip(results, call.outputs, strict=True):
                assert result.shape == trace.values[key].shape, call.name
                np.testing.assert_allclose(result, trace.load(key), 1e-4, 1e-4, err_msg=call.name)


def faults(report):
    return [(fault.layer, fault.cause, fault.confirmed) for fault in report.faults]
