"""Find where a ported neural network diverges from its reference, and prove why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paritylab.api.diff import diff as diff
    from paritylab.api.record import record as record
    from paritylab.core.errors import ParityError as ParityError
    from paritylab.report.model import Report as Report
    from paritylab.tape import mark as mark
    from paritylab.testing.asserts import assert_match as assert_match
    from paritylab.transfer.copying import copy_weights as copy_weights

# pytest imports this package on every run, so nothing loads until it is used.
_HOMES = {
    "ParityError": "core.errors",
    "Report": "report.model",
    "assert_match": "testing.asserts",
    "copy_weights": "transfer.copying",
    "diff": "api.diff",
    "record": "api.record",
    "mark": "tape",
}
__all__ = ["ParityError", "Report", "assert_match", "copy_weights", "diff", "mark", "record"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paritylab' has no attribute {name!r}")
    return getattr(import_module(f"paritylab.{_HOMES[name]}"), name)
