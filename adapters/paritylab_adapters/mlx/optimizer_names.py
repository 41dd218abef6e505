"""How to write an update rule in MLX. This loads without the framework."""

from paritylab.sides.parts.update_rules import Rule


def spelling(wanted: Rule) -> tuple[str, dict[str, str]]:
    """The optimizer's name, and how to write each field of the rule."""
    decouples = wanted.kind == "adam" and wanted.decoupled and bool(wanted.decay)
    fields = {"lr": "learning_rate={lr:g}", "eps": "eps={eps:g}"}
    if decouples or (wanted.kind == "sgd" and not wanted.decoupled):
        fields["decay"] = "weight_decay={decay:g}"
    betas = "betas=[{beta1:g}, {beta2:g}]"
    fields |= {
        "adam": {
            "beta1": betas,
            "beta2": betas,
            "bias_correction": "bias_correction={bias_correction}",
        },
        "sgd": {"beta1": "momentum={beta1:g}", "nesterov": "nesterov={nesterov}"},
        "rmsprop": {"beta2": "alpha={beta2:g}"},
        "adagrad": {},
    }[wanted.kind]
    names = {"adam": "AdamW" if decouples else "Adam", "sgd": "SGD", "rmsprop": "RMSprop"}
    return f"mlx.optimizers.{names.get(wanted.kind, 'Adagrad')}", fields
