"""The rendered source of pixels: pose the arm, and search each camera's view for the light."""

from functools import lru_cache

import numpy as np
from joblib import Parallel, delayed

from psom.arrays import Floats, Integers
from psom.sim.imaging import Colours, Viewpoint
from psom.sim.observed import View
from psom.sim.scene import Scene
from psom.sim.search import DIMMED, EXPOSURE, LightSearch
from psom.sim.sections import RobotSettings

_DETECTIONS_WORTH_PROCESSES = 400  # Starting them takes a second; later calls reuse them.


def detect(
    robot: RobotSettings, views: list[View], processes: int | None = 1
) -> tuple[Floats, Integers]:
    """Pixels (views, N, 2) and Sighting codes (views, N). `processes=None` uses every core."""
    many = len(views) * len(views[0].joints_deg) >= _DETECTIONS_WORTH_PROCESSES
    jobs = (delayed(_detect_in_view)(robot, view) for view in views)
    found = np.array(Parallel(n_jobs=(processes or -1) if many else 1)(jobs))
    return found[..., 1:3], found[..., 0].astype(np.int64)


def frame(robot: RobotSettings, view: View, pose: int) -> Colours:
    """The whole image (rows, columns, 3) of one pose, as exposed for finding the light."""
    scene = _posed(robot, view, pose)
    return Viewpoint(scene.client, view.camera, EXPOSURE).image(view.image_px)


def _detect_in_view(robot: RobotSettings, view: View) -> Floats:
    search = LightSearch(_dark_scene(robot).client, view.camera, view.image_px)
    found = np.empty((len(view.joints_deg), 4))
    for pose in range(len(found)):
        _posed(robot, view, pose)
        found[pose] = search.find()
    return found


def _posed(robot: RobotSettings, view: View, pose: int) -> Scene:
    scene = _dark_scene(robot)
    scene.shift(view.miss_mm[pose])
    scene.pose(view.joints_deg[pose])
    return scene


@lru_cache(maxsize=1)
def _dark_scene(robot: RobotSettings) -> Scene:
    scene = Scene(robot.tool_mm, robot.light_radius_mm)
    scene.dim(DIMMED)
    return scene
