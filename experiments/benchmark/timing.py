"""One measured figure, and how times are taken."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """A figure with its target, if it has one, and the raw numbers behind it in `detail`."""

    what: str
    value: float
    unit: str
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        too_high = self.at_most is not None and not self.value <= self.at_most
        return not (too_low or too_high)


def best_seconds(
    *jobs: Callable[[], object], rounds: int = 5, round_s: float = 0.02
) -> list[float]:
    """The best time per call of each job. Jobs take turns, so that noise meets them alike."""
    for job in jobs:
        job()
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            calls, elapsed, start = 0, 0.0, time.perf_counter()
            while elapsed < round_s:
                job()
                calls += 1
                elapsed = time.perf_counter() - start
            best[index] = min(best[index], elapsed / calls)
    return best


def speed_up(
    what: str,
    ours: Callable[[], object],
    peer: Callable[[], object],
    at_least: float | None,
    queries: tuple[int, int] = (1, 1),
) -> Measurement:
    """How many times faster we are per query, when the two jobs answer so many queries each."""
    ours_s, peer_s = (s / n for s, n in zip(best_seconds(ours, peer), queries, strict=True))
    detail = f"{duration_text(ours_s)} against {duration_text(peer_s)}"
    return Measurement(what, peer_s / ours_s, "x", detail, at_least)


def duration_text(seconds: float) -> str:
    scale, unit = (1e9, "ns") if seconds < 1e-6 else (1e6, "us") if seconds < 1e-3 else (1e3, "ms")
    return f"{seconds * scale:.3g} {unit}"


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Run the kernel on so many threads, or on as many as there are."""
    import numba

    before = numba.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    try:
        yield
    finally:
        numba.set_num_threads(before)
