import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.plain import (
    Residual,
    assert_matches,
    causes,
    located,
    noise,
    pairs,
    trained,
    twins,
)


class Shared(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 6)
        self.alias = self.linear
        self.norm = nn.LayerNorm(6)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        x = self.norm(self.linear(x))
        self.relu(x)  # the result is ignored
        return self.relu(self.alias(x) + x)


def test_in_place_and_repeated_layers_are_each_judged_alone():
    a, b = twins(Shared())
    b.norm.eps = 1e-2
    report = paritylab.diff(a, b, noise(2, 6))
    assert causes(report) == [("norm", "norm-eps")] and located(report) == ["norm"]
    assert {"linear", "linear#2", "relu", "relu#2", "add"} <= set(pairs(report))
    assert report.faults[0].source.file == __file__


def test_a_model_that_uses_inference_mode():
    class Inference(Shared):
        @torch.inference_mode()
        def forward(self, x):
            return super().forward(x)

    a, b = twins(Inference())
    b.norm.eps = 1e-2
    with torch.inference_mode():
        assert located(paritylab.diff(a, b, noise(2, 6))) == ["norm"]


def test_the_projections_inside_multihead_attention_are_seen():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    a, b = twins(nn.TransformerEncoder(layer, 2))
    inputs = {"src": noise(2, 5, 8), "src_key_padding_mask": np.arange(5) >= np.array([[5], [3]])}
    assert_matches(paritylab.diff(a, b, inputs))
    b.layers[1].self_attn.out_proj.bias.data[0] += 0.1
    assert located(paritylab.diff(a, b, inputs)) == ["layers.1.self_attn"]


def test_a_warm_compiled_model_shows_its_modules():
    a, b = twins(Residual())
    b.norm.eps = 1e-2
    compiled = torch.compile(b, backend="eager")
    compiled(torch.ones(1, 4, 5, 5))
    report = paritylab.diff(a, compiled, noise(1, 4, 5, 5))
    assert [(fault.layer, fault.layer_b) for fault in report.faults] == [("norm", "norm")]


def test_an_exported_program_which_calls_no_modules():
    a, b = twins(Residual())
    b.norm.eps = 1e-2
    exported = torch.export.export(b, (torch.ones(1, 4, 5, 5),)).module()
    assert causes(paritylab.diff(a, exported, noise(1, 4, 5, 5))) == [("norm", "norm-eps")]


@dataclasses.dataclass
class Heads:
    scores: torch.Tensor
    extras: dict


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.left, self.right = nn.Embedding(9, 4), nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, ids, offsets):
        x = self.embed(ids) + offsets
        return Heads(self.left(x), {"other": (self.right(x), x.argmax(-1))})


def test_nested_outputs_and_integer_inputs():
    a, b = twins(TwoHeads())
    ids, offsets = np.array([[1, 5, 8]]), torch.ones(1, 3, 4, requires_grad=True)
    assert_matches(paritylab.diff(a, b, (ids, offsets)))
    b.right.bias.data += 1
    assert located(paritylab.diff(a, b, {"ids": ids, "offsets": offsets})) == ["right"]


def test_a_function_that_calls_a_module_is_a_side():
    a, b = twins(TwoHeads())
    b.left.bias.data += 1
    report = paritylab.diff(lambda x: a(x, 0).scores, lambda x: b(x, 0).scores, np.array([[1, 2]]))
    assert located(report) == ["left"]


@pytest.mark.parametrize(
    "convert",
    [
        nn.Module.double,
        nn.Module.half,
        nn.Module.bfloat16,
        lambda m: m.to(memory_format=torch.channels_last),
    ],
)
def test_another_type_or_memory_format_matches_and_still_shows_a_fault(convert):
    a, b = twins(Residual())
    b, x = convert(b), noise(2, 4, 9, 9)
    assert_matches(paritylab.diff(a, b, x))
    assert_matches(paritylab.diff(b, a, x))
    b.conv.bias.data += 0.5
    assert located(paritylab.diff(a, b, x)) == ["conv"]


def test_writes_through_a_view_survive_substitution():
    class Writes(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 6), nn.Linear(6, 2)

        def forward(self, x):
            x = self.first(x)
            x[:, :2].mul_(3)
            x[:, 4] = 1
            return self.second(x)

    a, b = twins(Writes())
    b.first.bias.data += 1
    assert located(paritylab.diff(a, b, noise(3, 4))) == ["first"]


class Stateful(nn.Module):
    def __init__(self, error=None):
        super().__init__()
        self.embed = nn.Embedding(9, 4, max_norm=0.1)
        self.linear = nn.utils.weight_norm(nn.Linear(4, 4))
        self.norm = nn.BatchNorm1d(4)
        self.drop = nn.Dropout()
        self.error = error

    def forward(self, ids):
        x = self.drop(self.norm(self.linear(self.embed(ids))))
        self.norm.register_forward_hook(lambda *_: None)
        if self.error:
            raise self.error
        return x


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("error", [None, KeyError, KeyboardInterrupt])
def test_models_and_torch_are_left_as_they_were(error):
    a, b = Stateful(), Stateful(error)
    before = [copy.deepcopy(model.state_dict()) for model in (a, b)]
    random_state = torch.get_rng_state()
    if error:
        with pytest.raises((paritylab.ParityError, KeyboardInterrupt)):
            paritylab.diff(a, b, np.arange(6))
    else:
        assert paritylab.diff(a, b, np.arange(6)).verdict != "match"
    for model, state in zip((a, b), before):
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
        assert all(m.training and not m._forward_hooks for m in model.modules())
    assert a.norm.weight.untyped_storage().resizable()
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not nn.modules.module._global_forward_hooks
    assert not torch.overrides.has_torch_function((torch.ones(1),))


def test_a_model_that_raises_shows_its_own_frames_and_the_layer():
    model = trained(Residual())
    with pytest.raises(
        paritylab.ParityError, match=r"(?s)Side A .* layer 'stem'.*plain.py"
    ) as raised:
        paritylab.diff(model, model, noise(1, 7, 5, 5))
    assert "tape.py" not in str(raised.value)


class Streaming(nn.Module):
    """Keeps its state in plain attributes, and changes its weights as it runs."""

    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(4), nn.Linear(4, 4)
        self.total, self.past = torch.ones(3, 4), {"steps": []}

    def forward(self, x):
        self.total += self.norm(x)
        self.past["steps"].append(self.total.tanh())
        self.linear.weight.data = self.linear.weight.data / 2
        self.linear.bias.data[1:].mul_(3)
        return self.linear(sum(self.past["steps"]))


def test_state_in_plain_attributes_is_the_same_for_every_run():
    a, b = twins(Streaming())
    weights = copy.deepcopy(a.state_dict())
    assert_matches(paritylab.diff(a, b, noise(3, 4)))
    assert_matches(paritylab.diff(a, b, noise(3, 4), train=True))
    b.norm.eps = 0.1
    assert causes(paritylab.diff(a, b, noise(3, 4))) == [("norm", "norm-eps")]
    for model in (a, b):
        assert not model.total.requires_grad
        assert (model.total == 1).all() and model.past == {"steps": []}
        torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_what_runs_inside_vmap_is_judged_by_its_result():
    class Mapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.each, self.factor = nn.Linear(4, 4), 1.0

        def forward(self, x):
            return torch.vmap(lambda row: self.each(row).tanh() * self.factor)(x)

    a, b = twins(nn.Sequential(nn.Linear(4, 4), Mapped(), nn.Linear(4, 2)))
    assert_matches(paritylab.diff(a, b, noise(3, 4)))
    b[1].factor = 1.5
    assert causes(paritylab.diff(a, b, noise(3, 4))) == [("1", "scale")]


def test_a_buffer_of_a_tensor_subclass_is_left_as_it_was():
    class Tagged(torch.Tensor):
        pass

    a, b = (nn.Sequential(nn.BatchNorm1d(4)) for _ in "ab")
    a[0].running_mean = a[0].running_mean.as_subclass(Tagged)
    assert_matches(paritylab.diff(a, b, noise(8, 4)))
    assert not a[0].running_mean.any()
