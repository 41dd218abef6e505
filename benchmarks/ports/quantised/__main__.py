"""`python -m benchmarks.ports.quantised [GLOB ...]`: a line for each pair; exit status 1 on a miss."""

import argparse
import logging
import sys
import time
import warnings
from collections import Counter
from fnmatch import fnmatchcase

import paritylab
from benchmarks.ports.quantised import keras_pairs, mlx_pairs, onnx_pairs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"])
    parser.add_argument("--verbose", action="store_true", help="print the report of each miss")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    outcomes: dict[str, Counter[str]] = {"correct pairs": Counter(), "planted bugs": Counter()}
    for pair in (*onnx_pairs.PAIRS, *mlx_pairs.PAIRS, *keras_pairs.PAIRS):
        if not any(fnmatchcase(pair.name, glob) for glob in given.globs):
            continue
        arguments, start = pair.build(), time.perf_counter()
        report = paritylab.diff(**arguments)
        outcome, seconds = pair.outcome(report), time.perf_counter() - start
        outcomes["planted bugs" if pair.layers else "correct pairs"][outcome] += 1
        found = [
            f"{f.layer}: {f.b if f.cause == 'quantisation' else f.cause}" for f in report.faults
        ]
        print(f"{pair.name:56} {outcome:12} {seconds:5.1f} s  {', '.join(found[:3])}", flush=True)
        if given.verbose and outcome.isupper():
            print(report)
    for kind, counts in outcomes.items():
        print(f"{counts.total()} {kind}: " + ", ".join(f"{n} {name}" for name, n in counts.items()))
    return any(outcome.isupper() for counts in outcomes.values() for outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
