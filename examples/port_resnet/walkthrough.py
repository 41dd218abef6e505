"""Find each mistake in port.py, fix it in a copy, and save the finished model.

Run it with `python examples/port_resnet/walkthrough.py [FOLDER]`.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# Each layer and cause that one diff names, and the edit that fixes it.
STEPS = [
    (
        ("conv1", "padding"),
        'layers.Conv2D(filters, size, stride, padding="same", use_bias=False)(x)',
        "layers.Conv2D(filters, size, stride, use_bias=False)(layers.ZeroPadding2D(size // 2)(x))",
    ),
    (
        ("bn1", "norm-eps"),
        "layers.BatchNormalization()",
        "layers.BatchNormalization(epsilon=1e-5)",
    ),
    (
        ("maxpool", "padding"),
        'layers.MaxPooling2D(3, 2, padding="same")(x)',
        "layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))",
    ),
]


def paritylab(*arguments):
    command = [sys.executable, "-m", "paritylab", *arguments, "--shape", "1,3,64,64"]
    return subprocess.run(command, check=False).returncode


def main(folder):
    port, report = Path(shutil.copy(HERE / "port.py", folder)), Path(folder, "report.json")
    a, b = f"{HERE / 'reference.py'}:model", f"{port}:model"
    assert paritylab("diff", "--a", a, "--b", b, "--copy-weights", "--json", report) == 1
    faults = json.loads(report.read_text())["faults"]
    proven = {(fault["layer"], fault["cause"]) for fault in faults if fault["confirmed"]}
    for finding, old, new in STEPS:
        assert finding in proven
        port.write_text(port.read_text().replace(old, new))
    assert paritylab("convert", "--from", a, "--to", b, "-o", Path(folder, "resnet18.keras")) == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
