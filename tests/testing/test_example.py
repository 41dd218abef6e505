import shutil
from pathlib import Path

pytest_plugins = ["pytester"]

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_passes_with_its_committed_trace(pytester):
    shutil.copytree(EXAMPLES / "golden", pytester.path / "golden")
    shutil.copy(EXAMPLES / "test_port.py", pytester.path)
    result = pytester.runpytest_inprocess()
    assert result.ret == 0
    result.stdout.fnmatch_lines(["Comparisons: 4 match"])
