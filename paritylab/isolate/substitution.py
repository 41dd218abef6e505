"""The isolation run: compare each value with its partner, then go on with the partner."""

from paritylab.align.nodes import composites, leaf_modules
from paritylab.core.arrays import Array, Tensor
from paritylab.core.errors import RunError
from paritylab.core.store import Store
from paritylab.graph import Trace
from paritylab.isolate.comparing import Comparer
from paritylab.isolate.links import Link, Plan
from paritylab.isolate.neighbours import Neighbours
from paritylab.replay.rerun import rerun
from paritylab.report.progress import note_progress
from paritylab.sides.base import Side, Stop


def isolate(
    side: Side, plan: Plan
) -> tuple[dict[str, Link], dict[str, Tensor], str, dict[str, Link]]:
    """The fields of an `Isolation` after its plan, which the caller has already."""
    with Store(plan.folder) as store:
        run = _Substitution(Comparer(plan, side.tensors), store)
        try:
            rerun(side, plan.feed, run.visit, on_device=side.resident)
        except RunError as error:
            if run.error:
                raise run.error from None
            return run.comparer.links, run.seen, str(error), run.passed_over
    return run.comparer.links, run.seen, "", run.passed_over


class _Substitution:
    def __init__(self, comparer: Comparer, store: Store) -> None:
        self.comparer, self.plan, self.store = comparer, comparer.plan, store
        self.neighbours = Neighbours(comparer)
        self.seen: dict[str, Tensor] = {}
        self.passed_over: dict[str, Link] = {}
        self.error: Exception | None = None
        self.inner = _inner_values(self.plan.ours)
        self.remaining = set(self.plan.only or ())
        steps = (self.plan.ours.segment(key, self.plan.targets) for key in self.remaining)
        self.narrowed_to = {key for step in steps for call in step for key in call.outputs}

    def visit(self, key: str, ours: Array) -> Array | None:
        if self.plan.only is not None:
            if not self.remaining:
                raise Stop
            self.remaining.discard(key)
            if key not in self.plan.targets and key not in self.narrowed_to:
                return None
        try:
            return self._visit(key, ours) if key in self.plan.ours.values else None
        except Exception as error:  # not the model's, though the model is what will raise it
            self.error = error
            raise

    def _visit(self, key: str, ours: Array) -> Array | None:
        target = self.plan.targets.get(key)
        found = self.comparer.compare(key, ours, target) if target else None
        if key not in self.inner and (not found or (found[0].tentative and not found[0].passed)):
            neighbour = self.neighbours.agreeing(key, ours)
            found = (
                neighbour if neighbour and (not found or self._gives_way(neighbour[0])) else found
            )
        if found and not found[0].passed and key in self.plan.optional:
            self.passed_over[key], found = found[0], None
        if not found or not found[0].passed or found[0].masked:
            self.seen[key] = self.store.put(ours)
        if not found:
            return None
        link, theirs = found
        self.comparer.accept(link)
        note_progress(self.plan.folder, len(self.comparer.links), len(self.plan.targets))
        return None if link.gap.worst == 0 and link.passed else theirs

    def _gives_way(self, link: Link) -> bool:
        """Whether a pair made by position alone should yield to this one, whose values agree.

        Not if we branch here and they only later: all our branches need their changed value.
        """
        ours, theirs = self.plan.ours.consumers[link.key], self.plan.theirs.consumers[link.partner]
        return len(ours) < 2 or len(theirs) != 1


def _inner_values(trace: Trace) -> set[str]:
    """Values inside what counts as one layer: a composite, a module that only rearranges, or a
    transposed convolution and its crop."""
    rearranging = {
        name: calls
        for name, calls in leaf_modules(trace).items()
        if all(call.op.only_moves for call in calls)
    }
    inside = {
        key
        for name, calls in (composites(trace) | rearranging).items()
        for call in calls
        for key in call.outputs
        if key not in trace.scopes[name].outputs
    }
    cropped = (call.inputs[0] for call in trace.calls if call.op.kind in ("pad", "slice"))
    return inside | {key for key in cropped if trace.producer[key].op.kind == "conv_transpose"}
