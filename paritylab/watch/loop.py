"""Compare, show, wait for a change, and again, until the user interrupts."""

import linecache
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from traceback import format_exc

from rich.console import Console

from paritylab.api.modes import compare
from paritylab.core.errors import ParityError, first_line, listing
from paritylab.inputs.options import Options
from paritylab.report.console import Line, line, write
from paritylab.report.model import Coverage, Report
from paritylab.sides.hosts import Host
from paritylab.watch.tracking import Stamp, stamp
from paritylab.watch.watched import Watched, changed, restamped

_POLL_SECONDS = 0.04
_PATIENCE_SECONDS = 5  # for a run that is already out of date, before its worker is stopped


def watch(
    a: Host,
    b: Host,
    options: Options,
    show: Callable[[Report], object],
    console: Console,
    tables: Sequence[Path | None] = (),
    reread: Callable[[Options], Options] = lambda options: options,
) -> None:
    """`reread` gives the options with what the files in `tables` hold now."""
    session = _Session(a, b, options, tables, reread)
    last: Report | None = None
    while True:
        with tempfile.TemporaryDirectory(dir=a.folder, ignore_cleanup_errors=True) as scratch:
            result = session.run(Path(scratch))
            if isinstance(result, ParityError):
                write(map(line, f"error: {result}".splitlines()), console)
            if result is None:
                write([line("A file changed during the run, so it starts again.")], console)
                continue
            report = result if isinstance(result, Report) else _failed(a, b, result)
            try:
                shown = show(report)
            except ParityError as error:
                shown = None
                write([line(f"error: {error}")], console)
        if isinstance(result, Report):
            report = shown if isinstance(shown, Report) else report  # less accepted differences
            write(_progress(last, report), console)
            last = report
        write([line(("Watching for changes. Press Ctrl-C to stop.", "dim"))], console)
        names = session.wait()
        write([line(""), line((f"Changed: {listing(names)}", "bold"))], console)


class _Session:
    def __init__(
        self,
        a: Host,
        b: Host,
        options: Options,
        tables: Sequence[Path | None],
        reread: Callable[[Options], Options],
    ) -> None:
        self.sides = [Watched(host, options.setup.weights) for host in (a, b)]
        self.options, self.tables, self.reread = options, tables, reread
        self.inputs: dict[Path, Stamp] = {}
        self.settings: dict[Path, Stamp] = {}
        self.restless: set[Path] = set()  # changed during the last run
        # Data that changed during two runs in a row is a side's own output, as the last one left it.
        self.outputs: dict[Path, Stamp] = {}

    def changes(self) -> set[Path]:
        read = (side.changes() for side in self.sides)
        found = changed(self.inputs | self.settings).union(*read)
        return (found - self.outputs.keys()) | changed(self.outputs)

    def run(self, scratch: Path) -> Report | ParityError | None:
        """None if a file changed meanwhile."""
        if changed(self.inputs):  # so that recordings of old inputs do not pile up
            for side in self.sides:
                side.forget()
        self.inputs = restamped(self.inputs, self.options.inputs, self.options.inputs_b)
        self.settings = restamped(self.settings, *self.tables, self.options.targets)
        linecache.clearcache()
        result: Report | ParityError
        try:
            with self._stopping_stale_workers():
                for side in self.sides:
                    side.begin_round(scratch)
                options = self.reread(self.options)
                for side in self.sides:
                    side.await_load()
                result = compare(self.sides[0], self.sides[1], options)
        except ParityError as error:
            result = error
        except Exception:  # the next version of the port may well get past it
            result = ParityError(f"This is a bug in paritylab. Please report it:\n{format_exc()}")
        during = self.changes()
        written = (during & self.restless).difference(
            self.inputs, self.settings, *(side.named for side in self.sides)
        )
        self.outputs = restamped([*self.outputs, *(p for p in written if p.suffix != ".py")])
        self.restless = during
        return None if during - self.outputs.keys() else result

    def wait(self) -> list[str]:
        """The names of the files that changed, once they have stopped changing."""
        while not (found := self.changes()):
            time.sleep(_POLL_SECONDS)
        seen = None
        while seen != (seen := [stamp(path) for path in found]):
            time.sleep(_POLL_SECONDS)
        return sorted(path.name for path in found)

    @contextmanager
    def _stopping_stale_workers(self) -> Iterator[None]:
        """So that saving a fix also ends a run that hangs."""
        done = threading.Event()

        def patrol() -> None:
            while not done.wait(10 * _POLL_SECONDS):
                stale = [side for side in self.sides if side.changes() - self.outputs.keys()]
                if stale and not done.wait(_PATIENCE_SECONDS):
                    for side in stale:
                        if side.changes() - self.outputs.keys():
                            side.kill()

        thread = threading.Thread(target=patrol, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _failed(a: Host, b: Host, error: ParityError) -> Report:
    """Takes the place of the last report, which no longer describes the files."""
    reason = first_line(error).rstrip(":")
    unmatched: dict[str, tuple[str, ...]] = {"a": (), "b": ()}
    nothing = Coverage(0, 0, 0, 0)
    return Report(a.spec.label, b.spec.label, (), (), (), unmatched, nothing, (reason,))


def _progress(before: Report | None, after: Report) -> list[Line]:
    if before is None:
        return []
    old, new = ([(f.layer, f.cause) for f in report.faults] for report in (before, after))
    faulty = {layer for layer, _ in new}
    judged = {row.layer for row in after.layers if row.status != "unjudged"}
    gone = [fault for fault in old if fault not in new]
    fixed = [f for f in gone if f[0] in judged - faulty or after.verdict == "match"]
    groups = {
        ("Fixed", "green"): fixed,
        ("No longer compared", "yellow"): [
            f for f in gone if f not in fixed and f[0] not in faulty
        ],
        ("Newly broken", "red"): [f for f in new if f[0] not in dict(old)],
        ("Still broken", "yellow"): [f for f in new if f[0] in dict(old)],
    }
    return [
        line((f"{title}: ", style), listing(f"{layer} ({cause})" for layer, cause in faults))
        for (title, style), faults in groups.items()
        if faults
    ]
