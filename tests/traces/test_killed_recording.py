"""Run as a script, this file records and kills itself; forking from pytest would not be safe."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import paritylab
from paritylab.traces.reader import read_trace

LAYERS = 6


def model(x):
    for index in range(LAYERS):
        x = paritylab.mark(f"layer{index}", x + 1)
    return x


def record(path, generation, shard_bytes):
    paritylab.record(model, np.full(20_000, generation, np.float32), path, shard_bytes=shard_bytes)


def generation_in(path):
    trace, feed = read_trace(path, path.parent)
    generation = float(feed.args[0][0])
    for index in range(LAYERS):
        assert (trace.load(f"layer{index}") == generation + index + 1).all()
    return generation


def kill_recordings(path, shard_bytes):
    """For each kill, whether it left the new trace."""
    record(path, 0, shard_bytes)
    rng, outcomes, window = random.Random(0), [], 0.02
    for generation in range(1, 51):
        old = generation_in(path)
        if not (child := os.fork()):
            while True:
                record(path, generation, shard_bytes)
        time.sleep(rng.uniform(0, window))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        assert generation_in(path) in (old, generation)
        outcomes.append(generation_in(path) == generation)
        window *= 0.8 if outcomes[-1] else 1.4  # so that, on any machine, kills fall around the end
    return outcomes


@pytest.mark.parametrize(
    "shard_bytes",
    [pytest.param(1 << 30, marks=pytest.mark.slow), 170_000],
    ids=["one file", "sharded"],
)
def test_a_killed_recording_leaves_the_old_trace_or_the_new_one(tmp_path, shard_bytes):
    command = [sys.executable, __file__, str(tmp_path / "x.safetensors"), str(shard_bytes)]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert set(json.loads(done.stdout)) == {False, True}


if __name__ == "__main__":
    print(json.dumps(kill_recordings(Path(sys.argv[1]), int(sys.argv[2]))))
