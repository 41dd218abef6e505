import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import paritylab
from shared_models.training import IMAGES, ROWS, found, keras_mlp, mlp

REFERENCE = """
import torch
from shared_models.training import Net

loss = torch.nn.CrossEntropyLoss()

def optimizer(model):
    return torch.optim.Adam(model.parameters())
"""
PORT = """
import keras
from shared_models.training import Net, keras_net

class Cut(keras.layers.Conv2D):
    def call(self, x):
        return super().call(keras.ops.stop_gradient(x))

def model():
    port = keras_net(Net(), momentum=0.1, conv2=Cut)
    port.get_layer("fc").trainable = False
    return port

loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")
optimizer = keras.optimizers.Adam
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_the_command_finds_a_fault_of_each_phase_on_every_keras_backend(backend, tmp_path):
    (tmp_path / "a.py").write_text(REFERENCE)
    (tmp_path / "b.py").write_text(PORT)
    np.save(tmp_path / "x.npy", IMAGES)
    np.save(tmp_path / "y.npy", np.arange(4))
    command = (
        "diff --a a.py:Net --b b.py:model --input x.npy --train --targets y.npy "
        "--loss-a a.py:loss --loss-b b.py:loss --optimizer-a a.py:optimizer "
        "--optimizer-b b.py:optimizer --json r.json --html r.html --markdown r.md"
    )
    environment = {"KERAS_BACKEND": backend, "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-m", "paritylab", *command.split()],
        cwd=tmp_path,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1, done.stderr
    faults = json.loads((tmp_path / "r.json").read_text())["faults"]
    assert [(f["layer"], f["cause"], f["confirmed"]) for f in faults] == [
        ("conv2", "gradient", True),
        ("bn2", "bn-momentum", True),
        ("fc", "gradient", True),
        ("loss", "loss", True),
        ("optimizer", "optimizer", True),
    ]
    for name in ("r.html", "r.md"):
        text = re.sub(r"</?span[^>]*>", "", (tmp_path / name).read_text())
        assert "Adam(epsilon=1e-8)" in text


@pytest.mark.slow
def test_an_injected_momentum_is_the_one_fault_of_a_resnet():
    x = np.random.default_rng(0).standard_normal((2, 3, 64, 64), np.float32)
    inject = "bn-momentum@layer1.0.bn1=0.1"
    report = paritylab.diff("torch", "keras", x, train=True, model="resnet18", inject=inject)
    assert found(report) == [("layer1.0.bn1", "bn-momentum", True)]
    assert report.faults[0].fix == "BatchNormalization(momentum=0.9)"


def test_the_plugin_fails_a_port_that_only_trains_differently(parity):
    port = keras_mlp()
    port.get_layer("fc2").trainable = False
    parity.assert_match(mlp(), port, ROWS)
    with pytest.raises((AssertionError, pytest.fail.Exception), match="frozen"):
        parity.assert_match(mlp(), port, ROWS, train=True)
