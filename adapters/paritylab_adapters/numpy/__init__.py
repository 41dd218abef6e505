"""Plain NumPy functions, and the reference ResNet that needs no framework."""

from paritylab.registry import Adapter

ADAPTER = Adapter("numpy", __name__, modules=(), requires=(), runs_functions=True)
