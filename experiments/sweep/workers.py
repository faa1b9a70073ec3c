"""Where jobs run: on this machine's cores, or on a Dask cluster."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import islice
from typing import Any

from joblib import delayed

from psom.errors import InputError
from psom.experiments.report.terminal import Reporter
from psom.experiments.sweep.jobs import Job, Outcome, run_job
from psom.experiments.trials.processes import KILLED, in_processes

Results = Generator[tuple[str, Outcome], None, None]
# Takes jobs a few at a time, and gives each key and outcome as soon as it is ready.
Workers = Callable[[Iterable[Job]], Results]

_CONNECT_SECONDS = 10
_SECONDS_WITHOUT_WORKERS = 30
_QUEUED_A_THREAD = 3
_RESUME = "Finished layouts are kept: run the same command again to resume"


@contextmanager
def local_workers(processes: int | None) -> Iterator[Workers]:
    """`processes=None` uses every core."""

    def run(jobs: Iterable[Job]) -> Results:
        calls, advice = map(delayed(run_job), jobs), f"{_RESUME}, perhaps with fewer --jobs."
        with in_processes(calls, processes or -1, advice, return_as="generator_unordered") as done:
            # `yield from` would close joblib's generator itself, past the care of `in_processes`.
            for result in done:  # noqa: UP028
                yield result

    yield run


@contextmanager
def dask_workers(address: str, progress: Reporter) -> Iterator[Workers]:
    """The cluster whose scheduler is at `address`. It keeps running afterwards."""
    try:
        from distributed import Client, KilledWorker, wait
    except ImportError:
        raise InputError("--dask needs Dask. Install psom with its `dask` extra.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Start one there with "
            "`dask scheduler`, or leave out --dask to use this machine."
        ) from None

    def run(jobs: Iterable[Job]) -> Results:
        # Jobs are sent even while there is no worker: an adaptive cluster starts some only then.
        futures = (client.submit(run_job, job, pure=False) for job in jobs)
        running: set[Any] = set()
        staffed_at = time.monotonic()
        while True:
            threads = sum(client.nthreads().values())
            running.update(
                islice(futures, max(_QUEUED_A_THREAD * (threads or 1) - len(running), 0))
            )
            if not running:
                return
            if threads:
                staffed_at = time.monotonic()
            else:
                _wait_for_a_worker(address, time.monotonic() - staffed_at, progress)
            try:
                done, running = wait(running, timeout=1, return_when="FIRST_COMPLETED")
            except TimeoutError:
                continue
            yield from (future.result() for future in done)

    with client, client.as_current():
        try:
            yield run
        except KilledWorker:
            raise InputError(f"{KILLED} {_RESUME}.") from None
        except (CancelledError, ConnectionError) as error:
            raise InputError(f"Lost the Dask scheduler at {address}. {_RESUME}.") from error


def _wait_for_a_worker(address: str, waited_s: float, progress: Reporter) -> None:
    if waited_s > _SECONDS_WITHOUT_WORKERS:
        raise InputError(
            f"The Dask cluster at {address} has had no workers for {_SECONDS_WITHOUT_WORKERS} s. "
            f"Start some with `dask worker {address}`. {_RESUME}."
        )
    progress(
        "The Dask cluster has no workers; seconds waited", int(waited_s), _SECONDS_WITHOUT_WORKERS
    )
