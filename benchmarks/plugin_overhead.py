"""What the pytest plugin adds to a run that does not use it. The limit is 30 ms."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 20
TESTS = 100
LIMIT = 0.030


def seconds(folder: str, *options: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        tests = (f"def test_{index}(): pass\n" for index in range(TESTS))
        Path(folder, "test_other.py").write_text("".join(tests))
        seconds(folder)  # compiles the bytecode
        added = statistics.median(
            seconds(folder) - seconds(folder, "-p", "no:paritylab") for _ in range(ROUNDS)
        )
    print(f"The plugin adds {added * 1000:.0f} ms to {TESTS} tests (median of {ROUNDS} pairs).")
    return int(added > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
