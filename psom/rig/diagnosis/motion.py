"""What time showed of each camera: its lag, its creep, and a knock that cannot be ruled out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from psom.rig.bundle.adjustment import Adjustment
from psom.rig.bundle.camera_motion import Drift
from psom.rig.calibration import Calibration
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.diagnosis.misfits import RECORD_AGAIN
from psom.rig.findings import Code, Finding
from psom.rig.model.expected_error import AtPoints
from psom.rig.model.rig_model import RigModel
from psom.rig.model.timing import speed_mm_s
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import CHANCE_SIGMAS, HARMFUL_SIGMAS, KNOWN_LAG_S, ROW_S, SUSPECT
from psom.wording import length_text, listed, number_text


class Unsettled(NamedTuple):
    """What knocks that the fit does not follow add to the expected error, by camera; and doubts."""

    errors_mm: dict[str, float]
    doubts: list[Finding]


def report_lags(ledger: Ledger, fit: Adjustment) -> dict[str, float]:
    """Returns those that are known, in ms."""
    lags_ms, stamped = {}, ledger.original.time_s is not None
    for name, (lag_s, sd_s) in fit.lags_s().items():
        shift_mm, sd_mm = np.array([abs(lag_s), sd_s]) * speed_mm_s(fit.frames)
        noise_mm, shown = fit.noise_mm(name), shift_mm > CHANCE_SIGMAS * sd_mm
        if stamped and sd_s < KNOWN_LAG_S:
            lags_ms[name] = 1e3 * lag_s
            sd_ms = max(1e3 * sd_s, 0.1)  # the last digit that is printed
            text = f"Camera {name!r} lags the robot by {1e3 * lag_s:z.1f} ± {sd_ms:.1f} ms."
            ledger.note(Code.LAG, text, name)
        if stamped and sd_mm > HARMFUL_SIGMAS * noise_mm:
            text = (
                f"The robot was moving, and this motion cannot tell the lag of camera {name!r} "
                "from its place. Record motion that changes speed or turns back on itself."
            )
            ledger.doubts.append(Finding(Code.UNKNOWN_LAG, text))
        # Without stamps a lag may change from row to row, so any is a doubt.
        if not stamped and max(sd_mm, shift_mm * shown) > noise_mm / HARMFUL_SIGMAS:
            finding = (
                f"it lags by {number_text(lag_s / ROW_S, 2)} rows, which shifts the target by "
                f"{number_text(shift_mm, 2)} mm"
            )
            text = (
                f"The robot was moving, the rows have no times, and for camera {name!r} "
                f"{finding if shown else 'a lag cannot be ruled out'}. Add a time_s column, record "
                "motion that turns back on itself, or stop at each pose."
            )
            ledger.doubts.append(Finding(Code.UNKNOWN_LAG, text))
    return lags_ms


def report_drifts(ledger: Ledger, fit: Adjustment, drifts: Mapping[str, Drift]) -> None:
    for name, drift in drifts.items():
        if drift.mm > fit.noise_mm(name):
            at = "" if drift.knock is None else ledger.frame_names(fit.every_frame, drift.knock)
            text = (
                f"Camera {name!r} drifted by {drift.deg:.2f}° during the recording"
                f"{at and f', with a knock at {at}'}. That shifts its view by "
                f"{length_text(drift.mm)}. The model has it as it stood at the end."
            )
            ledger.note(Code.DRIFT, text, name)


def unfollowed_knocks(ledger: Ledger, fit: Adjustment, model: RigModel) -> Unsettled:
    """The model must describe each camera as it stands now, which only the latest frames show."""
    result = Unsettled({}, [])
    for name, knock in fit.knocks.items():
        if knock.unfollowed is None:
            continue
        first = knock.unfollowed[..., fit.terms[name].sensor.parts[0][1]]
        if knock.probability > SUSPECT and lengths_of(first).mean() > HARMFUL_SIGMAS * fit.noise(
            name
        ):
            where = ledger.frame_names(
                fit.every_frame, knock.fewer if knock.first is None else knock.onset
            )
            unit = "px" if name in ledger.original.pixels else "mm"
            text = (
                f"Camera {name!r} may have moved by {knock.size:.1f} {unit}, at {where}. "
                f"{RECORD_AGAIN}"
            )
            result.doubts.append(Finding(Code.MOVED_LATE, text, [name]))
        else:
            on_its_mount = model.names_on(model.sensors[name].on_wrist)
            misses = {n: np.zeros((*first.shape[:2], min(model.sizes[n], 3))) for n in on_its_mount}
            errors_mm = AtPoints(model, fit.frames, misses | {name: knock.unfollowed}).errors_mm()
            result.errors_mm[name] = knock.probability * float(np.nanmean(lengths_of(errors_mm)))
    return result


def with_drift_to_come(
    calibration: Calibration, drifts: Mapping[str, Drift], knocks_mm: Mapping[str, float]
) -> Calibration:
    """A camera that drifted will go on drifting. That is a doubt where it outweighs all else."""
    model, doubts = calibration.hand_eye, []
    for on_wrist in model.mounts if model else [False]:
        names = model.names_on(on_wrist) if model else calibration.camera_names
        own_mm = {name: drifts[name].error_mm for name in names if name in drifts}
        drift_mm = float(np.linalg.norm([*own_mm.values()]))
        rest_mm = calibration.accuracy(on_wrist).expected_mm
        if drift_mm > rest_mm:
            culprits = [name for name, mm in own_mm.items() if mm >= max(own_mm.values()) / 2]
            text = (
                f"Drift is the largest error. If {listed(map(repr, culprits))} should go on "
                f"drifting for as long as the recording took, that costs {length_text(drift_mm)}, "
                f"and all else only {length_text(rest_mm)}. Fix the mount and record again, or let "
                "`psom track` follow it. `psom adapt` measures the cameras anew, for the moment."
            )
            doubts.append(Finding(Code.DRIFT, text, culprits))
    errors_mm = {name: drift.error_mm for name, drift in drifts.items()}
    errors_mm |= {
        name: float(np.hypot(mm, errors_mm.get(name, 0))) for name, mm in knocks_mm.items()
    }
    unsettled = {name: mm for name, mm in errors_mm.items() if mm}
    return calibration.with_unsettled(unsettled, doubts=(*calibration.doubts, *doubts))
