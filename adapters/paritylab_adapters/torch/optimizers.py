"""Try a torch optimizer on weights of our own, and read its settings."""

import copy
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.sides.parts.update_rules import Rule


def groups(optimizer: Any, model: Any) -> dict[str, int]:
    """The parameter group of each weight that the optimizer holds."""
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ParityError(
            f"A {type(optimizer).__name__} is not a torch optimizer. "
            "Give one, or a function that makes one from the model."
        )
    held = [
        (w, index) for index, group in enumerate(optimizer.param_groups) for w in group["params"]
    ]
    own = dict(model.named_parameters())
    by_identity = {id(weight): index for weight, index in held}
    if found := {name: by_identity[id(w)] for name, w in own.items() if id(w) in by_identity}:
        return found
    if len(optimizer.param_groups) > 1:
        raise ParityError(
            "The optimizer has several parameter groups, but holds none of this model's weights. "
            "Give a function that takes the model and returns its optimizer."
        )
    return dict.fromkeys(own, 0)  # it was made for another copy of the model


def optimize(optimizer: Any, group: int, start: Array, gradients: Array) -> Array:
    weight = torch.nn.Parameter(torch.tensor(start))
    settings = {k: v for k, v in optimizer.param_groups[group].items() if not k.startswith("param")}
    settings = copy.deepcopy(settings) | {
        k: False for k in ("fused", "capturable") if k in settings
    }
    fresh = copy.copy(optimizer)  # through its pickled state, which leaves out hooks and schedulers
    vars(fresh).update(
        {k: v for k, v in vars(optimizer).items() if k not in vars(fresh) and k != "step"}
    )
    fresh.state, fresh.param_groups = defaultdict(dict), [{**settings, "params": [weight]}]
    if "initial_accumulator_value" in settings:  # Adagrad makes its state when it is constructed
        total = torch.full_like(weight, settings["initial_accumulator_value"])
        fresh.state[weight] = {"step": torch.tensor(0.0), "sum": total}
    path = []
    for gradient in gradients:
        weight.grad = torch.tensor(gradient)
        fresh.step()
        path.append(weight.detach().numpy().copy())
    return np.stack(path)


def rule(optimizer: Any, group: int) -> Rule | None:
    given = optimizer.param_groups[group]
    shared = {"lr": float(given.get("lr") or 0), "decay": given.get("weight_decay", 0.0)}
    if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
        beta1, beta2 = map(float, given["betas"])
        decoupled = given.get("decoupled_weight_decay", isinstance(optimizer, torch.optim.AdamW))
        return Rule(
            "adam", beta1=beta1, beta2=beta2, eps=given["eps"], amsgrad=given["amsgrad"],
            decoupled=decoupled, **shared,
        )  # fmt: skip
    if isinstance(optimizer, torch.optim.SGD):
        dampening = given["dampening"] if given["momentum"] else 0.0
        return Rule(
            "sgd",
            beta1=given["momentum"],
            nesterov=given["nesterov"],
            dampening=dampening,
            **shared,
        )
    if isinstance(optimizer, torch.optim.RMSprop):
        return Rule(
            "rmsprop", beta1=given["momentum"], beta2=given["alpha"], eps=given["eps"],
            centered=given["centered"], **shared,
        )  # fmt: skip
    if isinstance(optimizer, torch.optim.Adagrad):
        return Rule(
            "adagrad", eps=given["eps"], initial=given["initial_accumulator_value"], **shared
        )
    return None
