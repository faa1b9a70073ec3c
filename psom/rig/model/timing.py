"""Frames in time: the robot's path that they lie on, and whether a lag can be ruled out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.trajectory import LONGEST_STEP_S, Trajectory
from psom.rig.geometry.workspace import evenly, find_grid
from psom.rig.model.frames import Frames, flange_poses
from psom.rig.recording import Recording
from psom.rig.thresholds import ROW_S

_FEWEST_TO_SHOW_A_PATH = 20
_SMOOTH = 0.5  # of a step: by how much the next one differs, at most
_SHORT = 0.1  # of the positions' extent
_FORESEEN = 0.5  # of the variance of time that position explains


def timed_frames(
    recording: Recording, picked: Integers | None = None, unstamped: bool = True
) -> Frames:
    """With a trajectory if the robot was moving. With `unstamped`, a path gets missing times."""
    frames, log = Frames.of(recording, picked), recording.robot_log
    if log is not None and log.time_s is not None and frames.time_s is not None:
        path = Trajectory.through(log.time_s, flange_poses(log), log.joints_deg)
        return replace(frames, trajectory=path)
    time_s = frames.time_s
    if time_s is None and not unstamped:
        return frames
    if time_s is None or not np.isfinite(time_s).all():
        if not (unstamped and is_path(frames.flange2base.translation_mm)):
            return replace(frames, time_s=None)
        time_s = np.arange(len(frames), dtype=np.float64) * np.float64(ROW_S)
    stamps_s, firsts = np.unique(time_s, return_index=True)
    if len(stamps_s) < _FEWEST_TO_SHOW_A_PATH or np.median(np.diff(stamps_s)) > LONGEST_STEP_S:
        return frames
    path = Trajectory.through(stamps_s, frames.flange2base[firsts], None)
    return replace(frames, time_s=time_s, trajectory=path)


def is_path(position_mm: Floats) -> bool:
    """Whether rows in order look like samples of a motion, and not like stops."""
    steps_mm = np.diff(position_mm, axis=0)
    lengths_mm, extent_mm = np.linalg.norm(steps_mm, axis=1), np.ptp(position_mm, axis=0).max()
    moving = lengths_mm > 1e-3 * extent_mm
    if moving.sum() < _FEWEST_TO_SHOW_A_PATH or np.median(lengths_mm[moving]) > _SHORT * extent_mm:
        return False
    changes_mm = np.linalg.norm(np.diff(steps_mm, axis=0), axis=1)[moving[:-1]]
    if np.median(changes_mm / lengths_mm[:-1][moving[:-1]]) > _SMOOTH:
        return False
    return not find_grid(position_mm).regular


def time_is_apart_from_place(position_mm: Floats) -> bool:
    """Whether a drift would show. In one sweep of the workspace, it looks like a robot error."""
    rows = evenly(len(position_mm), 1000)
    grid = replace(find_grid(position_mm[rows]), regular=False)
    design = Monomials(grid, 0, 2 + (len(rows) > 80)).at(position_mm[rows])
    left = rows - design @ np.linalg.lstsq(design, rows)[0]
    return bool(
        np.sum(left**2) / max(len(rows) - design.shape[1], 1) > (1 - _FORESEEN) * rows.var()
    )


def joints_along(rows: Recording) -> Callable[[Floats], Floats | None]:
    """The joints at any time, from stamped rows."""
    assert rows.time_s is not None and rows.joints_deg is not None
    known = np.flatnonzero(np.isfinite(rows.joints_deg).all(axis=1))
    time_s, firsts = np.unique(rows.time_s[known], return_index=True)
    if len(time_s) < 2:
        return lambda time_s: np.full(1, np.nan)
    rows = rows[known[firsts]]
    return Trajectory.through(time_s, flange_poses(rows), rows.joints_deg).joints_deg


def speed_mm_s(frames: Frames) -> float:
    """The flange's RMS speed in these frames."""
    assert frames.trajectory is not None and frames.time_s is not None
    return float(
        np.sqrt(np.mean(np.sum(frames.trajectory.at(frames.time_s)[1][:, 3:] ** 2, axis=1)))
    )
