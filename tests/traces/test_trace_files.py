import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import paritylab
from paritylab.sides.base import Setup
from paritylab.traces.reader import read_trace
from shared_models.traces import IMAGE, found, hooked, net

EPS = {"blocks.1.bn1": 1e-3}


def recorded(model, path, **options):
    paritylab.record(model, IMAGE, path, **options)
    return path


def test_any_reader_finds_the_tensors_under_the_layers_names(tmp_path):
    path = recorded(net(), tmp_path / "net.safetensors")
    tensors, expected = load_file(path), hooked(net())
    for name in ("input", "stem", "blocks.0.bn1", "fc"):
        np.testing.assert_array_equal(tensors[name], expected[name])
    np.testing.assert_array_equal(tensors["blocks.0.relu#2"], expected["blocks.0"])
    assert not any(name.startswith("weights/") for name in tensors)
    with safe_open(path, "numpy") as file:
        document = json.loads(file.metadata()["paritylab"], parse_constant=pytest.fail)
    assert (document["format"], document["versions"]["torch"]) == (1, torch.__version__)
    assert str(Path.cwd()) not in json.dumps(document)


@pytest.mark.parametrize("weights", [False, True])
@pytest.mark.parametrize("as_a", [False, True])
def test_a_trace_stands_in_for_its_model_and_feeds_the_live_side(tmp_path, weights, as_a):
    path = recorded(net(), tmp_path / "net.safetensors", weights=weights)

    def diff(model):
        return paritylab.diff(path, model) if as_a else paritylab.diff(model, path)

    assert diff(net()).verdict == "match"
    assert found(diff(net(EPS))) == [("blocks.1.bn1", "norm-eps", True)]


@pytest.mark.parametrize("weights", [(True, True), (True, False), (False, True)])
def test_two_traces_are_isolated_with_whichever_holds_weights(tmp_path, weights):
    a = recorded(net(), tmp_path / "a.safetensors", weights=weights[0])
    faults = {"blocks.0.bn2": 1e-2, **EPS}
    b = recorded(net(faults), tmp_path / "b.safetensors", weights=weights[1])
    report = paritylab.diff(a, b)
    assert found(report) == [(layer, "norm-eps", True) for layer in faults]
    assert [(fault.a, fault.b) for fault in report.faults] == [(1e-5, 1e-2), (1e-5, 1e-3)]


def test_two_traces_without_weights_give_a_less_certain_location(tmp_path):
    a, b = recorded(net(), tmp_path / "a.safetensors"), tmp_path / "b.safetensors"
    assert paritylab.diff(a, recorded(net(), b)).verdict == "match"
    (fault,) = paritylab.diff(a, recorded(net(EPS), b)).faults
    assert (fault.layer, fault.certain) == ("blocks.1.bn1", False)


def test_a_torch_trace_is_compared_with_keras_in_the_other_layout(tmp_path):
    conv = torch.nn.Conv2d(3, 4, 3, stride=2, padding=1)
    path = recorded(torch.nn.Sequential(conv), tmp_path / "conv.safetensors")

    def port(*layers):
        model = keras.Sequential([keras.Input((12, 10, 3)), *layers])
        kernel = conv.weight.detach().numpy().transpose(2, 3, 1, 0)
        model.set_weights([kernel, conv.bias.detach().numpy()])
        return model

    right = port(keras.layers.ZeroPadding2D(1), keras.layers.Conv2D(4, 3, 2))
    assert paritylab.diff(path, right).verdict == "match"
    assert paritylab.diff(right, path, IMAGE.transpose(0, 2, 3, 1)).verdict == "match"
    wrong = port(keras.layers.Conv2D(4, 3, 2, "same"))
    assert found(paritylab.diff(path, wrong)) == [("0", "padding", True)]


def test_keyword_and_plain_arguments_are_recorded(tmp_path):
    class Scaled(torch.nn.Linear):
        def forward(self, x, *, shift, factor=1.0):
            return super().forward(x) * factor + shift

    model, path = Scaled(10, 10), tmp_path / "scaled.safetensors"
    paritylab.record(model, {"shift": IMAGE[::-1], "x": IMAGE, "factor": 3.0}, path)
    assert paritylab.diff(model, path).verdict == "match"


def test_a_half_precision_model_keeps_its_type(tmp_path):
    path = recorded(net().bfloat16(), tmp_path / "half.safetensors", weights=True)
    assert read_trace(path, tmp_path)[0].load("input").dtype.name == "bfloat16"
    assert paritylab.diff(net(), path, IMAGE).verdict == "match"


def test_another_input_is_refused(tmp_path):
    path = recorded(net(), tmp_path / "net.safetensors")
    nudged = IMAGE.copy()
    nudged[0, 0, 0, 0] += 0.001
    for other in (nudged, IMAGE[:1]):
        with pytest.raises(paritylab.ParityError, match=r"Side B .*recorded on another input"):
            paritylab.diff(net(), path, other)
    paritylab.record(net(), nudged, tmp_path / "nudged.safetensors")
    with pytest.raises(paritylab.ParityError, match="recorded on another input"):
        paritylab.diff(path, tmp_path / "nudged.safetensors")


def test_shards_are_read_as_one_trace_and_replaced_with_it(tmp_path):
    path = recorded(net(), tmp_path / "net.safetensors", weights=True, shard_bytes=20_000)
    first = set(tmp_path.iterdir())
    assert len(first) > 3 and all(load_file(file) for file in first)
    assert paritylab.diff(net(), path).verdict == "match"
    recorded(net(), path, shard_bytes=20_000)
    assert first & set(tmp_path.iterdir()) == {path}
    shard = next(file for file in tmp_path.iterdir() if file != path)
    shard.unlink()
    with pytest.raises(paritylab.ParityError, match=f"incomplete: its shard {shard.name}"):
        paritylab.diff(net(), path)
    assert list(tmp_path.iterdir()) != [path] and recorded(net(), path)
    assert list(tmp_path.iterdir()) == [path]


def test_recording_over_a_copy_leaves_the_originals_shards(tmp_path):
    original = recorded(net(), tmp_path / "a.safetensors", shard_bytes=20_000)
    copy = tmp_path / "b.safetensors"
    copy.write_bytes(original.read_bytes())
    recorded(net(), copy)
    assert paritylab.diff(original, copy).verdict == "match"


def test_an_output_is_never_an_input_or_misnamed(tmp_path):
    save_file({"input": IMAGE}, path := tmp_path / "input.safetensors")
    with pytest.raises(paritylab.ParityError, match="is also an input"):
        paritylab.record(net(), path, path)
    with pytest.raises(paritylab.ParityError, match=r"must end in \.safetensors"):
        recorded(net(), tmp_path / "net.trace")


def test_a_trace_of_format_1_still_opens():
    """The file is never recorded again: later releases must read it as it is."""
    path = Path(__file__).with_name("format-1.safetensors")
    weights = {name: torch.from_numpy(x) for name, x in load_file(path).items()}
    model = torch.nn.Sequential(
        torch.nn.Conv2d(2, 3, 3, padding=1), torch.nn.BatchNorm2d(3), torch.nn.MaxPool2d(2)
    ).eval()
    with torch.no_grad():
        model[0].weight.copy_(weights["weights/0/weight"])
        model[0].bias.copy_(weights["weights/0/bias"])
    assert paritylab.diff(path, model).verdict == "match"
    model[1].eps = 1e-3
    assert found(paritylab.diff(path, model)) == [("1", "norm-eps", True)]


def test_the_example_in_the_manual_writes_a_trace(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "traces.md").read_text()
    code = manual.partition("## The format")[2].split("```python\n")[1].partition("```")[0]
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert paritylab.diff(torch.nn.ReLU(), "by-hand.safetensors").verdict == "match"
    report = paritylab.diff(torch.nn.GELU(), "by-hand.safetensors")
    assert [(fault.cause, fault.confirmed) for fault in report.faults] == [("activation", True)]


WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split(",")))
from paritylab.cli import main
main()
"""


def run_without(modules, *arguments):
    command = [sys.executable, "-c", WITHOUT, modules, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_command_line_compares_two_traces_with_no_framework(tmp_path):
    a = recorded(net(), tmp_path / "a.safetensors", weights=True)
    b = recorded(net(EPS), tmp_path / "b.safetensors")
    done = run_without("torch,keras,tensorflow,jax", "diff", "--a", a, "--b", b, "--json", "-")
    assert done.returncode == 1, done.stderr
    assert [fault["cause"] for fault in json.loads(done.stdout)["faults"]] == ["norm-eps"]
    b.write_bytes(b.read_bytes()[:-9])
    done = run_without("torch", "diff", "--a", a, "--b", b)
    assert done.returncode == 2
    assert f"{b} is truncated" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_record_command_writes_what_the_function_does(tmp_path):
    command, function = tmp_path / "command.safetensors", tmp_path / "function.safetensors"
    options = "--from", "numpy", "--shape", "1,3,32,32", "--inject", "norm-eps@bn1=1e-3"
    done = run_without("torch", "record", "resnet18", *options, "-o", command)
    assert done.returncode == 0, done.stderr
    image = load_file(command)["input"]
    paritylab.record("numpy", image, function, weights=True, setup=Setup("resnet18"))
    assert found(paritylab.diff(function, command)) == [("bn1", "norm-eps", True)]
