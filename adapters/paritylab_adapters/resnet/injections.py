"""`--inject CAUSE@LAYER[=VALUE]`: describe a ResNet with a real mistake in it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from paritylab.core.errors import ParityError, suggest
from paritylab.graph import Op
from paritylab_adapters.resnet.blueprint import Block, Blueprint, Layer
from paritylab_adapters.resnet.mistakes import MISTAKES

Parts = tuple[Layer | Block, ...]
_INPUT = Layer("input", Op("input"))


def inject(blueprint: Blueprint, injections: Sequence[str]) -> Blueprint:
    for injection in injections:
        try:
            blueprint = _inject_one(blueprint, injection)
        except ParityError as error:
            raise ParityError(f"--inject {injection}: {error}") from None
    return blueprint


def _inject_one(blueprint: Blueprint, injection: str) -> Blueprint:
    cause, at, rest = injection.partition("@")
    pattern, equals, text = rest.partition("=")
    if not at:
        raise ParityError("write it as CAUSE@LAYER or CAUSE@LAYER=VALUE.")
    if cause not in MISTAKES:
        raise ParityError(f"the ResNet cannot be built with '{cause}'. {suggest(cause, MISTAKES)}")
    mistake, value = MISTAKES[cause], text if equals else None
    layers = dict(zip(_call_names([_INPUT, *blueprint.layers()]), [_INPUT, *blueprint.layers()]))
    fitting = [name for name, layer in layers.items() if layer.op.kind in mistake.kinds]
    # A block's skip connection goes by the block's name too.
    chosen = [n for n in fitting if any(fnmatchcase(n, pattern + end) for end in ("", ".add"))]
    if not chosen:
        kinds = " or ".join(mistake.kinds)
        raise ParityError(
            f"{blueprint.model} has no {kinds} layer '{pattern}'. {suggest(pattern, fitting)}"
        )
    if cause == "stride" and value is None:
        chosen = _with_neighbours(chosen, layers)
    try:
        made = {id(layers[name]): mistake.make(layers[name], value) for name in chosen}
    except ValueError:
        raise ParityError(
            f"'{text}' is not a value for {cause} here. It takes {mistake.values}."
        ) from None
    parts = _rebuilt(blueprint.parts, lambda layer: made.get(id(layer), [layer]))
    parts = (*made.get(id(_INPUT), ()), *parts)
    return replace(blueprint, parts=parts, injected=(*blueprint.injected, *chosen))


def _call_names(layers: Sequence[Layer]) -> Iterator[str]:
    """As a report has them: a block's later ReLUs are `relu#2` and `relu#3`."""
    counts: Counter[str] = Counter()
    for layer in layers:
        counts[layer.name] += 1
        yield layer.name if counts[layer.name] == 1 else f"{layer.name}#{counts[layer.name]}"


def _with_neighbours(chosen: list[str], layers: dict[str, Layer]) -> list[str]:
    """In a block, the stride moves between the first two convolutions (ResNet v1 against v1.5)."""
    found = dict.fromkeys(chosen)
    for block, _, last in (name.rpartition(".") for name in chosen):
        pair = [f"{block}.conv1", f"{block}.conv2"]
        if (
            block
            and last in ("conv1", "conv2")
            and any(layers[n].op.settings["stride"][0] > 1 for n in pair)
        ):
            found |= dict.fromkeys(pair)
    return list(found)


def _rebuilt(parts: Parts, change: Callable[[Layer], list[Layer]]) -> Parts:
    found: list[Layer | Block] = []
    for part in parts:
        found += (
            change(part)
            if isinstance(part, Layer)
            else [replace(part, parts=_rebuilt(part.parts, change))]
        )
    return tuple(found)
