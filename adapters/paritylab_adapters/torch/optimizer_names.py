"""How to write an update rule in torch. This loads without the framework."""

from paritylab.sides.parts.update_rules import Rule


def spelling(wanted: Rule) -> tuple[str, dict[str, str]]:
    """The optimizer's name, and how to write each field of the rule."""
    names = {"adam": "AdamW" if wanted.decoupled else "Adam", "sgd": "SGD", "rmsprop": "RMSprop"}
    fields = {"beta1": "momentum={beta1:g}", "beta2": "alpha={beta2:g}"}
    if wanted.kind == "adam":
        fields = dict.fromkeys(fields, "betas=({beta1:g}, {beta2:g})")
        fields["decoupled"] = "weight_decay={decay:g}"
    fields |= {name: f"{name}={{{name}:g}}" for name in ("lr", "eps", "dampening")}
    fields |= {name: f"{name}={{{name}}}" for name in ("nesterov", "amsgrad", "centered")}
    fields |= {
        "decay": "weight_decay={decay:g}",
        "initial": "initial_accumulator_value={initial:g}",
    }
    return names.get(wanted.kind, "Adagrad"), fields
