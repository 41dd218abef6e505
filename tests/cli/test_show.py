import numpy as np
import pytest
import torch

from paritylab.cli.show import show
from paritylab.report.console import to_text
from paritylab.report.tree import tree_lines
from paritylab.sides.base import Feed
from paritylab.sides.specs import wrap
from shared_models.reports import HOSTILE_NAMES, X, port, reference


def tree(model, x, folder):
    return to_text(tree_lines(wrap(model).record(Feed((x,)), folder), "model", 120), 120)


def test_the_tree_has_shapes_settings_and_the_frameworks_parameter_count(tmp_path):
    count = sum(weight.numel() for weight in reference().parameters())
    words = " ".join(tree(reference(), X, tmp_path).split())
    assert f"4 layers, {count} parameters" in words
    assert "conv Conv2d f32[2,4,6,6] 112 kernel=3 stride=2 padding=1" in words
    assert f"{count} parameters" in tree(port(), X.transpose(0, 2, 3, 1), tmp_path)


def test_a_layer_that_is_called_twice_counts_once(tmp_path):
    shared = torch.nn.Linear(12, 12)
    assert "156 parameters" in tree(torch.nn.Sequential(shared, shared), X, tmp_path)


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_a_name_stays_on_its_line(tmp_path, name):
    text = tree(reference(name=name), X, tmp_path)
    assert "\x1b" not in text
    assert "##[" not in text
    assert all(line[0] in "├└│ " for line in text.splitlines()[1:])


def test_a_dump_is_nested_by_its_dotted_names(tmp_path, capsys):
    np.savez(tmp_path / "dump.npz", **{"block.conv": X, "block.relu": X, "head": X[0, 0, 0]})
    show(side=str(tmp_path / "dump.npz"))
    words = " ".join(capsys.readouterr().out.split())
    assert "├─block │ ├─conv f32[2,3,12,12] │ └─relu f32[2,3,12,12] └─head f32[12]" in words


def test_depth_limits_the_tree(capsys):
    show(model="resnet18", side="numpy", shape="1,3,32,32", depth=1)
    lines = capsys.readouterr().out.splitlines()
    assert "11,689,512 parameters" in lines[0]
    assert any("layer4" in line and "8,393,728" in line for line in lines)
    assert not any("conv2" in line for line in lines)
