"""Carry one side's input over to the other, whose layout and argument names may differ."""

from collections.abc import Iterator

from paritylab.core.arrays import Array
from paritylab.core.layouts import common_orders, order_between
from paritylab.graph import Trace
from paritylab.inputs.arguments import renamings
from paritylab.sides.base import Feed, InputSpec, Profile

Order = tuple[int, ...]


def candidates(feed: Feed, source: Profile, target: Profile) -> Iterator[Feed]:
    """The target's likeliest feed, and then others to try if it cannot run on that."""
    # Renaming may reorder, drop or add inputs, but it keeps the arrays themselves.
    ours = {id(array): spec for array, spec in zip(feed.arrays.values(), _specs(feed, source))}
    for renamed in renamings(feed, source, target):
        orders = {
            name: _orders(array, ours.get(id(array), InputSpec()), theirs)
            for (name, array), theirs in zip(renamed.arrays.items(), _specs(renamed, target))
        }
        for attempt in range(max(map(len, orders.values()))):
            yield _reordered(
                renamed, {n: each[min(attempt, len(each) - 1)] for n, each in orders.items()}
            )


def as_declared(feed: Feed, source: Trace, target: Trace) -> Feed | None:
    """The target's feed with the layouts that both models turned out to use, where both show one.

    A guess from a model's first layer can be wrong, and with as many channels as columns nothing
    fails to reveal that.
    """
    inputs = [[t.values[call.outputs[0]] for call in t.of_kind("input")] for t in (source, target)]
    if source.framework == target.framework or not len(inputs[0]) == len(inputs[1]) == len(
        feed.arrays
    ):
        return None
    fixed = {}
    for (name, array), call, ours, theirs in zip(
        feed.arrays.items(), source.of_kind("input"), *inputs
    ):
        order = order_between(ours.layout, theirs.layout)
        if order in common_orders(array.ndim):
            right = source.load(call.outputs[0]).transpose(order).astype(array.dtype)
            if right.shape != array.shape or abs(right - array).max(initial=0) > 0.02 * abs(
                array
            ).max(initial=0):
                fixed[name] = right
    return feed.map(lambda name, array: fixed.get(name, array)) if fixed else None


def _reordered(feed: Feed, orders: dict[str, Order]) -> Feed:
    return feed.map(lambda name, array: array.transpose(orders[name]).copy())


def _specs(feed: Feed, profile: Profile) -> list[InputSpec]:
    known = {spec.name: spec for spec in profile.inputs}
    known |= {str(index): spec for index, spec in enumerate(profile.inputs)}
    return [known.get(name, InputSpec()) for name in feed.arrays]


def _orders(array: Array, source: InputSpec, target: InputSpec) -> list[Order]:
    options = common_orders(array.ndim)[: 3 if array.ndim > 2 else 1]
    if (declared := order_between(source.layout, target.layout)) and len(declared) == array.ndim:
        options.insert(0, declared)

    def misfits(order: Order) -> bool:
        wanted = target.shape or ()
        return len(wanted) == array.ndim and any(
            n not in (None, array.shape[a]) for n, a in list(zip(wanted, order))[1:]
        )

    return sorted(dict.fromkeys(options), key=misfits)
