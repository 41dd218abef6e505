"""Run a step backwards on Keras's TensorFlow backend."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.imperative_grad import imperative_grad

from paritylab.core.arrays import Array
from paritylab.sides.parts.training import Gradients, Graph
from paritylab.tape import Tensors


def _read(gradient: Any) -> Array:
    return np.asarray(tf.convert_to_tensor(gradient)._numpy())  # an embedding's comes in slices


class TensorFlowGraph(Graph):
    def __init__(self, weights: Mapping[str, Any], tensors: Tensors) -> None:
        self.weights = {name: variable.handle for name, variable in weights.items()}
        self.tensors = tensors
        self.tape = tf.GradientTape(persistent=True)
        self.ends: dict[str, Any] = {}
        self.starts: dict[str, Any] = {}

    def record(self, forward: Callable[[], None]) -> None:
        with self.tape:
            forward()

    def cut(self, key: str, tensor: Any, value: Array) -> Any:
        self.ends[key], self.starts[key] = tensor, self.tensors.replace(tensor, value)
        self.tape.watch(self.starts[key])
        return self.starts[key]

    def pullback(self, key: str, gradient: Array) -> Gradients:
        end = self.ends[key]
        seed = tf.cast(tf.convert_to_tensor(gradient), end.dtype)
        sources = [*self.starts.values(), *self.weights.values()]
        # `tape.gradient` would check every source again for every step, which costs more than this.
        found = imperative_grad(self.tape._tape, [end], sources, [seed], sources)
        inputs, weights = (
            {name: _read(x) for name, x in zip(names, part) if x is not None}
            for names, part in ((self.starts, found), (self.weights, found[len(self.starts) :]))
        )
        return inputs, weights


def snapshot(variable: Any) -> Array:
    """A copy of a Keras variable, without the checks that make its usual conversions slow."""
    held = variable._value
    return np.array(tf.raw_ops.ReadVariableOp(resource=held.handle, dtype=held.dtype)._numpy())


def differentiate(function: Callable[[Any], Any], x: Any) -> tuple[Array, Array]:
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(function(x))
    return _read(total), _read(tape.gradient(total, x))
