"""The command line. Each command imports the engine only when it runs, so `--help` is instant."""

import os
import signal
import sys
import traceback

import typer

from paritylab.cli.convert import convert
from paritylab.cli.diff import diff
from paritylab.cli.record import record
from paritylab.cli.show import show
from paritylab.core.errors import ParityError

app = typer.Typer(
    help="Find where a ported neural network diverges from its reference, and prove why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (diff, record, convert, show):
    app.command()(command)


# Workers inherit these. Two of them share the cores, so idle threads must not spin; and glibc
# would map fresh pages for each large tensor, which costs as much as computing it.
_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "12",
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{each}"
        for each in ("hugetlb=1", f"mmap_threshold={1 << 25}", f"trim_threshold={1 << 29}")
    ),
}


def main() -> None:
    os.environ.update(_ENVIRONMENT | os.environ)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that nothing is left
    try:
        app(prog_name="paritylab")
    except ParityError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
    except MemoryError:
        typer.echo("error: Out of memory. Use a smaller input, or --only.", err=True)
        sys.exit(2)
    except Exception:  # Python would exit with 1, which means that the models diverged
        traceback.print_exc()
        typer.echo("error: This is a bug in paritylab. Please report it with the above.", err=True)
        sys.exit(2)
