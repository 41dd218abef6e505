"""Candle runs outside Python and writes traces, so this adapter only words the fixes."""

from paritylab.registry import Adapter

ADAPTER = Adapter("candle", __name__, modules=(), requires=())
