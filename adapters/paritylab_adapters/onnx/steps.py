"""Run an ONNX graph as a sequence of layers inside the modules that they came from."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from paritylab.graph import Op
from paritylab.ops.quantisation import Quantisation
from paritylab.ops.roles import place_of
from paritylab.tape import Tape
from paritylab_adapters.eager.capture import Capture
from paritylab_adapters.eager.describe import Described, Describer, axes_of
from paritylab_adapters.graph_files import as_written
from paritylab_adapters.onnx.codes import in_layout_of
from paritylab_adapters.onnx.describe import DESCRIBERS
from paritylab_adapters.onnx.fusion import fused
from paritylab_adapters.onnx.graph import Graph, attributes, reads
from paritylab_adapters.onnx.paths import Module, Paths, exported_line


@dataclass(frozen=True)
class Step:
    nodes: Sequence[Any]
    modules: tuple[Module, ...]
    name: str = ""  # empty for work on shapes, which is not recorded
    inputs: Sequence[str] = ()
    describer: Describer | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def outputs(self) -> list[str]:
        return list(filter(None, self.nodes[-1].output))


def plan(graph: Graph) -> list[Step]:
    paths, steps = Paths(graph.constants), list[Step]()
    chains: dict[int, tuple[list[Any], str, Op]] = {}  # by the id of each node in them
    homes: dict[str, tuple[Module, ...]] = {}  # the modules in which each value was made
    for node in graph.nodes:
        if not graph.varies(node):
            steps.append(Step([node], steps[-1].modules if steps else ()))
            continue
        if id(node) not in chains and (found := fused(graph, node)):
            chains |= dict.fromkeys(map(id, found[0]), found)
        if node.op_type == "Identity" and node.output[0] in graph.kernels:
            modules = paths.around(node) if node.name else homes.get(node.input[0], ())
            steps.append(Step([node], modules, "quantise", node.input, *_described(node, graph)))
        elif id(node) not in chains:
            inputs = [*node.input, *(name for name in reads(node) if name not in node.input)]
            name = node.op_type.lower()
            steps.append(Step([node], paths.around(node), name, inputs, *_described(node, graph)))
        elif node is chains[id(node)][0][-1]:
            nodes, x, op = chains[id(node)]
            name = op.settings.get("function", op.kind)
            steps.append(Step(nodes, paths.around(nodes[0]), name, [x], partial(_known, op)))
        homes |= dict.fromkeys(node.output, steps[-1].modules if steps else ())
    return steps


def _described(node: Any, graph: Graph) -> tuple[Describer | None, dict[str, Any]]:
    """The node's describer, and the attributes to give it. An opaque node keeps them as settings."""
    given = {k: as_written(v) if isinstance(v, float) else v for k, v in attributes(node).items()}
    if node.op_type.endswith("Softmax") and graph.opset < 13:
        given = {"axis": 1, **given, "flattens": True}
    kind = "Upsample" if node.op_type == "Resize" and graph.opset < 11 else node.op_type
    kernel = graph.kernels.get(node.output[0])
    is_known = node.domain in ("", "ai.onnx", "com.microsoft") and (not kernel or kernel.described)
    return DESCRIBERS.get(kind) if is_known else None, given


def _known(op: Op, out: Any, x: Any) -> Described:
    return op.with_settings(axes=axes_of(x, op.settings["axes"])) if op.kind == "norm" else op, [x]


class _Nodes(Capture):
    def __init__(self, tape: Tape, graph: Graph) -> None:
        super().__init__(tape)
        self.graph = graph

    def node(self, step: Step, result: Any, given: Sequence[Any]) -> Any:
        op, inputs = self.describe(step.name, step.describer, result, given, step.attributes)
        op = self._quantised(step, op) if self.tape.describes else op
        return self.emit(step.name, op, list(map(self._key, inputs)), result, given)

    def _key(self, tensor: Any) -> str | None:
        """A dequantised constant that is no layer's weight, such as a class token, is a table."""
        graph = self.graph
        name = next((name for name in graph.grids if graph.constants[name] is tensor), None)
        if name is None:
            return super()._key(tensor)
        op = Quantisation({"0": graph.grids[name]}).on(Op("table", {}, {"0": tensor}))
        return self.tape.key(self.tape.call("constant", lambda: op, [], self.copy(tensor)))

    def _quantised(self, step: Step, op: Op) -> Op:
        """The op with the rounding of its kernel, and the grids of its dequantised weights."""
        graph, first = self.graph, step.nodes[0].output[0]
        how = graph.kernels[first].quantisation if first in graph.kernels else None
        gridded = [name for node in step.nodes for name in node.input if name in graph.grids]
        if not (how or gridded):
            return op
        grids = {}
        for (role, held), name in itertools.product(op.weights.items(), gridded):
            weight = self._read(held)
            grid = in_layout_of(weight, graph.constants[name], graph.grids[name])
            if grid and (place_of(role) is None or self.is_learned(weight)):
                grids[role] = grid
        return replace(how or Quantisation(), grids=grids).on(op)


class Run:
    def __init__(self, graph: Graph, steps: Sequence[Step], tape: Tape) -> None:
        self.graph, self.steps, self.capture = graph, steps, _Nodes(tape, graph)
        self.keys: dict[str, str | None] = {}  # each value's on the tape
        self.values: dict[str, Any] = dict(graph.constants)
        self.last_read = {
            n: i for i, step in enumerate(steps) for node in step.nodes for n in reads(node)
        }
        self.last_used = {n: i for i, step in enumerate(steps) for n in step.inputs}
        for latest in (self.last_read, self.last_used):
            latest.update(dict.fromkeys(graph.outputs, len(steps)))

    def __call__(self, inputs: dict[str, Any]) -> dict[str, Any]:
        self.values |= inputs
        self._note_keys(inputs)
        self._run(range(len(self.steps)), 0)
        return {name: self.values[name] for name in self.graph.outputs}

    def _run(self, indexes: Sequence[int], depth: int) -> None:
        def module_at(index: int) -> tuple[Module, ...]:
            return self.steps[index].modules[depth : depth + 1]

        for modules, group in itertools.groupby(indexes, module_at):
            inside = list(group)
            if modules:
                self._module(modules[0], inside, depth)
            else:
                for index in inside:
                    self._step(index)

    def _module(self, module: Module, inside: list[int], depth: int) -> None:
        steps = [self.steps[index] for index in inside]

        def body() -> list[Any]:
            self._run(inside, depth + 1)
            made = (name for step in steps for name in step.outputs)
            return [self.values[n] for n in made if self.last_used.get(n, 0) > inside[-1]]

        used = dict.fromkeys(name for step in steps for name in step.inputs)
        inputs = [self.values[name] for name in used if name in self.values]
        self.capture.module(
            module.path, module.type, exported_line(steps[0].nodes[0]), inputs, body
        )

    def _note_keys(self, names: Iterable[str]) -> None:
        self.keys |= {name: self.capture.tape.key(self.values[name]) for name in names}

    def _step(self, index: int) -> None:
        step, values = self.steps[index], self.values
        for node in step.nodes:
            values |= self.graph.run(node, values)
        if step.name:
            made = tuple(values[name] for name in step.outputs)
            inputs = [values.get(name) for name in step.inputs]
            single = len(made) == 1
            result = self.capture.node(step, made[0] if single else made, inputs)
            values.update(zip(step.outputs, [result] if single else result))
        self._note_keys(step.outputs)
        for name in {name for node in step.nodes for name in reads(node)}:
            if self.last_read[name] == index:
                del values[name]
