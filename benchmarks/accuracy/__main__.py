"""Score paritylab on seeded random model pairs. Exits with 1 if a target is missed."""

import argparse
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.accuracy.faults import PLANTERS
from benchmarks.accuracy.pairs import FAMILIES, ROTATION, Pair, family_of, pairs
from benchmarks.accuracy.score import (
    TOLERANCES,
    Marks,
    allclose_name,
    diff,
    mark,
    mark_allclose,
    missed_targets,
)

QUICK = range(len(ROTATION))
_PAIRS = ("correct pairs", "false alarms", "faulty pairs", "faulty pairs passed")
_FAULTS = ("faults", "located", "extra faults")
_CAUSES = ("causes right", "proven as code", "rightly unknown", "unexplained", "causes wrong")


def seed_range(text: str) -> range:
    start, _, stop = text.partition(":")
    return range(int(start), int(stop) if stop else int(start) + 1)


def table(marks: Marks, title: str, groups: Iterable[str], columns: Sequence[str]) -> str:
    rows = [[title, *columns], ["---"] * (len(columns) + 1)]
    for group in groups:
        if any(counts := [marks.counts[group, column] for column in columns]):
            rows.append([group, *map(str, counts)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def explain(pair: Pair, report: dict[str, Any]) -> None:
    """Print both sides' layers, the planted faults and paritylab's answer."""
    print(
        f"\n{pair.label} {pair.family}",
        *(f"{s.port.framework} {s.port.precision}" for s in (pair.a, pair.b)),
        sep=" | ",
    )
    for key, layer in pair.a.model.layers.items():
        names = [
            [*s.port.names(s.model, key).values()]
            for s in (pair.a, pair.b)
            if key in s.model.layers
        ]
        settings = {name: value for name, value in layer.settings.items() if value is not None}
        print(
            f"  {key} {layer.kind}{layer.inputs} {layer.shape} {settings}",
            *names,
            pair.reshaped.get(key, ""),
        )
    for fault in pair.faults:
        print(
            f"  planted in {pair.at_fault.upper()}: {fault} {pair.b.model.layers[fault.key].settings}"
        )
    for row in report["layers"]:
        if row["status"] not in ("ok", "inherited"):
            print(
                "  row:",
                *(
                    row[n]
                    for n in ("layer", "layer_b", "status", "own_error", "budget", "paired_by")
                ),
            )
    for kind in ("faults", "notes"):
        for found in report[kind]:
            print(
                f"  {kind[:-1]}:",
                *(found[n] for n in ("layer", "layer_b", "cause", "also", "explanation")),
            )
    print(f"  {report['verdict']}; unmatched {report['unmatched']}", *report["reasons"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    seeds = parser.add_mutually_exclusive_group(required=True)
    seeds.add_argument(
        "--seeds", type=seed_range, nargs="+", metavar="A:B", help="from A up to B, or one seed"
    )
    seeds.add_argument(
        "--quick", dest="seeds", action="store_const", const=[QUICK], help="a short slice"
    )
    parser.add_argument(
        "--families",
        nargs="+",
        choices=FAMILIES,
        default=FAMILIES,
        help="skip seeds of other families",
    )
    parser.add_argument(
        "--verbose", action="store_true", help="show each pair that paritylab gets wrong"
    )
    arguments = parser.parse_args()
    marks = Marks()
    chosen = (s for each in arguments.seeds for s in each if family_of(s) in arguments.families)
    for pair in (pair for seed in chosen for pair in pairs(seed)):
        known = len(marks.errors)
        try:
            report = diff(pair)
        except Exception as error:  # scored, so that one crash does not end a long run
            marks.count("crashes", "paritylab")
            marks.errors.append(f"{pair.label} {pair.family}: crash: {error!r}")
            report = {"verdict": "crashed", "faults": [], "notes": [], "layers": []}
            report |= {"unmatched": {}, "reasons": [traceback.format_exc()] * arguments.verbose}
        mark(pair, report, marks)
        if pair.family != "training":
            mark_allclose(pair, marks)
        if arguments.verbose and marks.errors[known:]:
            explain(pair, report)
        for line in marks.errors[known:]:
            print(line, flush=True)
    methods = ["paritylab", *map(allclose_name, TOLERANCES)]
    print("\n" + table(marks, "method", methods, _PAIRS + _FAULTS))
    print(
        table(
            marks,
            "family",
            [*FAMILIES, "paritylab"],
            _PAIRS[:3] + _FAULTS + _CAUSES + ("extras confirmed",),
        )
    )
    print(table(marks, "cause", PLANTERS, _FAULTS[:2] + _CAUSES))
    print(table(marks, "size", ["small", "no effect"], (*_FAULTS[:2], "causes wrong")))
    dead = marks.counts["paritylab", "rightly inconclusive"]
    print(f"Correct pairs with an all-zero layer, rightly called inconclusive: {dead}.")
    missed = missed_targets(marks)
    print(f"Missed: {'; '.join(missed)}." if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
