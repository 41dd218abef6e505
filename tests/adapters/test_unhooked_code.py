"""Tensors that no hook saw being made: a module's globals, and the results of NumPy code."""

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.causes import Apply, sample_input, summary
from shared_models.stacked import IMAGE, conv, either_way, model

READS = {
    "returned": lambda table: table,
    "moved": lambda table: table.to("cpu"),
    "marked": lambda table: paritylab.mark("marked", table),
}


class WithTable(nn.Module):
    def __init__(self, table, read):
        super().__init__()
        self.table, self.tail = Apply(lambda _: read(table)), model(two=conv())

    def forward(self, x):
        return self.tail(x + self.table(x))


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_table_that_the_model_closes_over_is_left_as_it_was(read):
    tables = [torch.from_numpy(factor * sample_input(IMAGE)[::-1].copy()) for factor in (1, 2)]
    before = [table.clone() for table in tables]
    for report in either_way(*(WithTable(table, read).eval() for table in tables)):
        assert [fault.cause for fault in report.faults] == ["scale"]
    assert all(map(torch.equal, tables, before))


class ReadTwice(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layers, self.function = model(stem=conv(), left=conv(), right=conv()), function

    def forward(self, x):
        x = torch.from_numpy(self.function(self.layers.stem(x).numpy()))
        return self.layers.left(x) * self.layers.right(x)


def test_each_reader_of_wrong_numpy_code_is_judged_on_the_other_sides_value():
    for report in either_way(ReadTwice(np.copy).eval(), ReadTwice(np.negative).eval()):
        assert [fault.cause for fault in report.faults] == ["scale"]
        assert not report.faults[0].also


def test_one_wrong_element_before_a_norm_is_a_fault_though_a_relu_hides_it():
    def spoil(module, inputs, output):
        values = output.numpy().copy()
        values.flat[values.argmin()] -= 3
        return torch.from_numpy(values)

    a, b = (model(one=conv(), norm=nn.BatchNorm2d(4), act=nn.ReLU(), two=conv()) for _ in "ab")
    b.one.register_forward_hook(spoil)
    for report in either_way(a, b):
        assert [cause for _, cause in summary(report)] == ["unknown"]
        assert "one element" in report.faults[0].explanation
