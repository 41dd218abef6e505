"""An ONNX model as a side."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.core.layouts import layout_name
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape, Tensors
from paritylab_adapters.graph_files import named_arrays
from paritylab_adapters.onnx.graph import Graph
from paritylab_adapters.onnx.quantised import dequantise
from paritylab_adapters.onnx.runtime import session
from paritylab_adapters.onnx.spelling import spell_out
from paritylab_adapters.onnx.steps import Run, Step, plan

TENSORS = Tensors()


@dataclass
class OnnxSide(Side):
    model: Any
    file: Path | None = None
    first_input: InputSpec | None = None

    @cached_property
    def graph(self) -> Graph:
        graph = Graph(self.model)
        spell_out(graph)
        dequantise(graph)
        return graph

    @cached_property
    def steps(self) -> list[Step]:
        return plan(self.graph)

    def model_changed(self) -> None:
        self.file = None
        for cached in ("graph", "steps"):
            vars(self).pop(cached, None)

    def profile(self) -> Profile:
        specs = (self.first_input,) if self.first_input else map(self._spec, self.graph.inputs)
        return Profile("onnx", tuple(specs), sees_every_op=True, runs_optimised=True)

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "onnxruntime": onnxruntime.__version__}

    def run(self, feed: Feed, tape: Tape) -> None:
        inputs = {name: tape.input(name, array) for name, array in self._inputs(feed).items()}
        tape.outputs(Run(self.graph, self.steps, tape)(inputs))

    def tensor_names(self, feed: Feed) -> dict[str, str]:
        """For each value of a trace that the file has too, its name there."""
        tape = Tape(TENSORS, lambda key, array: None)
        run = Run(self.graph, self.steps, tape)
        run({name: tape.input(name, array) for name, array in self._inputs(feed).items()})
        own = {name for node in self.model.graph.node for name in (*node.input, *node.output)}
        quantisers = (n for n in self.model.graph.node if n.op_type == "DequantizeLinear")
        own -= {node.input[0] for node in quantisers}  # there they hold codes
        return {key: name for name, key in reversed(run.keys.items()) if key and name in own}

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        """The untouched model, with ONNX Runtime's optimisations on."""
        try:
            whole = session(str(self.file) if self.file else self.model.SerializeToString())
            result = whole.run(None, self._inputs(feed))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise ParityError(f"ONNX Runtime cannot run the whole model: {error}") from None
        tape.outputs(result)

    def _spec(self, value: Any) -> InputSpec:
        declared = value.type.tensor_type
        if not declared.elem_type:
            raise ParityError(
                f"The ONNX input '{value.name}' is not a tensor, so it cannot be fed."
            )
        shape = tuple(max(axis.dim_value, 0) or None for axis in declared.shape.dim)
        readers = self.graph.readers[value.name]
        while len(readers) == 1 and readers[0].op_type == "Identity":  # which may be a quantiser
            readers = self.graph.readers[readers[0].output[0]]
        tables = (self.graph.constants[n.input[0]] for n in readers if self.graph.is_lookup(n))
        convolves = any(node.op_type == "Conv" for node in self.graph.nodes)
        channels_last = any(node.op_type == "Transpose" for node in readers)
        return InputSpec(
            value.name,
            shape or None,
            onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name,
            layout_name(len(shape), channels_last) if convolves else None,
            min(map(len, tables), default=None),
        )

    def _inputs(self, feed: Feed) -> dict[str, Array]:
        specs = list(map(self._spec, self.graph.inputs))
        arrays = named_arrays(feed, specs)
        return {spec.name: np.array(arrays[spec.name], spec.dtype, order="C") for spec in specs}


def wrap(model: Any) -> OnnxSide:
    if not isinstance(model, onnx.ModelProto):
        raise ParityError("Give an ONNX model as its file's path, or as an onnx.ModelProto.")
    return OnnxSide(model)
