"""Many rows, shared among threads in chunks that fit a cache."""

from collections.abc import Callable
from typing import Any

from psom.core.batches import in_chunks

ONE_CALL_ROWS = 16_384

_WORK_PER_POINT = 1000  # multiply-adds, about


def over_chunks(job: Callable[..., Any], *tables: Any, points_per_row: int = 1) -> list[Any]:
    """The job's results, in order. Tables that are shorter than the first go to it whole."""
    results, count = {}, len(tables[0])

    def run(first: int, last: int) -> None:
        results[first] = job(*(each[first:last] if len(each) == count else each for each in tables))

    in_chunks(run, count, _WORK_PER_POINT * points_per_row)
    return [results[first] for first in sorted(results)]
