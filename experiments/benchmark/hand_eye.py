"""The time to fit a real board recording and to adapt from one look. PSOM_DATA names the folder."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from psom import rig
from psom.experiments.benchmark.timing import Measurement, best_seconds, duration_text
from psom.experiments.studies import measured_baselines as baselines
from psom.experiments.studies.measured_poses import IMAGE_PX
from psom.rig.estimation.frames import Frames


def measure() -> Iterator[Measurement]:
    if "PSOM_DATA" not in os.environ:
        yield Measurement("measured data", 0, "sets", "skipped: set PSOM_DATA to their folder")
        return
    rows = rig.read_recording(Path(os.environ["PSOM_DATA"], "ur3e/ur3e.csv"))
    frames = Frames.of(rows)

    def opencv() -> dict[str, baselines.Solution]:
        lenses = {n: baselines.calibrate_camera(frames, n, IMAGE_PX["ur3e"]) for n in rows.cameras}
        return {n: baselines.shah(frames, n, lens, on_wrist=False) for n, lens in lenses.items()}

    bundle = partial(baselines.bundle, frames, opencv(), on_wrist=False, free_lenses=True)
    own_s, bundle_s, opencv_s = best_seconds(partial(rig.fit, rows), bundle, opencv, rounds=2)
    for peer, peer_s, at_least in (
        ("a SciPy bundle, its start not counted", bundle_s, 2),
        ("calibrateCamera and hand-eye", opencv_s, None),
    ):
        detail = f"{own_s:.2f} s against {peer_s:.2f} s"
        yield Measurement(f"fit of ur3e against {peer}", peer_s / own_s, "x", detail, at_least)

    last = np.isin(np.arange(len(rows)), frames.rows[-1])
    model, look = rig.fit(rows[~last]).model, rows[last]
    assert isinstance(model, rig.Calibration)
    seen = Frames.of(look)

    def pnp() -> None:
        for name, camera in model.cameras.items():
            baselines.target_poses(seen, name, camera.lens)

    own_s, pnp_s = best_seconds(partial(rig.adapt, model, look), pnp)
    detail = f"OpenCV PnP, with no checks: {duration_text(pnp_s)}"
    yield Measurement("adapt, one look, ur3e's four cameras", 1e3 * own_s, "ms", detail, at_most=10)
