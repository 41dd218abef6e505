from paritylab.testing import fixture

pytest_plugins = ["pytester"]

TEST = """
def absent():
    raise ImportError("the reference's framework is not installed")

def test_port(parity):
    parity.assert_golden({port}, X, reference={reference})
"""


def test_a_missing_trace_is_written_and_then_stands_for_the_reference(run, pytester):
    result = run(TEST.format(port="port()", reference="reference"))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["The golden trace was missing*", "*--parity-update*"])
    trace = pytester.path / "golden/test_port/test_port.safetensors"
    stored = trace.read_bytes()

    run(TEST.format(port="port()", reference="absent")).assert_outcomes(passed=1)
    result = run(TEST.format(port="port(eps=1e-3)", reference="absent"))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["DIVERGED: 1 fault, at norm *", "*--parity-update*"])
    assert trace.read_bytes() == stored


def test_update_rewrites_the_trace_but_the_port_must_still_match_the_reference(run):
    own = TEST.format(port="reference(eps=1e-3)", reference=None)
    run(TEST.format(port="reference()", reference=None), "--parity-update").assert_outcomes(
        passed=1
    )
    run(own).assert_outcomes(failed=1)
    run(own, "--parity-update").assert_outcomes(passed=1)
    run(own).assert_outcomes(passed=1)
    wrong = TEST.format(port="reference(eps=1e-3)", reference="reference")
    run(wrong, "--parity-update").assert_outcomes(failed=1)


def test_a_cause_that_needs_the_references_weights_is_confirmed_only_with_them(run):
    result = run(
        """
@pytest.mark.parametrize("with_weights", [False, True])
def test_port(parity, with_weights):
    other = reference()
    other.conv.weight.data = other.conv.weight.data.mul(1000).sin()
    x = X[:1, :, :6, :6]  # too few outputs to solve for the weights from
    with pytest.raises(AssertionError) as raised:
        parity.assert_golden(other, x, reference=reference, with_weights=with_weights)
    (fault,) = raised.value.report.faults
    assert (fault.layer, fault.confirmed) == ("conv", with_weights)
""",
        "--parity-update",
    )
    result.assert_outcomes(passed=2)


def test_each_case_has_its_own_trace_and_a_large_one_gets_advice(run, pytester, monkeypatch):
    monkeypatch.setattr(fixture, "LARGE_TRACE", 100)
    result = run(
        """
@pytest.mark.parametrize("name", ["../a", "..:a"])
def test_port(parity, name):
    parity.assert_golden(reference(), X)
    parity.assert_golden(reference(), X[:1])
""",
        "--parity-update",
    )
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*use a smaller input*"])
    assert len(list(pytester.path.glob("golden/test_port/*.safetensors"))) == 4


def test_a_seeded_input_of_a_given_shape_is_stored_with_the_trace(run):
    source = """
def test_port(parity):
    report = parity.assert_golden(port(), reference=reference, shape=(3, 3, 12, 12))
    assert report.layers[-1].shape == (3, 5, 6, 6)
"""
    run(source, "--parity-update").assert_outcomes(passed=1)
