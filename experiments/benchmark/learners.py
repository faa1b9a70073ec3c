"""The time to learn from nine set-ups and to adapt to a tenth, with every check included."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from psom.experiments.benchmark.timing import Measurement, best_seconds
from psom.experiments.trials import baselines
from psom.rig.fitting.pipeline import fit
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.resection import is_seen
from psom.rig.recording import Recording
from psom.rig.tripods.investment import invest
from psom.rig.updating.adapting import adapt
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation
from psom.wording import counted

_LARGE = {"cameras.count": 8, "cameras.nodes": 4, "workspace.nodes": 5}


def measure() -> Iterator[Measurement]:
    cell = load_cell().with_overrides({"detection.source": "analytic"})
    simulation = Simulation(cell)
    recording, setup = simulation.investment().recording, simulation.random_setups(1)[0]
    for method in ("geometric", None):
        (seconds,) = best_seconds(partial(fit, recording, method), rounds=2)
        yield Measurement(f"fit, {method or 'best method'}, nine set-ups", seconds, "s", at_most=2)
    for count in (27, 2000, 100_000):
        at_mm = simulation.grid_mm if count == 27 else simulation.random_points(setup, count)
        rows = simulation.observe(setup, at_mm.reshape(-1, 3)).recording
        (seconds,) = best_seconds(partial(fit, rows), rounds=1)
        yield Measurement(f"fit, one set-up, {count:,} rows", seconds, "s")
        if count == 2000 and baselines.has_opencv():
            own_s, opencv_s = best_seconds(
                partial(fit, rows), partial(_calibrate_cameras, rows), rounds=2
            )
            detail = f"{own_s:.2f} s against {opencv_s:.2f} s"
            yield Measurement(
                f"fit, {count:,} rows, over calibrateCamera", opencv_s / own_s, "x", detail, 0.5
            )
    large = Simulation(cell.with_overrides(_LARGE)).investment().recording
    (seconds,) = best_seconds(partial(invest, large, "geometric"), rounds=1)
    yield Measurement("invest, geometric, eight cameras", seconds, "s", f"{len(large):,} rows")

    for method, limit_ms in (("geometric", 10.0), ("meta", None)):
        learn = partial(invest, recording, method, held_out=False)
        yield Measurement(f"invest, {method}, unscored", 1e3 * best_seconds(learn)[0], "ms")
        model = learn()
        for points_mm in (*(model.points_mm[:count] for count in (1, 2, 4)), simulation.grid_mm):
            rows = simulation.observe(setup, points_mm.reshape(-1, 3)).recording
            with_peer = len(rows) >= baselines.PNP_POINTS and baselines.has_opencv()
            peers = [partial(baselines.pnp, simulation, rows)] if with_peer else []
            own_s, *peer_s = best_seconds(partial(adapt, model, rows), *peers)
            detail = "".join(f"OpenCV PnP, with no checks: {1e3 * s:.2f} ms" for s in peer_s)
            what = f"adapt, {method}, {counted(len(rows), 'observation')}"
            yield Measurement(what, 1e3 * own_s, "ms", detail, at_most=limit_ms)


def _calibrate_cameras(rows: Recording) -> None:
    """Points that fill a volume need a first guess of the lens, which it gets for free."""
    import cv2

    for pixels in rows.pixels.values():
        seen = is_seen(pixels)
        width, height = (2 * np.median(pixels[seen], axis=0)).astype(int).tolist()
        guess = Lens(width, width, width / 2, height / 2).matrix
        points, read = ([np.asarray(each[seen], np.float32)] for each in (rows.position_mm, pixels))
        cv2.calibrateCamera(
            points, read, (width, height), guess, None, flags=cv2.CALIB_USE_INTRINSIC_GUESS
        )
