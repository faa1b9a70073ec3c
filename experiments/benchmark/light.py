"""Finding the light: the search against rendering whole frames, and how well it measures."""

from collections.abc import Iterator

import numpy as np

from psom.experiments.benchmark.timing import Measurement, best_seconds
from psom.rig.detection.light import find_light
from psom.sim import rendered
from psom.sim.imaging import Viewpoint
from psom.sim.scene import Scene
from psom.sim.search import EXPOSURE
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

_SETUPS, _POINTS = 5, 100


def measure() -> Iterator[Measurement]:
    simulation = Simulation(load_cell().with_overrides({"detection.noise_px": 0}))
    cell, setups = simulation.cell, simulation.random_setups(_SETUPS)
    points_mm = np.array([simulation.random_points(setup, _POINTS) for setup in setups])
    views = simulation.views(setups, points_mm)
    scene = Scene(cell.robot)

    def whole_frames() -> None:
        """The renderer's time alone, without the search of the frame that would follow."""
        for view in views:
            scene.pose(view.joints_deg[0])
            pinhole = view.camera.lens.matrix[:2]
            Viewpoint(scene.client, view.camera, EXPOSURE).shoot(pinhole, *view.image_px)

    frames_s, search_s = best_seconds(whole_frames, lambda: rendered.detect(cell, views), rounds=2)
    frame_ms, search_ms = 1e3 * frames_s / len(views), 1e3 * search_s / len(views) / _POINTS
    yield Measurement(
        "finding the light against rendering a whole frame",
        frame_ms / search_ms,
        "x",
        f"{search_ms:.2f} ms against {frame_ms:.0f} ms",
        at_least=10,
    )

    seen = simulation.observe(setups, points_mm)
    gaps = [seen.recording.pixels[name] - true for name, true in seen.true_pixels.items()]
    gaps_px = np.hypot(*np.vstack(gaps).T)
    yield Measurement(
        "rendered against analytic pixels, mean",
        float(gaps_px.mean()),
        "px",
        f"{len(gaps_px):,} detections, the worst {gaps_px.max():.2f} px",
        at_most=0.2,
    )

    frame = rendered.frame(cell, views[0], 0)
    (image_s,) = best_seconds(lambda: find_light(frame))
    yield Measurement("find_light in a whole colour image", 1e3 * image_s, "ms", "1024 x 768")
