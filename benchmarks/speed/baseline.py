"""paritylab beside what people use today."""

import json
import random
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.speed.measuring import PARITYLAB, Result, in_turns, run

HAND_SCRIPT = Path(__file__).parents[3] / "shared" / "baseline" / "hand_script.py"
TORCHLENS = """
import torch, torchlens, torchlens.debug
from benchmarks.speed.models import torch_resnet50
x = torch.randn({batch}, 3, 224, 224)
with torch.no_grad():
    torchlens.debug.compare_rows(*(torchlens.trace(torch_resnet50(), x) for _ in "ab"))
"""
PORT = """
import torch, torchvision

def model():
    torch.manual_seed(0)
    net = torchvision.models.resnet18().eval()
    net.layer4[0].bn1.eps = {eps}
    return net
"""


def hand_script(model, batch):
    return run(sys.executable, HAND_SCRIPT, model, batch)


def diff(model, batch):
    sides = ("--a", "torch", "--b", "keras")
    return run(
        *PARITYLAB, "diff", model, *sides, "--batch", batch, "--seed", random.randrange(1 << 30)
    )


def ratios(work, ours, theirs, memory=True, time=0.5):
    measured = f"{ours} against {theirs}"
    yield Result(f"{work}: time", measured, ours.seconds / theirs.seconds, time)
    if memory:
        yield Result(f"{work}: memory", "", ours.gigabytes / theirs.gigabytes, 0.5)


def main_job(_):
    costs = in_turns(3, partial(diff, "resnet18", 1), partial(hand_script, "resnet18", 1))
    yield from ratios("cold ResNet-18, over the hand script", *costs, memory=False)


def large_job(_):
    costs = in_turns(1, partial(diff, "resnet152", 8), partial(hand_script, "resnet152", 8))
    yield from ratios("ResNet-152 at batch 8, over the hand script", *costs, time=0.4)


def edit_loop(folder):
    reference, port, report = folder / "reference.py", folder / "port.py", folder / "report.json"
    for file in (reference, port):
        file.write_text(PORT.format(eps=1e-5))

    def wait_for(verdict):
        start = time.perf_counter()
        while not report.exists() or json.loads(report.read_text())["verdict"] != verdict:
            if process.poll() is not None or time.perf_counter() - start > 120:
                raise TimeoutError(f"--watch never reported {verdict}")
            time.sleep(0.01)
        return time.perf_counter() - start

    options = ("--a", f"{reference}:model", "--b", f"{port}:model", "--shape", "1,3,224,224")
    command = (*PARITYLAB, "diff", *options, "--watch", "--json", report)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for("match")
            times = []
            for eps, verdict in [(1e-3, "diverged"), (1e-5, "match")] * 3:
                time.sleep(0.5)
                port.write_text(PORT.format(eps=eps))
                times.append(wait_for(verdict))
        finally:
            process.terminate()
    ours, theirs = statistics.median(times), hand_script("resnet18", 1).seconds
    yield Result(
        "`--watch`, save to report, over the hand script",
        f"{ours:.2f} s against {theirs:.1f} s",
        ours / theirs,
        0.1,
    )


def peers(folder, batch=8):
    """These need `pip install polygraphy torchlens`. Each compares ResNet-50 with itself."""
    import torch

    from benchmarks.speed.models import torch_resnet50

    shape, file = (batch, 3, 224, 224), folder / "resnet50.onnx"
    torch.onnx.export(torch_resnet50(), torch.ones(shape), file, external_data=False, verbose=False)
    polygraphy = (
        sys.executable,
        "-c",
        "import sys; from polygraphy.tools import main; sys.exit(main())",
        "run",
        file,
        "--onnxrt",
        "--onnx-outputs",
        "mark",
        "all",
    )
    saved = folder / "outputs.json"
    first = run(*polygraphy, "--save-outputs", saved)
    second = run(*polygraphy, "--load-outputs", saved)
    theirs = first._replace(
        seconds=first.seconds + second.seconds, gigabytes=max(first.gigabytes, second.gigabytes)
    )
    yield from ratios(
        "ONNX ResNet-50 at batch 8, over Polygraphy",
        run(*PARITYLAB, "diff", "--a", file, "--b", file),
        theirs,
    )
    side = "benchmarks.speed.models:torch_resnet50"
    ours = run(*PARITYLAB, "diff", "--a", side, "--b", side, "--shape", ",".join(map(str, shape)))
    theirs = run(sys.executable, "-c", TORCHLENS.format(batch=batch))
    yield from ratios("torch ResNet-50 at batch 8, over TorchLens", ours, theirs)
