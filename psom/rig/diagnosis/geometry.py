"""Whether there are enough positions, spread as the cameras need them."""

from collections import Counter

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.diagnosis.ledger import Ledger, View
from psom.rig.diagnosis.repeats import refuse_copied_cameras
from psom.rig.geometry.workspace import span_of

POSITIONS_NEEDED = {2: 6, 3: 8}  # two more than fix a camera, so that rows can be held out
_PLENTY_OF_SETUPS = 6
_STRAY_SHARE = 0.1
_MOST_STRAYS = 20
_NEED_VOLUME = (
    "and these cameras need a volume, such as a 3 x 3 x 3 grid. To work in a plane, give the u "
    "and v of one camera only."
)
_SHAPES = {0: "at one point", 1: "on one line", 2: "in one plane"}


def needed_ndim(ledger: Ledger) -> int:
    """One camera without depth measures a plane. Anything more measures a volume."""
    return min(sum(pixels.shape[1] for pixels in ledger.pixels.values()), 3)


def check_geometry(ledger: Ledger) -> None:
    """Raise unless every camera saw enough well spread positions.

    A set-up in which one did not is set aside for that camera, if plenty of others remain.
    """
    ndim = needed_ndim(ledger)
    refuse_copied_cameras(ledger.original.source, ledger.pixels)
    if ndim == 2 and len(strays := _off_the_plane(ledger, _STRAY_SHARE)):
        ledger.drop_rows(strays, "the position is off the plane of the other rows")
    views, everywhere_mm = ledger.views(), ledger.position_mm[ledger.seen]
    if cause := _shortfall(everywhere_mm, ndim, "the recording has"):
        raise ledger.refusal(cause)
    if span_of(everywhere_mm).ndim > ndim:
        raise ledger.refusal(
            "one camera without depth cannot locate points in a volume. Add a second camera or "
            "a depth column, or keep the positions in one plane."
        )
    if ndim == 3 and len(strays := _off_the_plane(ledger, 0)):
        raise ledger.refusal(
            f"all positions but that of {ledger.lines(strays)} lie in one plane, {_NEED_VOLUME}"
        )
    causes = [_shortfall(view.position_mm, ndim, f"camera {view.camera!r} saw") for view in views]
    good = Counter(view.camera for view, cause in zip(views, causes, strict=True) if not cause)
    for view, cause in zip(views, causes, strict=True):
        if not cause:
            _refuse_still_pixels(ledger, view)
        elif good[view.camera] < _PLENTY_OF_SETUPS:
            raise ledger.refusal(cause, view.setup)
        else:
            reason = f"too few positions in set-up {view.setup!r}, or too narrow a spread"
            ledger.drop_detections(view.rows, view.camera, reason)


def drop_sparse_joints(ledger: Ledger) -> None:
    """Joints that cover too little of the workspace would give wrong ones for the rest."""
    if ledger.joints_deg is None:
        return
    blank = [f"q{joint + 1}" for joint in np.flatnonzero(np.isnan(ledger.joints_deg).all(axis=0))]
    if blank or _shortfall(ledger.position_mm[ledger.jointed], needed_ndim(ledger), ""):
        cause = f"{', '.join(blank)} blank throughout" if blank else "too few rows have them"
        ledger.notes.append(f"The joints are not learned: {cause}.")
        ledger.joints_deg = None


def _off_the_plane(ledger: Ledger, share: float) -> Integers:
    """The rows of one position, or up to this share of them, without which the rest is flat."""
    rows = np.flatnonzero(ledger.seen)
    places_mm, place = np.unique(ledger.position_mm[rows], axis=0, return_inverse=True)
    kept = np.arange(len(places_mm))
    for _ in range(int(np.clip(share * len(kept), 1, _MOST_STRAYS))):
        if len(kept) <= POSITIONS_NEEDED[3] or (span := span_of(places_mm[kept])).ndim < 3:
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
    count = len(np.unique(position_mm, axis=0))
    found = span_of(position_mm).ndim if count else 0
    if found < ndim and count >= POSITIONS_NEEDED[2]:
        cause = f"the {count} positions that {subject} lie {_SHAPES[found]}"
        if ndim == 2:
            return f"{cause}. Spread them over a plane, such as a 3 x 3 grid."
        return f"{cause}, {_NEED_VOLUME}"
    if count < POSITIONS_NEEDED[ndim]:
        return (
            f"too few rows: {subject} {count} of the {POSITIONS_NEEDED[ndim]} different positions "
            f"that a fit needs. {3**ndim} on a grid are usual."
        )
    return None


def _refuse_still_pixels(ledger: Ledger, view: View) -> None:
    if view.spread_px == 0 or not np.ptp(view.pixels[:, :2], axis=0).all():
        raise ledger.refusal(
            f"the pixels of camera {view.camera!r} stay the same while the robot moves. Its "
            "image may be frozen, or it may have detected a light that is fixed in the room.",
            view.setup,
        )
