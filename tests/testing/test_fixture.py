import subprocess
import sys
from xml.etree import ElementTree

import pytest

import paritylab
from shared_models.reports import X, port, reference

pytest_plugins = ["pytester"]

RIGHT = """
def test_right(parity):
    assert parity.assert_match(reference(), port(), X).verdict == "match"
"""
WRONG = """
def test_wrong(parity):
    parity.assert_match(reference(), port(eps=1e-3), X)
"""


def test_a_failure_gives_the_answer_then_the_table_and_no_frames(run):
    result = run(RIGHT + WRONG)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*_ test_wrong _*",
            "DIVERGED: 1 fault, at norm (norm-eps)",
            "First divergence: norm*: norm-eps, confirmed",
            "  Fix: *",
            "layer * own error *",
            "norm * FAULT 1",
            "test_port.py:9",
            "*= paritylab =*",
            "test_port.py::test_wrong: diverged: 1 fault, at norm (norm-eps)",
            "Comparisons: 1 match, 1 diverged",
            "FAILED test_port.py::test_wrong - DIVERGED: 1 fault, at norm (norm-eps)",
        ]
    )
    for absent in ("fixture.py", "asserts.py", "Mismatch", "\x1b"):
        assert absent not in result.stdout.str()


def test_colour_reaches_the_terminal_but_not_junit(run, pytester):
    result = run(WRONG, "--color=yes", "--junitxml=out.xml")
    assert "\x1b[1;31mDIVERGED" in result.stdout.str()
    failure = ElementTree.parse(pytester.path / "out.xml").find(".//failure")
    assert failure.get("message") == "DIVERGED: 1 fault, at norm (norm-eps)"
    assert "FAULT 1" in failure.text
    assert "#x1B" not in failure.text


def test_inconclusive_fails_with_the_reason(run):
    result = run("""
def test_nan(parity):
    parity.assert_match(reference(), reference(), X * float("nan"))
""")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["INCONCLUSIVE*", "Not proven: *NaN*"])


def test_the_call_comes_before_the_marker_and_the_marker_before_the_project(run, pytester):
    pytester.makepyprojecttoml("""
        [tool.paritylab.tolerances]
        batchnorm = { atol = 3 }
        "another.model.*" = { atol = 1 }
    """)
    result = run("""
def rule(parity, **options):
    report = parity.assert_match(reference(), reference(eps=1e-3), X, **options)
    return {row.layer: row.rule for row in report.layers}

def test_project(parity):
    rules = rule(parity)
    assert rules["norm"] == "batchnorm: atol=3, rtol=0 (pyproject.toml)"
    assert rules["conv"] == "budget"

@pytest.mark.parity(tolerances={"no*": {"atol": 4}})
class TestMarked:
    def test_class(self, parity):
        assert rule(parity)["norm"] == "no*: atol=4, rtol=0 (the parity marker)"

    @pytest.mark.parity(tolerances={"n*": {"atol": 2}})
    def test_nearest(self, parity):
        assert rule(parity)["norm"].startswith("n*: atol=2")

    def test_call(self, parity):
        assert rule(parity, tolerances={"*": {"atol": 1}})["norm"] == "*: atol=1, rtol=0"

    def test_tighter_call(self, parity):
        rule(parity, tolerances={"norm": {"atol": 1e-7}})
""")
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["*the tolerance is norm: atol=1e-07*", "FAILED *tighter_call*"])


@pytest.mark.parametrize(
    ("marker", "option", "project", "message"),
    [
        ("", "tolerances={'nrom': {'atol': 1}}", "", "*'nrom' matches no layer*'norm'*"),
        ("", "tolerances={'norm': {'atoll': 1}}", "", "*unknown key 'atoll'*'atol'*"),
        ("", "tolerance={}", "", "*unknown option 'tolerance'*'tolerances'*"),
        ("tolerance={}", "", "", "*marker has the unknown key 'tolerance'*"),
        ("", "", "[tool.paritylab]\nacept = []", "*unknown key 'acept'*'accept'*"),
    ],
)
def test_a_mistyped_rule_fails_the_test(run, pytester, marker, option, project, message):
    pytester.makepyprojecttoml(project)
    result = run(f"""
@pytest.mark.parity({marker})
def test_it(parity):
    parity.assert_match(reference(), reference(), X, {option})
""")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([message])
    assert "paritylab/" not in result.stdout.str()


def test_an_accepted_difference_passes_others_fail_and_one_that_has_gone_is_reported(run):
    result = run("""
known = [{"layer": "norm", "cause": "norm-eps", "reason": "As in the first release"}]
pytestmark = pytest.mark.parity(accept=known)

def test_known(parity):
    parity.assert_match(reference(), port(eps=1e-3), X)

def test_another(parity):
    parity.assert_match(reference(), port(eps=1e-3, same=True), X)

def test_gone(parity):
    parity.assert_match(reference(), reference(), X)
""")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        [
            "DIVERGED: 1 fault, at conv (padding)",
            "Accepted: norm*",
            "  Reason: As in the first release",
            "test_port.py::test_gone: match*",
            "  The accepted norm-eps at 'norm' was not found. Remove it from the parity marker.",
        ]
    )


def test_on_github_only_real_failures_are_annotated(run, pytester, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := pytester.path / "summary.md"))
    expected = "\n@pytest.mark.xfail" + WRONG.replace("test_wrong", "test_expected")
    result = run(WRONG + expected, "--parity-html=pages")
    result.assert_outcomes(failed=1, xfailed=1)
    (annotation,) = (line for line in result.outlines if line.startswith("::"))
    assert annotation.startswith("::error ")
    assert "norm-eps at norm" in annotation
    assert summary.read_text().count("First divergence") == 1
    assert "norm-eps" in (pytester.path / "pages/test_port.py.test_wrong.html").read_text()


def test_assert_match_works_without_the_fixture(pytester):
    assert paritylab.assert_match(reference(), port(), X).verdict == "match"
    with pytest.raises(AssertionError, match=r"(?s)^DIVERGED.*norm-eps.*FAULT 1") as raised:
        paritylab.assert_match(reference(), reference(eps=1e-3), X)
    assert raised.value.report.faults[0].layer == "norm"
    pytester.makepyprojecttoml("[tool.paritylab.tolerances]\nnorm = { rtol = 0.01 }")
    paritylab.assert_match(reference(), reference(eps=1e-3), X)


def test_a_run_that_does_not_use_the_plugin_loads_nothing_of_it(pytester):
    pytester.makeconftest("""
        import sys

        def pytest_unconfigure():
            heavy = ("paritylab", "numpy", "rich", "torch", "keras")
            print("loaded:", *sorted(name for name in sys.modules if name.startswith(heavy)))
    """)
    pytester.makepyfile("def test_nothing(): assert False")
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert output.splitlines()[-1] == "loaded: paritylab paritylab.pytest_plugin"
    assert "= paritylab =" not in output
