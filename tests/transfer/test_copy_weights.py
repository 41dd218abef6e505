import numpy as np
import pytest

import paritylab
from paritylab.transfer.copying import copy_weights
from shared_models.transfer import (
    PAIRS,
    channels_last,
    output,
    randomised,
    unnamed_attention,
    weights_of,
)


@pytest.mark.parametrize("to_keras", [True, False], ids=["to keras", "to torch"])
@pytest.mark.parametrize("pair", PAIRS)
def test_a_port_computes_the_same_after_a_copy(pair, to_keras):
    net, port, x = pair()
    net, port = randomised(net, 1), randomised(port, 2)
    a, b, given = (net, port, x) if to_keras else (port, net, channels_last(x))
    before = weights_of(a)

    copy_weights(a, b, given)

    expected, found = output(net, x), output(port, channels_last(x))
    expected = channels_last(expected) if expected.ndim == 4 else expected
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    assert weights_of(a) == before
    report = paritylab.diff(a, b, given)
    assert (report.verdict, report.faults, report.reasons) == ("match", (), ())


def test_queries_keys_and_values_are_told_apart_by_their_use():
    net, port, x = unnamed_attention()
    copy_weights(randomised(net, 1), port, x)
    np.testing.assert_allclose(output(port, x), output(net, x), atol=1e-5)
