"""What every adapter must do. A new one adds its version of the small network to `PORTS`."""

import linecache
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import paritylab
from paritylab.registry import adapter_for, adapters
from paritylab.sides.base import Feed, Stop
from paritylab.sides.specs import wrap
from paritylab.tape import OUTPUT
from shared_models import adapters as models
from shared_models.adapters import IMAGE, IMAGE_LAST, faults, record, torch_net, weights


class Port(NamedTuple):
    adapter: str
    build: Callable
    image: np.ndarray
    describes: bool = True  # its layers have settings and weights, not only names
    has_code: bool = True


PORTS = {
    "torch": Port("torch", torch_net, IMAGE),
    "keras": Port("keras", models.keras_net, IMAGE_LAST, has_code=False),
    "numpy": Port("numpy", models.numpy_net, IMAGE, describes=False),
    "linen": Port("flax", models.linen_net, IMAGE_LAST),
    "nnx": Port("flax", models.nnx_net, IMAGE_LAST),
    "onnx": Port("onnx", models.onnx_net, IMAGE, has_code=False),
    "mlx": Port("mlx", models.mlx_net, IMAGE_LAST),
}
FRAMEWORKS = sorted({port.adapter for port in PORTS.values()})


def each_port(wanted=lambda port: True):
    chosen = {name: port for name, port in PORTS.items() if wanted(port)}
    return pytest.mark.parametrize("port", chosen.values(), ids=chosen)


def values_of(side, image, change=lambda key, array: None):
    seen = {}

    def visit(key, array):
        seen[key] = array.copy()
        return change(key, array)

    side.rerun(Feed((image,)), visit)
    return seen


def test_every_adapter_that_runs_models_is_covered():
    """Those that only open files have tests of their own."""
    live = (name for name, each in adapters().items() if each.modules or each.runs_functions)
    assert sorted(name for name in live if adapters()[name].has("side")) == FRAMEWORKS


def test_finding_the_adapters_and_their_fixes_imports_no_framework():
    code = (
        "import sys; from paritylab.registry import adapters\n"
        "[each.part('fixes') for each in adapters().values() if each.has('fixes')]\n"
        "print([m for each in adapters().values() for m in each.modules if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@each_port()
def test_a_recording_is_a_graph_from_the_input_to_the_true_output(port, tmp_path):
    model = port.build(weights())
    trace = record(model, tmp_path, port.image)
    assert adapter_for(model).name == trace.framework == port.adapter
    assert len({call.name for call in trace.calls}) == len(trace.calls)
    for index, call in enumerate(trace.calls):
        assert all(trace.position[trace.producer[key].name] < index for key in call.inputs)
    assert {"input", "conv", "bn", "fc"} <= {call.layer for call in trace.segment(OUTPUT, ())}
    np.testing.assert_allclose(trace.load(OUTPUT), models.numpy_net(weights())(IMAGE), rtol=1e-4)


@each_port(lambda port: port.describes)
def test_settings_and_weights_are_in_the_neutral_form(port, tmp_path):
    trace = record(port.build(weights()), tmp_path, port.image)
    assert models.kinds(trace)[:4] == ["conv", "norm", "activation", "arithmetic"]
    models.assert_ops_reproduce(trace)
    for kind, name in {"conv": "conv.weight", "norm": "bn.weight", "dense": "fc.weight"}.items():
        np.testing.assert_array_equal(trace.of_kind(kind)[0].op.weights["weight"], weights()[name])


@each_port()
def test_a_second_run_shows_the_same_values_under_the_same_keys(port, tmp_path):
    side = wrap(port.build(weights()))
    trace, seen = record(side, tmp_path, port.image), values_of(side, port.image)
    assert list(seen) == list(trace.values)
    for key, array in seen.items():
        np.testing.assert_array_equal(array, trace.load(key))


@each_port()
def test_the_run_goes_on_with_a_substituted_value(port, tmp_path):
    side, w = wrap(port.build(weights())), weights()
    *_, norm = (call for call in record(side, tmp_path, port.image).calls if call.layer == "bn")
    seen = values_of(
        side, port.image, lambda key, x: np.ones_like(x) if key in norm.outputs else None
    )
    expected = (IMAGE + 1).mean((2, 3)) @ w["fc.weight"].T + w["fc.bias"]
    np.testing.assert_allclose(seen[OUTPUT], expected, rtol=1e-4)


@each_port()
def test_a_run_that_is_cut_short_leaves_the_model_and_the_input_as_they_were(port):
    side, image = wrap(port.build(weights())), port.image.copy()
    before = values_of(side, image)

    def spoil(key, array):
        if key.startswith("bn"):
            raise Stop
        return array + 1

    assert OUTPUT not in values_of(side, image, spoil)
    np.testing.assert_array_equal(image, port.image)
    np.testing.assert_equal(values_of(side, image), before)


@each_port()
def test_a_correct_port_matches_as_either_side(port):
    reference, model = torch_net(weights()), port.build(weights())
    report = paritylab.diff(reference, model, IMAGE)
    assert (report.verdict, report.coverage.weighted_compared) == ("match", 3)
    assert paritylab.diff(model, reference, port.image).verdict == "match"


@each_port()
def test_a_wrong_eps_is_located_and_proven(port):
    report = paritylab.diff(torch_net(weights()), port.build(weights(), eps=1e-3), IMAGE)
    assert faults(report) == [("bn", "norm-eps", True)]
    assert report.faults[0].b == pytest.approx(1e-3, rel=0.01)
    assert "1e-5" in report.faults[0].fix or not port.describes


@each_port(lambda port: port.has_code)
def test_a_layer_knows_its_line_in_the_users_code(port, tmp_path):
    trace = record(port.build(weights()), tmp_path, port.image)
    *_, source = (call.source for call in trace.calls if call.layer == "bn")
    assert source.file == models.__file__
    assert "eps" in linecache.getline(*source)


@each_port(lambda port: port.describes)
def test_weights_can_be_copied_in(port):
    reference, model = torch_net(weights()), port.build(weights(seed=1))
    paritylab.copy_weights(reference, model, IMAGE)
    assert paritylab.diff(reference, model, IMAGE).verdict == "match"


@each_port(lambda port: port.describes)
def test_saved_weights_load_again(port, tmp_path):
    part = adapters()[port.adapter].part("weights")
    saved, other = (wrap(port.build(weights(seed))) for seed in (0, 1))
    part.save(saved, path := tmp_path / f"model{part.SUFFIX}", {})
    loaded = part.load(other, path)
    np.testing.assert_array_equal(
        *(values_of(side, port.image)[OUTPUT] for side in (saved, loaded))
    )


@pytest.mark.slow
@pytest.mark.parametrize("framework", [name for name in FRAMEWORKS if name != "torch"])
def test_the_built_in_resnet_matches_but_for_injected_faults(framework):
    injected = {"conv1": "pad-value", "layer2.0.conv1": "padding", "layer3.1.bn2": "norm-eps"}
    inject = [f"{cause}@{layer}" for layer, cause in injected.items()]
    report = paritylab.diff(
        "torch", framework, models.normal(1, 3, 64, 64), model="resnet18", inject=inject
    )
    assert faults(report) == [(layer, cause, True) for layer, cause in injected.items()]
    assert report.coverage.weighted_compared == report.coverage.weighted
