"""The methods for boards, as Learners: psom's own, PnP, and the bounds that know the truth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from psom import rig
from psom.arrays import Floats
from psom.errors import InputError
from psom.experiments.trials.baselines import PNP_POINTS, solve_pnp, with_true_robot
from psom.experiments.trials.skills import Pixels, intersect
from psom.experiments.trials.user_method import ImagesOf
from psom.rig.calibration import Calibration
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import is_seen
from psom.rig.recording import Recording
from psom.sim.boards import BoardCell, BoardSetup
from psom.sim.sections import WRIST


@dataclass(frozen=True, eq=False)
class BoardSkill:
    """`project` takes rows, each with a flange pose and a point of the board."""

    locate: Callable[[Pixels], Floats]
    project: Callable[[Recording], Pixels]
    calibration: Calibration | None = None

    @classmethod
    def of(cls, model: Calibration) -> "BoardSkill":
        return cls(
            lambda pixels: rig.locate(model, pixels).position_mm,
            lambda rows: rig.project(model, rows).pixels,
            model,
        )

    @property
    def doubts(self) -> tuple[str, ...]:
        return self.calibration.doubts if self.calibration else ()


class HandEye:
    """`fit` once, then `adapt` from the looks. Without joints it learns no errors of the links."""

    def __init__(self, investment: Recording, joints: bool = True) -> None:
        self.model = _fitted(investment if joints else investment.replace(joints_deg=None))

    def adapt(self, observations: Recording) -> BoardSkill:
        return BoardSkill.of(rig.adapt(self.model, observations, target_untouched=True))


class ByTheArm:
    """The board's `fit` gives the lenses. Then `adapt` gets only photographs of the arm."""

    def __init__(self, investment: Recording) -> None:
        self.model = _fitted(investment)

    def adapt(self, observations: Recording, images_of: ImagesOf) -> BoardSkill:
        assert observations.frame is not None
        rows = observations[np.sort(np.unique(observations.frame, return_index=True)[1])]
        images = images_of(rows)
        colours = {n: [images(n, row).colours for row in range(len(rows))] for n in rows.cameras}
        poses = rows.replace(pixels={}, point=None, point_mm=None)
        return BoardSkill.of(rig.adapt(self.model, poses, images=colours, robot=images.urdf))


@dataclass(frozen=True, eq=False)
class Refit:
    """`fit` afresh, from all the planned poses."""

    investment: Recording

    def adapt(self, observations: Recording) -> BoardSkill:
        return BoardSkill.of(_fitted(observations))


@dataclass(frozen=True, eq=False)
class Told:
    """It is told the true lenses and mounts, and finds the set-up by the label of the rows.

    Unless it is told the cameras too, OpenCV's PnP places them.
    """

    investment: Recording
    boards: BoardCell
    setups: Mapping[str, BoardSetup]
    robot: bool
    cameras: bool = False

    def adapt(self, observations: Recording) -> BoardSkill:
        setup = self.setups[observations.setup[0]]
        for name in () if self.cameras else observations.cameras:
            seen = observations[is_seen(observations.pixels[name])]
            if len(seen) < PNP_POINTS:
                raise InputError(f"PnP needs {PNP_POINTS} points, and {name} saw {len(seen)}.")
            points_mm, lens = self._on_mount_mm(setup, name, seen), setup.cameras[name].lens
            setup = setup.with_camera(name, solve_pnp(lens, points_mm, seen.pixels[name][:, :2]))
        simulation = self.boards.simulation
        placed = setup.cameras if self.cameras else observations.cameras
        fixed = {name: setup.cameras[name] for name in self.boards.fixed if name in placed}
        return BoardSkill(
            with_true_robot(fixed, simulation).locate
            if self.robot
            else partial(intersect, fixed, depth_weight=simulation.cell.detection.depth_weight),
            lambda rows: {
                name: camera.project(self._on_mount_mm(setup, name, rows))
                for name, camera in setup.cameras.items()
            },
        )

    def _on_mount_mm(self, setup: BoardSetup, name: str, rows: Recording) -> Floats:
        """Each row's point, in the frame that this camera is fixed in."""
        assert rows.orientation is not None and rows.joints_deg is not None
        assert rows.point_mm is not None
        flange2base = Pose.from_quaternion(rows.orientation, rows.position_mm)
        if self.robot:
            flange2base = self.boards.arm.true_flange2base(rows.joints_deg)
        board2mount = flange2base @ setup.board2flange
        if name == WRIST:
            board2mount = flange2base.inverse() @ setup.board2base
        return board2mount.apply(self.boards.settings.scale * rows.point_mm)


def _fitted(rows: Recording) -> Calibration:
    model = rig.fit(rows, wrist=[name for name in rows.cameras if name == WRIST]).model
    return rig.as_calibration(model)
