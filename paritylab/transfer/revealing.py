"""Give telling values to the weights of a fresh reference, for the length of a diff.

A scale of 1, a bias of 0 or a layer scale of 1e-6 does nothing, so a port that lacks it, or gets
what it multiplies wrong, would match until the day that trained weights are loaded.
"""

from pathlib import Path

import numpy as np

from paritylab.core.arrays import Array, Tensor
from paritylab.core.store import Store
from paritylab.ops.kinds import LEARNED
from paritylab.registry import adapters
from paritylab.sides.base import Side
from paritylab.sides.hosts import Host
from paritylab.transfer.plan import Plan
from paritylab.transfer.survey import assign, has_parameters, weights_part

_FAINT = 0.05  # a weight below this hides what it multiplies


def reveal(a: Host, seed: int) -> dict[str, Tensor]:
    """Vary each weight whose elements are all equal, until the host closes. Gives the originals."""
    if not has_parameters(a.profile):
        return {}
    originals = a.submit(_uniform, a.folder).result()
    if originals:
        a.defer(assign, originals)
        a.submit(_vary, list(originals), seed).result()
    return originals


def restore_constants(a: Host, originals: dict[str, Tensor], plan: Plan) -> list[str]:
    """Undo it for constants that B does not store: it may have them in its code. Gives the rest."""
    adapter = adapters()[a.profile.framework]
    # A file format with no layer classes has nothing that tells its constants from its weights.
    declares_weights = adapter.layer_class or not adapter.suffixes
    constants = {
        each.name: originals[each.name]
        for each in plan.unplaced
        if each.name in originals
        and not (each.learned and declares_weights)
        and not (each.call and each.call.op.kind in LEARNED)
    }
    if constants:
        a.submit(assign, constants).result()
    return [name for name in originals if name not in constants]


def _uniform(side: Side, folder: Path) -> dict[str, Tensor]:
    with Store(folder) as store:
        return {
            name: store.put(x)
            for name, x in weights_part(side).read(side).items()
            if x.size and np.isfinite(float(x.flat[0])) and (x == x.flat[0]).all()
        }


def _vary(side: Side, names: list[str], seed: int) -> None:
    part, rng = weights_part(side), np.random.default_rng(seed)
    held = part.read(side)
    part.write(side, {name: _varied(held[name], rng) for name in names})


def _varied(weight: Array, rng: np.random.Generator) -> Array:
    """The sign is kept, since a variance or a base must stay positive."""
    value = float(weight.flat[0])
    if abs(value) < _FAINT:
        is_matrix = sum(n > 1 for n in weight.shape) > 1
        signs = np.sign(value) or rng.choice([-1, 1], weight.shape)
        value = signs * (weight.size**-0.25 if is_matrix else 0.3)
    factors = 1 + rng.choice([-1, 1], weight.shape) * rng.uniform(0.1, 0.4, weight.shape)
    return np.asarray(value * factors).astype(weight.dtype)
