import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed import baseline, engine, features, language

SECTIONS = {
    "main": baseline.main_job,
    "large": baseline.large_job,
    "watch": baseline.edit_loop,
    "peers": baseline.peers,
    "language": language.small_model,
    "1.1B": partial(language.large_model, "1.1B", 2, 0.3),
    "numpy": engine.numpy_forward,
    "scaling": engine.scaling,
    "alignment": engine.alignment,
    "diagnosis": engine.diagnosis,
    "dumps": engine.diagnosis_in_dumps,
    "training": engine.training,
    "features": features.every_feature,
    "big-models": features.big_models,
    "8B": partial(language.large_model, "8B", 4, 2),
}
USUAL = [name for name in SECTIONS if name != "8B"]  # which writes 16 GB


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument("sections", nargs="*", help=f"Default: {', '.join(USUAL)}. On request: 8B.")
    chosen = parser.parse_args().sections or USUAL
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    print("| work | measured | figure | target | met |\n|---|---|---|---|---|")
    missed = False
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            for result in SECTIONS[name](Path(folder)):
                print(result, flush=True)
                missed |= not result.met
    return missed


sys.exit(main())
