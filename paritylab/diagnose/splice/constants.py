"""Make values of the tables that ops hold, with the calls that prepared them.

One side may compute a table as it runs, and the other hold it as a constant. As values, the two can
be matched and spliced, and a fault in how a table is made gets its own line.
"""

import math
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Tensor
from paritylab.diagnose.splice.programs import Program
from paritylab.graph import Call, Op, Trace
from paritylab.ops import computable
from paritylab.ops.roles import in_order, place_of
from paritylab.replay.steps import NOTHING

_LARGEST = 1 << 20  # elements
_MOST_PREPARED = 128  # calls behind one table


def preparing(trace: Trace, call: Call) -> list[Call]:
    """The calls on constants that made a call's weights, in order."""
    prepared, keys = trace.prepared, call.origins.values()
    found = (
        [c for key in keys for c in prepared.segment(key, (), _MOST_PREPARED)] if prepared else []
    )
    return list({each.name: each for each in found}.values())


def with_constants(program: Program) -> Program:
    calls: dict[str, Call] = {}
    for call in program.calls:
        op, inputs = call.op, call.inputs
        if op.kind == "concat" and len(full := [k for k in inputs if program.value(k).size]) == 1:
            op, inputs = NOTHING, (*full,)  # onto a cache that is still empty
        if "value" in call.origins and not inputs:
            op = NOTHING
            inputs = (_table(program, call, "value", program.value(call.outputs[0]), calls),)
        elif roles := _tables_of(op):
            keys = {role: _table(program, call, role, op.weights[role], calls) for role in roles}
            op = op.with_weights(**dict.fromkeys(roles))
            inputs = tuple(in_order(inputs, keys))
            inputs += tuple(key for role, key in keys.items() if place_of(role) is None)
        elif op.kind == "opaque":  # it cannot be given others, but they can still be matched
            for role in (r for r, w in op.weights.items() if 1 < math.prod(w.shape) <= _LARGEST):
                _table(program, call, role, op.weights[role], calls)
        calls[call.name] = replace(call, op=op, inputs=inputs)
    return replace(program, calls=tuple(calls.values()))


def _tables_of(op: Op) -> list[str]:
    """The roles of the weights that the op's function could as well take as inputs."""
    if not computable(op) or op.kind == "table":
        return []
    last = {"arithmetic": "operand", "attention": "mask"}.get(op.kind)
    sizes = {
        r: math.prod(w.shape) for r, w in op.weights.items() if r == last or place_of(r) is not None
    }
    is_table = 1 < max(sizes.values(), default=0) <= _LARGEST
    return list(sizes) if is_table else []


def _table(program: Program, user: Call, role: str, table: Tensor, calls: dict[str, Call]) -> str:
    """The key of a value that holds the table. The calls that make it are added to `calls`."""
    prepared, origin = program.trace.prepared, user.origins.get(role)
    made = prepared.segment(origin, (), _MOST_PREPARED) if prepared and origin else []
    keys = {key for call in made for key in (*call.inputs, *call.outputs)}
    is_kept = prepared and len(made) > 1 and all(prepared.values[k].data is not None for k in keys)
    if not (prepared and is_kept and prepared.values[origin or ""].shape == table.shape):
        key, name = f"{user.name} {role}", made[0].op.settings.get("name") if len(made) == 1 else ""
        line = made[-1].line if made else None
        op = Op("stored", {"name": name}, {role: table})
        calls[key] = Call(key, user.layer, op, (), (key,), user.parent, line=line)
        program.values[key] = np.asarray(table)
        return key
    program.values.update({f"prepared {key}": prepared.load(key) for key in keys})
    for call in made:
        name = f"prepared {call.name}"
        inputs, outputs = (tuple(f"prepared {k}" for k in ks) for ks in (call.inputs, call.outputs))
        held = {"0": program.values[outputs[0]]} if call.op.kind == "stored" else {}
        op = call.op.with_weights(**held)
        call = replace(call, name=name, op=op, inputs=inputs, outputs=outputs)
        calls.setdefault(name, replace(call, layer=user.layer, parent=user.parent))
    return f"prepared {origin}"
