"""How a test that `--repro` writes runs an ONNX model, or a span of its nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from paritylab.core.arrays import Array
from paritylab.graph import Trace
from paritylab.sides.base import Feed
from paritylab.sides.parts.repro import Spelling
from paritylab_adapters.onnx.side import OnnxSide


def select(port: Any, end: str, starts: Any = ()) -> Any:
    """The nodes from the tensors `starts` to the tensor `end` or, with neither, the model."""
    if end and not starts:
        raise KeyError(end)

    def span(inputs: list[Any]) -> Any:
        return run(cut(port, end, starts, inputs), *inputs)[0]

    return span if starts else lambda *args, **kwargs: run(port, *args, **kwargs)


def cut(model: Any, end: str, starts: list[str], inputs: list[Any]) -> Any:
    needed, nodes = {end}, list[Any]()
    for node in reversed(model.graph.node):
        if needed.intersection(node.output).difference(starts):
            needed.update(node.input)
            nodes.insert(0, node)
    kinds = [onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for x in inputs]
    declared = map(onnx.helper.make_tensor_value_info, starts, kinds, [x.shape for x in inputs])
    weights = [each for each in model.graph.initializer if each.name in needed]
    graph = onnx.helper.make_graph(nodes, "span", [*declared], [], weights)
    graph.output.add(name=end)
    header = {"opset_imports": model.opset_import, "functions": model.functions}
    return onnx.helper.make_model(graph, ir_version=max(model.ir_version, 4), **header)


def run(model: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    given = dict(zip((each.name for each in session.get_inputs()), args)) | kwargs
    kinds = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    dtypes = {name: onnx.helper.tensor_dtype_to_np_dtype(kinds[name]) for name in given}
    return session.run(None, {name: x.astype(dtypes[name]) for name, x in given.items()})


def tensor(values: Any, dtype: str) -> Any:
    return values


def array(result: Any) -> Any:
    return np.asarray(result)


def _span(
    side: OnnxSide, feed: Feed, trace: Trace, starts: Sequence[str], end: str
) -> tuple[Any, ...]:
    names = side.tensor_names(feed)
    return names[end], [names[key] for key in starts]


def _attachments(side: OnnxSide, where: tuple[Any, ...], inputs: list[Array]) -> dict[str, bytes]:
    model = cut(side.model, where[0], where[1], inputs)
    (result,) = run(model, *inputs)
    kind = onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(where[0], kind, result.shape))
    return {".onnx": model.SerializeToString()}


SPELLING = Spelling(
    ("import onnx", "import onnxruntime"),
    select,
    tensor,
    array,
    port_of=lambda side: side.model,
    helpers=(cut, run),
    loading=lambda side, label, file: [f"onnx.load({file})"],
    span=_span,
    attachments=_attachments,
)
