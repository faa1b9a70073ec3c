"""Readings that repeat others exactly: a copied column, or a frozen image."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.findings import Code, RefusalError
from psom.rig.model.frames import Frames
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import FROZEN_OVER_MM, MOST_OUTLIERS


def refuse_copied_cameras(source: str, readings: Mapping[str, Floats]) -> None:
    for (first, one), (second, other) in combinations(readings.items(), 2):
        same = one[..., 0] == other[..., 0]
        if same.any() and np.array_equal(one[..., :2], other[..., :2], equal_nan=True):
            cause = (
                f"cameras {first!r} and {second!r} hold the same pixels. Were one camera's columns "
                "copied into the other's?"
            )
            raise RefusalError(Code.COPIED_COLUMNS, f"{source}: {cause}")


def without_frozen_views(ledger: Ledger, frames: Frames, setup: str) -> Frames:
    """Without each view that repeats the one before it, although the robot has moved on.

    The log of a moving robot keeps them: it may simply be written faster than the camera sees.
    """
    for name in frames.readings:
        frozen, seen = _frozen(frames, name) & (frames.trajectory is None), frames.seen(name)
        u, v = frames.readings[name][seen, :2].T
        rows = frames.rows[seen & frozen[:, None]]
        if frozen.sum() > MOST_OUTLIERS * seen.any(axis=1).sum() or not (np.ptp(u) or np.ptp(v)):
            raise ledger.refusal(
                Code.FROZEN,
                f"the readings of {name!r} stay the same while the robot moves"
                f"{f', in {ledger.lines(rows)}' if len(rows) else ''}. Its image may be frozen, or "
                "it may have detected something that does not move with the robot.",
                setup,
            )
        if name in ledger.original.pixels and (
            np.array_equal(u, v) or not (np.ptp(u) and np.ptp(v))
        ):
            raise ledger.refusal(
                Code.COPIED_COLUMNS,
                f"the pixels of {name!r} lie on one line. Check that u and v are two different "
                "columns, and that both are filled in.",
                setup,
            )
        if len(rows):
            ledger.drop_detections(rows, name, Code.FROZEN, "the image is frozen")
            frames = frames.only({name: ~frozen})
    return frames


def _frozen(frames: Frames, name: str) -> Flags:
    showing, frozen = np.flatnonzero(frames.showing(name)), np.zeros(len(frames), bool)
    read = frames.readings[name][showing, :, :3]
    same = ((read[1:] == read[:-1]) | np.isnan(read[1:]) & np.isnan(read[:-1])).all(axis=(1, 2))
    steps_mm = lengths_of(np.diff(frames.flange2base.translation_mm[showing], axis=0))
    frozen[showing[1:]] = same & (steps_mm > FROZEN_OVER_MM)
    return frozen
