"""A port that returns only the last position's logits is compared there."""

import numpy as np
import pytest
import torch
from torch import nn

import paritylab

IDS = np.array([[3, 1, 4, 1], [5, 9, 2, 6]])


class Model(nn.Module):
    """It keeps the given position from the step called `before` on."""

    def __init__(self, before=None, position=-1, classes=12):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.mix = nn.Embedding(12, 8), nn.Linear(8, 8)
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, classes)
        self.end, self.before, self.position = nn.Identity(), before, position

    def forward(self, ids):
        x = self.mix(self.embed(ids)).cumsum(1)
        for name in ("norm", "head", "end"):
            x = getattr(self, name)(x[:, self.position] if name == self.before else x)
        return x


@pytest.mark.parametrize("before", ["norm", "head", "end"])
@pytest.mark.parametrize("order", [1, -1], ids=["port", "reference"])
def test_the_last_position_matches_with_a_note(before, order):
    report = paritylab.diff(*[Model(), Model(before)][::order], IDS)
    assert report.verdict == "match"
    assert any("only the last position" in note.explanation for note in report.notes)


@pytest.mark.parametrize("before", ["norm", "head", "end"])
def test_another_position_does_not(before):
    assert paritylab.diff(Model(), Model(before, position=-2), IDS).verdict == "diverged"


def test_a_fault_in_the_head_is_still_named():
    port = Model("head")
    port.head.bias = None
    (fault,) = paritylab.diff(Model(), port, IDS).faults
    assert (fault.layer, fault.cause, fault.confirmed) == ("head", "bias", True)


def test_a_tagger_must_give_every_position():
    assert paritylab.diff(Model(classes=5), Model("end", classes=5), IDS).verdict == "diverged"
