"""Describe Keras's own layers and operations as neutral ops.

A describer gets the layer, the input's shape and the call's keyword arguments.
"""

from paritylab_adapters.keras.describe import layers, recurrent, spatial, tensor  # noqa: F401
