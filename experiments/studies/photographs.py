"""The bare arm as the target in simulated photographs, to set beside `measured_arms`."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from psom import rig
from psom.arrays import Floats
from psom.errors import InputError
from psom.experiments.fitting.outlines import sheet_of
from psom.experiments.studies.measured_arms import Outcome
from psom.experiments.studies.output import published
from psom.experiments.trials.board_methods import HandEye
from psom.files import replacing
from psom.rig.calibration import Calibration
from psom.rig.detection.opencv import opencv
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.poses import Pose, exp, unit
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import WRONG
from psom.sim.boards import BoardCell
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

ARMS = {"Puma": None, "iiwa": "iiwa"}
SEEDS = range(100, 106)  # Each has its own room, poses and place for the camera.

_SETTING = {"cameras.count": 1, "cameras.k1": -0.15, "images.style": "photo"}
_IMAGES, _KNOCKS, _KNOCK_DEG, _KNOCK_MM = 5, 2, 2.0, 40.0
_SHEET = "outline.jpg"
_HEADER = ("arm", "case", "runs", "accepted", "median_px", "median_mm", "worst_px", "wrong")


def run(out: Path) -> str:
    opencv(needed_for="this study")
    cases: dict[tuple[str, str], list[Outcome]] = {}
    for arm, config in ARMS.items():
        for seed in SEEDS:
            for case, outcome in outcomes(config, seed, sheet=None if cases else out / _SHEET):
                cases.setdefault((arm, case), []).append(outcome)
    rows: list[Any] = [_HEADER]
    for key, own in cases.items():
        px, mm, wrong, _ = np.array(own).T
        errors = (f"{each:.2f}" for each in (np.nanmedian(px), np.nanmedian(mm), np.nanmax(px)))
        rows.append((*key, str(len(own)), str(np.isfinite(px).sum()), *errors, f"{wrong.sum():g}"))
    return published(rows, out / "photographs.csv")


def outcomes(
    config: str | None, seed: int, overrides: Mapping[str, Any] = {}, sheet: Path | None = None
) -> Iterator[tuple[str, Outcome]]:
    """A board's fit gives the lens, and is the model that a knock spoils. It saw no photograph.

    `sheet` gets the outline that was found from nothing, over three of the photographs.
    """
    settings = _SETTING | {"images.bare_arm": True, "images.room_seed": seed, **overrides}
    simulation = Simulation(load_cell(config).with_projected_board().with_overrides(settings), seed)
    boards, (name,) = BoardCell(simulation), simulation.camera_names
    setup = boards.home_setup(simulation.random_setups(1)[0])
    model = HandEye(boards.observe(setup, boards.planned_poses(), "investment")).model
    true, by_the_board = setup.cameras[name], model.cameras[name]
    poses = boards.robot_log(boards.random_poses(_IMAGES + _KNOCKS, "photographs"))
    points_mm = simulation.random_points(simulation.home_setup())

    def judged(make: Callable[..., Any], rows: rig.Recording, knock: Pose) -> Outcome:
        assert rows.joints_deg is not None
        now = setup.with_camera(name, Camera.at(true.lens, knock @ true.pose))
        images = {name: [boards.photograph(now, name, at).colours for at in rows.joints_deg]}
        try:
            found = make(rows, images=images, robot=simulation.arm.urdf.path)
        except InputError:
            return Outcome()
        if sheet and isinstance(found, rig.Fit):
            with replacing(sheet) as scratch:
                sheet_of(found.arm_views[name], [0, 1, 2]).save(scratch, "JPEG", quality=88)
        found = rig.as_calibration(found.model if isinstance(found, rig.Fit) else found)
        return _scored(found, now.cameras[name], knock @ by_the_board.pose, points_mm)

    from_nothing = partial(rig.fit, lenses={name: by_the_board.lens})
    unmoved, random = Pose.shift(np.zeros(3)), simulation.stream("knock")
    yield f"from nothing, {_IMAGES} images", judged(from_nothing, poses[:_IMAGES], unmoved)
    for row in range(_IMAGES, len(poses)):
        axis, direction = unit(random.normal(size=(2, 3)))
        knock = Pose(exp(np.radians(_KNOCK_DEG) * axis), _KNOCK_MM * direction)
        yield "one image after a knock", judged(partial(rig.adapt, model), poses[[row]], knock)


def _scored(model: Calibration, true: Camera, base2cam: Pose, points_mm: Floats) -> Outcome:
    """Pixels count against the truth, and mm against the board's `base2cam`, with the same lens."""
    if model.doubts:
        return Outcome()
    (camera,) = model.cameras.values()
    px = lengths_of(camera.project(points_mm) - true.project(points_mm)).mean()
    mm = lengths_of(camera.pose.apply(points_mm) - base2cam.apply(points_mm)).mean()
    return Outcome(float(px), float(mm), bool(mm > WRONG * model.expected_mm))
