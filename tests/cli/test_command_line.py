"""The command line as a careful user and a careless one would run it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import save_file

from paritylab import ParityError, registry
from paritylab.align.names import expand_map
from paritylab.cli import main
from paritylab.inputs.files import read_image
from paritylab.pipeline.resolving import parse_side
from paritylab.sides.base import Setup
from paritylab_adapters.resnet.blueprint import describe
from paritylab_adapters.resnet.injections import inject
from paritylab_adapters.resnet.weights import load_weights, seeded_weights
from shared_models.plain import noise

MODELS = """
import numpy as np
import paritylab

def reference(x):
    return paritylab.mark("out", np.tanh(paritylab.mark("scaled", x * 2)) @ np.ones((4, 2), "f4"))

def wrong(x):
    return paritylab.mark("out", np.tanh(paritylab.mark("scaled", x * 3)) @ np.ones((4, 2), "f4"))
"""
RESNET = "diff resnet18 --a numpy --b numpy --shape 1,3,32,32"
OWN = "diff --a models.py:reference --b models.py:reference"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    (tmp_path / "models.py").write_text(MODELS)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["paritylab", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capfd.readouterr()

    return run


def test_the_main_job_names_exactly_the_two_injected_faults(run):
    status, out, err = run(
        "diff resnet18 --a torch --b keras --inject padding@layer2.0.conv1 "
        "--inject norm-eps@layer4.0.bn1=1e-3 --json -"
    )
    report = json.loads(out)
    assert status == 1 and len(report["layers"]) >= 60
    assert [(f["layer"], f["cause"], f["confirmed"], f["a"], f["b"]) for f in report["faults"]] == [
        ("layer2.0.conv1", "padding", True, [[1, 1], [1, 1]], [[0, 1], [0, 1]]),
        ("layer4.0.bn1", "norm-eps", True, 1e-5, 1e-3),
    ]
    assert "ZeroPadding2D(1)" in err and "epsilon=1e-5" in err and "oneDNN" not in err


def test_the_exit_statuses(run):
    np.save("zeros.npy", np.zeros((2, 4), np.float32))
    assert run(f"{OWN} --shape 2,4")[0] == 0
    assert run("diff --a models.py:reference --b models.py:wrong --shape 2,4 --in-turn")[0] == 1
    assert run(f"{OWN} --input zeros.npy")[0] == 3


@pytest.mark.parametrize("name", ["pairs.json", "pairs.yaml", "pairs.toml"])
def test_a_written_map_can_be_read_back(run, name):
    assert run(f"{OWN} --shape 2,4 --write-map {name}")[0] == 0
    status, out, _ = run(f"{OWN} --shape 2,4 --map {name} --json -")
    assert status == 0
    assert {row["layer"] for row in json.loads(out)["layers"] if row["paired_by"] == "map"} == {
        "scaled",
        "out",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diff resnet81 --a torch --b keras", "Did you mean 'resnet18'"),
        ("diff resnet18 --a troch --b keras", "Did you mean 'torch'"),
        ("diff --a torch --b keras", "needs a built-in MODEL"),
        (f"{RESNET} --inject paddign@conv1", "Did you mean 'padding'"),
        (f"{RESNET} --inject padding@layer2.0.cnv1", "Did you mean 'layer2.0.conv1'"),
        (f"{RESNET} --inject norm-eps@bn1=big", "'big' is not a value"),
        (f"{RESNET} --weights nowhere.safetensors", "No such file: nowhere.safetensors"),
        (f"{RESNET} --weights empty.npy", "empty.npy is empty"),
        ("diff --a model.py:reference --b models.py:wrong", "Did you mean 'models.py'"),
        ("diff --a models.py --b models.py:wrong", "models.py:NAME"),
        ("diff --a models.py:refrence --b models.py:wrong", "Did you mean 'reference'"),
        (f"{OWN} --inject padding@conv1", "needs a built-in model"),
        (f"{OWN} --weights imagenet --shape 2,4", "--weights is for a built-in MODEL"),
        (OWN, "--shape"),
        (f"{OWN} --shape 2,four", "--shape 2,four"),
        (f"{OWN} --shape 99999,99999,99999", "limit"),
        (f"{OWN} --shape 2,5", 'models.py", line 6, in reference'),
        (f"{OWN} --input empty.npy", "empty.npy is empty"),
        (f"{OWN} --input cut.npy", "Cannot read cut.npy"),
        (f"{OWN} --input pickled.npy", "pickles are never loaded"),
        (f"{OWN} --input words.npy", "arrays of numbers"),
        (f"{OWN} --input pointer.safetensors", "Git LFS pointer"),
        (f"{OWN} --input text.safetensors", "Cannot read text.safetensors"),
        (f"{OWN} --input text.png", "as an image"),
        (f"{OWN} --input good.npy --json good.npy", "also an input"),
        (f"{OWN} --input good.npy --html models.py", "also an input"),
        (f"{OWN} --input good.npy --json no/such.json", "there is no folder"),
        (f"{OWN} --input good.npy --json /dev/full", "No space left"),
    ],
)
def test_bad_input_exits_2_with_one_clear_message(run, tmp_path, line, message):
    np.save("good.npy", noise(2, 4))
    np.save("pickled.npy", np.array([{}], object))
    np.save("words.npy", np.array(["a"]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:-5])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name in ("text.safetensors", "text.png"):
        (tmp_path / name).write_text("not what the name says")
    status, _, err = run(line)
    assert status == 2 and message in err
    assert "Traceback" not in err and "paritylab/" not in err


def test_a_missing_framework_gives_the_install_command(run, monkeypatch):
    find = registry.find_spec
    monkeypatch.setattr(registry, "find_spec", lambda name: None if name == "keras" else find(name))
    status, _, err = run("diff resnet18 --a numpy --b keras")
    assert status == 2 and "pip install '.[keras]'" in err


def test_a_framework_that_fails_to_import_gives_the_install_command(run, tmp_path, monkeypatch):
    (tmp_path / "keras.py").write_text("import a_missing_backend")
    monkeypatch.undo()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    status, _, err = run("diff resnet18 --a keras --b keras")
    assert status == 2 and "a_missing_backend" in err and "pip install '.[keras]'" in err


def test_fortran_order_big_endian_and_awkward_paths(run, tmp_path):
    folder = tmp_path / "a b: é"
    folder.mkdir()
    (folder / "sibling.py").write_text(MODELS)
    (folder / "port.py").write_text("from sibling import reference\n")
    np.save(folder / "x.npy", np.asfortranarray(noise(2, 4).astype(">f4")))
    np.save("plain.npy", noise(2, 4))
    line = "diff --a models.py:reference --input-b plain.npy --b"
    assert run(line, f"{folder / 'port.py'}:reference", "--input", folder / "x.npy")[0] == 0


def test_help_and_import_load_no_framework():
    code = (
        "import sys, paritylab.cli; assert 'numpy' not in sys.modules;"
        "import paritylab.api.diff, paritylab.registry as r; r.adapters(); r.model_family('resnet18');"
        "assert not {'torch', 'keras', 'tensorflow', 'jax', 'onnx', 'mlx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_kind_of_image_gives_the_same_pixels(tmp_path):
    grey = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    saved = {
        "grey": (image, {}),
        "palette": (image.convert("P"), {}),
        "alpha": (image.convert("RGBA"), {}),
        "deep": (Image.fromarray(grey.astype(np.uint16) * 257), {}),
        "turned": (image.transpose(Image.Transpose.ROTATE_90), {"exif": turned}),
    }
    for name, (each, options) in saved.items():
        each.save(path := tmp_path / f"{name}.png", **options)
        np.testing.assert_array_equal(
            read_image(path, (6, 8), 3, "raw"), np.broadcast_to(grey, (1, 3, 6, 8))
        )


@pytest.fixture(scope="module")
def weights():
    return seeded_weights(describe("resnet18", 5), 0)


def test_a_wrapped_checkpoint_loads_but_a_pickled_model_does_not(tmp_path, weights):
    state = {f"module.{key}": torch.from_numpy(array) for key, array in weights.items()}
    torch.save({"epoch": 3, "state_dict": state}, path := tmp_path / "weights.pth")
    np.testing.assert_equal(load_weights(str(path), "resnet18", None), weights)
    torch.save(torch.nn.ReLU(), path)
    with pytest.raises(ParityError, match="never run"):
        load_weights(str(path), "resnet18", None)


def test_missing_extra_and_misshapen_weights_are_named(tmp_path, weights):
    damaged = {**weights, "head.weight": noise(1), "bn1.bias": noise(3)}
    del damaged["layer1.0.conv1.weight"]
    save_file(damaged, path := tmp_path / "weights.safetensors")
    expected = r"Missing: layer1.0.conv1.weight.\nExtra: head.weight.\nMisshapen: bn1.bias is \[3\]"
    with pytest.raises(ParityError, match=expected):
        load_weights(str(path), "resnet18", None)


PIECES = [
    "torch",
    "exec",
    "hf",
    "a.py",
    ".npz",
    "padding",
    "norm-eps",
    "conv1",
    "bn1",
    "1e-3",
    "nan",
]
texts = st.lists(
    st.sampled_from([*PIECES, *":@=*.,-/{}[]'\0 "]) | st.text(max_size=2), max_size=6
).map("".join)


@given(texts, texts)
def test_the_parsers_give_a_result_or_a_clear_error(text, other):
    names = ["conv1", "bn1", "a.py"]
    parsers = [
        lambda: parse_side(text, Setup("resnet18")).label == text,
        lambda: inject(describe("resnet18"), [text]).injected,
        lambda: set(expand_map({text: other}, names, names).values()) <= set(names),
    ]
    for parse in parsers:
        try:
            assert parse()
        except ParityError as error:
            assert str(error)
