"""Run the command line as a user would, on NumPy functions, which start quickly."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

MODEL = """\
import numpy as np
import paritylab
{imports}

def model(x):
    x = paritylab.mark("first", np.tanh(x) * {first})
    {middle}
    return paritylab.mark("second", np.sin(x) * {second})
"""


def model(first="2", second="3", imports="", middle=""):
    return MODEL.format(first=first, second=second, imports=imports, middle=middle)


@contextmanager
def diffing(folder, *options):
    """`paritylab diff` of ref.py and port.py, with a temporary folder of its own: `folder/tmp`."""
    (folder / "tmp").mkdir(exist_ok=True)
    sides = ["--a", "ref.py:model", "--b", "port.py:model", "--shape", "4,8"]
    with subprocess.Popen(
        [sys.executable, "-m", "paritylab", "diff", *sides, *options],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp"), "COLUMNS": "200"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
