"""How to write an update rule in Keras. This loads without the framework."""

from paritylab.sides.parts.update_rules import Rule


def spelling(wanted: Rule) -> tuple[str, dict[str, str]]:
    """The optimizer's name, and how to write each field of the rule."""
    names = {"adam": "AdamW" if wanted.decay else "Adam", "sgd": "SGD", "rmsprop": "RMSprop"}
    beta1, beta2 = ("beta_1", "beta_2") if wanted.kind == "adam" else ("momentum", "rho")
    numbers = {"lr": "learning_rate", "beta1": beta1, "beta2": beta2, "eps": "epsilon"}
    numbers["initial"] = "initial_accumulator_value"
    if wanted.decoupled or not wanted.decay:
        numbers["decay"] = "weight_decay"
    fields = {field: f"{name}={{{field}:g}}" for field, name in numbers.items()}
    fields |= {name: f"{name}={{{name}}}" for name in ("nesterov", "amsgrad", "centered")}
    return names.get(wanted.kind, "Adagrad"), fields
