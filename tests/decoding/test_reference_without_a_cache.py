import pytest

import paritylab
from benchmarks.ports.catalogue import PAIRS


@pytest.mark.slow
def test_a_library_reference_that_returns_no_cache_reads_the_whole_sequence():
    arguments = PAIRS["mlx-lm/recurrent_gemma/decode"].build().arguments
    for fault in paritylab.diff(**arguments).faults:
        assert fault.cause == "norm-eps"  # the port ignores the checkpoint's
        arguments["a"].get_submodule(fault.layer).eps = fault.b
    report = paritylab.diff(**arguments)
    assert report.verdict == "match", report
    assert report.layers[-1].phase == "step 3"
