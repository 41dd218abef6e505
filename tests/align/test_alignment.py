import copy
import random

import keras
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import paritylab
from paritylab.align.pairing import align
from paritylab.graph import Call, Op, Trace, Value
from shared_models.plain import (
    assert_matches,
    causes,
    keras_conv,
    keras_dense,
    located,
    noise,
    pairs,
    trained,
    twins,
)


def conv_norm():
    def unit(inputs):
        return nn.Conv2d(inputs, 5, 3, padding=1), nn.BatchNorm2d(5), nn.ReLU()

    return trained(nn.Sequential(*unit(3), *unit(5), *unit(5)))


def folded(model):
    fuse = nn.utils.fuse_conv_bn_eval
    return nn.Sequential(
        *(m for i in (0, 3, 6) for m in (fuse(model[i], model[i + 1]), nn.ReLU()))
    ).eval()


def test_folded_batch_norm_matches_either_way_and_a_fault_in_it_is_located():
    a, x = conv_norm(), noise(2, 3, 8, 8)
    b = folded(a)
    report = paritylab.diff(a, b, x)
    assert_matches(report)
    assert pairs(report)["3"] == pairs(report)["4"] == "2" and not report.notes
    assert_matches(paritylab.diff(b, a, x))
    b[2].bias.data[1] += 1e-3
    assert [(f.layer, f.layer_b) for f in paritylab.diff(a, b, x).faults] == [("3", "2")]
    assert [(f.layer, f.layer_b) for f in paritylab.diff(b, a, x).faults] == [("2", "3")]


def test_an_inserted_layer_shifts_every_name_but_no_pair():
    a = conv_norm()
    b = nn.Sequential(nn.ZeroPad2d(1), *copy.deepcopy(a)).eval()
    b[1].padding, b[5].eps = (0, 0), 1e-3
    report = paritylab.diff(a, b, noise(1, 3, 8, 8))
    assert all(pairs(report)[str(i)] == str(i + 1) for i in range(9))
    assert causes(report) == [("4", "norm-eps")]


def test_a_forgotten_batch_norm_is_not_taken_for_a_folded_one():
    a = conv_norm()
    b = nn.Sequential(*a[:4], *a[5:]).eval()
    assert located(paritylab.diff(a, b, noise(1, 3, 8, 8))) == ["4"]


class Branches(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order, self.branches = order, nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        done = {index: self.branches[slot](x).tanh() for slot, index in enumerate(self.order)}
        return torch.cat([done[index] for index in range(3)], -1)


def test_branches_in_another_order_even_when_their_weights_are_wrong():
    a, b = trained(Branches([0, 1, 2])), Branches([2, 0, 1]).eval()
    for slot, index in enumerate(b.order):
        b.branches[slot].load_state_dict(a.branches[index].state_dict())
    assert_matches(paritylab.diff(a, b, noise(2, 4)))
    for slot in (0, 1):
        b.branches[slot].weight.data += 0.1
    faults = [(f.layer, f.layer_b) for f in paritylab.diff(a, b, noise(2, 4)).faults]
    assert faults == [("branches.0", "branches.1"), ("branches.2", "branches.0")]


def test_a_flatten_in_another_order_is_right_only_with_permuted_weights():
    a = trained(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(36, 2)))

    def port(rows):
        image = keras.Input((5, 5, 3))
        return keras.Model(
            image, keras_dense(a[2], keras.layers.Flatten()(keras_conv(a[0], image)), rows)
        )

    assert_matches(paritylab.diff(a, port(np.arange(36).reshape(4, 9).T.ravel())))
    assert located(paritylab.diff(a, port(slice(None)))) in (["1"], ["2"])


def mlp():
    return twins(
        nn.Sequential(
            nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3), nn.LayerNorm(3)
        )
    )


def test_permuted_features_that_the_next_layer_expects_are_a_note():
    a, b = mlp()
    order = torch.arange(8).roll(3)
    b[2].weight.data, b[2].bias.data = b[2].weight[order], b[2].bias[order]
    assert located(paritylab.diff(a, b, noise(6, 4))) == ["2"]
    b[4].weight.data = b[4].weight[:, order]
    report = paritylab.diff(a, b, noise(6, 4))
    assert_matches(report)
    assert [note.layer for note in report.notes] == ["2"]
    b[0].bias.data += 0.1  # a true fault just before the span
    assert located(paritylab.diff(a, b, noise(6, 4))) == ["0"]


def test_a_scale_moved_into_the_next_layer_matches_but_two_faults_do_not():
    a, b = mlp()
    b[0].weight.data *= 3
    b[0].bias.data *= 3
    b[2].weight.data /= 3
    assert_matches(paritylab.diff(a, b, noise(6, 4)))
    b[2].weight.data *= 1.001
    assert paritylab.diff(a, b, noise(6, 4)).verdict == "diverged"


def test_a_shift_that_a_norm_removes_matches_but_a_fault_that_fades_does_not():
    a, b = mlp()
    b[4].bias.data += 1
    assert_matches(paritylab.diff(a, b, noise(6, 4)))
    a, b = mlp()
    for model in (a, b):
        model[2].weight.data *= 1e-7
    b[0].bias.data += 0.01
    assert located(paritylab.diff(a, b, noise(6, 4))) == ["0"]


def test_a_pool_and_a_relu_in_either_order():
    conv, last = trained(nn.Conv2d(3, 4, 3)), trained(nn.Conv2d(4, 2, 1))
    a = nn.Sequential(conv, nn.ReLU(), nn.MaxPool2d(2), last)
    b = nn.Sequential(conv, nn.MaxPool2d(2), nn.ReLU(), last)
    assert_matches(paritylab.diff(a, b, noise(1, 3, 8, 8)))
    assert_matches(paritylab.diff(b, a, noise(1, 3, 8, 8)))


def test_a_map_takes_names_and_patterns_and_refuses_a_misspelling():
    a, x = conv_norm(), noise(1, 3, 6, 6)
    b = nn.Sequential()
    b.add_module("body", copy.deepcopy(a))
    report = paritylab.diff(a, b, x, layer_map={"*": "body.*"})
    assert_matches(report)
    assert {row.paired_by for row in report.layers if row.kind != "input"} == {"map"}
    with pytest.raises(paritylab.ParityError, match=r"Did you mean 'body\.0'"):
        paritylab.diff(a, b, x, layer_map={"0": "bodi.0"})


def test_a_marked_numpy_function_is_a_side():
    a, _ = mlp()
    w = [p.detach().numpy() for p in a.parameters()]

    def port(x, offset=0.0):
        x = paritylab.mark("hidden", np.maximum(x @ w[0].T + w[1], 0))
        x = paritylab.mark("deeper", np.maximum(x @ w[2].T + w[3] + np.float32(offset), 0))
        return paritylab.mark("scores", x @ w[4].T + w[5])

    report = paritylab.diff(a[:5], port, noise(6, 4))
    assert_matches(report)
    assert pairs(report)["1"] == "hidden"
    wrong = paritylab.diff(a[:5], lambda x: port(x, 0.01), noise(6, 4))
    assert [fault.layer_b for fault in wrong.faults] == ["deeper"]
    assert port(noise(1, 4)).shape == (1, 3)  # outside a diff, marks do nothing


def graph(parents, order, prefix):
    """Dense layers of distinct widths; each reads the sum of its parents."""
    calls = [Call("input", "input", Op("input", {"name": ""}), (), ("0",))]
    for index in order:
        sources = tuple(map(str, parents[index - 1]))
        if len(sources) > 1:
            add = f"{prefix}add{index}"
            calls.append(Call(add, add, Op("arithmetic", {"function": "add"}), sources, (add,)))
            sources = (add,)
        op = Op("dense", {}, {"weight": np.zeros((index, 1))})
        calls.append(Call(f"{prefix}{index}", f"{prefix}{index}", op, sources, (str(index),)))
    return Trace("numpy", tuple(calls), {c.outputs[0]: Value((1,), "float32") for c in calls})


@given(st.integers(0, 10**6), st.integers(1, 25))
def test_any_graph_pairs_with_itself_renamed_and_reordered(seed, count):
    rng = random.Random(seed)
    parents = [
        sorted({rng.randrange(max(i - 3, 0), i + 1) for _ in range(2)}) for i in range(count)
    ]
    order = []
    while ready := [
        i for i in range(1, count + 1) if i not in order and set(parents[i - 1]) <= {0, *order}
    ]:
        order.append(rng.choice(ready))
    found = align(graph(parents, range(1, count + 1), "a"), graph(parents, order, "b")).pairs
    dense = {a.layer: b.layer for a, (b, _) in found.items() if a.learned}
    assert dense == {f"a{i}": f"b{i}" for i in range(1, count + 1)}
