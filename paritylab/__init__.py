"""Find where a ported neural network diverges from its reference, and prove why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paritylab.api import diff as diff
    from paritylab.errors import ParityError as ParityError
    from paritylab.report.model import Report as Report
    from paritylab.tape import mark as mark

# pytest imports this package on every run, so nothing loads until it is used.
_HOMES = {
    "ParityError": "errors",
    "Report": "report.model",
    "diff": "api",
    "mark": "tape",
}
__all__ = ["ParityError", "Report", "diff", "mark"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'paritylab' has no attribute {name!r}")
    return getattr(import_module(f"paritylab.{_HOMES[name]}"), name)
