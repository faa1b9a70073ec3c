"""Where jobs run: on this machine's cores, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from joblib import Parallel, delayed

from psom.errors import InputError
from psom.experiments.sweep.jobs import Job, Outcome, run_job

# Takes jobs a few at a time, and gives each key and outcome as soon as it is ready.
Workers = Callable[[Iterable[Job]], Iterator[tuple[str, Outcome]]]

_CONNECT_SECONDS = 10
_QUEUED_A_THREAD = 3


@contextmanager
def local_workers(processes: int | None) -> Iterator[Workers]:
    """`processes=None` uses every core."""

    def run(jobs: Iterable[Job]) -> Iterator[tuple[str, Outcome]]:
        parallel = Parallel(processes or -1, return_as="generator_unordered", batch_size=1)
        return parallel(map(delayed(run_job), jobs))

    yield run


@contextmanager
def dask_workers(address: str) -> Iterator[Workers]:
    """The cluster whose scheduler is at `address`. It keeps running afterwards."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError('--dask needs Dask: pip install ".[dask]" in psom\'s folder.') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None

    def run(jobs: Iterable[Job]) -> Iterator[tuple[str, Outcome]]:
        futures = (client.submit(run_job, job, pure=False) for job in jobs)
        running: Any = as_completed(loop=client.loop)
        while True:
            room = _QUEUED_A_THREAD * max(sum(client.nthreads().values()), 1) - running.count()
            running.update(list(islice(futures, max(room, 0))))
            if running.is_empty():
                return
            yield from (future.result() for future in running.next_batch())

    with client:
        yield run
