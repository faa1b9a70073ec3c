"""From a recording as it came to a model, with what the user should know about both."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.core.arguments import real_array
from psom.errors import InputError, unknown_name
from psom.files import PathLike
from psom.rig import investment
from psom.rig.calibration import HAND_EYE, Calibration, Investment
from psom.rig.diagnosis.blanks import refuse_past_limits
from psom.rig.diagnosis.drift import with_drift_to_come
from psom.rig.diagnosis.ledger import SetAside
from psom.rig.diagnosis.screen import Screened, screen
from psom.rig.geometry.camera import Lens
from psom.rig.io.lens_files import read_lens
from psom.rig.learners import single
from psom.rig.learners.hand_eye_fit import Drift
from psom.rig.pose_fitting import (
    fit_poses,
    is_a_lone_camera_over_a_volume,
    needs_orientation,
)
from psom.rig.recording import Recording, as_recording
from psom.rig.solver.residuals import Residuals, WorstRow
from psom.rig.steadying import steadied

METHODS = (*single.METHODS, *investment.METHODS, HAND_EYE)

_WORTH_RECORDING = 0.1  # of the expected error
_OWN_PLACE = (
    "The positions are taken to be the light's own. If they are the flange's and the tool turns, "
    "record its orientation too."
)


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
        drifts: how far each camera moved during the recording, where that can be known.
    """

    model: Calibration | Investment
    scores: Mapping[str, float]
    recording: Recording
    set_aside: tuple[SetAside, ...]
    residuals: Residuals
    floor_mm: float | None
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    drifts: Mapping[str, Drift]

    @property
    def held_out_px(self) -> dict[str, float]:
        """Per camera, the mean distance of its pixels from where the other frames put them."""
        lengths = {
            n: np.linalg.norm(self.residuals.readings[n][:, :2], axis=1)
            for n in self.recording.pixels
        }
        return {
            n: float(np.nanmean(each)) for n, each in lengths.items() if np.isfinite(each).any()
        }

    @property
    def lag_ms(self) -> Mapping[str, float]:
        return self.model.lag_ms if isinstance(self.model, Calibration) else {}

    @property
    def drift_deg(self) -> dict[str, float]:
        return {name: drift.deg for name, drift in self.drifts.items()}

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
        at_rest = self.model.with_creeps({})
        expected_mm = np.fmax(at_rest.expected_mm, at_rest.expected_joints_mm)
        return bool(self.floor_mm < (1 - _WORTH_RECORDING) * expected_mm)


def fit(
    recording: Recording,
    method: str | None = None,
    *,
    wrist: str | Collection[str] = (),
    lenses: Mapping[str, Lens | PathLike] | None = None,
    target_mm: ArrayLike | None = None,
) -> Fit:
    """Screen a recording, then learn from it.

    Args:
        recording: flange poses with a target, or a light at known positions; of one set-up or
            several, in any robot frame.
        method: for a light, "regularised" or "direct" for one set-up, and "geometric" or "meta" for
            several. By default, cross-validation chooses. Flange poses have only "hand_eye".
        wrist: the cameras that ride on the flange and see a target in the room.
        lenses: by camera, a lens that was calibrated before, or its file. It is a prior whose width
            the data set.
        target_mm: where the target's origin was measured to be, with NaN for what was not: in the
            flange's frame for fixed cameras, and in the base frame for wrist cameras. It is used
            where the poses cannot tell, as on a SCARA or a gantry, and checked where they can.

    Raises:
        InputError: with the cause, if the recording cannot work.
    """
    if method is not None and method not in METHODS:
        raise unknown_name("method", method, METHODS)
    refuse_past_limits(as_recording(recording))
    wrist = [wrist] if isinstance(wrist, str) else list(wrist)
    given = {
        n: lens if isinstance(lens, Lens) else read_lens(lens, n)
        for n, lens in (lenses or {}).items()
    }
    for name in {*wrist, *given} - set(recording.cameras):
        raise unknown_name("camera", name, recording.cameras)
    for name in given.keys() & recording.target_poses.keys():
        raise InputError(f"{recording.source}: {name!r} reports poses, so it takes no lens.")
    flange = bool(wrist) or needs_orientation(recording)
    if flange and method not in (None, HAND_EYE):
        raise InputError(
            f"{recording.source} holds flange poses, and the method {method!r} needs a light at "
            "one orientation. Leave the method out."
        )
    measured_mm = None if target_mm is None else _measured(target_mm, recording, wrist, flange)
    if flange or method == HAND_EYE or (not method and is_a_lone_camera_over_a_volume(recording)):
        return _of_flange_poses(recording, wrist, given, measured_mm)
    return _of_a_light(recording, method, given)


def _measured(target_mm: ArrayLike, recording: Recording, wrist: list[str], flange: bool) -> Floats:
    measured_mm = real_array("--target-mm", target_mm).astype(np.float64)
    if measured_mm.shape != (3,) or np.isinf(measured_mm).any():
        raise InputError("--target-mm takes x, y and z in mm, with nan for what was not measured.")
    if not flange:
        raise InputError(
            f"{recording.source} holds a light at one orientation, so its positions are taken to "
            "be the light's own. Add the light's offset to them, and leave out --target-mm."
        )
    if wrist and len(set(wrist)) < len(recording.cameras):
        raise InputError(
            "--target-mm is for one target, but fixed and wrist cameras see two. Fit each kind of "
            "camera from a file of its own."
        )
    return measured_mm


def _of_flange_poses(
    recording: Recording, wrist: list[str], lenses: Mapping[str, Lens], target_mm: Floats | None
) -> Fit:
    fitted = fit_poses(recording, wrist, lenses, target_mm)
    model, rows, set_aside, residuals, floor_mm, motion, notes = fitted
    scores = {HAND_EYE: residuals.mean_mm}
    return Fit(
        model,
        scores,
        rows,
        tuple(set_aside),
        residuals,
        floor_mm,
        tuple(notes),
        model.doubts,
        motion.drifts,
    )


def _of_a_light(recording: Recording, method: str | None, lenses: Mapping[str, Lens]) -> Fit:
    recording, motion = steadied(recording)
    screened = screen(recording)
    usable, residuals, floor_mm = screened.recording, screened.residuals, None
    setups = len(set(residuals.rows.setup.tolist()))
    _refuse_unsuited(recording.source, method, setups)
    model: Calibration | Investment
    if setups == 1:
        fitted = single.calibrate(usable, method, screened.move_risk_px, lenses)
        model = fitted.model.amended(
            doubts=(*motion.doubts, *screened.doubts, *fitted.model.doubts), lag_ms=motion.lag_ms
        )
        model = with_drift_to_come(model, motion.drifts)
        residuals, floor_mm = fitted.residuals, fitted.floor_mm
        scores: Mapping[str, float] = fitted.scores
    else:
        model = investment.invest(usable, method)
        model, scores = replace(model, doubts=(*motion.doubts, *model.doubts)), model.scores
    notes, doubts = _about_mirrors(screened)
    if lenses and model.method != single.REGULARISED:
        notes.append(f"The method {model.method!r} takes no given lens, so none was used.")
    return Fit(
        model,
        scores,
        usable,
        screened.set_aside,
        residuals,
        floor_mm,
        (*screened.notes, *motion.notes, *notes, *[_OWN_PLACE] * (usable.orientation is None)),
        (*doubts, *model.doubts),
        motion.drifts,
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
