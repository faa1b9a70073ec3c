"""The entry point: gathers the commands and turns bad input into exit code 2."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from typing import Annotated

import typer

from psom.errors import InputError

COMMANDS = (
    "reproduce", "sweep", "pick", "gui", "animate", "record", "board", "plan", "unpack", "detect",
    "fit", "adapt", "locate", "project", "check", "track", "export", "study", "benchmark",
)  # fmt: skip
_OFTEN_SHORT = "fit", "adapt", "locate", "project", "check", "export"

app = typer.Typer(
    help="Recalibrate a robot's cameras from one observation, with hierarchical PSOMs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"psom {version('psom')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    if context.invoked_subcommand in _OFTEN_SHORT:
        from psom.core.kernel.jit import short_job

        context.with_resource(short_job())


for name in COMMANDS:
    command = getattr(import_module(f"psom.experiments.cli.{name}"), name)
    app.command(name, short_help=command.__doc__.splitlines()[0])(command)


@contextmanager
def _dependable_stdout() -> Iterator[None]:
    """Escape what the terminal cannot show, and raise if the output cannot be written whole."""
    if (own := sys.__stdout__) is None or sys.stdout is not own:
        yield
        return
    # Unbuffered, Python drops the rest of a write that a full disk cuts short.
    stdout = open(  # noqa: SIM115
        own.fileno(), "w", 1, own.encoding, "backslashreplace", closefd=False
    )
    try:
        with redirect_stdout(stdout):
            yield
    finally:
        with suppress(BrokenPipeError):
            stdout.close()


def main() -> None:
    # Collecting garbage among numba's modules, on import and at exit, is a third of a short run.
    gc.set_threshold(100_000)
    try:
        with _dependable_stdout():
            app(prog_name="psom")
    except InputError as error:
        print(f"psom: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"psom: {where}{error.strerror or error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
