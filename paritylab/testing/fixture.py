"""The `parity` fixture."""

import inspect
from pathlib import Path
from typing import Any

import pytest

from paritylab.api.config import Config, load_config
from paritylab.api.record import check_trace_path, record_host
from paritylab.budgets.tolerances import parse_tolerances
from paritylab.core.errors import ParityError, suggest
from paritylab.inputs.options import Options, several
from paritylab.pipeline.accepted import parse_accepted
from paritylab.pipeline.recording import hosting
from paritylab.pipeline.resolving import parse_side
from paritylab.report.model import Report
from paritylab.sides.base import Setup
from paritylab.testing.asserts import Mismatch, diff_under
from paritylab.testing.results import file_name, in_folder

_MARKER_KEYS = ("tolerances", "accept", "per_layer")
LARGE_TRACE = 10_000_000  # bytes


class Parity:
    """Compares models under the rules of the call, then of the test's markers, then the project's."""

    def __init__(self, node: pytest.Item, raises: bool = True) -> None:
        self._node, self._raises = node, raises
        self._traces: list[Path] = []
        self.reports: list[Report] = []
        self.advice: list[str] = []

    def diff(self, a: Any, b: Any, *args: Any, **options: Any) -> Report:
        """`paritylab.diff` under the test's rules. It asserts nothing."""
        __tracebackhide__ = True
        return diff_under(self._rules(), a, b, *args, **options)

    def assert_match(self, a: Any, b: Any, *args: Any, **options: Any) -> Report:
        """Fail unless the verdict is `match`. It takes all that `paritylab.diff` takes."""
        __tracebackhide__ = True
        self.reports.append(report := self.diff(a, b, *args, **options))
        if report.verdict != "match" and self._raises:
            raise Mismatch(report)
        return report

    def assert_golden(
        self,
        port: Any,
        inputs: Any = None,
        *,
        reference: Any = None,
        path: str | Path | None = None,
        with_weights: bool = False,
        **options: Any,
    ) -> Report:
        """Fail unless `port` matches a stored trace of `reference`, or else of the port itself.

        `reference` is a model, a SIDE string or a function without arguments that makes a model.
        It is used only to write the trace. `path` starts from the test's folder.
        """
        __tracebackhide__ = True
        trace = self._node.path.parent / (path or self._default_trace())
        self._traces.append(trace)
        update, missing = self._node.config.getoption("parity_update"), not trace.exists()
        if update or missing:
            source = port if reference is None else _built(reference)
            _record(source, inputs, in_folder(trace), with_weights, options)
            self.advice.append(f"Wrote the golden trace {trace}.")
        if (size := trace.stat().st_size) > LARGE_TRACE:
            self.advice.append(
                f"The golden trace {trace} takes {size / 1e6:.0f} MB. It holds whole activations, "
                "so use a smaller input, and rewrite it with --parity-update."
            )
        if missing and not update:
            raise ParityError(
                f"The golden trace was missing, and is now written: {trace}\n"
                "Commit it and run the test again. --parity-update rewrites golden traces."
            )
        try:
            return self.assert_match(trace, port, inputs, **options)
        except Mismatch as mismatch:
            mismatch.hint = "If the change is intended, rewrite the trace with --parity-update."
            raise

    def take_results(self) -> tuple[list[Report], list[str]]:
        """For the plugin, which would otherwise keep every report until the run ends."""
        results = self.reports, self.advice
        self.reports, self.advice = [], []
        return results

    def _default_trace(self) -> Path:
        name = file_name(self._node.nodeid.partition("::")[2])
        again = f"-{len(self._traces) + 1}" if self._traces else ""
        return Path("golden", self._node.path.stem, f"{name}{again}.safetensors")

    def _rules(self) -> Config:
        configs = [*map(_marked, self._node.iter_markers("parity"))]  # the nearest first
        configs.append(load_config(self._node.path.parent))
        return Config(
            tuple(rule for config in configs for rule in config.tolerances),
            tuple(entry for config in configs for entry in config.accepted),
        )


def _marked(marker: pytest.Mark) -> Config:
    where = "the parity marker"
    if marker.args:
        raise ParityError("The parity marker takes keywords, such as tolerances={...}.")
    for key in marker.kwargs:
        if key not in _MARKER_KEYS:
            raise ParityError(
                f"The parity marker has the unknown key '{key}'. {suggest(key, _MARKER_KEYS)}"
            )
    return Config(
        parse_tolerances(marker.kwargs.get("tolerances", {}), where, required=False),
        parse_accepted(marker.kwargs.get("accept", ()), where, required=False),
    )


def _record(side: Any, inputs: Any, path: Path, with_weights: bool, given: dict[str, Any]) -> None:
    """`given` are the options of the comparison, some of which shape the reference's run."""
    setup = Setup(given.get("model"), given.get("weights"), seed=given.get("seed", 0))
    options = Options(setup, inputs, shape=given.get("shape"), text=several(given.get("text", ())))
    check_trace_path(path, *(each for each in (side, inputs) if isinstance(each, str | Path)))
    with hosting(parse_side(side, setup)) as (host,):
        record_host(host, options, path, weights=with_weights)


def _built(reference: Any) -> Any:
    is_factory = inspect.isfunction(reference) and all(
        parameter.default is not parameter.empty
        for parameter in inspect.signature(reference).parameters.values()
    )
    return reference() if is_factory else reference
