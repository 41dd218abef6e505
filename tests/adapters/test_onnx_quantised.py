"""Files made by ONNX Runtime's own quantisers."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnx.helper import make_node
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from torch import nn

import paritylab
from shared_models.adapters import normal
from shared_models.quantised import SECOND, X, found, graph, reference

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IMAGE = normal(2, 3, 12, 12)
UINT8 = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}


class Net(nn.Module):
    def __init__(self, eps=1e-5):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.bn = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8, eps)
        self.mix, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Linear(16, 5)
        self.bn.running_var.uniform_(0.02, 1)
        self.bn.running_mean.normal_()
        self.eval()

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn(self.conv(x)).relu(), 2)
        x = torch.cat([(x + self.mix(x)).relu(), x.sigmoid()], 1)
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)).softmax(-1)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": IMAGE}])

    def get_next(self):
        return next(self.feeds, None)


def quantised(model, folder, form):
    source, path = folder / "float.onnx", folder / "quantised.onnx"
    torch.onnx.export(model, (torch.tensor(IMAGE),), source, input_names=["x"], dynamo=False)
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
    else:
        quantization.quantize_static(source, path, Calibration(), QuantFormat[form], **UINT8)
    return onnx.load(path)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_each_form_matches_until_a_zero_point_is_wrong(form, tmp_path):
    port = quantised(Net(), tmp_path, form)
    report = paritylab.diff(Net(), port, IMAGE)
    assert (report.verdict, report.coverage.weighted_compared) == ("match", 4)
    zero = next(each for each in port.graph.initializer if each.name == "mix.weight_zero_point")
    zero.CopyFrom(numpy_helper.from_array(np.asarray(numpy_helper.to_array(zero) + 1), zero.name))
    assert found(paritylab.diff(Net(), port, IMAGE)) == [("mix", "zero point")]


def test_a_fresh_norm_which_rounding_hides_is_taken_to_be_folded(tmp_path):
    model = Net()
    model.bn.reset_parameters()
    assert paritylab.diff(model, quantised(model, tmp_path, "QOperator"), IMAGE).verdict == "match"


def test_a_norm_that_was_folded_with_another_eps_is_named(tmp_path):
    report = paritylab.diff(Net(), quantised(Net(1e-3), tmp_path, "QDQ"), IMAGE)
    assert [(fault.cause, fault.confirmed, fault.b) for fault in report.faults] == [
        ("norm-eps", True, pytest.approx(1e-3))
    ]


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_four_bit_blocks_match_unless_their_nibbles_are_swapped(accuracy_level):
    blocks = SECOND.reshape(16, 2, 32)
    scales = np.abs(blocks).max(-1, keepdims=True) / 7
    codes = (np.rint(blocks / scales) + 8).astype(np.uint8)
    sizes = {"K": 64, "N": 16, "bits": 4, "block_size": 32, "accuracy_level": accuracy_level}
    node = make_node("MatMulNBits", ["x", "w", "s"], ["y"], "fc2", domain="com.microsoft", **sizes)
    even, odd = codes[..., ::2], codes[..., 1::2]
    for packed, faults in ((even | odd << 4, []), (odd | even << 4, [("fc2", "packing order")])):
        port = graph([node], {"w": packed, "s": scales.ravel()})
        report = paritylab.diff(reference()[2:], port, X)
        assert (found(report), report.reasons) == (faults, ())


def test_a_quantised_node_that_cannot_be_described_is_inconclusive(tmp_path):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(12, 8)

        def forward(self, x):
            return self.rnn(x[0])[0]

    model = Recurrent().eval()
    with pytest.warns(UserWarning, match="batch_size"):
        report = paritylab.diff(model, quantised(model, tmp_path, "dynamic"), IMAGE)
    assert report.verdict == "inconclusive"
    assert "could not be checked in rnn" in report.reasons[0]
