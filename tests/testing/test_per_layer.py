from xml.etree import ElementTree

import pytest

pytest_plugins = ["pytester"]

TEST = """
@pytest.mark.parity(per_layer=True)
def test_port(parity):
    with open("runs", "a") as runs:
        runs.write("x")
    parity.assert_match(reference(), port(eps=1e-3), X)
"""


def test_each_layer_is_an_item_from_one_run(run, pytester):
    result = run(TEST, "-v")
    result.assert_outcomes(passed=5, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*test_port[[]conv] PASSED*",
            "*test_port[[]norm] FAILED*",
            "*test_port[[]head] PASSED*",
            "*test_port[[](coverage)] PASSED*",
            "Fault: norm*norm-eps, confirmed",
            "norm * FAULT 1",
            "Comparisons: 1 diverged",
        ]
    )
    assert (pytester.path / "runs").read_text() == "x"


def test_an_unearned_match_fails_and_an_accepted_layer_is_an_expected_failure(run):
    result = run(
        """
pytestmark = pytest.mark.parity(per_layer=True)

def test_nan(parity):
    parity.assert_match(reference(), reference(), X * float("nan"))

class TestKnown:
    def test_known(self, parity):
        known = [{"layer": "norm", "cause": "norm-eps", "reason": "on purpose"}]
        parity.assert_match(reference(), reference(eps=1e-3), X, accept=known)
""",
        "-rfx",
    )
    result.stdout.fnmatch_lines(
        ["FAILED *test_nan[[](coverage)] - INCONCLUSIVE*", "XFAIL *[[]norm] - *on purpose"]
    )


def test_a_run_that_goes_wrong_is_one_item_and_stops_no_other_test(run):
    result = run("""
pytestmark = pytest.mark.parity(per_layer=True)

def test_raises(parity):
    raise KeyError("no such checkpoint")

def test_compares_nothing(parity):
    pass

def test_needs_a_fixture(parity, tmp_path):
    pass

def test_skips(parity):
    pytest.skip("no GPU")

@pytest.mark.skipif(True, reason="no GPU")
def test_marked_to_skip(parity):
    raise SystemExit

@pytest.mark.parity(per_layer=False)
def test_ordinary(tmp_path):
    assert tmp_path.is_dir()
""")
    result.assert_outcomes(failed=3, skipped=2, passed=1)
    result.stdout.fnmatch_lines(
        ["KeyError: 'no such checkpoint'", "*compared nothing*", "*only argument must be parity*"]
    )


@pytest.mark.slow
def test_under_xdist_the_models_run_once_and_the_output_is_the_same(run, pytester, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := pytester.path / "summary.md"))
    whole = "\ndef test_whole(parity):\n    parity.assert_match(reference(), port(same=True), X)\n"
    result = run(TEST + whole, "-n2", "--color=yes", "--junitxml=out.xml", subprocess=True)
    result.assert_outcomes(passed=5, failed=2)
    assert (pytester.path / "runs").read_text() == "x"
    assert "\x1b[1;31mDIVERGED" in result.stdout.str()
    assert "Comparisons: 2 diverged" in result.stdout.str()
    assert summary.read_text().count("First divergence") == 2
    failures = [each.text for each in ElementTree.parse(pytester.path / "out.xml").iter("failure")]
    assert [("FAULT 1" in text, "#x1B" in text) for text in failures] == [(True, False)] * 2
