"""Run one operator in LiteRT, as a model of its own, so that any value can be replaced."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from paritylab.core.arrays import Array
from paritylab_adapters.litert.graph import Graph, Operator, Tensor


def invoke(interpreter: Any, inputs: Mapping[int, Array], outputs: Sequence[int]) -> list[Array]:
    """Tensors are given by their indexes, and arrays as the runtime takes them."""
    shapes = {each["index"]: tuple(each["shape"]) for each in interpreter.get_input_details()}
    for index, array in inputs.items():
        if array.shape != shapes[index]:
            interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for index, array in inputs.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [np.array(interpreter.get_tensor(index)) for index in outputs]


class OperatorRunner:
    def __init__(self, graph: Graph) -> None:
        self._model = graph.model
        self._latest: dict[Operator, tuple[object, Any]] = {}  # what it was built for, and itself

    def __call__(
        self,
        operator: Operator,
        varying: Mapping[Tensor, Array],
        folded: Mapping[Tensor, Array],
        unfused: bool = False,
    ) -> list[Array]:
        """`folded` has the inputs that follow from constants and shapes.

        With `unfused`, the operator's fused activation is left out.
        """
        tensors = [*dict.fromkeys(filter(None, operator.inputs)), *operator.outputs]
        sizes = [array.tobytes() for array in folded.values() if array.dtype.kind == "i"]
        key = [array.shape for array in varying.values()], sizes
        if self._latest.get(operator, [None])[0] != key:
            content = self._pack(operator, tensors, varying, folded, unfused)
            # XNNPACK, the default delegate, refuses a model with no inputs.
            kernels = (
                OpResolverType.AUTO if varying else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            )
            built = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
            self._latest[operator] = key, built
        inputs = {tensors.index(tensor): array for tensor, array in varying.items()}
        return invoke(self._latest[operator][1], inputs, list(map(tensors.index, operator.outputs)))

    def _pack(
        self,
        operator: Operator,
        tensors: list[Tensor],
        varying: Mapping[Tensor, Array],
        folded: Mapping[Tensor, Array],
        unfused: bool,
    ) -> bytes:
        model, graph, entry = schema.ModelT(), schema.SubGraphT(), copy(operator.entry)
        options = {**vars(entry.builtinOptions or entry), **vars(entry.builtinOptions2 or entry)}
        nests = any("ubgraph" in name for name in options)  # a loop, a branch or a composite
        model.version, model.operatorCodes = self._model.version, self._model.operatorCodes
        model.subgraphs = [graph, *(self._model.subgraphs[1:] if nests else ())]
        model.buffers = list(self._model.buffers) if nests else [schema.BufferT()]
        graph.tensors = [copy(tensor.entry) for tensor in tensors]
        for tensor, declared in zip(tensors, graph.tensors):
            buffer = schema.BufferT()
            buffer.data = (
                np.frombuffer(folded[tensor].tobytes(), np.uint8)
                if tensor in folded
                else tensor.data
            )
            declared.buffer, declared.shapeSignature = len(model.buffers), None
            model.buffers.append(buffer)
            if (array := varying.get(tensor, folded.get(tensor))) is not None:
                declared.shape = list(array.shape)
        entry.inputs = [tensors.index(tensor) if tensor else -1 for tensor in operator.inputs]
        entry.outputs = graph.outputs = list(map(tensors.index, operator.outputs))
        if entry.intermediates is not None:  # of a quantised recurrent layer
            inner = [self._model.subgraphs[0].tensors[index] for index in entry.intermediates]
            entry.intermediates = list(range(len(tensors), len(tensors) + len(inner)))
            graph.tensors += map(copy, inner)
            for declared in graph.tensors[len(tensors) :]:
                declared.buffer = 0
        if unfused:
            entry.builtinOptions = copy(entry.builtinOptions)
            entry.builtinOptions.fusedActivationFunction = 0
        graph.inputs, graph.operators = list(map(tensors.index, varying)), [entry]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
