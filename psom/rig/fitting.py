"""From a recording as it came to a model, with what the user should know about both."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from psom.errors import InputError, unknown_name
from psom.rig import investment
from psom.rig.calibration import Calibration, Investment
from psom.rig.estimation.residuals import Residuals, WorstRow
from psom.rig.learners import single
from psom.rig.recording import Recording
from psom.rig.screening.ledger import SetAside
from psom.rig.screening.screen import Screened, screen

METHODS = (*single.METHODS, *investment.METHODS)

_WORTH_RECORDING = 0.1  # of the expected error


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, and how it came about.

    Attributes:
        model: a Calibration from one set-up, an Investment from several.
        scores: the mean held-out error in mm of each method that was tried.
        recording: the rows that were used, with outliers blank and joints unwrapped.
        set_aside: every row, detection or set of joints that was not used, in the file's order.
        residuals: of each row with pixels, as predicted by other rows of its set-up.
        floor_mm: for one set-up, the error that noise alone would leave to a perfect model.
        notes: what else the user should know about the recording.
        doubts: why the model must not be trusted.
    """

    model: Calibration | Investment
    scores: Mapping[str, float]
    recording: Recording
    set_aside: tuple[SetAside, ...]
    residuals: Residuals
    floor_mm: float | None
    notes: tuple[str, ...]
    doubts: tuple[str, ...]

    @property
    def method(self) -> str:
        return self.model.method

    @property
    def held_out_mm(self) -> float:
        """The mean error of `locate` on held-out rows of one set-up, or on held-out set-ups."""
        return self.scores.get(self.method, float("nan"))

    @property
    def worst_rows(self) -> tuple[WorstRow, ...]:
        return self.residuals.worst()

    @property
    def more_poses_help(self) -> bool | None:
        """For one set-up, whether more poses could take a tenth off the error, joints included."""
        if self.floor_mm is None or not isinstance(self.model, Calibration):
            return None
        expected_mm = np.fmax(self.model.expected_mm, self.model.expected_joints_mm)
        return bool(self.floor_mm < (1 - _WORTH_RECORDING) * expected_mm)


def fit(recording: Recording, method: str | None = None) -> Fit:
    """Screen a recording, then learn from it.

    Args:
        recording: one set-up or several, with rows in any order and in any robot frame.
        method: "regularised" or "direct" for one set-up, "geometric" or "meta" for several. By
            default, cross-validation chooses.

    Raises:
        InputError: with the cause, if the recording cannot work.
    """
    if method is not None and method not in METHODS:
        raise unknown_name("method", method, METHODS)
    screened = screen(recording)
    usable, residuals, floor_mm = screened.recording, screened.residuals, None
    setups = len(set(residuals.rows.setup.tolist()))
    _refuse_unsuited(recording.source, method, setups)
    model: Calibration | Investment
    if setups == 1:
        fitted = single.calibrate(usable, method, screened.move_risk_px)
        model = fitted.model.amended(doubts=(*screened.doubts, *fitted.model.doubts))
        residuals, floor_mm = fitted.residuals, fitted.floor_mm
        scores: Mapping[str, float] = fitted.scores
    else:
        model = investment.invest(usable, method)
        scores = model.scores
    notes, doubts = _about_mirrors(screened)
    return Fit(
        model,
        scores,
        usable,
        screened.set_aside,
        residuals,
        floor_mm,
        (*screened.notes, *notes),
        (*doubts, *model.doubts),
    )


def _refuse_unsuited(source: str, method: str | None, setups: int) -> None:
    suited = single.METHODS if setups == 1 else investment.METHODS
    if method is not None and method not in suited:
        has, needs = ("one set-up", "several") if setups == 1 else (f"{setups} set-ups", "one")
        raise InputError(
            f"{source} has {has}, and the method {method!r} needs {needs}. "
            f"Use {' or '.join(suited)}."
        )


def _about_mirrors(screened: Screened) -> tuple[list[str], list[str]]:
    """Notes and doubts. A left-handed robot frame mirrors every image, and does no harm."""
    if not screened.mirrored:
        return [], []
    if screened.mirrored == screened.recording.cameras:
        note = (
            "Every image is mirrored: u and v are swapped, v runs upwards, or the robot's frame "
            "is left-handed. The model holds as long as later pixels are given the same way."
        )
        return [note], []
    return [], [
        f"u and v of camera {camera!r} look swapped: its image is mirrored, and another camera's "
        "is not. The model holds only if later pixels are given the same way, as they are if the "
        "camera looks through a mirror."
        for camera in screened.mirrored
    ]
