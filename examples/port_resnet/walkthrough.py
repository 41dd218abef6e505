"""Find each mistake in port.py, fix it in a copy, and save the finished model.

Run it with `python examples/port_resnet/walkthrough.py [FOLDER]`.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import paritylab
from paritylab.cli import app

HERE = Path(__file__).parent
# The layer and the cause that paritylab names first, and the edit that its fix asks for.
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


def main(folder):
    port = Path(shutil.copy(HERE / "port.py", folder))
    a, b = f"{HERE / 'reference.py'}:model", f"{port}:model"
    image = np.random.default_rng(0).standard_normal((1, 3, 64, 64), np.float32)
    for expected, old, new in STEPS:
        fault = paritylab.diff(a, b, image, copy_weights=True).first_divergence
        print(f"{fault.layer} (port.py:{fault.source.line}): {fault.cause}\n  Fix: {fault.fix}")
        assert ((fault.layer, fault.cause), fault.confirmed) == (expected, True)
        port.write_text(port.read_text().replace(old, new))
    saved = str(Path(folder) / "resnet18.keras")
    app(["convert", "--from", a, "--to", b, "--shape", "1,3,64,64", "-o", saved])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
