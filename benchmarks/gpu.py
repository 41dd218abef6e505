"""Check the CUDA paths, and time comparing on the device. Run: python -m benchmarks.gpu"""

import copy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import paritylab
from paritylab.pipeline.resolving import parse_side
from paritylab.sides.base import Setup


def check(name, a, b, x, expected):
    start = time.perf_counter()
    report = paritylab.diff(a, b, x)
    seconds = time.perf_counter() - start
    faults = [(fault.layer, fault.cause) for fault in report.faults]
    right = faults == expected and not report.reasons
    notes = sorted({note.cause for note in report.notes})
    print(
        f"{'ok' if right else 'WRONG':6}{name:44}{seconds:6.1f} s  {faults[:4]} notes: {notes}",
        flush=True,
    )
    return right


def main():
    with tempfile.TemporaryDirectory() as folder:
        spec = parse_side("torch", Setup("resnet50"))
        spec.prepare(Path(folder))
        cpu = spec.load(Path(folder)).model
    gpu = copy.deepcopy(cpu).cuda()
    wrong = copy.deepcopy(gpu)
    wrong.layer3[1].bn2.eps = 1e-3
    eps = [("layer3.1.bn2", "norm-eps")]
    images = np.random.default_rng(0).standard_normal((32, 3, 224, 224), np.float32)
    few, channels_last = images[:2], copy.deepcopy(gpu).to(memory_format=torch.channels_last)
    results = [
        check("CPU against GPU (TF32)", cpu, gpu, few, []),
        check("GPU (TF32) against CPU", gpu, cpu, few, []),
        check("CPU against GPU, wrong eps", cpu, wrong, few, eps),
        check("GPU against GPU, wrong eps", gpu, wrong, few, eps),
        check("GPU against GPU, channels_last", gpu, channels_last, few, []),
        check("GPU against GPU, float16", gpu, copy.deepcopy(gpu).half(), few, []),
        check("GPU against GPU, bfloat16", gpu, copy.deepcopy(gpu).bfloat16(), few, []),
        check("GPU against GPU, batch 32", gpu, copy.deepcopy(gpu), images, []),
    ]
    torch.backends.cudnn.allow_tf32 = False
    results.append(check("CPU against GPU, no TF32", cpu, gpu, few, []))
    for devices in (["--device", "cuda"], ["--device-b", "cuda"]):
        command = [
            sys.executable,
            "-m",
            "paritylab",
            "diff",
            "resnet18",
            "--a",
            "torch",
            "--b",
            "torch",
        ]
        run = subprocess.run([*command, *devices], capture_output=True, text=True, check=False)
        print(*devices, (run.stdout or run.stderr).strip().splitlines()[-1])
        results.append(run.returncode == 0)
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
