"""A .tflite file as a side."""

from importlib.metadata import version
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.core.layouts import layout_name
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape, Tensors
from paritylab_adapters.graph_files import named_arrays
from paritylab_adapters.litert.graph import Graph, Tensor
from paritylab_adapters.litert.recorder import Recorder
from paritylab_adapters.litert.runtime import OperatorRunner, invoke

TENSORS = Tensors()


class LiteRtSide(Side):
    def __init__(self, graph: Graph, whole: Any) -> None:
        """`whole` is an interpreter for the untouched file."""
        self.graph, self._whole, self._runner = graph, whole, OperatorRunner(graph)

    def profile(self) -> Profile:
        specs = tuple(self._spec(name, tensor) for name, tensor in self.graph.inputs.items())
        return Profile("litert", specs, sees_every_op=True, runs_optimised=True)

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "ai-edge-litert": version("ai-edge-litert")}

    def run(self, feed: Feed, tape: Tape) -> None:
        recorder = Recorder(self._runner, tape)
        for name, array in self._inputs(feed).items():
            recorder.input(name, self.graph.inputs[name], array)
        for operator in self.graph.operators:
            recorder.run(operator)
        recorder.move_to(())
        tape.outputs({name: recorder.values.get(t) for name, t in self.graph.outputs.items()})

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        """The untouched file, in one go."""
        index, outputs = self.graph.tensors.index, self.graph.outputs
        given = {self.graph.inputs[name]: array for name, array in self._inputs(feed).items()}
        inputs = {index(tensor): tensor.encoded(array) for tensor, array in given.items()}
        results = invoke(self._whole, inputs, list(map(index, outputs.values())))
        tape.outputs({name: outputs[name].decoded(array) for name, array in zip(outputs, results)})

    def _spec(self, name: str, tensor: Tensor) -> InputSpec:
        signature = tensor.entry.shapeSignature
        shape = (
            tensor.shape
            if signature is None
            else [n if n >= 0 else None for n in signature.tolist()]
        )
        dtype = "float32" if tensor.is_quantised else tensor.dtype.name
        operators = self.graph.operators
        convolves = any("CONV" in operator.type for operator in operators)
        transposed = any(o.type == "TRANSPOSE" and o.inputs[0] is tensor for o in operators)
        tables = (
            o.inputs[o.type != "GATHER"]
            for o in operators
            if o.type in ("GATHER", "EMBEDDING_LOOKUP")
        )
        rows = (table.shape[0] for table in tables if table and len(table.shape) == 2)
        return InputSpec(
            name,
            tuple(shape),
            dtype,
            layout_name(len(shape), not transposed) if convolves and "float" in dtype else None,
            min(rows, default=None) if "int" in dtype else None,
        )

    def _inputs(self, feed: Feed) -> dict[str, Array]:
        """Dequantised. For a quantised input, an array of the file's own type holds codes."""
        specs, arrays = self.profile().inputs, {}
        for spec, array in zip(specs, named_arrays(feed, specs).values()):
            tensor = self.graph.inputs[spec.name]
            values = tensor.decoded(array) if array.dtype == tensor.dtype else array
            arrays[spec.name] = np.array(values, spec.dtype, order="C")
        return arrays


def wrap(model: Any) -> Side:
    raise ParityError("Give a LiteRT model as its file's path.")
