"""From a recording as it came to a model, with what the user should know about both."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.core.arguments import real_array
from psom.errors import InputError, unknown_name
from psom.files import PathLike
from psom.rig.bundle.camera_motion import Drift
from psom.rig.calibration import HAND_EYE, Calibration, Investment
from psom.rig.diagnosis import scatter
from psom.rig.diagnosis.blanks import refuse_past_limits
from psom.rig.diagnosis.labelling import about_mirrors
from psom.rig.diagnosis.ledger import SetAside
from psom.rig.diagnosis.motion import with_drift_to_come
from psom.rig.diagnosis.mounts import about_the_targets
from psom.rig.diagnosis.orientations import needs_orientation
from psom.rig.diagnosis.residuals import Residuals, WorstRow
from psom.rig.findings import Code, Finding
from psom.rig.fitting import light
from psom.rig.fitting.screening import Options, Screened, screened
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.workspace import radius, span_of
from psom.rig.io.lens_files import read_lens
from psom.rig.model.expected_error import floor_mm
from psom.rig.model.frames import time_order
from psom.rig.model.next_look import best_look
from psom.rig.recording import Recording, as_recording
from psom.rig.thresholds import FEW_POSITIONS, WORTH_MORE_POSES
from psom.rig.tripods import investment

if TYPE_CHECKING:
    from psom.rig.arm.inputs import Images
    from psom.rig.arm.placing import Sighted

METHODS = (*light.METHODS, *investment.METHODS, HAND_EYE)
_THICK = 0.1  # of the positions' length, from which they fill a volume
_OWN_PLACE = Finding(
    Code.ASSUMED,
    "The positions are taken to be the light's own. If they are the flange's and the tool turns, "
    "record its orientation too.",
)
_UNTURNED_LIGHT = Finding(
    Code.ASSUMED,
    "The tool does not turn, so the positions are taken to be the light's own. If they are the "
    "flange's, add the light's offset to them, or the cameras will be placed off by that much.",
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
        arm_views: per camera, the photographs of the arm that were used, with its outline in them.
    """

    model: Calibration | Investment
    scores: Mapping[str, float]
    recording: Recording = field(repr=False)
    set_aside: tuple[SetAside, ...] = field(repr=False)
    residuals: Residuals = field(repr=False)
    floor_mm: float | None
    notes: tuple[Finding, ...]
    doubts: tuple[Finding, ...]
    drifts: Mapping[str, Drift]
    arm_views: Mapping[str, "Sighted"] = field(default_factory=dict, repr=False)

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
        at_rest = self.model.with_unsettled({})
        expected_mm = np.fmax(at_rest.expected_mm, at_rest.expected_joints_mm)
        return bool(self.floor_mm < (1 - WORTH_MORE_POSES) * expected_mm)


def fit(
    recording: Recording,
    method: str | None = None,
    *,
    wrist: str | Collection[str] = (),
    lenses: Mapping[str, Lens | PathLike] | None = None,
    target_mm: ArrayLike | None = None,
    images: "Images | None" = None,
    robot: PathLike | None = None,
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
        images: by fixed camera, its photographs of the arm: a folder, a video, or an array for each
            frame. If the recording has no pixels, they are the only target and need `lenses`.
        robot: the arm's URDF file. The model keeps it, for later photographs and for `export`.

    Raises:
        InputError: with the cause, if the recording cannot work.
    """
    if method is not None and method not in METHODS:
        raise unknown_name("method", method, METHODS)
    recording = as_recording(recording)
    wrist = [wrist] if isinstance(wrist, str) else list(wrist)
    given = {
        n: lens if isinstance(lens, Lens) else read_lens(lens, n)
        for n, lens in (lenses or {}).items()
    }
    if images or robot is not None:
        return _with_an_arm(
            recording, method, Options(wrist, given), target_mm, images or {}, robot
        )
    refuse_past_limits(recording)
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
    if flange or (not method and _is_a_lone_camera_over_a_volume(recording)):
        method = HAND_EYE
    rows = screened(recording, Options(wrist, given, measured_mm, strict=method != HAND_EYE))
    _refuse_unsuited(recording.source, method, len(rows.fits))
    notes, doubts = about_mirrors(rows.mirrored, rows.recording.cameras)
    notes = [*rows.notes, *notes]
    if not flange:
        notes.append(_OWN_PLACE if recording.orientation is None else _UNTURNED_LIGHT)
    model: Calibration | Investment
    if len(rows.fits) > 1:
        model = investment.invest(rows.recording, method)
        model = replace(model, doubts=(*rows.doubts, *model.doubts))
        residuals, scores, floor = rows.residuals, model.scores, None
    else:
        calibrated = _of_flange_poses(rows) if flange else light.calibrate(rows, method)
        model, more = _judged(rows, calibrated, measured_mm)
        _, residuals, scores, floor = calibrated
        notes += [*more, *scatter.contradicted_lenses(rows.fits[0][1], given)]
        notes += scatter.vague_lenses(rows.fits[0][1]) if flange else ()
    if given and model.method not in (light.REGULARISED, HAND_EYE):
        text = f"The method {model.method!r} takes no given lens, so none was used."
        notes.append(Finding(Code.LEFT_OUT, text))
    told = tuple(notes), (*doubts, *model.doubts)
    return Fit(model, scores, rows.recording, rows.set_aside, residuals, floor, *told, rows.drifts)


def _with_an_arm(
    recording: Recording,
    method: str | None,
    options: Options,
    target_mm: ArrayLike | None,
    images: "Images",
    robot: PathLike | None,
) -> Fit:
    from psom.rig.fitting import arm as by_the_arm  # A board's fit does not pay for these.
    from psom.rig.io.arm_files import read_arm

    if robot is None:
        raise InputError("--images are photographs of the arm, so they need its URDF: add --robot.")
    arm = read_arm(robot)
    if recording.cameras or not images:
        result = fit(
            recording, method, wrist=options.wrist, lenses=options.lenses, target_mm=target_mm
        )
        model, notes, sighted = by_the_arm.with_the_arm(result.model, recording, images, arm)
        doubts = tuple(dict.fromkeys([*result.doubts, *model.doubts]))
        notes = [*result.notes, *notes]
        return replace(result, model=model, notes=tuple(notes), doubts=doubts, arm_views=sighted)
    if options.wrist or target_mm is not None or method not in (None, HAND_EYE):
        raise InputError(
            f"{recording.source} has no pixels, so the arm is the target, and the cameras must be "
            "fixed. Leave out --wrist, --target-mm and --method."
        )
    model, residuals, floor, notes, drifts, sighted = by_the_arm.calibrate(
        recording, images, arm, options.lenses
    )
    scores = {HAND_EYE: residuals.mean_mm}
    return Fit(
        model,
        scores,
        residuals.rows,
        (),
        residuals,
        floor,
        (*notes,),
        model.doubts,
        drifts,
        sighted,
    )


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


def _is_a_lone_camera_over_a_volume(recording: Recording) -> bool:
    position_mm = recording.position_mm[np.isfinite(recording.position_mm).all(axis=1)]
    sizes = [seen.shape[1] for seen in recording.pixels.values()]
    if sizes != [2] or len(position_mm) < FEW_POSITIONS or len(set(recording.setup.tolist())) > 1:
        return False
    # A few mistyped heights do not make a plane a volume.
    along = span_of(position_mm).coordinates(position_mm)
    return along.shape[1] == 3 and radius(along[:, 2:]) > _THICK * radius(along[:, :1])


def _of_flange_poses(rows: Screened) -> light.Calibrated:
    ((_, model),) = rows.fits
    calibration = Calibration.of_flange_poses(model, recording=rows.recording)
    scores = {HAND_EYE: rows.residuals.mean_mm}
    return light.Calibrated(calibration, rows.residuals, scores, floor_mm(model, model.mounts[0]))


def _judged(
    rows: Screened, calibrated: light.Calibrated, target_mm: Floats | None
) -> tuple[Calibration, list[Finding]]:
    """The calibration of one adjustment with all its doubts, and notes on it."""
    ((fit, model),), calibration, floor = rows.fits, calibrated.model, calibrated.floor_mm
    notes, unknown = about_the_targets(rows.recording, model, fit.open_directions, target_mm, floor)
    # A wrist camera's points may all lie near its axis, so its distance counts too.
    sizes_mm = [np.ptp(model.region_mm(model.mounts[0]), axis=0)]
    sizes_mm += [model.values[model.sensors[n].names.pose].translation_mm for n in model.wrist]
    diagonal_mm = float(np.linalg.norm(sizes_mm, axis=1).max())
    loose = scatter.loose_arm(model, floor)
    too_large = [] if unknown else scatter.useless(calibration.expected_mm, diagonal_mm, loose)
    notes += [loose] if loose and not too_large else []
    doubts = *rows.doubts, *scatter.inverted_sensors(fit), *unknown, *too_large
    calibration = calibration.amended(doubts=doubts, lag_ms=rows.lag_ms)
    if calibration.hand_eye is not None:
        notes += _about_the_frames(rows)
        next_pose = partial(best_look, calibration.hand_eye, list(model.sensors))
        calibration = calibration.amended(next_pose=next_pose)
    return with_drift_to_come(calibration, rows.drifts, rows.knocks_mm), notes


def _about_the_frames(rows: Screened) -> list[Finding]:
    ((fit, model),), notes = rows.fits, []
    shown = np.any([fit.every_frame.showing(name) for name in model.sensors], axis=0)
    if len(fit.fitted) < shown.sum():
        text = (
            f"Fitted {len(fit.fitted):,} of {shown.sum():,} frames, spread evenly; more would gain "
            "nothing."
        )
        notes.append(Finding(Code.LEFT_OUT, text))
    if fit.setups.any():
        last = rows.recording.setup[time_order(rows.recording)[-1]]
        text = f"The model has each camera where it last stood; the last set-up is {str(last)!r}."
        notes.append(Finding(Code.ASSUMED, text))
    if rows.recording.joints_deg is not None and model.robot.chain is None:
        text = (
            "The joints are not used: no chain of revolute joints gives these poses, or the poses "
            "are too few to tell."
        )
        notes.append(Finding(Code.JOINTS, text))
    return notes


def _refuse_unsuited(source: str, method: str | None, setups: int) -> None:
    suited = (*light.METHODS, HAND_EYE) if setups == 1 else investment.METHODS
    if method is not None and method not in suited:
        has, needs = ("one set-up", "several") if setups == 1 else (f"{setups} set-ups", "one")
        raise InputError(
            f"{source} has {has}, and the method {method!r} needs {needs}. "
            f"Use {' or '.join(suited[:2])}."
        )
