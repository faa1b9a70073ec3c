"""Whether a recording holds flange poses, or a light at known positions."""

import numpy as np

from psom.errors import InputError
from psom.rig.calibration import Calibration, Investment
from psom.rig.model.rig_model import RigModel
from psom.rig.recording import Recording
from psom.rig.thresholds import STILL_DEG


def needs_orientation(recording: Recording) -> bool:
    """Whether it is more than a light at known positions."""
    return bool(recording.target_poses) or has_a_board(recording) or turns(recording)


def turns(recording: Recording) -> bool:
    """Whether the tool's orientation changes from row to row."""
    if recording.orientation is None:
        return False
    xyzw = recording.orientation[np.isfinite(recording.orientation).all(axis=1)]
    xyzw = xyzw / np.linalg.norm(xyzw, axis=1, keepdims=True)
    return bool(len(xyzw) and np.abs(xyzw @ xyzw[0]).min() < np.cos(np.radians(STILL_DEG) / 2))


def has_a_board(recording: Recording) -> bool:
    if recording.point_mm is None:
        return False
    points_mm = np.nan_to_num(recording.point_mm)
    return bool((points_mm != points_mm[:1]).any())


def refuse_unoriented(recording: Recording) -> None:
    if recording.orientation is None:
        raise InputError(
            f"{recording.source} has no orientation. A board, a wrist camera and a pose sensor "
            "each need the flange's whole pose: add the columns qx, qy, qz and qw."
        )


def as_a_light(recording: Recording) -> Recording:
    """With the positions alone, which are taken to be the light's own."""
    if recording.orientation is None and recording.point_mm is None:
        return recording
    log = recording.robot_log and recording.robot_log.replace(orientation=None)
    return recording.replace(orientation=None, angles_deg=None, point_mm=None, robot_log=log)


def with_points_of(model: RigModel, rows: Recording) -> Recording:
    """Rows that have points if the model's target has several, and else none."""
    if not model.has_points:
        return rows if rows.point_mm is None else rows.replace(point_mm=None)
    if rows.point_mm is None:
        raise InputError(
            f"{rows.source} lacks the board's points: "
            "add the columns point_x_mm, point_y_mm and point_z_mm."
        )
    return rows


def refuse_other_orientations(model: Calibration | Investment, rows: Recording) -> None:
    """A model of a light at known positions holds only at the orientation of its recording."""
    origin = model.investment or model if isinstance(model, Calibration) else model
    fitted = None if origin.recording is None else origin.recording.orientation
    if rows.orientation is not None and fitted is not None:
        both = np.vstack([fitted[np.isfinite(fitted).all(axis=1)][:1], rows.orientation])
        rows = Recording(np.zeros((len(both), 3)), {}, source=rows.source, orientation=both)
    if turns(rows) or has_a_board(rows):
        raise InputError(
            f"{rows.source} has a board or turns the tool, but the model was fitted to a light at "
            "one orientation, and does not know where it sits on the tool. Keep that orientation, "
            "or fit flange poses. If the positions are the light's own, drop the orientation: "
            "--column 'qx=' and so on."
        )
