"""Work in other processes, which end with it."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

from joblib import Parallel

from psom.errors import InputError

KILLED = "A worker process was killed or crashed, as happens when memory runs out."


@contextmanager
def in_processes(
    calls: Iterable[Any], processes: int, advice: str = "", **options: Any
) -> Iterator[Iterator[Any]]:
    """The results of joblib's delayed calls. Leaving early stops the workers that are busy."""
    try:
        results = Parallel(processes, batch_size=1, **options)(calls)
        try:
            yield results
        finally:
            with warnings.catch_warnings(action="ignore"):  # It counts the cancelled calls.
                results.close()
    except BrokenExecutor:
        raise InputError(f"{KILLED} {advice}".strip()) from None
