"""Ending a long command cleanly when it is told to."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import typer


@contextmanager
def stoppable(message: str = "stopped.") -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that workers end too. Exits with 128 plus the signal."""
    received = signal.SIGINT

    def terminate(*_: object) -> None:
        nonlocal received
        received = signal.SIGTERM
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(f"psom: {message}", err=True)
        raise typer.Exit(128 + received) from None
    finally:
        signal.signal(signal.SIGTERM, before)
