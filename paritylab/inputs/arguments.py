"""Match one side's named inputs to the other's."""

from paritylab.errors import ParityError, listing
from paritylab.sides.base import Feed, Profile


def rename(feed: Feed, source: Profile, target: Profile) -> Feed:
    names = [spec.name for spec in target.inputs]
    if (
        not feed.kwargs
        or not names
        or set(feed.kwargs) <= set(names)
        or source.framework == target.framework
    ):
        return feed
    if len(feed.kwargs) == len(names) == 1:
        return Feed(tuple(feed.kwargs.values()))
    if len(names) == 1:  # one argument, which is the dict itself
        return feed
    raise ParityError(
        f"The inputs are named {listing(feed.kwargs)}, but the other side takes {listing(names)}. "
        "Give B its own with --input-b (inputs_b= in Python)."
    )
