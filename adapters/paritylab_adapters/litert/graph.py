"""A .tflite file's main graph, read from its flatbuffer."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from paritylab.core.arrays import Array
from paritylab.ops.quantisation import Grid, Quantiser


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


_TYPES, _OPERATORS = _names(schema.TensorType), _names(schema.BuiltinOperator)
_ACTIVATIONS = _names(schema.ActivationFunctionType)


@dataclass(eq=False)
class Tensor:
    entry: Any  # the schema's TensorT
    data: Array | None  # the bytes of a constant

    @property
    def name(self) -> str:
        return bytes(self.entry.name or b"").decode(errors="replace")

    @property
    def type(self) -> str:
        return _TYPES[self.entry.type]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("int8" if self.type == "INT4" else self.type.lower())

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.entry.shape is None else tuple(map(int, self.entry.shape))

    @property
    def is_quantised(self) -> bool:
        how = self.entry.quantization
        return "INT" in self.type and bool(how) and (how.scale is not None or bool(how.details))

    @property
    def is_readable(self) -> bool:
        """False for sparse constants, quantisation by blocks, and types that NumPy lacks."""
        special = self.entry.sparsity or (self.is_quantised and self.entry.quantization.details)
        return not special and (self.type == "INT4" or hasattr(np, self.type.lower()))

    @property
    def codes(self) -> tuple[int, int]:
        return (
            (-8, 7) if self.type == "INT4" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        )

    @cached_property
    def stored(self) -> Array:
        """A constant's values, or its codes."""
        assert self.data is not None
        if self.type != "INT4":
            return self.data.view(self.dtype).reshape(self.shape)
        nibbles = np.stack([self.data << 4, self.data], -1).view(np.int8) >> 4
        return nibbles.ravel()[: math.prod(self.shape)].reshape(self.shape)

    @cached_property
    def grid(self) -> Grid:
        how = self.entry.quantization
        along = [-1 if axis == how.quantizedDimension else 1 for axis in range(len(self.shape))]
        along = [-1] if len(along) == 1 else along  # a bias may name its kernel's axis
        scale, zero = (
            np.reshape(each, along if len(each) > 1 else ()) for each in (how.scale, how.zeroPoint)
        )
        low, high = self.codes
        symmetric = self.type == "INT8" and not zero.any() and self.stored.min() > low
        return Grid.with_zero((low + symmetric, high), scale, zero)

    @cached_property
    def quantiser(self) -> Quantiser:
        how = self.entry.quantization
        return Quantiser(self.codes, float(how.scale[0]), float(how.zeroPoint[0]))

    def encoded(self, values: Array) -> Array:
        """Values as the runtime takes them."""
        if self.is_quantised:
            scaled = (
                np.rint(values / np.asarray(self.quantiser.scale, np.float32)) + self.quantiser.zero
            )
            values = np.clip(scaled, *self.codes)
        return np.array(values, self.dtype, order="C")

    def decoded(self, given: Array) -> Array:
        """The values that the runtime's array stands for."""
        if not self.is_quantised:
            return given
        return np.asarray(
            (given.astype(np.float32) - self.quantiser.zero) * self.quantiser.scale, np.float32
        )


@dataclass(eq=False)
class Operator:
    entry: Any  # the schema's OperatorT
    code: Any  # its OperatorCodeT
    inputs: list[Tensor | None]  # None where an optional one is left out
    outputs: list[Tensor]

    @property
    def type(self) -> str:
        return _OPERATORS[max(self.code.builtinCode, self.code.deprecatedBuiltinCode)]

    @property
    def options(self) -> Any:
        return self.entry.builtinOptions

    @property
    def activation(self) -> str:
        """The function that is fused into it: "NONE", "RELU" and so on."""
        fused = (
            0
            if "LSTM" in self.type or "RNN" in self.type
            else getattr(self.options, "fusedActivationFunction", 0)
        )
        return _ACTIVATIONS[fused]


class Graph:
    def __init__(self, content: bytes) -> None:
        self.model = model = schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in model.buffers:
            if buffer.offset > 1:  # the data lies after the flatbuffer
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        main = model.subgraphs[0]
        stored = [b.data if b.data is not None and len(b.data) else None for b in model.buffers]
        self.tensors = tensors = [Tensor(each, stored[each.buffer]) for each in main.tensors]
        self.operators = [
            Operator(
                each,
                model.operatorCodes[each.opcodeIndex],
                [tensors[index] if index >= 0 else None for index in each.inputs],
                [tensors[index] for index in each.outputs],
            )
            for each in main.operators or ()
        ]
        signature = next((s for s in model.signatureDefs or () if not s.subgraphIndex), None)
        self.inputs = self._named(main.inputs, signature.inputs if signature else ())
        self.outputs = self._named(main.outputs, signature.outputs if signature else ())

    def _named(self, indexes: Any, signature: Any) -> dict[str, Tensor]:
        """Under the signature's names, in which output_10 follows output_9."""
        if not signature:
            return {self.tensors[index].name: self.tensors[index] for index in indexes}
        named = {each.name.decode(): self.tensors[each.tensorIndex] for each in signature}
        order = sorted(named, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))
        return {name: named[name] for name in order}
