"""Candle runs outside Python and writes traces, so this adapter only words the fixes."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter("candle", __name__, modules=(), requires=())

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.candle import fixes

    PARTS = Parts(fixes=fixes)
