"""Where `paritylab diff` sends its report."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from paritylab.core.errors import ParityError
from paritylab.core.files import check_output, write_text
from paritylab.pipeline.accepted import Accepted, accept
from paritylab.report.github import publish
from paritylab.report.html import to_html
from paritylab.report.markdown import to_markdown
from paritylab.report.model import Report
from paritylab.report.progress import clear_progress, read_progress
from paritylab.report.terminal import print_report

_STDOUT = Path("-")


@dataclass(frozen=True)
class Outputs:
    json: Path | None
    html: Path | None
    markdown: Path | None
    layer_map: Path | None
    every_layer: bool
    structure: bool
    accepted: Sequence[Accepted]

    @property
    def files(self) -> list[tuple[Path, Callable[[Report], str]]]:
        wanted: list[tuple[Path | None, Callable[[Report], str]]] = [
            (self.json, lambda report: _as_json(report.to_dict())),
            (self.html, to_html),
            (self.markdown, to_markdown),
            (self.layer_map, self._as_map),
        ]
        return [(path, render) for path, render in wanted if path]

    @cached_property
    def console(self) -> Console:
        """The table gives way when standard output carries a file."""
        return Console(stderr=any(path == _STDOUT for path, _ in self.files))

    def check(self, *inputs: object) -> None:
        paths = [path for path, _ in self.files]
        if len({path.resolve() for path in paths}) < len(paths):
            raise ParityError("Two reports would be written to the same place. Give each its own.")
        for path in paths:
            if path != _STDOUT:
                check_output(path, *inputs)

    @contextmanager
    def progress(self, folder: Path) -> Iterator[Callable[[str], object]]:
        """A spinner with the stage that is given to it, and the layer that the stage has reached."""
        spinner, stages = Spinner("dots", style="status.spinner"), ["Starting"]

        def begin(stage: str) -> None:
            clear_progress(folder)
            stages.append(stage)

        def current() -> Spinner:
            spinner.update(text=Text(": ".join(filter(None, [stages[-1], read_progress(folder)]))))
            return spinner

        with Live(console=Console(stderr=True), transient=True, get_renderable=current):
            yield begin

    def show(self, report: Report) -> Report:
        """Print and write the report, with the project's known differences accepted."""
        report = accept(report, self.accepted)
        publish(report, self.console.file)
        print_report(report, self.console, every_layer=self.every_layer, structure=self.structure)
        for path, render in self.files:
            if path == _STDOUT:
                sys.stdout.buffer.write(render(report).encode())
                sys.stdout.flush()
            else:
                write_text(path, render(report))
        return report

    def _as_map(self, report: Report) -> str:
        """One pair a line. Quoted strings read the same in JSON, YAML and TOML."""
        pairs = {
            row.layer: row.layer_b
            for row in report.layers
            if row.kind not in ("block", "input", "output")
        }
        if self.layer_map and self.layer_map.suffix.lower() == ".toml":
            return "".join(f"{json.dumps(a)} = {json.dumps(b)}\n" for a, b in pairs.items())
        return _as_json(pairs)


def _as_json(content: object) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"
