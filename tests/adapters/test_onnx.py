import numpy as np
import onnx
import pytest
import torch
import torchvision
from onnx.helper import make_graph, make_node
from torch import nn

import paritylab
from paritylab.core.errors import ParityError
from paritylab_adapters.onnx.resnet import build
from paritylab_adapters.resnet.blueprint import describe
from paritylab_adapters.resnet.injections import inject
from shared_models.adapters import (
    IMAGE,
    assert_ops_reproduce,
    faults,
    kinds,
    normal,
    onnx_model,
    onnx_net,
    record,
    torch_net,
    weights,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def export(model, folder, *inputs, dynamo=False, **options):
    path = folder / "model.onnx"
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.tensor, inputs)),
        path,
        dynamo=dynamo,
        verbose=False,
        **options,
    )
    return path


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU()
        self.fc = nn.Linear(6, 6)
        self.fc_1 = nn.Sequential(nn.Linear(6, 6), nn.Tanh())

    def forward(self, x):
        return self.relu(x + self.fc_1(self.relu(self.fc(x))))


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_module_paths_are_recovered_and_a_product_with_its_bias_is_one_layer(dynamo, tmp_path):
    path = export(nn.Sequential(nn.Sequential(Block())), tmp_path, IMAGE, dynamo=dynamo)
    trace = record(onnx.load(path), tmp_path, IMAGE)
    names = ["fc", "relu", "fc_1.0", "fc_1.1", "add", "relu#2"]
    assert [call.layer for call in trace.calls[1:-1]] == [f"0.0.{name}" for name in names]
    assert [list(call.op.weights) for call in trace.of_kind("dense")] == [["weight", "bias"]] * 2
    assert getattr(trace.calls[1].source, "file", None) == (__file__ if dynamo else None)


def test_a_folded_batch_norm_matches_and_a_wrong_one_does_not(tmp_path):
    path = export(torch_net(weights()), tmp_path, IMAGE)
    assert "BatchNormalization" not in [node.op_type for node in onnx.load(path).graph.node]
    assert paritylab.diff(torch_net(weights()), path, IMAGE).verdict == "match"
    assert paritylab.diff(path, torch_net(weights()), IMAGE).verdict == "match"
    report = paritylab.diff(torch_net(weights(), eps=1e-3), path, IMAGE)
    assert [fault.layer for fault in report.faults] in (["conv"], ["bn"])


@pytest.mark.parametrize("opset", [11, 20])
def test_exported_layers_are_described_as_they_compute(opset, tmp_path):
    torch.manual_seed(0)
    layers = [
        (nn.ReflectionPad2d((1, 0, 2, 1)), "pad"),
        (nn.Conv2d(3, 6, (3, 2), padding=(1, 0), groups=3), "conv"),
        (nn.GroupNorm(2, 6, 1e-3), "norm"),
        (nn.ConvTranspose2d(6, 8, 3, 2, 1, 1), "conv_transpose"),
        (nn.SiLU(), "activation"),
        (nn.MaxPool2d(3, 2, ceil_mode=True), "pool"),
        (nn.LayerNorm(6, 1e-3), "norm"),
        (nn.GELU(), "activation"),
        (nn.PixelShuffle(2), None),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "resize"),
        (nn.InstanceNorm2d(2, affine=True), "norm"),
        (nn.AvgPool2d(3, 2, 1, count_include_pad=False), "pool"),
        (nn.LeakyReLU(0.2), "activation"),
        (nn.Upsample(scale_factor=2), "resize"),
        (nn.Softmax(-1), "softmax"),
        (nn.AdaptiveAvgPool2d(1), "adaptive_pool"),
    ]
    model = nn.Sequential(*(layer for layer, _ in layers))
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    path = export(model, tmp_path, IMAGE, opset_version=opset)
    trace = record(onnx.load(path), tmp_path, IMAGE)
    assert kinds(trace) == [kind for _, kind in layers if kind]
    assert_ops_reproduce(trace)
    assert paritylab.diff(model, path, IMAGE).verdict == "match"


def test_the_eps_of_a_norm_that_the_exporter_spelt_out_is_proven(tmp_path):
    path = export(nn.Sequential(nn.LayerNorm(6, 1e-3)), tmp_path, IMAGE, opset_version=11)
    report = paritylab.diff(nn.Sequential(nn.LayerNorm(6)), path, IMAGE)
    assert faults(report) == [("0", "norm-eps", True)]
    assert report.faults[0].b == 1e-3


def test_a_subgraph_reads_outer_values_and_nodes_may_be_unsorted(tmp_path):
    def branch(kind):
        return make_graph(
            [make_node(kind, ["a"], [kind])], kind, [], [onnx.ValueInfoProto(name=kind)]
        )

    nodes = [
        make_node("Greater", ["total", "zero"], ["positive"]),
        make_node("ReduceSum", ["a"], ["total"], keepdims=0),
        make_node("Abs", ["x"], ["a"]),
        make_node("If", ["positive"], ["y"], then_branch=branch("Neg"), else_branch=branch("Exp")),
    ]
    trace = record(onnx_model(nodes, IMAGE.shape, {"zero": np.float32(0)}), tmp_path, IMAGE)
    assert trace.producer["if"].inputs == ("greater", "abs")
    np.testing.assert_array_equal(trace.load("<output>"), -abs(IMAGE))


def test_an_optimisation_that_changes_the_output_is_a_fault():
    # ONNX Runtime merges two roundings in a row into one, which drops the coarser.
    nodes = [
        make_node("QuantizeLinear", ["x", "coarse", "zero"], ["a"]),
        make_node("DequantizeLinear", ["a", "coarse", "zero"], ["b"]),
        make_node("QuantizeLinear", ["b", "fine", "zero"], ["c"]),
        make_node("DequantizeLinear", ["c", "fine", "zero"], ["d"]),
        make_node("Neg", ["d"], ["y"]),
    ]
    steps = {"coarse": np.float32(1 / 2), "fine": np.float32(1 / 32), "zero": np.int8(0)}
    model = onnx_model(nodes, IMAGE.shape, steps)
    report = paritylab.diff(lambda x: -np.round(2 * x) / 2, model, IMAGE)
    assert faults(report) == [("<output>", "compiled", True)]
    assert "optimisations on" in " ".join(str(report).split())
    assert paritylab.diff(model, model, IMAGE, tolerances={"neg": {"atol": 0.3}}).verdict == "match"


def saved_with_data(folder, location):
    """A model in `folder`/model that looks for its weights at `location`."""
    (folder / "model").mkdir()
    path = folder / "model" / "net.onnx"
    onnx.save(
        onnx_net(weights()), path, save_as_external_data=True, location="data", size_threshold=0
    )
    (folder / "data").write_bytes((path.parent / "data").read_bytes())
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_beside_the_model_is_loaded(tmp_path):
    assert (
        paritylab.diff(torch_net(weights()), saved_with_data(tmp_path, "data"), IMAGE).verdict
        == "match"
    )


def test_a_model_and_its_data_may_both_be_links_into_one_folder(tmp_path):
    stored = saved_with_data(tmp_path, "data").parent
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("net.onnx", "data"):
        (snapshot / name).symlink_to(stored / name)
    assert paritylab.diff(torch_net(weights()), snapshot / "net.onnx", IMAGE).verdict == "match"


@pytest.mark.parametrize("location", ["../data", "{}/data", "link"])
def test_external_data_outside_the_models_folder_is_refused(location, tmp_path):
    path = saved_with_data(tmp_path, location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "data")
    with pytest.raises(ParityError, match="outside its own folder"):
        paritylab.diff(torch_net(weights()), path, IMAGE)


def test_missing_external_data_is_named(tmp_path):
    path = saved_with_data(tmp_path, "gone")
    with pytest.raises(ParityError, match="'gone', which is missing"):
        paritylab.diff(torch_net(weights()), path, IMAGE)
    with pytest.raises(ParityError, match="external data is not loaded"):
        paritylab.diff(torch_net(weights()), onnx.load(path, load_external_data=False), IMAGE)


@pytest.mark.parametrize(
    ("content", "message"), [(b"\x08\x07", "no outputs"), (b"some text", "Cannot read")]
)
def test_a_file_that_is_no_model_is_refused(content, message, tmp_path):
    (tmp_path / "x.onnx").write_bytes(content)
    with pytest.raises(ParityError, match=message):
        paritylab.diff(torch_net(weights()), tmp_path / "x.onnx", IMAGE)


def test_an_input_that_the_file_does_not_take_is_refused():
    with pytest.raises(ParityError, match=r"must have the shape \[None, 3, 6, 6\]"):
        paritylab.diff(torch_net(weights()), onnx_net(weights()), normal(1, 3, 8, 8))


def test_a_fault_that_the_resnet_cannot_hold_is_refused():
    with pytest.raises(ParityError, match="cannot be built with that fault in 'conv1'"):
        build(inject(describe("resnet18"), ["pad-value@conv1=symmetric"]))


@pytest.mark.slow
def test_resnet18_matches_torchs_own_export(tmp_path):
    torch.manual_seed(0)
    model, image = torchvision.models.resnet18(), normal(2, 3, 64, 64)
    model(torch.tensor(image))  # moves the BatchNorms' statistics away from 0 and 1
    report = paritylab.diff(model, export(model, tmp_path, image), image)
    assert (report.verdict, report.coverage.weighted_compared) == ("match", 41)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm_matches_its_published_onnx_file_on_a_padded_batch(file):
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["A cat sat on the mat, and then it slept for hours.", "Hello there"]
    batch = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="np")
    port = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    report = paritylab.diff(AutoModel.from_pretrained(name).eval(), port, dict(batch))
    assert report.verdict == "match"
    assert report.coverage.weighted_compared >= 0.9 * report.coverage.weighted
