import keras
import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from keras import layers
from torch import nn
from typer.testing import CliRunner

from paritylab import ParityError
from paritylab.cli import app
from paritylab.inputs.options import Options
from paritylab.pipeline.recording import hosting
from paritylab.pipeline.resolving import parse_sides
from paritylab.transfer.conversion import convert
from shared_models.transfer import chain, channels_last, floats, output, randomised, subclassed

X = floats(2, 3, 6, 6)


def net():
    return randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=0.2)), 1)


def port(epsilon=1e-5):
    return randomised(
        chain((6, 6, 3), layers.Conv2D(4, 3), layers.BatchNormalization(epsilon=epsilon)), 2
    )


def converted(a, b, x, path):
    options = Options(inputs=x)
    with hosting(*parse_sides(a, b, options.setup)) as hosts:
        return convert(*hosts, options, path)


def test_a_keras_file_has_the_weights_and_the_momentum(tmp_path):
    done = converted(net(), port(), X, tmp_path / "port.keras")
    saved = keras.saving.load_model(tmp_path / "port.keras")
    expected = channels_last(output(net(), X))
    np.testing.assert_allclose(output(saved, channels_last(X)), expected, atol=1e-5)
    assert (saved.layers[1].momentum, done.report.verdict, done.warnings) == (0.8, "match", ())


def test_a_checkpoint_loads_strictly_and_the_momentum_it_cannot_hold_is_named(tmp_path):
    done = converted(port(), net(), channels_last(X), tmp_path / "net.safetensors")
    (fresh := net()).load_state_dict(safetensors.torch.load_file(tmp_path / "net.safetensors"))
    found = channels_last(output(fresh, X))
    np.testing.assert_allclose(found, output(port(), channels_last(X)), atol=1e-5)
    assert "1 (0.2, not 0.01)" in done.warnings[0]


def test_a_subclassed_model_is_saved(tmp_path):
    a, b, x = subclassed()
    assert converted(a, b, x, tmp_path / "port.keras").report.verdict == "match"
    (fresh := subclassed()[1]).load_weights(tmp_path / "port.keras")
    np.testing.assert_allclose(output(fresh, channels_last(x)), output(a, x), atol=1e-5)


def test_a_wrong_port_leaves_the_old_file(tmp_path):
    (path := tmp_path / "port.keras").write_text("old")
    assert converted(net(), port(epsilon=1e-3), X, path).report.faults[0].cause == "norm-eps"
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_the_wrong_suffix_is_refused(tmp_path):
    with pytest.raises(ParityError, match=r"Name the output .*port\.keras"):
        converted(net(), port(), X, tmp_path / "port.safetensors")


@pytest.mark.slow
def test_the_built_in_resnet_goes_to_keras_and_back_unchanged(tmp_path):
    first, there, back = (tmp_path / n for n in ("a.safetensors", "b.keras", "c.safetensors"))
    state = torchvision.models.resnet18().state_dict()
    safetensors.torch.save_file(state, first)
    for sides in (
        ["--from", "torch", "--to", "keras", "--weights", first, "-o", there],
        ["--from", there, "--to", "torch", "-o", back],
    ):
        shape = "1,3,64,64" if sides[1] == "torch" else "1,64,64,3"
        result = CliRunner().invoke(
            app, ["convert", "resnet18", "--shape", shape, *map(str, sides)]
        )
        assert result.exit_code == 0, (result.output, result.exception)
        assert "verified" in result.output
    torch.testing.assert_close(safetensors.torch.load_file(back), dict(state), rtol=0, atol=0)
