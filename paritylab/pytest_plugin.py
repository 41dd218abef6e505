"""The pytest plugin. Every run of pytest loads it, so the rest is imported only once it is used.

A test leaves its results on pytest's report as plain data, which xdist carries to the main process.
"""

import sys
import tempfile
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from paritylab.testing.fixture import Parity

_FIXTURE = pytest.StashKey["Parity"]()
_SHARED = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("paritylab")
    group.addoption("--parity-update", action="store_true", help="Rewrite the golden traces.")
    group.addoption(
        "--parity-html", metavar="FOLDER", help="Write an HTML report of each failed comparison."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "parity(tolerances={}, accept=[], per_layer=False): rules for the parity fixture",
    )


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give xdist's workers a folder in common."""
    config = node.config
    if _SHARED not in config.stash:
        folder = tempfile.TemporaryDirectory(prefix="paritylab-")
        config.stash[_SHARED] = folder.name
        config.add_cleanup(folder.cleanup)
    node.workerinput["parity_folder"] = config.stash[_SHARED]


@pytest.fixture
def parity(request: pytest.FixtureRequest) -> "Parity":
    """Compares a port with its reference: `assert_match`, `assert_golden` and `diff`."""
    from paritylab.testing.fixture import Parity

    return request.node.stash.setdefault(_FIXTURE, Parity(request.node))  # type: ignore[no-any-return]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    markers = metafunc.definition.iter_markers("parity")
    if next((each.kwargs["per_layer"] for each in markers if "per_layer" in each.kwargs), False):
        from paritylab.testing.layers import parametrize

        parametrize(metafunc, getattr(metafunc.config, "workerinput", {}).get("parity_folder"))


def _layer_outcome(item: pytest.Item) -> dict[str, Any]:
    """What the run at collection found, if the item stands for one layer."""
    spec = getattr(item, "callspec", None)
    return spec.params.get("parity", {}) if spec and _FIXTURE in item.stash else {}


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    __tracebackhide__ = True
    outcome = _layer_outcome(pyfuncitem)
    if "failure" in outcome:
        raise AssertionError(outcome["failure"]["plain"])
    if "skip" in outcome:
        pytest.skip(outcome["skip"])
    if "xfail" in outcome:
        pytest.xfail(outcome["xfail"])
    return True if outcome else None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.when == "call" and "paritylab.testing.asserts" in sys.modules:
        from paritylab.testing.results import annotate

        annotate(report, item, call.excinfo, item.stash.get(_FIXTURE, None), _layer_outcome(item))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if failure := getattr(report, "parity_failure", None):
        from paritylab.testing.summary import Failure

        report.longrepr = Failure(**failure)  # type: ignore[assignment]


def pytest_terminal_summary(terminalreporter: Any) -> None:
    entries = [
        (report.nodeid, entry)
        for reports in terminalreporter.stats.values()
        for report in reports
        for entry in getattr(report, "parity_summaries", ())
    ]
    if entries and not hasattr(terminalreporter.config, "workerinput"):
        from paritylab.testing.summary import write_summary

        write_summary(terminalreporter, entries)
