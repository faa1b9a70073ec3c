"""Fitting a board's recording and adapting from one look. PSOM_DATA adds a measured recording."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from psom import rig
from psom.experiments.benchmark import rigs
from psom.experiments.benchmark.timing import Measurement, best_seconds, duration_text
from psom.experiments.studies import measured_baselines as baselines
from psom.experiments.studies.measured_poses import IMAGE_PX
from psom.rig.model.frames import Frames


def measure() -> Iterator[Measurement]:
    rows, look = rigs.board_rows()
    yield from _fit("the simulated board", rows, rigs.IMAGE_PX)
    yield from _adapt("the simulated board", rows, look)
    if "PSOM_DATA" not in os.environ:
        yield Measurement("measured data", 0, "sets", "skipped: set PSOM_DATA to their folder")
        return
    rows = rig.read_recording(Path(os.environ["PSOM_DATA"], "ur3e/ur3e.csv"))
    yield from _fit("ur3e", rows, IMAGE_PX["ur3e"])
    last = np.isin(np.arange(len(rows)), Frames.of(rows).rows[-1])
    yield from _adapt("ur3e", rows[~last], rows[last])


def _fit(what: str, rows: rig.Recording, image_px: tuple[int, int]) -> Iterator[Measurement]:
    frames = Frames.of(rows)

    def opencv() -> dict[str, baselines.Solution]:
        lenses = {n: baselines.calibrate_camera(frames, n, image_px) for n in rows.cameras}
        return {n: baselines.shah(frames, n, lens, on_wrist=False) for n, lens in lenses.items()}

    bundle = partial(baselines.bundle, frames, opencv(), on_wrist=False, free_lenses=True)
    own_s, bundle_s, opencv_s = best_seconds(partial(rig.fit, rows), bundle, opencv, rounds=2)
    for peer, peer_s, at_least in (
        ("a SciPy bundle given its start", bundle_s, 2),
        ("calibrateCamera and hand-eye", opencv_s, 1),
    ):
        detail = f"{own_s:.2f} s against {peer_s:.2f} s; {len(rows):,} rows"
        yield Measurement(f"fit, {what}, over {peer}", peer_s / own_s, "x", detail, at_least)


def _adapt(what: str, rows: rig.Recording, look: rig.Recording) -> Iterator[Measurement]:
    model, seen = rig.as_calibration(rig.fit(rows).model), Frames.of(look)

    def pnp() -> None:
        for name, camera in model.cameras.items():
            baselines.target_poses(seen, name, camera.lens)

    adapt = partial(rig.adapt, model, look, target_untouched=True)
    *own_s, pnp_s = best_seconds(adapt, partial(rig.check, model, look, 3), pnp)
    yield Measurement(f"adapt, one look, {what}", 1e3 * own_s[0], "ms", at_most=10)
    for job, seconds in zip(("adapt", "check"), own_s, strict=True):
        detail = f"{duration_text(seconds)} against {duration_text(pnp_s)}, with no checks"
        yield Measurement(
            f"{job}, one look, {what}, over solvePnP", pnp_s / seconds, "x", detail, 0.25
        )
