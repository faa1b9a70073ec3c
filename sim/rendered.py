"""The rendered source of pixels: pose the arm, and search each camera's view for the light."""

from functools import lru_cache

import numpy as np
from joblib import Parallel, delayed

from psom.arrays import Flags, Floats, Integers
from psom.rig.detection.sighting import Sighting
from psom.sim.imaging import Colours, Viewpoint
from psom.sim.observed import View
from psom.sim.scene import Scene
from psom.sim.search import DIMMED, EXPOSURE, LightSearch
from psom.sim.sections import ObstacleSettings, RobotSettings
from psom.sim.settings import Cell
from psom.sim.urdf import Urdf, load_urdf

_DETECTIONS_WORTH_PROCESSES = 400  # Starting them takes a second; later calls reuse them.


def detect(
    cell: Cell, views: list[View], processes: int | None = 1, walled_off: Flags | None = None
) -> tuple[Floats, Integers]:
    """Pixels (views, N, 2) and Sighting codes (views, N). `processes=None` uses every core.

    Ruling a light out takes fifty times as long as finding it, so where `walled_off` (views, N)
    says that an obstacle covers its centre, there is no search.
    """
    if walled_off is None:
        walled_off = np.zeros((len(views), len(views[0].joints_deg)), dtype=bool)
    many = len(views) * len(views[0].joints_deg) >= _DETECTIONS_WORTH_PROCESSES
    jobs = (delayed(_detect_in_view)(cell, *each) for each in zip(views, walled_off, strict=True))
    found = np.array(Parallel(n_jobs=(processes or -1) if many else 1)(jobs))
    return found[..., 1:3], found[..., 0].astype(np.int64)


def frame(cell: Cell, view: View, pose: int) -> Colours:
    """The whole image (rows, columns, 3) of one pose, as exposed for finding the light."""
    scene = _dark_scene(cell, detailed=True)
    _pose(scene, view, pose)
    return Viewpoint(scene.client, view.camera, EXPOSURE).image(view.image_px)


def _detect_in_view(cell: Cell, view: View, walled_off: Flags) -> Floats:
    scene = _dark_scene(cell)
    search = LightSearch(scene.client, view.camera, view.image_px)
    found = np.full((len(walled_off), 4), (Sighting.NO_LIGHT, np.nan, np.nan, np.nan))
    for pose in np.flatnonzero(~walled_off).tolist():
        _pose(scene, view, pose)
        found[pose] = search.find()
    return found


def _pose(scene: Scene, view: View, pose: int) -> None:
    scene.shift(view.miss_mm[pose])
    scene.pose(view.joints_deg[pose])


def _dark_scene(cell: Cell, detailed: bool = False) -> Scene:
    return _kept_scene(cell.robot, cell.obstacles, detailed, DIMMED, load_urdf(cell.robot))


def lit_scene(cell: Cell) -> Scene:
    """The cell in daylight. It is shared, so pose it before each use."""
    return _kept_scene(cell.robot, cell.obstacles, False, 1.0, load_urdf(cell.robot))


@lru_cache(maxsize=1)
def _kept_scene(
    robot: RobotSettings,
    obstacles: tuple[ObstacleSettings, ...],
    detailed: bool,
    brightness: float,
    _: Urdf,
) -> Scene:
    """The last argument makes a new scene once the arm's file has been edited."""
    scene = Scene(robot, obstacles, detailed=detailed)
    scene.dim(brightness)
    return scene
