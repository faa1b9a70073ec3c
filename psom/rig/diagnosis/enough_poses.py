"""Whether there are enough positions, spread as the cameras need them."""

from collections import Counter

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.findings import Code
from psom.rig.geometry.workspace import places_of, span_of
from psom.rig.model.frames import Frames
from psom.rig.model.sensors import Sensor
from psom.rig.thresholds import FEWEST_POSITIONS, FEWEST_VIEWS

_PLENTY_OF_SETUPS = 6
_STRAY_SHARE = 0.1
_MOST_OFF_THE_PLANE = 20  # outermost positions that are left out in search of a plane
_NEED_VOLUME = (
    "and these cameras need a volume, such as a 3 x 3 x 3 grid. To work in a plane, give the u "
    "and v of one camera only."
)
_SHAPES = {0: "at one point", 1: "on one line", 2: "in one plane"}


def needed_ndim(ledger: Ledger) -> int:
    """One camera without depth measures a plane. Anything more measures a volume."""
    return min(sum(pixels.shape[1] for pixels in ledger.readings.values()), 3)


def fewest_frames(sensor: Sensor) -> int:
    """In a set-up in which a sensor is to be found from nothing."""
    return FEWEST_VIEWS if sensor.target.shows_its_turn else FEWEST_POSITIONS[3]


def refuse_too_few_poses(ledger: Ledger, frames: Frames, sensor: Sensor, among: Flags) -> None:
    count = len(np.unique(frames.distinct_poses()[among & frames.showing(sensor.name)]))
    if count < fewest_frames(sensor):
        raise ledger.refusal(
            Code.TOO_FEW_POSES,
            f"too few poses: {sensor.name!r} saw the target at {count} of the "
            f"{fewest_frames(sensor)} different poses that a fit needs in one set-up. 15 to 40 are "
            "usual.",
        )


def check_positions(ledger: Ledger) -> None:
    """For the learners of a light: raise unless every camera saw enough well spread positions.

    A set-up in which one did not is set aside for that camera, if plenty of others remain.
    """
    ndim = needed_ndim(ledger)
    if ndim == 2 and len(strays := _off_the_plane(ledger, _STRAY_SHARE)):
        ledger.drop_rows(strays, Code.OUTLIERS, "the position is off the plane of the other rows")
    views, everywhere_mm = ledger.views(), ledger.position_mm[ledger.seen]
    if cause := _shortfall(everywhere_mm, ndim, "the recording has"):
        raise ledger.refusal(Code.TOO_FEW_POSES, cause)
    if span_of(everywhere_mm).ndim > ndim:
        raise ledger.refusal(
            Code.TOO_FEW_POSES,
            "one camera without depth cannot locate points in a volume. Add a second camera or "
            "a depth column, or keep the positions in one plane.",
        )
    if ndim == 3 and len(strays := _off_the_plane(ledger, 0)):
        raise ledger.refusal(
            Code.TOO_FEW_POSES,
            f"all positions but that of {ledger.lines(strays)} lie in one plane, {_NEED_VOLUME}",
        )
    causes = [_shortfall(view.position_mm, ndim, f"camera {view.camera!r} saw") for view in views]
    good = Counter(view.camera for view, cause in zip(views, causes, strict=True) if not cause)
    for view, cause in zip(views, causes, strict=True):
        if cause and good[view.camera] < _PLENTY_OF_SETUPS:
            raise ledger.refusal(Code.TOO_FEW_POSES, cause, view.setup)
        if cause:
            reason = f"too few positions in set-up {view.setup!r}, or too narrow a spread"
            ledger.drop_detections(view.rows, view.camera, Code.TOO_FEW_POSES, reason)


def drop_sparse_joints(ledger: Ledger) -> None:
    """Joints that cover too little of the workspace would give wrong ones for the rest."""
    if ledger.joints_deg is None:
        return
    blank = [f"q{joint + 1}" for joint in np.flatnonzero(np.isnan(ledger.joints_deg).all(axis=0))]
    if blank or _shortfall(ledger.position_mm[ledger.jointed], needed_ndim(ledger), ""):
        cause = f"{', '.join(blank)} blank throughout" if blank else "too few rows have them"
        ledger.note(Code.JOINTS, f"The joints are not learned: {cause}.")
        ledger.joints_deg = None


def _off_the_plane(ledger: Ledger, share: float) -> Integers:
    """The rows of one position, or up to this share of them, without which the rest is flat."""
    rows = np.flatnonzero(ledger.seen)
    places_mm, place = np.unique(ledger.position_mm[rows], axis=0, return_inverse=True)
    kept = np.arange(len(places_mm))
    for _ in range(int(np.clip(share * len(kept), 1, _MOST_OFF_THE_PLANE))):
        if len(kept) <= FEWEST_POSITIONS[3] or (span := span_of(places_mm[kept])).ndim < 3:
            break
        along = span.coordinates(places_mm[kept])
        kept = np.delete(kept, np.sum(along**2 / along.var(axis=0), axis=1).argmax())
    flat = len(kept) and span_of(places_mm[kept]).ndim == 2
    return rows[~np.isin(place, kept)] if flat and _stand_out(places_mm, kept) else rows[:0]


def _stand_out(places_mm: Floats, kept: Integers) -> bool:
    """Whether the places that were not kept lie well beyond the roughness of the others."""
    plane = span_of(places_mm[kept])
    heights_mm = np.abs((places_mm - plane.origin_mm) @ np.cross(*plane.axes))
    return bool((np.delete(heights_mm, kept) > 2 * heights_mm[kept].max()).all())


def _shortfall(position_mm: Floats, ndim: int, subject: str) -> str | None:
    count = len(places_of(position_mm))
    found = span_of(position_mm).ndim if count else 0
    if found < ndim and count >= FEWEST_POSITIONS[2]:
        cause = f"the {count} positions that {subject} lie {_SHAPES[found]}"
        if ndim == 2:
            return f"{cause}. Spread them over a plane, such as a 3 x 3 grid."
        return f"{cause}, {_NEED_VOLUME}"
    if count < FEWEST_POSITIONS[ndim]:
        return (
            f"too few rows: {subject} {count} of the {FEWEST_POSITIONS[ndim]} different positions "
            f"that a fit needs. {3**ndim} on a grid are usual."
        )
    return None
