"""A trial with a board: one investment, then cameras set down anywhere and restored by looks."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.experiments.trials.board_methods import ByTheArm, HandEye, Refit, Told
from psom.experiments.trials.methods import Method
from psom.experiments.trials.placed_cameras import only
from psom.experiments.trials.scoring import (
    TO_JOINTS,
    TO_PIXELS,
    TO_POSITION,
    Score,
    image_coordinates,
)
from psom.experiments.trials.skills import Skill
from psom.experiments.trials.testing_area import AS_TRAINED, TestArea
from psom.experiments.trials.trial import Trial
from psom.rig.calibration import Calibration
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.resection import is_seen
from psom.rig.recording import Recording
from psom.rig.updating.adapting import adapt
from psom.sim.boards import BoardCell, BoardSetup
from psom.sim.observed import Observed
from psom.sim.settings import Cell

if TYPE_CHECKING:
    from psom.sim.photo.photographer import Photo

_SPARE_POSES = 40


class BoardTrial(Trial):
    """Positions are scored on the light's test points, and pixels on the board's at new poses.

    Every method gets the same looks. Cameras that nobody aimed miss some test points, which count
    as dropped and are no `problem`.
    """

    def __init__(
        self, cell: Cell, seed: int = 0, processes: int | None = 1, area: TestArea = AS_TRAINED
    ) -> None:
        super().__init__(cell, seed, processes, area)
        self.boards = boards = BoardCell(self.simulation)
        numbers = range(1, cell.experiment.setups + 1)
        self.setups = [area.moved(self.simulation, boards.tripods_anywhere(n)) for n in numbers]
        self.truths = {each.label: boards.refitted(boards.home_setup(each)) for each in self.setups}
        self._looks: dict[str, list[Recording]] = {label: [] for label in self.truths}

    def observation_count(self, method: Method) -> int:
        """Of poses."""
        if method.family == "refit":
            return len(self._planned)
        if method.count is None and method.family in ("pnp", "one_observation_limit"):
            return self.cell.experiment.observations
        return super().observation_count(method)

    def observations(self, method: Method) -> list[Recording] | str:
        if method.family == "refit":
            return [
                self.boards.observe(each, self._planned, "scan") for each in self.truths.values()
            ]
        if not (count := self.observation_count(method)):
            return super().observations(method)
        for label, looks in self._looks.items():
            while len(looks) < count:
                looks.append(self._next_look(label, looks))
        return [Recording.join(looks[:count]) for looks in self._looks.values()]

    def points_mm(self, method: Method) -> Floats | str:
        return np.empty((0, 3))

    @cached_property
    def training(self) -> Recording:
        return self.boards.investment()

    @cached_property
    def board_tests(self) -> list[Recording]:
        """One point of the board at each of `experiment.points` new poses, in each set-up."""
        poses, tests = self.boards.random_poses(self.cell.experiment.points), []
        for setup in self.truths.values():
            rows = self.boards.observe(setup, poses)
            assert rows.frame is not None
            shuffled = self.simulation.stream("test points", setup.label).permutation(len(rows))
            tests.append(rows[shuffled[np.unique(rows.frame[shuffled], return_index=True)[1]]])
        return tests

    def _next_look(self, label: str, earlier: list[Recording]) -> Recording:
        advised = self._advised(earlier) if self.cell.board.looks == "advised" else []
        look = best_look(self.boards, self.truths[label], advised, f"look {len(earlier) + 1}")
        return look.replace(frame=len(earlier) + 1)

    def _advised(self, earlier: list[Recording]) -> list[Pose]:
        """What `hand_eye` advises after these looks, unless it has refused."""
        learner: object = self.learner(Method("hand_eye"))
        if not isinstance(learner, HandEye):
            return []
        try:
            model = learner.model
            if earlier:
                looks = only(Recording.join(earlier), model.camera_names)
                model = adapt(model, looks, target_untouched=True)
        except InputError:
            return []
        return advised_pose(model)

    @cached_property
    def _planned(self) -> Pose:
        return self.boards.planned_poses()

    def score(self, skill: Skill | str, setup: int, direction: str) -> Score:
        refuse_direction(self.cell.board.rig, direction)
        if direction != TO_PIXELS:
            return super().score(skill, setup, direction)
        rows = self.board_tests[setup]
        truth = image_coordinates(rows.pixels, rows.cameras)
        detected = np.isfinite(truth.sum(axis=1))
        if isinstance(skill, str):
            return Score(truth, np.full_like(truth, np.nan), detected, refusal=skill)
        project: Any = skill.project
        pixels = project(rows.replace(pixels={}))
        miss = image_coordinates(pixels, rows.cameras) - truth
        return Score(truth, miss, detected, doubted=bool(getattr(skill, "doubts", ())))

    def _class_of(self, method: Method) -> Callable[[Recording], Any]:
        told = partial(Told, boards=self.boards, setups=self.truths)
        classes: dict[str, Callable[[Recording], Any]] = {
            "hand_eye": HandEye,
            "hand_eye_no_joints": partial(HandEye, joints=False),
            "arm": ByTheArm,
            "refit": Refit,
            "pnp": partial(told, robot=False),
            "one_observation_limit": partial(told, robot=True),
            "noise_floor": partial(told, robot=True, cameras=True),
        }
        return classes.get(method.family) or super()._class_of(method)

    def _photograph(self, label: str, camera: str, joints_deg: Floats) -> "Photo":
        setup = self.truths.get(label) or self.boards.home_setup()
        return self.boards.photograph(setup, camera, joints_deg)

    def _screened(self, rows: Recording) -> Recording:
        """`fit` screens flange poses itself."""
        return rows

    def _noted(self, observed: Observed) -> Recording:
        return observed.recording


def advised_pose(model: Calibration) -> list[Pose]:
    """The flange's pose for the next look, if the model advises one."""
    advice = model.next_pose
    return [] if advice is None else [Pose.from_quaternion(advice[3:], advice[:3])]


def best_look(boards: BoardCell, setup: BoardSetup, advised: list[Pose], purpose: str) -> Recording:
    """As a user would: if a camera sees under half of the board, another pose is tried."""

    def poses() -> Iterator[Pose]:
        yield from (pose for pose in advised if boards.can_take(pose[None])[0])
        spare = boards.random_poses(_SPARE_POSES, f"{setup.label}, {purpose}")
        yield from (spare[at] for at in range(len(spare)))

    tried = []
    for pose in poses():
        tried.append(boards.observe(setup, pose, purpose))
        if 2 * _fewest_seen(tried[-1]) >= len(boards.points_mm):
            break
    return max(tried, key=_fewest_seen)


def _fewest_seen(rows: Recording) -> int:
    return min(int(is_seen(pixels).sum()) for pixels in rows.pixels.values())


def refuse_direction(rig: str, direction: str) -> None:
    if (rig != "off" and direction == TO_JOINTS) or (rig == "wrist" and direction == TO_POSITION):
        raise InputError(f'board.rig = "{rig}" has no {direction}; set direction = "{TO_PIXELS}".')
