import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

import paritylab
from shared_models.traces import IMAGE

WRITES = """
import os, sys
import numpy as np
from safetensors.numpy import load_file

x = load_file(os.environ["PARITYLAB_INPUT"])["input"]
print("chatter", sys.stdin.read())
with open(os.environ["PARITYLAB_TRACE"], "wb") as file:
    np.savez(file, **{"0": np.maximum(x, float(sys.argv[1]) * x)})
"""
HANGS = """
import pathlib, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
pathlib.Path(sys.argv[1]).write_text(f"{child.pid} ")
print("still loading", file=sys.stderr, flush=True)
time.sleep(300)
"""
SLOW = pytest.mark.slow
MODEL = torch.nn.Sequential(torch.nn.LeakyReLU(0.1))


def python(code, *arguments):
    return f"exec:{shlex.join([sys.executable, '-c', code, *map(str, arguments)])}"


def test_a_program_gets_the_input_and_writes_a_dump(capfd):
    assert paritylab.diff(MODEL, python(WRITES, 0.1), IMAGE).verdict == "match"
    (fault,) = paritylab.diff(MODEL, python(WRITES, 0.2), IMAGE).faults
    assert (fault.layer, fault.cause, fault.confirmed) == ("0", "activation", True)
    assert "chatter" not in capfd.readouterr().out


@pytest.mark.parametrize(
    ("side", "message"),
    [
        (python("import sys; sys.exit('no such layer')"), "(?s)status 1.*stderr.*no such layer"),
        (python("pass"), "without writing a trace.*PARITYLAB_TRACE"),
        ("exec:A=1 ./port", "Cannot start 'A=1'.*without a shell"),
        ("exec:'port", "No closing quotation"),
        ("exec: ", "needs a command"),
    ],
)
def test_a_program_that_fails_is_explained(side, message):
    with pytest.raises(paritylab.ParityError, match=message):
        paritylab.diff(MODEL, side, IMAGE)


def test_no_shell_reads_the_command(tmp_path):
    side = f"{python('import sys; sys.exit(repr(sys.argv[1:]))')} $HOME > {tmp_path}/made"
    with pytest.raises(paritylab.ParityError, match=r"\['\$HOME', '>', "):
        paritylab.diff(MODEL, side, IMAGE)
    assert not list(tmp_path.iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "how",
    [signal.SIGINT, pytest.param(signal.SIGTERM, marks=SLOW), pytest.param("timeout", marks=SLOW)],
)
def test_a_program_and_its_children_are_ended(tmp_path, how):
    marker = tmp_path / "child"
    command = [sys.executable, "-m", "paritylab", "record", "--from", python(HANGS, marker)]
    command += ["--shape", "1,2", "-o", str(tmp_path / "x.safetensors")]
    command += ["--timeout", "3"] * (how == "timeout")
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
    ) as running:
        wait_until(lambda: marker.exists() and marker.read_text().endswith(" "))
        child = psutil.Process(int(marker.read_text()))
        program = child.parent()
        if how != "timeout":
            running.send_signal(how)
        errors = running.communicate()[1]
    wait_until(lambda: has_ended(child) and has_ended(program))
    assert "Traceback" not in errors
    if how == "timeout":
        assert running.returncode == 2
        assert "did not finish within 3 s" in errors and errors.endswith("still loading\n")
