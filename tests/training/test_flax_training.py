import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx
from torch import nn, optim

import paritylab
from shared_models.training import IMAGES, ROWS, Net, found, mlp


class LinenNet(linen.Module):
    momentum: float = 0.9

    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(not train, momentum=0.9, name="bn1")(
            linen.Conv(4, (3, 3), name="conv1")(x)
        )
        x = linen.max_pool(linen.relu(x), (3, 3), (2, 2), ((1, 1), (1, 1)))
        y = linen.Conv(4, (3, 3), name="conv2")(x)
        y = linen.BatchNorm(not train, momentum=self.momentum, name="bn2")(y)
        y = linen.Dropout(0.25, deterministic=not train)(linen.relu(y + x).mean((1, 2)))
        return linen.Dense(5, name="fc")(y)


def linen_net(momentum):
    net, ones, zeros = Net(), np.ones(4, "f4"), np.zeros(4, "f4")
    params = {name: {"scale": ones, "bias": zeros} for name in ("bn1", "bn2")}
    for name in ("conv1", "conv2", "fc"):
        weight, bias = (w.detach().numpy() for w in getattr(net, name).parameters())
        params[name] = {
            "kernel": weight.T.swapaxes(0, 1) if weight.ndim == 4 else weight.T,
            "bias": bias,
        }
    statistics = {name: {"mean": zeros, "var": ones} for name in ("bn1", "bn2")}
    return LinenNet(momentum), {"params": params, "batch_stats": statistics}


class Gate(nnx.Module):
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x)


class Mlp(nnx.Module):
    def __init__(self, gate=lambda x: x):
        self.gate = Gate(gate)
        for name in ("fc1", "fc2", "fc3"):
            weight, bias = (w.detach().numpy() for w in getattr(mlp(), name).parameters())
            layer = nnx.Linear(*weight.T.shape, rngs=nnx.Rngs(0))
            layer.kernel[...], layer.bias[...] = weight.T, bias
            setattr(self, name, layer)

    def __call__(self, x):
        return self.fc3(nnx.relu(self.fc2(self.gate(nnx.tanh(self.fc1(x))))))


@jax.custom_vjp
def doubled(x):
    return x


doubled.defvjp(lambda x: (x, None), lambda _, gradient: (2 * gradient,))


@pytest.mark.slow
@pytest.mark.parametrize(("momentum", "faults"), [(0.9, []), (0.1, [("bn2", "bn-momentum", True)])])
def test_a_linen_port_is_judged_in_training(momentum, faults):
    report = paritylab.diff(Net(), linen_net(momentum), IMAGES, train=True)
    assert (found(report), report.reasons) == (faults, ()), report


@pytest.mark.parametrize(("gate", "b"), [(jax.lax.stop_gradient, "cut"), (doubled, 2)])
def test_a_stopped_or_wrong_gradient_is_one_fault_at_its_layer(gate, b):
    report = paritylab.diff(mlp(), Mlp(gate), ROWS, train=True)
    assert found(report) == [("gate", "gradient", True)]
    assert report.faults[0].b == b


@pytest.mark.parametrize(
    ("optimizer", "faults"),
    [
        (optax.adamw(1e-3, weight_decay=0.01), []),
        (optax.adamw(1e-3, b2=0.98, weight_decay=0.01), [(0.999, 0.98)]),
    ],
)
def test_optax_is_compared_by_its_steps(optimizer, faults):
    def loss(logits, labels):
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    a = mlp()
    pairs = {
        "losses": (nn.CrossEntropyLoss(), loss),
        "optimizers": (optim.AdamW(a.parameters()), optimizer),
    }
    report = paritylab.diff(a, Mlp(), ROWS, train=True, **pairs)
    assert ([(fault.a, fault.b) for fault in report.faults], report.reasons) == (faults, ())
