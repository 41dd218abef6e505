import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import paritylab
from shared_models.training import (
    IMAGES,
    ROWS,
    Apply,
    Net,
    custom,
    found,
    keras_mlp,
    keras_net,
    mlp,
)


def train(a, b, x=ROWS, **options):
    return paritylab.diff(a, b, x, train=True, **options)


def test_a_correct_port_matches_and_both_models_are_left_as_they_were():
    net = Net().eval()
    port = keras_net(net)
    net.fc.weight.grad = marker = torch.ones(5, 4)
    state = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    weights = port.get_weights()
    report = train(net, port, IMAGES)
    assert report.verdict == "match", report
    backward = {row.layer for row in report.layers if row.phase == "backward"}
    assert backward >= {"conv1", "bn1", "pool", "conv2", "bn2", "fc"}
    assert not any(module.training for module in net.modules())
    assert net.fc.weight.grad is marker
    assert (marker == 1).all()
    assert net.conv1.weight.grad is None
    assert all(torch.equal(tensor, state[name]) for name, tensor in net.state_dict().items())
    assert all(map(np.array_equal, weights, port.get_weights()))


def test_either_framework_can_be_the_reference():
    assert train(keras_net(Net()), Net(), IMAGES.transpose(0, 2, 3, 1)).verdict == "match"


def test_a_detach_is_one_fault_at_its_layer():
    report = train(mlp(), mlp(gate=Apply(torch.Tensor.detach)))
    assert found(report) == [("gate", "gradient", True)]
    assert (report.faults[0].b, report.faults[0].phase) == ("cut", "backward")


def test_a_stop_gradient_is_one_fault_at_its_layer():
    report = train(mlp(), keras_mlp(keras.layers.Lambda(keras.ops.stop_gradient, name="stop")))
    assert found(report) == [("gate", "gradient", True)]
    assert report.faults[0].layer_b == "stop"


def test_a_cut_on_one_branch_of_a_residual_blames_that_branch():
    class Cut(keras.layers.Conv2D):
        def call(self, x):
            return super().call(keras.ops.stop_gradient(x))

    assert found(train(Net(), keras_net(Net(), conv2=Cut), IMAGES)) == [("conv2", "gradient", True)]


@pytest.mark.parametrize(
    ("backward", "confirmed", "b"),
    [
        (lambda x, g: 0.5 * g * (x > 0), True, 0.5),
        (lambda x, g: g, True, "straight through"),
        (lambda x, g: g * torch.sigmoid(x), False, None),
    ],
)
def test_a_wrong_custom_backward_is_located(backward, confirmed, b):
    report = train(mlp(), mlp(act2=custom(torch.relu, backward)))
    assert found(report) == [("act2", "gradient", confirmed)]
    assert report.faults[0].b == b


def test_a_wrong_tensorflow_gradient_is_located():
    @tf.custom_gradient
    def reverse(x):
        return tf.identity(x), lambda gradient: -gradient

    report = train(mlp(), keras_mlp(keras.layers.Lambda(reverse)))
    assert found(report) == [("gate", "gradient", True)]
    assert report.faults[0].b == -1


def test_a_right_custom_backward_matches():
    tanh = custom(lambda x: 2 * torch.sigmoid(2 * x) - 1, lambda x, g: g * (1 - torch.tanh(x) ** 2))
    assert train(mlp(), mlp(act1=tanh)).verdict == "match"


@pytest.mark.parametrize("layer", ["fc1", "fc2"])
def test_a_frozen_layer_is_one_fault_on_either_side(layer):
    port, frozen = keras_mlp(), mlp()
    port.get_layer(layer).trainable = False
    getattr(frozen, layer).requires_grad_(False)
    for a, b, values in ((mlp(), port, "trainable frozen"), (frozen, mlp(), "frozen trainable")):
        report = train(a, b)
        assert found(report) == [(layer, "gradient", True)]
        assert [report.faults[0].a, report.faults[0].b] == values.split()
    assert train(frozen, port).verdict == "match"


def test_a_cut_hides_no_fault_before_it():
    port = mlp(act1=custom(torch.tanh, lambda x, g: g), act2=Apply(lambda x: x.relu().detach()))
    port.fc3.bias.requires_grad_(False)
    assert [fault.layer for fault in train(mlp(), port).faults] == ["act1", "act2", "fc3"]


def test_cuts_in_different_places_that_train_alike_match():
    early = mlp(act1=Apply(lambda x: x.detach().tanh()))
    assert train(early, keras_mlp(keras.layers.Lambda(keras.ops.stop_gradient))).verdict == "match"


def test_relu_at_zero_and_ties_in_a_pool_are_not_faults():
    def model(relu, pool):
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 2, 1, bias=False), Apply(relu), Apply(pool))

    x = IMAGES.repeat(2, -1)[..., :8] * (IMAGES[:, :1] > -1)
    shared = model(lambda x: x.clamp(min=0), lambda x: x.reshape(4, 2, 4, 2, 4, 2).amax((3, 5)))
    assert train(model(torch.relu, nn.MaxPool2d(2)), shared, x).verdict == "match"


def test_a_stopped_maximum_inside_a_softmax_is_not_a_fault():
    def softmax(stop):
        def function(x):
            powers = (x - stop(x.amax(-1, keepdim=True))).exp()
            return powers / powers.sum(-1, keepdim=True)

        return Apply(function)

    assert train(mlp(act1=softmax(lambda x: x)), mlp(act1=softmax(torch.detach))).verdict == "match"


def test_models_through_which_no_gradient_flows_are_inconclusive():
    a, b = (nn.Sequential(mlp(), Apply(torch.detach)) for _ in "ab")
    report = train(a, b)
    assert report.verdict == "inconclusive"
    assert "No gradient" in report.reasons[0]


def test_recurrent_layers_match_though_their_weights_are_held_differently():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(6, 3, batch_first=True), nn.GRU(3, 3, batch_first=True)

        def forward(self, x):
            return self.gru(self.lstm(x)[0])[0]

    torch.manual_seed(0)
    a = Both()
    lstm, gru = (kind(3, return_sequences=True) for kind in (keras.layers.LSTM, keras.layers.GRU))
    b = keras.Sequential([keras.Input((4, 6)), lstm, gru])
    w = [each.detach().numpy() for each in a.parameters()]
    lstm.set_weights([w[0].T, w[1].T, w[2] + w[3]])
    gates = [each[[3, 4, 5, 0, 1, 2, 6, 7, 8]] for each in w[4:]]
    gru.set_weights([gates[0].T, gates[1].T, np.stack(gates[2:])])
    report = train(a, b, ROWS.reshape(2, 4, 6))
    assert report.verdict == "match", report
    gru.trainable = False
    assert found(train(a, b, ROWS.reshape(2, 4, 6))) == [("gru", "gradient", True)]


def test_fused_attention_with_dropout_matches_split_attention():
    class Attend(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(6, 2, dropout=0.2, batch_first=True)
            nn.init.normal_(self.attention.in_proj_bias)

        def forward(self, x):
            return self.attention(x, x, x)[0]

    torch.manual_seed(0)
    a, x = Attend(), keras.Input((4, 6))
    b = keras.Model(x, keras.layers.MultiHeadAttention(2, 3, dropout=0.2)(x, x))
    w = [each.detach().numpy() for each in a.parameters()]
    split = zip(np.split(w[0], 3), np.split(w[1], 3))
    given = [y for k, bias in split for y in (k.T.reshape(6, 2, 3), bias.reshape(2, 3))]
    b.set_weights([*given, w[2].T.reshape(2, 3, 6), w[3]])
    report = train(a, b, ROWS.reshape(2, 4, 6))
    assert report.verdict == "match", report


def test_a_side_that_cannot_train_is_refused():
    with pytest.raises(paritylab.ParityError, match="cannot be run in training"):
        train(mlp(), lambda x: x)


def test_a_flatten_in_another_order_before_dropout_matches_and_can_be_frozen():
    torch.manual_seed(0)
    a = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Dropout(0.5), nn.Linear(144, 5))
    parts = keras.layers.Conv2D(4, 3), keras.layers.Flatten(), keras.layers.Dropout(0.5)
    b = keras.Sequential([keras.Input((8, 8, 3)), *parts, keras.layers.Dense(5)])
    w = [each.detach().numpy() for each in a.parameters()]
    dense = w[2].reshape(5, 4, 6, 6).transpose(2, 3, 1, 0).reshape(144, 5)
    b.set_weights([w[0].transpose(2, 3, 1, 0), w[1], dense, w[3]])
    assert train(a, b, IMAGES).verdict == "match"
    b.layers[-1].trainable = False
    assert found(train(a, b, IMAGES)) == [("3", "gradient", True)]


def test_a_padding_row_that_only_one_side_trains_is_proven():
    a, b = (nn.Sequential(nn.Embedding(4, 3, padding)) for padding in (0, None))
    b.load_state_dict(a.state_dict())
    report = train(a, b, np.arange(8).reshape(2, 4) % 4)
    assert found(report) == [("0", "gradient", True)]
    assert report.faults[0].a == "partly cut"


def test_a_zero_bias_on_one_side_is_a_fault_once_it_trains():
    a, b = mlp(), mlp()
    a.fc2.bias, b.fc2.bias = None, nn.Parameter(torch.zeros(7))
    assert found(train(a, b)) == [("fc2", "bias", True)]


def test_a_frozen_bias_before_a_batch_norm_is_a_note():
    a, b = Net(), Net()
    b.conv2.bias.requires_grad_(False)
    report = train(a, b, IMAGES)
    assert (report.verdict, [note.layer for note in report.notes]) == ("match", ["conv2"])
