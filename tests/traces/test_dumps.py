import ml_dtypes
import numpy as np
import pytest
import torch

import paritylab
from shared_models.traces import IMAGE, found, hooked, net, saved

EPS = {"blocks.1.bn1": 1e-3}
FAULT = [("blocks.1.bn1", "norm-eps", True)]


def as_npz(tensors, path):
    np.savez_compressed(path / "dump.npz", **tensors)
    return path / "dump.npz"


def as_folder(tensors, path, change=np.asarray):
    for name, tensor in tensors.items():
        file = path / "a folder: é" / f"{name.replace('.', '/', 1)}.npy"
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, change(tensor.numpy()))
    return path / "a folder: é"


def channels_last(tensors):
    return {name: x.movedim(1, -1) for name, x in tensors.items()}


FORMS = {
    "safetensors": lambda tensors, path: saved(tensors, path / "dump.safetensors"),
    "npz": as_npz,
    "folder": as_folder,
    "Fortran order": lambda tensors, path: as_folder(tensors, path, np.asfortranarray),
    "big-endian doubles": lambda tensors, path: as_folder(tensors, path, lambda x: x.astype(">f8")),
    "channels last": lambda tensors, path: as_npz(channels_last(tensors), path),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_dump_matches_or_shows_the_fault(tmp_path, form):
    report = paritylab.diff(net(), FORMS[form](hooked(net()), tmp_path))
    assert (report.verdict, report.unmatched["b"]) == ("match", ())
    assert found(paritylab.diff(net(), FORMS[form](hooked(net(EPS)), tmp_path))) == FAULT


def test_a_dump_as_the_reference_gives_faults_in_the_order_of_the_run(tmp_path):
    dump = saved(hooked(net()), tmp_path / "dump.safetensors")
    port = net(EPS)
    port.stem.padding_mode, port.stem._reversed_padding_repeated_twice = "reflect", (1, 1, 1, 1)
    report = paritylab.diff(dump, port)
    assert [fault.layer for fault in report.faults] == ["stem", "blocks.1.bn1"]
    assert (report.faults[1].a, report.faults[1].b) == (1e-5, 1e-3)


def test_a_fault_is_found_between_the_few_layers_that_were_kept(tmp_path):
    tensors = hooked(net(EPS), keep=lambda name: name in ("blocks.0", "blocks.1", "fc"))
    assert found(paritylab.diff(net(), as_npz(tensors, tmp_path))) == FAULT


def test_hooks_that_did_not_copy_leave_no_false_fault(tmp_path):
    """An in-place ReLU overwrites the norm's output that such a hook holds."""
    assert paritylab.diff(net(), as_npz(hooked(net(), clone=False), tmp_path)).verdict == "match"
    assert found(paritylab.diff(net(), as_npz(hooked(net(EPS), clone=False), tmp_path))) == FAULT


def test_a_dump_without_the_output_is_no_match(tmp_path):
    dump = as_npz(hooked(net(), keep=lambda name: name != "fc"), tmp_path)
    assert paritylab.diff(net(), dump).verdict == "inconclusive"


def test_a_dump_without_its_input_needs_one(tmp_path):
    tensors = hooked(net())
    del tensors["input"]
    dump = as_npz(tensors, tmp_path)
    with pytest.raises(paritylab.ParityError, match="holds no tensor named 'input'"):
        paritylab.diff(net(), dump)
    assert paritylab.diff(net(), dump, IMAGE).verdict == "match"
    assert paritylab.diff(dump, dump).verdict == "match"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_seen_through_a_wider_stored_type(tmp_path, dtype):
    tensors = {name: x.float() for name, x in hooked(net().to(dtype)).items()}
    report = paritylab.diff(net(), as_npz(tensors, tmp_path), IMAGE)
    assert report.verdict == "match"
    assert [(note.cause, f"torch.{note.b}") for note in report.notes] == [("precision", str(dtype))]


def test_bfloat16_is_read_from_npy(tmp_path):
    tensors = {name: x.float() for name, x in hooked(net().bfloat16()).items()}
    dump = as_folder(tensors, tmp_path, lambda x: x.astype(ml_dtypes.bfloat16))
    assert paritylab.diff(net(), dump).verdict == "match"


@pytest.mark.parametrize("form", ["npz", "safetensors"])
def test_two_dumps_give_a_less_certain_location(tmp_path, form):
    for name in "ab":
        (tmp_path / name).mkdir()
    a = FORMS[form](hooked(net()), tmp_path / "a")
    report = paritylab.diff(a, FORMS[form](hooked(net(EPS)), tmp_path / "b"))
    assert [(fault.layer, fault.certain) for fault in report.faults] == [("blocks.1.bn1", False)]


def test_a_dump_is_isolated_with_a_trace_that_holds_weights(tmp_path):
    paritylab.record(net(), IMAGE, trace := tmp_path / "trace.safetensors", weights=True)
    dump = as_npz(hooked(net(EPS)), tmp_path)
    assert found(paritylab.diff(trace, dump)) == found(paritylab.diff(dump, trace)) == FAULT
