"""Score paritylab on published ports. Exits with 1 if it misses on any pair."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from fnmatch import fnmatchcase

from benchmarks.ports.catalogue import PAIRS, QUICK
from benchmarks.ports.pair import Pair
from benchmarks.ports.scoring import Result, prefer_packages, run, table

KERAS_HUB = "PARITYLAB_KERAS_HUB"  # a folder with keras-hub and the Keras that it supports


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ports", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="GLOB", help="such as 'mlx-lm/qwen*'")
    for flag, meaning in {
        "--quick": "a subset for CI",
        "--decode": "decode with mlx-lm's caches, in place of the other pairs",
        "--set-aside": "the families kept for the final figures, in place of the others",
        "--verbose": "print the report or the traceback of each miss",
        "--truth": "build each pair and establish its truth, without running paritylab",
        "--list": "print the pairs' names",
    }.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    return parser.parse_args()


def choose(options: argparse.Namespace) -> list[Pair]:
    return [
        pair
        for name, pair in PAIRS.items()
        if (pair.set_aside, pair.decode) == (options.set_aside, options.decode)
        and (name in QUICK or not options.quick)
        and any(fnmatchcase(name, pattern) for pattern in options.patterns or ["*"])
    ]


def results(pairs: Sequence[Pair], first_on_path: str | None, truth_only: bool) -> Iterator[Result]:
    """Run the pairs in one worker process, and in a new one after any pair that kills it."""
    waiting = list(pairs)
    while waiting:
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, prefer_packages, (first_on_path,)) as worker:
            try:
                while waiting:
                    yield worker.submit(run, pair := waiting.pop(0), truth_only).result()
            except BrokenProcessPool:
                yield Result(pair, "crash", summary="The process died or ran out of time.")


def main() -> int:
    options = parse()
    if not (pairs := choose(options)):
        sys.exit("No pair was chosen. --list prints the names, with --decode and --set-aside too.")
    if options.list:
        print(*(pair.name for pair in pairs), sep="\n")
        return 0
    hub_pairs = [pair for pair in pairs if pair.group == "keras-hub"]
    if hub_pairs and not os.environ.get(KERAS_HUB):
        sys.exit(f"Set {KERAS_HUB} to a folder with keras-hub and Keras 3.15, as .ci/run makes.")
    others = [pair for pair in pairs if pair not in hub_pairs]
    done = []
    for chosen, folder in ((others, None), (hub_pairs, os.environ.get(KERAS_HUB))):
        for result in results(chosen, folder, options.truth):
            done.append(result)
            print(result, flush=True)
            if options.verbose and result.missed:
                print(result.details, flush=True)
    print(f"\n{table(done)}")
    return int(any(result.missed for result in done))


if __name__ == "__main__":
    sys.exit(main())
