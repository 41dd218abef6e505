"""Each side's likeliest classes, to show what a fault means for the model's answer."""

import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Trace
from paritylab.inputs.options import Options
from paritylab.ops.activations import softmax
from paritylab.pipeline.recording import Recording
from paritylab.registry import model_family


def predictions(recording: Recording, options: Options) -> dict[str, tuple[tuple[str, float], ...]]:
    """Each side's top five classes, for a built-in model with trained weights and an image."""
    setup = options.setup
    if not (recording.input.is_image and setup.model and setup.weights):
        return {}
    logits = {"a": _logits(recording.a.trace), "b": _logits(recording.b.trace)}
    names = model_family(setup.model).class_names(logits["a"].size)
    chances = {side: softmax(x, axes=[0]) for side, x in logits.items() if x.size == len(names) > 0}
    return {
        side: tuple((names[index], float(x[index])) for index in np.argsort(-x)[:5])
        for side, x in chances.items()
    }


def _logits(trace: Trace) -> Array:
    value = trace.values[trace.calls[-1].outputs[0]]
    return np.zeros(0) if value.data is None else np.asarray(value.data, np.float64)[0].ravel()
