import os
import shutil
import socket
import subprocess
import sys

import pytest

import paritylab
from shared_models import distributed as distributed_models
from shared_models.distributed import network

pytestmark = pytest.mark.slow
KINDS = {"ddp": "3", "flat": "3", "sharded": "2", "tensor": "2"}  # and the layer that rank 1 spoils


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *launch,
            distributed_models.__file__,
            folder,
        ],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        check=True,
        timeout=300,
    )
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_every_rank_matches_the_single_process_model(traces, kind):
    report = paritylab.diff(network(), traces / f"{kind}.safetensors")
    assert (report.verdict, report.reasons) == ("match", ())
    assert report.coverage.weighted_compared == 4
    assert "2 ranks compared" in report.input


@pytest.mark.parametrize("kind", KINDS)
def test_the_rank_that_differs_is_named(traces, kind):
    (fault,) = paritylab.diff(network(), traces / f"{kind}-wrong.safetensors").faults
    assert (fault.layer, fault.layer_b, fault.ranks) == (KINDS[kind], KINDS[kind], (1,))
    assert "rank 1" in fault.explanation


@pytest.mark.parametrize("stand_in", [None, "ddp-wrong.rank1.safetensors"])
def test_a_rank_that_is_missing_or_from_another_run_is_refused(traces, tmp_path, stand_in):
    shutil.copy(traces / "ddp.safetensors", tmp_path)
    if stand_in:
        shutil.copy(traces / stand_in, tmp_path / "ddp.rank1.safetensors")
    with pytest.raises(
        paritylab.ParityError, match=r"rank1\.safetensors is missing or from another"
    ):
        paritylab.diff(network(), tmp_path / "ddp.safetensors")
