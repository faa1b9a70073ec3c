"""Tables on stdout and progress on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from psom.experiments.report.page import Table

# Called with the stage's name, the steps done, and the steps in all.
Reporter = Callable[[str, int, int], None]

_LOG_EVERY_S = 3.0


def quiet(stage: str, done: int, total: int) -> None:
    """The Reporter that shows nothing."""


def counter(progress: Reporter, stage: str, total: int) -> Callable[[int], None]:
    """A function that is told how many more steps are done."""
    done = 0

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        progress(stage, done, total)

    return advance


@contextmanager
def progress_on_stderr() -> Iterator[Reporter]:
    """A bar on a terminal, and a few plain lines in a log."""
    console = Console(stderr=True, markup=False, highlight=False)
    if not console.is_terminal:
        logged_at: dict[str, float] = {}

        def log(stage: str, done: int, total: int) -> None:
            now = time.monotonic()
            if done == total or stage not in logged_at or now - logged_at[stage] > _LOG_EVERY_S:
                logged_at[stage] = now
                console.out(f"{stage}: {done}/{total}")

        yield log
        return
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeElapsedColumn(), console=console, transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def table_text(table: Table) -> str:
    """Aligned plain text that is never cut or wrapped, whatever the terminal's width."""
    widths = [max(map(len, cells)) for cells in zip(table.columns, *table.rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index in table.text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in (table.columns, ["-" * width for width in widths], *table.rows)
    ]
    return "\n".join([table.caption, *lines] if table.caption else lines)
