"""Try a Keras optimizer on weights of our own, and read its settings."""

from typing import Any

import keras
import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.sides.parts.update_rules import Rule
from paritylab_adapters.keras.tensors import read


def resolved(optimizer: Any) -> Any:
    optimizer = keras.optimizers.get(optimizer) if isinstance(optimizer, str) else optimizer
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise ParityError(
            f"A {type(optimizer).__name__} is not a Keras optimizer. "
            "Give one, or a function that makes one."
        )
    return getattr(optimizer, "inner_optimizer", optimizer)  # loss scaling changes no update


def _fresh(optimizer: Any, variable: Any) -> Any:
    """A copy with no state, which decays every weight if the original decays `variable`."""
    config = resolved(optimizer).get_config()
    fresh = type(resolved(optimizer)).from_config(config)
    if not decays(optimizer, variable):
        fresh.weight_decay = None
    return fresh


def decays(optimizer: Any, variable: Any) -> bool:
    optimizer = resolved(optimizer)
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    excluded = getattr(optimizer, "_exclude_from_weight_decay", ())
    return optimizer._var_key(variable) not in excluded and not (
        pattern and pattern.search(variable.name)
    )


def optimize(optimizer: Any, variable: Any, start: Array, gradients: Array) -> Array:
    fresh, weight = _fresh(optimizer, variable), keras.Variable(start.copy(), name="probe")
    path = []
    for gradient in gradients:
        fresh.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        path.append(read(weight).copy())
    return np.stack(path)


def rule(optimizer: Any, variable: Any) -> Rule | None:
    given, kinds = resolved(optimizer), keras.optimizers
    shared: dict[str, Any] = {
        "lr": float(f"{float(read(given.learning_rate)):.7g}"),
        "decay": (given.weight_decay or 0.0) * decays(given, variable),
        "decoupled": True,
    }
    if isinstance(given, kinds.Adam):
        return Rule(
            "adam", beta1=given.beta_1, beta2=given.beta_2, eps=given.epsilon,
            eps_place="uncorrected", amsgrad=given.amsgrad, **shared,
        )  # fmt: skip
    if isinstance(given, kinds.SGD):
        return Rule("sgd", beta1=given.momentum, nesterov=given.nesterov, **shared)
    shared |= {"eps": getattr(given, "epsilon", 0.0), "eps_place": "inside"}
    if isinstance(given, kinds.RMSprop):
        return Rule(
            "rmsprop", beta1=given.momentum, beta2=given.rho, centered=given.centered, **shared
        )
    if isinstance(given, kinds.Adagrad):
        return Rule("adagrad", initial=given.initial_accumulator_value, **shared)
    return None
