"""`--inject` builds a really different ResNet, and diagnosis, which is not told, finds the mistake."""

import pytest

import paritylab
from paritylab.core.errors import ParityError
from paritylab_adapters.resnet.blueprint import describe
from paritylab_adapters.resnet.injections import inject
from paritylab_adapters.resnet.mistakes import MISTAKES
from shared_models.causes import sample_input

# Each group goes into one model, since isolation finds independent faults in a single pass.
GROUPS = [
    [
        "preprocessing@input=bgr",
        "pad-value@layer1.0.conv1",
        "activation@layer1.0.relu#2=0.2",
        "dilation@layer1.1.conv1",
        "norm-formula@layer1.1.bn2",
        "padding@layer2.0.conv1",
        "norm-eps@layer2.0.bn2=1e-3",
        "weight-layout@layer2.1.conv1",
        "residual@layer2.1.add",
        "train-mode@layer3.0.bn1",
        "weight-order@layer3.0.bn2",
        "missing-layer@layer3.1.bn1",
        "weights-differ@layer3.1.conv2=0.01",
        "scale@layer4.0.bn1=1.25",
        "bias@layer4.1.conv1",
        "bias@fc=doubled",
    ],
    [
        "preprocessing@input=unit",
        "ceil-mode@maxpool",
        "activation@layer1.1.relu=none",
        "weight-layout@layer2.0.downsample.0",
        "weights-differ@layer2.1.bn1",
        "bias@layer3.0.bn1",
        "activation@layer3.1.relu=gelu_tanh",
        "missing-layer@fc=softmax",
    ],
]


def diff(b, injections):
    x = sample_input((1, 3, 64, 64))
    return paritylab.diff("torch", b, x, model="resnet18", inject=injections)


@pytest.mark.parametrize("b", ["numpy", pytest.param("keras", marks=pytest.mark.slow)])
@pytest.mark.parametrize("injections", GROUPS, ids=["first", "second"])
def test_every_injected_mistake_is_found_at_its_layer(injections, b):
    planted = [tuple(each.partition("=")[0].split("@")) for each in injections]
    faults = diff(b, injections).faults
    assert [(fault.cause, fault.layer) for fault in faults] == planted
    assert all(fault.confirmed and not fault.also for fault in faults)


def test_a_stride_moves_between_a_blocks_convolutions():
    faults = diff("numpy", ["stride@layer2.0.conv1"]).faults
    assert [(f.cause, f.layer, f.a, f.b) for f in faults] == [
        ("stride", "layer2.0.conv1", 2, 1),
        ("stride", "layer2.0.conv2", 1, 2),
    ]


def test_momentum_is_given_as_keras_has_it():
    layers = inject(describe("resnet18"), ["bn-momentum@bn1=0.1"]).layers()
    assert [layer.op.settings["momentum"] for layer in layers[1:6:4]] == [0.9, 0.1]


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_value_that_makes_no_sense_is_refused(cause):
    with pytest.raises(ParityError, match=f"'nonsense' is not a value for {cause} here. It takes"):
        inject(describe("resnet18"), [f"{cause}@*=nonsense"])


@pytest.mark.parametrize(
    ("injection", "message"),
    [
        ("padding", "write it as CAUSE@LAYER"),
        ("pading@conv1", "padding"),
        ("norm-eps@conv1", "has no norm layer 'conv1'"),
        ("norm-eps@bn1=-1", "a number of 0 or more"),
        ("padding@conv1=100000", "is not a value"),
    ],
)
def test_a_bad_injection_says_what_to_write(injection, message):
    with pytest.raises(ParityError, match=message):
        inject(describe("resnet18"), [injection])


def test_a_builder_refuses_what_it_cannot_build():
    with pytest.raises(ParityError, match="both a stride and a dilation"):
        diff("keras", ["dilation@conv1"])
