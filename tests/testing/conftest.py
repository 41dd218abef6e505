import pytest

import paritylab.testing.layers  # pytester forgets the modules that a run is first to import
import paritylab.testing.summary  # noqa: F401
from shared_models import reports as reports_models

HEADER = "import pytest\nimport paritylab\nfrom shared_models.reports import X, port, reference\n"


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs a test file in this process, or with `subprocess=True` in another."""
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv(
        "PYTHONPATH", reports_models.__file__.removesuffix("shared_models/reports.py")
    )

    def run(source, *options, subprocess=False):
        pytester.makepyfile(test_port=HEADER + source)
        start = pytester.runpytest_subprocess if subprocess else pytester.runpytest_inprocess
        return start("-p", "no:cacheprovider", "--assert=plain", *options)

    return run
