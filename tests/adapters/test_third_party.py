import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_adapter_in_the_manual_works_once_installed(tmp_path):
    manual = (ROOT / "docs" / "adapters.md").read_text()
    files = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", manual, re.DOTALL))
    ((group, entries),) = tomllib.loads(files["pyproject.toml"])["project"]["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {package}" for name, package in entries.items())]
    files["paritylab_chains-1.dist-info/entry_points.txt"] = "\n".join(lines)
    files["paritylab_chains-1.dist-info/METADATA"] = "Name: paritylab-chains\nVersion: 1\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    printed = subprocess.check_output([sys.executable, tmp_path / "example.py"], text=True)
    assert printed.strip() == files["example.py"].rpartition("# ")[2].strip()
