"""Each feature through each interface, on a small and a large input."""

import sys

import numpy as np

import paritylab
from benchmarks.speed.engine import images
from benchmarks.speed.measuring import PARITYLAB, Result, run, seconds
from benchmarks.speed.models import resnet
from paritylab.report.html import to_html
from paritylab.report.markdown import to_markdown

SIZES = (("resnet18", 1), ("resnet50", 4))
TEST = """
def test_port(parity):
    parity.assert_match("torch", "keras", model="{}", shape=({}, 3, 224, 224))
"""


def through_the_command_line(folder, model, batch):
    trace, sized = folder / "trace.safetensors", (model, "--batch", batch)
    commands = {
        "diff": ("diff", *sized, "--a", "torch", "--b", "keras"),
        "diff --train": ("diff", *sized, "--a", "torch", "--b", "keras", "--train"),
        "record": ("record", *sized, "--from", "torch", "-o", trace),
        "diff of a trace and NumPy": ("diff", model, "--a", trace, "--b", "numpy"),
        "convert": (
            "convert",
            model,
            "--from",
            "torch",
            "--to",
            "keras",
            "-o",
            folder / "port.keras",
        ),
        "show": ("show", model, "--from", "torch"),
    }
    for name, arguments in commands.items():
        yield f"command line: {name}", run(*PARITYLAB, *arguments).seconds
    (test := folder / "test_port.py").write_text(TEST.format(model, batch))
    yield "pytest: one test, cold", run(sys.executable, "-m", "pytest", test, cwd=folder).seconds


def through_the_api(folder, model, batch):
    a, b, x = resnet("torch", model).model, resnet("keras", model).model, images(batch)
    trace, report = folder / "trace.safetensors", paritylab.diff(a, b, x)
    calls = {
        "diff": lambda: paritylab.diff(a, b, x),
        "record": lambda: paritylab.record(a, x, trace),
        "diff of a trace and Keras": lambda: paritylab.diff(trace, b),
        "copy_weights": lambda: paritylab.copy_weights(a, b, x),
        "text, Markdown and HTML reports": lambda: (
            str(report),
            to_markdown(report),
            to_html(report),
        ),
    }
    for name, call in calls.items():
        yield f"API: {name}", seconds(call, 1)


def every_feature(folder):
    for interface in (through_the_command_line, through_the_api):
        small, large = (dict(interface(folder, *size)) for size in SIZES)
        for name in small:
            yield Result(name, f"{small[name]:.1f} s; {large[name]:.1f} s for ResNet-50 at batch 4")


def big_models(folder):
    np.save(tokens := folder / "tokens.npy", np.random.default_rng(0).integers(0, 50257, (1, 1024)))
    gpt2 = "hf:openai-community/gpt2"
    yield Result(
        "GPT-2 against itself at 1,024 tokens",
        str(run(*PARITYLAB, "diff", "--a", gpt2, "--b", gpt2, "--input", tokens)),
    )
    yield Result(
        "ResNet-50 at batch 64, torch against Keras",
        str(run(*PARITYLAB, "diff", "resnet50", "--a", "torch", "--b", "keras", "--batch", 64)),
    )
