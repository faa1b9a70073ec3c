"""Cameras learned from a board on the tool. It is given recordings and pixels, and nothing else."""

from collections.abc import Mapping

from psom.arrays import Floats
from psom.rig.calibration import Calibration
from psom.rig.fitting.pipeline import fit
from psom.rig.recording import Recording
from psom.rig.tracking.tracker import Tracker
from psom.rig.updating.adapting import adapt
from psom.sim.story.learner import Learner


class BoardLearner(Learner):
    """`fit` once, `adapt` after looks, and a `Tracker` while the robot works.

    Attributes:
        untracked: the calibration of the last fit or look, which no tracker has changed.
        middle_mm: where it has learned that the board's middle sits on the flange.
    """

    COUNTED = "looks"

    calibration: Calibration

    def __init__(self, recording: Recording, points_mm: Floats, poses: int) -> None:
        model = fit(recording).model
        assert isinstance(model, Calibration) and model.hand_eye is not None
        self._fitted, self._points_mm, self._poses = model, points_mm, poses
        real_mm = model.hand_eye.target_scale(False) * points_mm.mean(axis=0)
        self.middle_mm = model.hand_eye.target2holder(False).apply(real_mm)
        self.tracker: Tracker | None = None
        self.forget()

    def counts(self) -> dict[str, int]:
        return dict.fromkeys(self.calibration.camera_names, self._looks)

    def forget(self) -> None:
        """Go back to the first fit."""
        self.calibration = self.untracked = self._before_looks = self._fitted
        self.tracker, self._looks = None, self._poses

    def look(self, rows: Recording, looks: int, afresh: bool) -> None:
        """Adapt to all the looks since a camera last moved. If it raises, nothing has changed."""
        before = self.calibration if afresh else self._before_looks
        self.calibration = self.untracked = adapt(before, rows, target_untouched=True)
        self._before_looks, self._looks = before, looks

    def take(self, restored: Calibration) -> None:
        """Go on with what one photograph of the arm has made of the calibration."""
        self.calibration = self.untracked = restored
        self._looks = 1

    def start_tracking(self) -> None:
        self.tracker = Tracker(self.calibration, target_untouched=True)

    def follow(self, time_s: float, flange: Floats, pixels: Mapping[str, Floats]) -> None:
        """Give the tracker one frame. The robot's poses between frames go to `tracker.robot`."""
        assert self.tracker is not None
        self.tracker.see(time_s, flange, pixels, self._points_mm)
        self.calibration = self.tracker.calibration
        self._looks += 1
