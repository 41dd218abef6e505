"""A table of sines that a checkpoint holds in half precision, against one that is computed."""

import pytest
import torch
from torch import nn

import paritylab

X = torch.randn(1, 40, 16, generator=torch.Generator().manual_seed(0))


def sines(base=1e4):
    return torch.sin(torch.arange(40.0)[:, None] * base ** -torch.linspace(0, 1, 16))


class Encoder(nn.Module):
    def __init__(self, table, looked_up):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Linear(16, 16), nn.Linear(16, 16)
        self.places = nn.Embedding.from_pretrained(table) if looked_up else None
        self.register_buffer("table", None if looked_up else table)

    def forward(self, x):
        table = self.places(torch.arange(40)) if self.places else self.table
        return self.last(self.first(x) + table)


@pytest.mark.parametrize("looked_up", [(True, False), (False, True), (False, False), (True, True)])
def test_the_stored_tables_rounding_is_a_note(looked_up):
    stored = (sines() + 1e-5).half().float()  # whoever made it had rounding errors too
    report = paritylab.diff(*map(Encoder, (stored, sines()), looked_up), X)
    assert report.verdict == "match"
    assert [note.cause for note in report.notes] == ["precision"]


def test_a_table_that_each_run_computes_is_a_note_too():
    port = Encoder(sines(), False)
    port.places = lambda _: sines()
    assert paritylab.diff(Encoder(sines().half().float(), True), port, X).verdict == "match"


def test_another_base_is_still_a_fault():
    a, b = Encoder(sines().half().float(), True), Encoder(sines(1.01e4), False)
    assert paritylab.diff(a, b, X).verdict == "diverged"
