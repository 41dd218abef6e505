"""How to write an update rule in optax. This loads without the framework."""

from paritylab.sides.parts.update_rules import Rule


def spelling(wanted: Rule) -> tuple[str, dict[str, str]]:
    """The optimizer's name, and how to write each field of the rule."""
    beta1, beta2 = ("b1", "b2") if wanted.kind == "adam" else ("momentum", "decay")
    numbers = {"lr": "learning_rate", "beta1": beta1, "beta2": beta2, "eps": "eps"}
    decays = wanted.kind == "adam" and wanted.decoupled and bool(wanted.decay)
    numbers |= {"decay": "weight_decay"} if decays else {}
    fields = {field: f"{name}={{{field}:g}}" for field, name in numbers.items()}
    return f"optax.{wanted.kind}{'w' * decays}", fields | {"nesterov": "nesterov={nesterov}"}
