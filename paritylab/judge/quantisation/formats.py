"""Say in a few words how some calls are quantised."""

from collections.abc import Iterable

from paritylab.graph import Call
from paritylab.ops.quantisation import Quantisation
from paritylab.ops.quantisers import codes_name


def format_of(calls: Iterable[Call]) -> str:
    """Such as "int4 weights, int8 activations"."""
    described = [Quantisation.of(call.op) for call in calls]
    grids = (grid for how in described for role, grid in how.grids.items() if role != "bias")
    quantisers = (q for how in described for q in (how.output, *(c[0] for c in how.inputs if c)))
    names = {
        "weights": dict.fromkeys(grid.name or codes_name(grid.codes) for grid in grids),
        "activations": dict.fromkeys(codes_name(q.codes) for q in quantisers if q),
    }
    return ", ".join(f"{' and '.join(found)} {what}" for what, found in names.items() if found)
