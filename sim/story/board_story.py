"""The story with a board: set a camera down anywhere and look once; then knock it during work."""

import math
from collections import deque
from dataclasses import astuple
from enum import Enum
from functools import lru_cache, partial

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.geometry.poses import Pose, exp
from psom.rig.geometry.resection import is_seen
from psom.rig.locating import locate
from psom.rig.locating.statuses import Located
from psom.rig.recording import Recording
from psom.sim.arm import Arm
from psom.sim.boards import BoardCell, BoardSetup
from psom.sim.kinematics import UnreachableError
from psom.sim.scene import eased
from psom.sim.simulation import Simulation
from psom.sim.story.board_learner import BoardLearner
from psom.sim.story.stage import BUMP_DEG, Script, Stage
from psom.sim.story.terms import TRACE_S, Action, Belief, Moment, Tableau, is_hit
from psom.sim.tripods import Setup, Tripod

FRAMES_PER_S = 3  # Of the tracker: slow enough for an audience to see it notice, and then repair.

_INVESTMENT_S, _CARRY_S, _EXPOSURE_S = 5.0, 1.2, 0.8
_WAY_S, _STAY_S = 1.2, 0.6  # At work: the way to a target, and the stay there.
_ROBOT_TICK_S = 0.04  # The robot reports its pose at least this often, however slow the window.
_DISTURBANCES = ("knocked", "moved", "set down")
_BEFORE_KNOCK_S = 1.5
_LEAST_MOVE = 0.5  # In its grid, so that a camera set down at random is seen to move.
_TURN_SHARES = (0.4, 0.8, 0.0)
_TRIES = 20


# A frame asks about the same few poses many times.
_true_flange2base = lru_cache(maxsize=8)(Arm.true_flange2base)


class BoardStep(Enum):
    INVEST = "Learn once"
    SET_DOWN = "Set it down"
    LOOK = "Look once"
    WORK = "Let it work"
    KNOCK = "Knock it"


class BoardStory(Stage):
    """Cameras that stand anywhere and watch a board on the tool, whose middle is sent to targets.

    Attributes:
        tracks: whether the robot runs a tracker while it works.
    """

    NAME, TIP, AIMED = "One look at a board", "board's middle", False

    learner: BoardLearner
    trace: deque[Moment]

    def __init__(self, simulation: Simulation) -> None:
        super().__init__(simulation)
        # Corners are needed in every frame, so they are projected and not searched for.
        cell = simulation.cell.with_projected_board()
        self.boards = boards = BoardCell(Simulation(cell, simulation.seed))
        self._mounts, self._poses = boards.home_setup(), boards.planned_poses()
        self.recording = boards.observe(self._mounts, self._poses, "investment")
        self.learner = BoardLearner(self.recording, boards.board.points_mm, len(self._poses))

        self.trace, self.tracks = deque(), True
        self._investing, self._working, self._alarmed = True, False, False
        self._looked: list[Pose] = []
        self._blind: list[str] = []  # The cameras that saw too little at the last pose.
        self._frames, self._placings, self._frame_s = 0, 0, -np.inf
        self._way = self._now_s, self._goal_deg
        self._rehearse()
        self.replay_investment()

    def steps(self, camera: str) -> list[Action]:
        return [
            Action(step.value, partial(self.go_to, step, camera), step == self.step)
            for step in BoardStep
        ]

    def actions(self, camera: str) -> dict[str, Action]:
        return {
            "t": Action("New target", self.random_target),
            "m": Action("Set down", lambda: self.set_down(camera)),
            "b": Action(
                f"Knock {self.simulation.cell.pick.knock_deg:g}°", lambda: self.bump(camera)
            ),
            "o": Action("Look", self.look, self.step == BoardStep.SET_DOWN),
            "i": Action("Replay step 1", self.replay_investment),
            "w": Action("Work", lambda: self.work(not self._working), self._working),
            "a": Action("Tracker", lambda: self.track(not self.tracks), self.tracks),
        }

    def caption(self) -> str:
        if self.is_investing:
            return (
                f"Once only: the cameras watch a board on the tool at {len(self._poses)} poses. "
                "That gives their lenses, and where the board sits."
            )
        if self._working:
            return self._caption_at_work()
        if self.observing_mm is not None and self._blind:
            return (
                f"The {self._blind[0]} camera saw too little of the board there, so it is turned."
            )
        if self.observing_mm is not None:
            return "The arm shows the board once, at the pose that the robot expects most from."
        if self.step == BoardStep.INVEST:
            return self._prompting(
                "The arm reaches for the target by the cameras' pixels alone.", "Now drag a tripod."
            )
        if self.step == BoardStep.SET_DOWN:
            return self._prompting(
                "The camera stands anywhere, and nobody has aimed it. The learned map (orange) no "
                "longer fits.",
                "Press O to look.",
            )
        if self.step != BoardStep.LOOK:
            return self._prompting("The robot rests, and so does the tracker.", "Press W to go on.")
        if self.doubts:
            return self._prompting("The robot has doubts.", "Press O for another look.")
        if len(self._looked) > 1:
            return f"The map now rests on {len(self._looked)} looks at the board."
        return "One look at the board places the camera, and the arm hits again."

    def _caption_at_work(self) -> str:
        if self.learner.tracker is None:
            return "The tracker is off, so a camera that moves stays wrong. Press A to turn it on."
        last = self.learner.tracker.last
        if last.moved:
            names = " and the ".join(last.moved)
            return f"The tracker finds that the {names} camera has moved, and places it again."
        if last.status != "ok":
            return "The latest images do not vouch for the cameras. The tracker waits for more."
        if not is_hit(self.miss_mm, last.expected_mm):
            return "A camera has moved. The tracker has not noticed yet."
        if self.step == BoardStep.KNOCK and self.setup == self._known:
            return "Repaired during the work: no stop, no special pose, and nobody told the robot."
        return self._prompting(
            "The robot works, and a tracker checks the cameras against the board.", "Knock one: B."
        )

    @property
    def is_investing(self) -> bool:
        return self._investing

    @property
    def is_working(self) -> bool:
        return self._working

    def belief(self, camera: str) -> Belief:
        return Belief("Being learned") if self.is_investing else super().belief(camera)

    def tableau(self) -> Tableau:
        return super().tableau()._replace(board2base=self._board2base(self.scene.joints_deg()))

    def go_to(self, step: BoardStep, camera: str) -> None:
        """Play a step from wherever the story is. If it moves a camera, it moves this one."""
        if step == BoardStep.INVEST:
            self.replay_investment()
            return
        self.skip_investment()
        if step in (BoardStep.SET_DOWN, BoardStep.LOOK):
            self.work(False)
        if step == BoardStep.SET_DOWN:
            self.set_down(camera)
        elif step == BoardStep.LOOK:
            self.look()
        elif step == BoardStep.WORK:
            self.work(True)
        else:
            self._script = self._knock_at_work(camera)

    def replay_investment(self) -> None:
        self.work(False)
        self.learner.forget()
        self.trace.clear()
        self.step, self.setup, self.refusal = BoardStep.INVEST, self.simulation.home_setup(), ""
        self._investing, self._looked, self._script = True, [], self._invest()
        self._known = self.setup  # As it was at the last fit, look or recovery.

    def skip_investment(self) -> None:
        if self.is_investing:
            self._script = None
            self._begin()

    def set_down(self, camera: str) -> None:
        """Carry a tripod to any place, height and twist, and turn it only roughly to the robot."""
        start = self.setup.tripods[camera]
        for _ in range(_TRIES):
            self._placings += 1
            end = self.boards.tripods_anywhere(self._placings).tripods[camera]
            if np.linalg.norm(np.subtract(end.place, start.place)) > _LEAST_MOVE:
                break
        self._script = self._carry(camera, start, end)

    def bump(self, camera: str) -> None:
        size = self.simulation.cell.pick.knock_deg, self.simulation.cell.pick.knock_mm
        self._disturb(self.simulation.knocked(self.setup, camera, *size, self._random), "knocked")

    def look(self) -> None:
        self.work(False)
        self.step, self.refusal, self._script = BoardStep.LOOK, "", self._look()

    def work(self, on: bool) -> None:
        """Start or stop going from target to target."""
        if on:
            self.step = BoardStep.WORK
        if on != self._working:
            self._working, self._looked = on, []
            self.track(self.tracks)
            self._way = self._now_s, self.scene.joints_deg()
            self._reach("")

    def track(self, on: bool) -> None:
        self.tracks, self.learner.tracker, self._alarmed = on, None, False
        if on and self._working:
            self.learner.start_tracking()

    def advance(self, seconds: float) -> None:
        ticks = max(1, math.ceil(seconds / _ROBOT_TICK_S)) if self._working else 1
        for _ in range(ticks):
            super().advance(seconds / ticks)
            if self._working:
                self._go_on_working()
                self._watch()
        if not self.is_investing:
            self._note_moment()

    def _rehearse(self) -> None:
        """Load the tracker's compiled code now, so that the story does not stall at the knock."""
        knocked = self.setup.bumped(self.simulation.camera_names[0], BUMP_DEG)
        self.setup, self._goal_deg = knocked, self.boards.joints_deg(self._poses[:1])[0]
        self.scene.pose(self._goal_deg)
        self.learner.start_tracking()
        for frame in range(FRAMES_PER_S):
            self.learner.follow(frame / FRAMES_PER_S, self._flange(), self._corners_px())

    def _invest(self) -> Script:
        """A time lapse of how the recording was made."""
        joints_deg = self.boards.joints_deg(self._poses)
        for share in self._during(_INVESTMENT_S):
            frame = max(1, int(share * len(joints_deg)))
            self.recorded_px = _corners_of(self.recording, frame)
            self._goal_deg = joints_deg[frame - 1]
            self.scene.pose(self._goal_deg)
            yield
        self._begin()

    def _begin(self) -> None:
        self._investing, self.recorded_px, self.observing_mm = False, {}, None
        self._reach("learned")

    def _carry(self, camera: str, start: Tripod, end: Tripod) -> Script:
        first, last = (np.hstack(astuple(tripod)) for tripod in (start, end))
        for share in self._during(_CARRY_S):
            outward, sideways, *rest = (first + (last - first) * eased(share)).tolist()
            tripods = {**self.setup.tripods, camera: Tripod((outward, sideways), *rest)}
            self._disturb(Setup(self.setup.label, tripods), "set down")
            yield

    def _disturb(self, setup: Setup, event: str) -> None:
        self._looked = []
        self.step = BoardStep.KNOCK if self._working else BoardStep.SET_DOWN
        super()._disturb(setup, event)

    def _knock_at_work(self, camera: str) -> Script:
        if not self._working:
            self.work(True)
            yield from self._pause(_BEFORE_KNOCK_S)
        self.bump(camera)

    def _look(self) -> Script:
        """The advice cannot know where a camera went. If that sees too little, the board turns."""
        needed = [n for n, now in self.setup.tripods.items() if now != self._known.tripods[n]]
        poses, choices, self._blind = list(self._looked), [self._advised_pose()], []
        while choices:
            pose = choices.pop(0)
            joints_deg = self.boards.joints_deg(pose[None])[0]
            yield from self._show(self._tip_mm(joints_deg), joints_deg)
            rows = self._observe([*poses, pose])
            self.recorded_px = _corners_of(rows, len(poses) + 1)
            enough = len(self.boards.points_mm) / 2
            blind = [n for n in needed if is_seen(self.recorded_px[n]).sum() < enough]
            yield from self._pause(_EXPOSURE_S)
            poses += [pose] if not blind or blind != needed else []
            if blind != self._blind or not blind:
                choices = self._poses_facing(blind[0]) if blind else []
            self.recorded_px, self._blind, needed = {}, blind, blind
        self.observing_mm = None
        try:
            if self._blind:
                raise InputError(f"the {self._blind[0]} camera sees too little of the board.")
            self.learner.look(self._observe(poses), len(poses), afresh=not self._looked)
        except InputError as error:
            self._reach("unseen")
            self.step, self.refusal = BoardStep.SET_DOWN, f"Nothing learned: {error}"
        else:
            self._looked, self._known = poses, self.setup
            self._reach("looked")

    def _observe(self, poses: list[Pose]) -> Recording:
        purpose = f"story {self._placings}"
        return self.boards.observe(self._truth(), Pose.stack(poses), purpose, faults=False)

    def _advised_pose(self) -> Pose:
        """Or, if the arm cannot take it, the first pose of the recording."""
        if (advice := self.learner.calibration.next_pose) is not None:
            pose = Pose.from_quaternion(advice[3:], advice[:3])
            if self.boards.can_take(pose[None])[0]:
                return pose
        return self._poses[0]

    def _poses_facing(self, camera: str) -> list[Pose]:
        """The board in the middle, turned part of the way to where the robot last knew a camera."""
        middle_mm = self.simulation.from_unit([0, 0, 0])
        x_mm, y_mm, _ = self.learner.calibration.cameras[camera].centre_mm - middle_mm
        upright = Pose.shift(-middle_mm) @ self.boards.pose_at(middle_mm)
        turns = np.outer(_TURN_SHARES, (0, 0, math.atan2(y_mm, x_mm)))
        poses = [Pose(exp(turn), middle_mm) @ upright for turn in turns]
        return [pose for pose in poses if self.boards.can_take(pose[None])[0]]

    def _go_on_working(self) -> None:
        if self._now_s - self._way[0] > _WAY_S + _STAY_S:
            self._way = self._now_s, self.scene.joints_deg()
            event = self._event
            self.random_target()
            self._event = event
        start_s, start_deg = self._way
        share = eased(min((self._now_s - start_s) / _WAY_S, 1))
        self._goal_deg = start_deg + share * (self._aim_deg - start_deg)

    def _corners_px(self) -> dict[str, Floats]:
        joints_deg, self._frames = self.scene.joints_deg(), self._frames + 1
        exact = self.boards.project(self._truth(), joints_deg[None])
        pixels = self.boards.with_noise(exact, self.setup.label, f"work {self._frames}")
        return {name: seen[0] for name, seen in pixels.items()}

    def _flange(self) -> Floats:
        """Its position and quaternion, as the controller reports them."""
        flange2base = self.simulation.arm.flange2base(self.scene.joints_deg())
        return np.append(flange2base.translation_mm, flange2base.quaternion)

    def _watch(self) -> None:
        """The tracker gets each pose of the robot, and now and then a frame."""
        if self._event in _DISTURBANCES and self.is_ready and not self.held:
            self._report(self._event)
            self._event = ""
        if self.learner.tracker is None:
            return
        if self._now_s - self._frame_s < 1 / FRAMES_PER_S:
            self.learner.tracker.robot(self._now_s, self._flange())
            return
        self._frame_s = self._now_s
        self.learner.follow(self._now_s, self._flange(), self._corners_px())
        self._reach(self._event)
        status = self.learner.tracker.last.status
        if self._alarmed and status == "ok":
            self._known = self.setup
            self._report("recovered")
        self._alarmed = status == "moved" or (self._alarmed and status != "ok")

    def _note_moment(self) -> None:
        tracker, untracked_mm = self.learner.tracker, np.nan
        if tracker is not None:
            found = locate(self.learner.untracked, self._target.pixels(self.setup))
            if (joints_deg := self._joints_for(found)) is not None:
                untracked_mm = self._miss_at_mm(joints_deg)
        status = tracker.last.status if tracker else "idle" if self.tracks else "off"
        self.trace.append(
            Moment(self._now_s, self._miss_at_mm(self._aim_deg), untracked_mm, status)
        )
        while self.trace[0].time_s < self._now_s - TRACE_S:
            self.trace.popleft()

    def _joints_for(self, found: Located) -> Floats | None:
        """Hold the board upright, with its middle where the cameras put the target."""
        if not np.isfinite(found.position_mm).all():
            return None
        arm = self.simulation.arm
        flange_mm = found.position_mm - arm.home_rotation @ self.learner.middle_mm
        try:
            return self.boards.joints_deg(Pose(arm.home_rotation, flange_mm)[None])[0]
        except UnreachableError:
            return None

    def _tip_mm(self, joints_deg: Floats) -> Floats:
        return self._board2base(joints_deg).apply(self.boards.middle_mm)

    def _board2base(self, joints_deg: Floats) -> Pose:
        return _true_flange2base(self.simulation.arm, tuple(joints_deg)) @ self._mounts.board2flange

    def _truth(self) -> BoardSetup:
        return self.boards.home_setup(self.setup)


def _corners_of(rows: Recording, frame: int) -> dict[str, Floats]:
    return {name: seen[rows.frame == str(frame)] for name, seen in rows.pixels.items()}
