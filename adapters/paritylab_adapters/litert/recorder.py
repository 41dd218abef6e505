"""Run a graph's operators in turn, inside the Keras layers that they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from paritylab.core.arrays import Array, is_float
from paritylab.graph import Op
from paritylab.ops import evaluate
from paritylab.ops.quantisation import Quantisation
from paritylab.tape import Tape
from paritylab_adapters.litert.describe import DESCRIBERS, FUSED, Described, Seen
from paritylab_adapters.litert.graph import Operator, Tensor
from paritylab_adapters.litert.paths import Path, activation_layer_of, layer_of
from paritylab_adapters.litert.rounding import completed, constant
from paritylab_adapters.litert.runtime import OperatorRunner


@dataclass
class Recorder:
    runner: OperatorRunner
    tape: Tape
    values: dict[Tensor, Array] = field(default_factory=dict)  # dequantised, as the tape gave them
    _folded: dict[Tensor, Array] = field(default_factory=dict)  # made from constants and shapes
    _origins: dict[Tensor, Tensor] = field(default_factory=dict)
    _path: Path = ()
    _latest: Sequence[Array] = ()

    def input(self, name: str, tensor: Tensor, array: Array) -> None:
        self.values[tensor] = self.tape.input(name, array)
        self._round_alone(tensor)

    def run(self, operator: Operator) -> None:
        given = list(filter(None, operator.inputs))
        varying = {t: t.encoded(self.values[t]) for t in given if t in self.values}
        folded = {t: self._folded[t] for t in given if t in self._folded}
        if not varying or operator.type == "SHAPE":
            self._folded.update(zip(operator.outputs, self.runner(operator, varying, folded)))
            if operator.type == "DEQUANTIZE" and given[0].data is not None:
                self._origins[operator.outputs[0]] = given[0]
            return
        result, fused = operator.outputs[0], FUSED.get(operator.activation)
        raw = self.runner(
            operator, varying, folded, unfused=bool(fused) and not result.is_quantised
        )
        results = [tensor.decoded(array) for tensor, array in zip(operator.outputs, raw)]
        if operator.type not in ("QUANTIZE", "DEQUANTIZE"):  # which belong to no layer
            self.move_to(layer_of(operator), [self.values[tensor] for tensor in varying])
        self.values.update(zip(operator.outputs, self._record(operator, results)))
        if fused:
            self.move_to(activation_layer_of(operator), self._latest)
            self._compute(fused["function"], Op("activation", fused), result)
        elif hasattr(operator.options, "fusedActivationFunction") and _starts_at_zero(result):
            self._round_alone(result)  # its clipping may stand for a ReLU

    def move_to(self, path: Path, inputs: Sequence[Array] = ()) -> None:
        """Leave and enter layers until these are the open ones."""
        while self._path != path[: len(self._path)]:
            self.tape.leave(self._latest)
            self._path = self._path[:-1]
        for depth in range(len(self._path), len(path)):
            self.tape.enter(".".join(path[: depth + 1]), "Layer", inputs)
        self._path = path

    def _record(self, operator: Operator, results: list[Array]) -> Sequence[Array]:
        seen = Seen(
            operator.options,
            [tensor and self._read(tensor) for tensor in operator.inputs],
            [tensor in self.values for tensor in operator.inputs],
            results[0],
        )
        readable = all(tensor.is_readable for tensor in filter(None, operator.inputs))
        describer = DESCRIBERS.get(operator.type) if readable else None
        described = (describer and describer(seen)) or _opaque(operator, seen)
        if {at for at, varies in enumerate(seen.varies) if varies} != set(described.inputs):
            described = _opaque(operator, seen)  # one of its settings depends on the input
        inputs, shape = [seen.inputs[at] for at in described.inputs], results[0].shape
        if described.op.kind == "dense":  # FULLY_CONNECTED also flattens the leading axes
            leading = inputs[0].shape[: -described.op.settings.get("in_axes", 1)]
            results = [results[0].reshape(*leading, -1)]
        op = partial(completed, described, operator, seen, self._origins)
        self._latest = self.tape.call(operator.type.lower(), op, inputs, results)
        if results[0].shape != shape:
            flat, reshape = self._latest[0].reshape(shape).copy(), Op("reshape", {"shape": shape})
            self._latest = self.tape.call("reshape", lambda: reshape, self._latest, [flat])
        return self._latest

    def _read(self, tensor: Tensor) -> Array | None:
        if tensor.data is not None:
            return constant(tensor) if tensor.is_readable else None
        if tensor in self._folded:
            return tensor.decoded(self._folded[tensor])
        return self.values.get(tensor)

    def _round_alone(self, tensor: Tensor) -> None:
        if tensor.is_quantised:
            self._compute(
                "quantize", Quantisation(output=tensor.quantiser).on(Op("identity")), tensor
            )

    def _compute(self, name: str, op: Op, tensor: Tensor) -> None:
        """Put a tensor through a call that LiteRT has no operator for."""
        x = self.values[tensor]
        result = np.array(evaluate(op, [x], np.float32)[0])
        self.values[tensor] = self.tape.call(name, lambda: op, [x], result)
        self._latest = [self.values[tensor]]


def _opaque(operator: Operator, seen: Seen) -> Described:
    constants = (at for at, x in enumerate(seen.inputs) if x is not None and not seen.varies[at])
    weights = {str(at): at for at in constants if is_float(seen.inputs[at].dtype)}
    op = Op("opaque", {"type": operator.type})
    if any(tensor.is_quantised for tensor in filter(None, operator.inputs)):
        op = Quantisation(kernel=operator.type).on(op)
    return Described(op, np.flatnonzero(seen.varies).tolist(), weights)


def _starts_at_zero(tensor: Tensor) -> bool:
    return tensor.is_quantised and tensor.quantiser.zero == tensor.codes[0]
