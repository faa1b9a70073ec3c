"""A light at known positions, freed of its cameras' lag and drift before it is learned from."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from psom.arrays import Integers
from psom.errors import InputError
from psom.rig.geometry.resection import is_seen
from psom.rig.learners import timing
from psom.rig.learners.hand_eye_fit import HandEyeFit
from psom.rig.pose_fitting import FEWEST_POSITIONS, Motion, fitted_frames, motion_of, setup_numbers
from psom.rig.recording import Recording
from psom.rig.solver.frames import Frames
from psom.rig.solver.measurement import POSE_ERROR, ROBOT_ERROR, Sightings

_FEWEST_FOR_DRIFT = 40  # rows of a light without times


def steadied(recording: Recording, drift: bool = True) -> tuple[Recording, Motion]:
    """A light's rows as they would be with no lag, and with each camera as it stood at the end.

    Rows that are no use for this come back as they are, for screening to say why.
    """
    nothing = recording, Motion({}, {}, [], [])
    if len(recording) < 2 * FEWEST_POSITIONS or not recording.pixels:
        return nothing
    seen = np.any([is_seen(pixels) for pixels in recording.pixels.values()], axis=0)
    usable = np.flatnonzero(seen & np.isfinite(recording.position_mm).all(axis=1))
    if (
        len(usable) < 2 * FEWEST_POSITIONS
        or not np.ptp(recording.position_mm[usable], axis=0).any()
    ):
        return nothing
    rows = recording[usable].replace(orientation=None, point_mm=None, joints_deg=None)
    if rows.robot_log is not None:
        rows = rows.replace(robot_log=rows.robot_log.replace(orientation=None))
    frames = timing.timed_frames(rows)
    drift &= len(set(rows.setup.tolist())) == 1
    drift &= frames.time_s is not None or len(rows) >= _FEWEST_FOR_DRIFT
    drift = drift and timing.time_is_apart_from_place(frames.flange2base.translation_mm)
    if frames.trajectory is None and not drift:
        return nothing
    with suppress(InputError, np.linalg.LinAlgError):
        fit = fitted_frames(rows, frames, (), {}, oriented=False, drift=drift)
        if fit.knocks:  # Screening refuses those, with the line.
            fit = fitted_frames(rows, frames, (), {}, oriented=False, drift=False)
        motion = motion_of(rows, fit)
        if not drift:
            motion = motion._replace(drifts={})
        if rows.time_s is None and not any(each.deg for each in motion.drifts.values()):
            return recording, motion
        return _corrected(recording, usable[frames.rows[:, 0]], frames, fit), motion
    return nothing


def _corrected(recording: Recording, rows: Integers, frames: Frames, fit: HandEyeFit) -> Recording:
    """Each row gets the position that its first camera saw, and the others' pixels follow."""
    values = {
        name: value
        for name, value in fit.posterior.values.items()
        if name not in (POSE_ERROR, ROBOT_ERROR)
    }
    setups = setup_numbers(recording[rows], replace(frames, rows=np.arange(len(rows))[:, None]))
    terms = {name: fit.extended(name, frames, setups) for name in fit.terms}
    shown = {name: term.flange2base(values)[0].translation_mm for name, term in terms.items()}
    first = np.argmax([frames.seen(name)[:, 0] for name in terms], axis=0)
    position_mm = np.array(recording.position_mm)
    position_mm[rows] = np.array(list(shown.values()))[first, np.arange(len(rows))]
    pixels = {name: np.array(seen) for name, seen in recording.pixels.items()}
    still = Frames.of_light(position_mm[rows], {})
    for name, term in terms.items():
        at_the_end = Sightings(term.sensor, still, setups=term.setups).predicted(values)
        pixels[name][rows] += (at_the_end - term.predicted(values))[:, 0]
        lag = values.get(term.sensor.names.lag)
        if lag is not None and frames.trajectory is not None:
            pixels[name][rows[~frames.covered(lag)]] = np.nan
    joints_deg, log = recording.joints_deg, recording.robot_log
    if joints_deg is not None and frames.trajectory is not None:  # They are the stamped ones.
        own = timing.joints_along(log or recording[np.sort(rows)])
        lags = np.array([values.get(term.sensor.names.lag, [0.0])[0] for term in terms.values()])
        joints_deg = np.array(joints_deg)
        joints_deg[rows] = own(frames.time_s - lags[first])
    known = np.ones(len(recording), dtype=bool)
    known[rows] = np.any([is_seen(seen[rows]) for seen in pixels.values()], axis=0)
    return recording.replace(
        position_mm=position_mm, pixels=pixels, joints_deg=joints_deg, robot_log=None
    )[known]
