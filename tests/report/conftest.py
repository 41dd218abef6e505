from dataclasses import replace

import pytest

import paritylab
from paritylab.core.sources import Source
from paritylab.report.findings import CodeLine
from shared_models.reports import HOSTILE_NAMES, X, port, reference


@pytest.fixture(scope="session")
def matching():
    return paritylab.diff(reference(), port(), X)


@pytest.fixture(scope="session")
def two_faults():
    return paritylab.diff(reference(), port(eps=1e-3, same=True), X)


@pytest.fixture(scope="module", params=HOSTILE_NAMES)
def hostile(request):
    """A name, and a real report of a layer so named, with the name in its other texts too."""
    name = request.param
    report = paritylab.diff(reference(name=name), reference(eps=1e-3, name=name), X)
    (fault,) = report.faults
    assert fault.layer == name
    code = {"a": (CodeLine(name, 2, name),)}
    fault = replace(fault, explanation=name, fix=name, source=Source(name, 1), code=code)
    return name, replace(
        report,
        faults=(fault,),
        notes=(fault,),
        accepted=(replace(fault, reason=name),),
        side_a=name,
        input=name,
        reasons=(name,),
        gone=(name,),
        unmatched={"a": (name,), "b": ()},
        structure=((name, None),),
        predictions={"a": ((name, 1.0),), "b": ((name, 1.0),)},
    )
