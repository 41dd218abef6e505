"""Wall time and peak memory of commands and calls."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

PARITYLAB = (sys.executable, "-m", "paritylab")


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    private: float  # the same without mapped files
    disk: float  # of temporary files

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


class Result(NamedTuple):
    work: str
    measured: str
    figure: float | None = None
    target: float | None = None

    @property
    def met(self):
        return self.target is None or self.figure <= self.target

    def __str__(self):
        judged = ("", "", "")
        if self.target is not None:
            judged = (f"{self.figure:.2f}", f"{self.target:g}", "yes" if self.met else "**no**")
        return f"| {' | '.join([self.work, self.measured, *judged])} |"


def run(*command, statuses=(0,), cwd=None):
    """Memory is read every 50 ms: all processes' own, plus the most that one has mapped from files,
    since they map the same libraries."""
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as folder:
        start, peak, private, disk = time.perf_counter(), 0, 0, 0
        process = psutil.Popen(
            list(map(str, command)),
            stdout=log,
            stderr=log,
            cwd=cwd,
            env=os.environ | {"TMPDIR": folder},
        )
        while process.poll() is None:
            with suppress(psutil.Error, FileNotFoundError):
                family = [process, *process.children(recursive=True)]
                sizes = [each.memory_info() for each in family]
                mapped = [getattr(size, "shared", 0) for size in sizes]
                own = sum(size.rss for size in sizes) - sum(mapped)
                peak, private = max(peak, own + max(mapped)), max(private, own)
                disk = max(disk, sum(file.stat().st_size for file in Path(folder).glob("*/*")))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        if process.returncode not in statuses:
            log.seek(0)
            raise subprocess.SubprocessError(f"{command}:\n{log.read().decode()[-3000:]}")
    return Cost(seconds, peak / 1e9, private / 1e9, disk / 1e9)


def in_turns(rounds, *jobs):
    """Each job's median cost. They alternate, so that a noisy machine slows them alike."""
    costs = [[job() for job in jobs] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*each))) for each in zip(*costs)]


def seconds(call, rounds=3):
    """The best time of a call, once it is warm."""
    call()
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
