"""Score paritylab on one-token slips in ports' forward code. Exits with 1 if a target is missed."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

from benchmarks.ports.__main__ import KERAS_HUB
from benchmarks.ports.scoring import prefer_packages
from benchmarks.slips.scoring import Result, framework_of, missed_targets, run, table
from benchmarks.slips.subjects import SUBJECTS


def seed_list(text: str) -> list[int]:
    ranges = (part.partition(":") for part in text.split(","))
    return [seed for a, _, b in ranges for seed in range(int(a), int(b) if b else int(a) + 1)]


def results(seeds: Sequence[int], first_on_path: str | None) -> Iterator[Result]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, prefer_packages, (first_on_path,)) as worker:
        yield from worker.map(run, seeds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slips", description=__doc__)
    parser.add_argument("--seeds", type=seed_list, default="0:16", help="such as 0:300 or 4,17")
    parser.add_argument("--frameworks", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument(
        "--verbose", action="store_true", help="print every answer, not only misses"
    )
    options = parser.parse_args()
    seeds = [seed for seed in options.seeds if framework_of(seed) in options.frameworks]
    in_keras = [seed for seed in seeds if framework_of(seed) == "keras"]
    if in_keras and not os.environ.get(KERAS_HUB):
        sys.exit(f"Set {KERAS_HUB} to a folder with keras-hub and Keras 3.15, as .ci/run makes.")
    os.environ["MLX_DISABLE_COMPILE"] = "1"  # a compiled function would not notice its new code
    others, done = [seed for seed in seeds if seed not in in_keras], []
    for chosen, folder in ((others, None), (in_keras, os.environ.get(KERAS_HUB))):
        for result in results(chosen, folder):
            done.append(result)
            mark = "ok  " if result.is_right else "MISS"
            print(mark, result.seed, f"{result.seconds:.1f} s", result.slip, flush=True)
            if options.verbose or not result.is_right:
                print(result.answer, flush=True)
    print(f"\n{table(done)}")
    for target in (missed := missed_targets(done)):
        print(f"Missed: {target}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
