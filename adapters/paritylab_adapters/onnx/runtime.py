"""Run a whole model, or one node of it, in ONNX Runtime."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from paritylab.core.errors import ParityError

_SILENT = 4  # errors are raised as well, so logging them would say everything twice


def session(model: bytes | str, options: Any = None) -> Any:
    options = options or ort.SessionOptions()
    options.log_severity_level = _SILENT
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def surviving_values(model: Any) -> set[str]:
    """The values that are still computed once ONNX Runtime has fused what it can on this machine."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        try:
            session(model.SerializeToString(), options)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise ParityError(f"ONNX Runtime cannot load the model: {error}") from None
        optimised = onnx.load(options.optimized_model_filepath)
    return {name for node in optimised.graph.node for name in node.output}


class NodeRunner:
    """Runs nodes one at a time, so that any value can be seen and replaced between them."""

    def __init__(self, model: Any) -> None:
        self._header = {
            "opset_imports": model.opset_import,
            "ir_version": max(model.ir_version, 4),
            "functions": model.functions,
        }
        self._sessions: dict[tuple[Any, ...], Any] = {}

    def alone(self, node: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given` holds the node's inputs, and what its subgraphs read from outside."""
        # Under neutral names, nodes that differ only in their weights share one session.
        nested = any(attribute.HasField("g") for attribute in node.attribute)
        outputs = list(filter(None, node.output))
        names = {"": ""} | {n: n if nested else str(i) for i, n in enumerate([*given, *outputs])}
        alone = onnx.NodeProto(
            op_type=node.op_type,
            domain=node.domain,
            overload=node.overload,
            attribute=node.attribute,
            input=[names[name] for name in node.input],
            output=[names[name] for name in node.output],
        )
        feed = {names[name]: value for name, value in given.items()}
        inputs = [_declared(name, value) for name, value in feed.items()]
        key = tuple(part.SerializeToString() for part in (alone, *inputs))
        if key not in self._sessions:
            results = [onnx.ValueInfoProto(name=names[name]) for name in outputs]
            # An optional input may be left out as an empty tensor, but only as a constant one.
            empty = [numpy_helper.from_array(x, n) for n, x in feed.items() if _is_empty(x)]
            inputs = [each for each in inputs if not _is_empty(feed[each.name])]
            graph = helper.make_graph([alone], "node", inputs, results, empty)
            model = helper.make_model(graph, **self._header)
            self._sessions[key] = session(model.SerializeToString(), _one_of_many())
        feed = {name: value for name, value in feed.items() if not _is_empty(value)}
        return dict(zip(outputs, self._sessions[key].run(None, feed)))

    def together(
        self,
        nodes: Sequence[Any],
        given: Mapping[str, Any],
        constants: Mapping[str, Any],
        outputs: Sequence[str],
    ) -> dict[str, Any]:
        """Run several nodes with constant weights and optimisations on, so that nodes fuse."""
        made = {name for node in nodes for name in node.output}
        read = dict.fromkeys(n for node in nodes for n in node.input if n and n not in made)
        feed = {name: given[name] for name in read if name not in constants}
        inputs = [_declared(*each) for each in feed.items()]
        key = outputs[0], *(part.SerializeToString() for part in inputs)
        if key not in self._sessions:
            fixed = [numpy_helper.from_array(constants[n], n) for n in read if n not in feed]
            graph = helper.make_graph(
                nodes, "kernel", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], fixed
            )
            options = _one_of_many()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
            options.intra_op_num_threads = 1  # each layer has a session, as it holds its weights
            model = helper.make_model(graph, **self._header)
            self._sessions[key] = session(model.SerializeToString(), options)
        return dict(zip(outputs, self._sessions[key].run(None, feed)))


def _is_empty(value: Any) -> bool:
    return not isinstance(value, list) and not value.size


def _declared(name: str, value: Any) -> Any:
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else onnx.TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, kind, None)
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    # With open sizes, the shape inference of Resize and of many fused nodes refuses the node.
    return helper.make_tensor_value_info(name, kind, value.shape)


def _one_of_many() -> Any:
    """Each session has its own threads and memory, so it must hold on to little of either."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = min(os.cpu_count() or 1, 4)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
