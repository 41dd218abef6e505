"""Choose the call by which a step is named."""

from collections.abc import Sequence

from paritylab.graph import Call, Trace
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.ops.kinds import LEARNED


def main_call(trace: Trace, step: Sequence[Call], end: str) -> Call:
    """The call that stands for a step: the one that computes, not its padding."""
    learned = (call for call in step if call.op.kind in LEARNED)
    computing = (
        call for call in reversed(step) if not call.op.only_moves and call.op.kind != "pad"
    )
    others = (call for call in reversed(step) if call.op.kind != "output")
    last = trace.producer[end]
    before = trace.producer[last.inputs[0]] if last.op.kind == "output" else last
    return next(learned, None) or next(computing, None) or next(others, before)


def main_calls(isolation: Isolation, link: Link) -> tuple[Call, Call]:
    """The calls that stand for a pair's two steps: A's and then B's."""
    plan = isolation.plan
    ours = main_call(plan.ours, isolation.our_step(link), link.key)
    return oriented(plan, ours, main_call(plan.theirs, isolation.their_step(link), link.partner))
