"""Describe torch's functions as neutral ops.

Modules need no table of their own: whatever a module computes, it does through these functions.
Each describer has the result and then torch's own parameters, and gives the op and its inputs.
"""

from paritylab_adapters.torch.describe import (  # noqa: F401
    elementwise,
    indexing,
    layers,
    reductions,
    sequence,
    spatial,
)
