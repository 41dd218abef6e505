import contextlib
import copy
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import paritylab
from paritylab import ParityError
from paritylab.core import containers
from paritylab.ops import computable, evaluate
from paritylab.traces.format import from_plain, to_plain
from paritylab.traces.reader import read_trace

GOOD = Path(__file__).with_name("format-1.safetensors")
TENSORS = load_file(GOOD)
with safe_open(GOOD, "numpy") as opened:
    DOCUMENT = json.loads(opened.metadata()["paritylab"])
FOREIGN = {**DOCUMENT, "versions": {}}  # as if another program had written it
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


def described(folder, document):
    text = document if isinstance(document, str) else json.dumps(document)
    save_file(TENSORS, path := folder / "trace.safetensors", {"paritylab": text})
    return path


def refusal(path):
    with pytest.raises(ParityError) as caught:
        paritylab.diff(GOOD, path)
    assert path.name in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", ["x.safetensors", "x.npz", "folder/x.npy"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (POINTER, "Git LFS pointer"),
        (b"just some text", "is truncated, or is not"),
        (pickle.dumps({"input": [1.0]}), "is truncated, or is not"),
    ],
)
def test_a_file_of_another_kind_is_named_as_that(tmp_path, name, content, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / name).write_bytes(content)
    assert message in refusal(tmp_path / name.partition("/")[0])


@given(share=st.floats(0, 1, exclude_max=True), kind=st.sampled_from(["safetensors", "npz", "npy"]))
def test_a_file_cut_anywhere_is_called_truncated(folder, share, kind):
    (place := folder / kind).mkdir(exist_ok=True)
    path = place / f"cut.{kind}"
    if kind == "safetensors":
        path.write_bytes(GOOD.read_bytes())
    elif kind == "npz":
        np.savez(path, **TENSORS)
    else:
        np.save(path, TENSORS["input"])
    whole = path.read_bytes()
    path.write_bytes(whole[: max(int(share * len(whole)), 1)])
    assert "is truncated" in refusal(place if kind == "npy" else path)


def test_pickled_arrays_are_refused_unopened(tmp_path):
    class Marks:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    objects = np.array([Marks()], object)
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder" / "x.npy", objects)
    np.savez(tmp_path / "x.npz", x=objects)
    for name in ("folder", "x.npz"):
        assert "pickled Python objects" in refusal(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_what_holds_no_numbers_is_refused(tmp_path):
    assert "holds no tensors" in refusal(tmp_path)
    np.save(tmp_path / "labels.npy", np.array(["cat"]))
    assert "not numbers" in refusal(tmp_path)
    assert "Give the folder" in refusal(tmp_path / "labels.npy")
    assert "No such file" in refusal(tmp_path / "missing.npz")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    message = refusal(described(tmp_path, {"format": 2, "calls": "of another shape"}))
    assert "format 2, which is newer" in message and "Upgrade" in message


@pytest.mark.parametrize("name", ["../other.safetensors", "absolute", "link", ".", "a\0b"])
def test_a_shard_must_lie_beside_its_trace(tmp_path, name):
    save_file(TENSORS, other := tmp_path / "other.safetensors")
    (inner := tmp_path / "inner").mkdir()
    (inner / "link").symlink_to(other)
    shards = [str(other) if name == "absolute" else name]
    path = described(inner, {**DOCUMENT, "shards": shards})
    assert "outside the trace's folder" in refusal(path)
    paritylab.record(GOOD, None, path)
    assert other.exists()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("{", "not JSON"),
        ("[" * 100_000, "nested more than 32 deep"),
        ('{"format": 1, "x": ' + "[" * 40 + "]" * 40 + "}", "nested more than 32 deep"),
        ({"format": "1"}, "'format' must be of type int"),
        ({"format": 1, "order": ["gone"]}, "holds none of that name"),
        ({"format": 1, "calls": [{"name": "a", "inputs": ["b"]}]}, "no earlier call produces"),
        ({"format": 1, "calls": [{"name": "a", "kind": "pool"}]}, "lacks function, window"),
        ({**DOCUMENT, "scopes": [{"name": "a", "parent": "a"}]}, "contain each other"),
    ],
    ids=range(8),
)
def test_a_broken_description_says_what_is_wrong(tmp_path, document, message):
    assert message in refusal(described(tmp_path, document))


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    save_file({"x": np.zeros((1,) * 17, np.float32)}, tmp_path / "axes.safetensors")
    assert "more than 16 axes" in refusal(tmp_path / "axes.safetensors")
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 1 << 40
    assert "unpacks to more than 16 GiB" in refusal(tmp_path / "huge.npz")
    monkeypatch.setattr(containers, "MOST_TENSORS", 3)
    assert "more than 3 tensors" in refusal(GOOD)


LEAVES = st.none() | st.booleans() | st.integers(-3, 9) | st.floats(allow_nan=False)
JSON = st.recursive(
    LEAVES | st.sampled_from(["", "input", "0", "1.op", "conv", "output", "NCHW"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=5,
)


def places(tree, path=()):
    members = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for key, member in members:
        yield (*path, key)
        if isinstance(member, dict | list):
            yield from places(member, (*path, key))


@settings(max_examples=200)
@given(place=st.sampled_from(list(places(FOREIGN))), value=JSON)
def test_any_change_to_a_description_gives_a_sound_trace_or_a_message(folder, place, value):
    parent = document = copy.deepcopy(FOREIGN)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    with contextlib.suppress(ParityError):
        trace, _ = read_trace(described(folder, document), folder)
        for call in trace.calls:
            inputs = [trace.load(key) for key in call.inputs]
            if computable(call.op):
                assert evaluate(call.op, inputs)[0].shape == trace.load(call.outputs[0]).shape


@given(data=st.data(), kind=st.sampled_from(["safetensors", "npz"]))
def test_any_changed_byte_gives_whole_tensors_or_a_message(folder, data, kind):
    np.savez_compressed(folder / "whole.npz", input=TENSORS["input"])
    content = bytearray((GOOD if kind == "safetensors" else folder / "whole.npz").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (path := folder / f"changed.{kind}").write_bytes(content)
    with contextlib.suppress(ParityError):
        trace, _ = read_trace(path, folder)
        assert all(trace.load(key).shape == value.shape for key, value in trace.values.items())


@given(st.recursive(LEAVES | st.text(), lambda inner: st.lists(inner, max_size=3).map(tuple)))
def test_settings_survive_strict_json(setting):
    assert from_plain(json.loads(json.dumps(to_plain(setting), allow_nan=False))) == setting
