"""Layouts, such as "NCHW", and the orders of axes that lead from one to another."""

AXIS_NAMES = {"N": "batch", "C": "channel", "D": "depth", "H": "height", "W": "width"}


def layout_name(rank: int, channels_last: bool) -> str | None:
    if not 3 <= rank <= 5:
        return None
    space = "DHW"[2 - rank :]
    return f"N{space}C" if channels_last else f"NC{space}"


def order_between(source: str | None, target: str | None) -> tuple[int, ...] | None:
    """The order of axes that turns one layout into the other, if both are known and alike."""
    if source and target and sorted(source) == sorted(target):
        return tuple(map(source.index, target))
    return None


def common_orders(rank: int) -> list[tuple[int, ...]]:
    """As it is, channels moved to either end, and sequence first."""
    axes = tuple(range(rank))
    if rank < 3:
        return [axes, axes[::-1]]
    return [axes, (0, rank - 1, *axes[1:-1]), (0, *axes[2:], 1), (1, 0, *axes[2:])]
