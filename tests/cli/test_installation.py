"""The package as a stranger gets it, outside the checkout."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_base_wheel_compares_numpy_with_a_torch_trace_and_no_framework(tmp_path):
    trace, uv = tmp_path / "torch.safetensors", (sys.executable, "-m", "uv")
    run(sys.executable, "-m", "paritylab", "record", "resnet18", "--from", "torch", "-o", trace)
    run(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run(*uv, "venv", "--python", sys.executable, tmp_path / "venv")
    run(*uv, "pip", "install", "--python", tmp_path / "venv", *tmp_path.glob("*.whl"))
    diff = (tmp_path / "venv" / "bin" / "paritylab", "diff", "resnet18", "--a", trace, "--b")
    assert "MATCH" in run(*diff, "numpy", cwd=tmp_path)
    assert "bn1: norm-eps, confirmed" in run(
        *diff, "numpy", "--inject", "norm-eps@bn1", cwd=tmp_path, status=1
    )
    assert "pip install '.[keras]'" in run(*diff, "keras", cwd=tmp_path, status=2)


def test_the_readme_shows_what_its_commands_print(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for language, code in blocks:
        if language == "python" and (named := re.match(r"# (\w+\.py)", code)):
            (tmp_path / named[1]).write_text(code)
    sessions = [
        code.replace("\\\n", "").splitlines() for language, code in blocks if language == "console"
    ]
    assert sessions
    for command, *shown in sessions:
        printed = run(
            sys.executable, "-m", *shlex.split(command.removeprefix("$ ")), cwd=tmp_path, status=1
        )
        assert shown[-1].startswith("DIVERGED") and shown[-1] in printed
