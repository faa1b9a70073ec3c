"""Readings that repeat others exactly: a copied camera, or a frozen image."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from psom.arrays import Flags, Floats
from psom.errors import InputError
from psom.rig.diagnosis.ledger import MOST_OUTLIERS, SetAside, line_ranges
from psom.rig.recording import Recording
from psom.rig.solver.frames import Frames

# Any camera's readings change when the flange moves this far.
_MOVED_MM = 20.0


def refuse_copied_cameras(source: str, readings: Mapping[str, Floats]) -> None:
    for (first, one), (second, other) in combinations(readings.items(), 2):
        if np.array_equal(one[:, :2], other[:, :2], equal_nan=True):
            raise InputError(f"{source}: cameras {first!r} and {second!r} hold the same pixels.")


def without_frozen_views(rows: Recording, frames: Frames) -> tuple[Frames, list[SetAside]]:
    """Without each view that repeats the one before it, although the robot has moved on.

    The log of a moving robot keeps them: it may simply be written faster than the camera sees.
    """
    if frames.trajectory is not None:
        return frames, []
    fresh, set_aside = {}, []
    for name in frames.readings:
        frozen = _frozen(frames, name)
        lines = rows.lines[frames.rows[frames.seen(name) & frozen[:, None]]]
        if frozen.sum() > MOST_OUTLIERS * frames.showing(name).sum():
            raise InputError(
                f"{rows.source}: what {name!r} saw stays the same while the robot moves, in "
                f"{line_ranges(lines, 6)}. Its image may be frozen, or it may have detected a "
                "target that does not move with the robot."
            )
        fresh[name] = ~frozen
        set_aside += [SetAside(line, name, "the image is frozen") for line in lines.tolist()]
    frames = frames.only(fresh)
    return frames[np.any([frames.showing(name) for name in fresh], axis=0)], set_aside


def _frozen(frames: Frames, name: str) -> Flags:
    showing, frozen = np.flatnonzero(frames.showing(name)), np.zeros(len(frames), bool)
    read = np.nan_to_num(frames.readings[name][showing, :, :2])
    steps_mm = np.linalg.norm(np.diff(frames.flange2base.translation_mm[showing], axis=0), axis=1)
    frozen[showing[1:]] = (read[1:] == read[:-1]).all(axis=(1, 2)) & (steps_mm > _MOVED_MM)
    return frozen
