"""Whether there are enough positions, spread as the cameras need them."""

from collections import Counter

import numpy as np

from psom.arrays import Floats
from psom.rig.robot_grid import span_of
from psom.rig.screening.ledger import Ledger, View

POSITIONS_NEEDED = {2: 6, 3: 8}  # two more than fix a camera, so that rows can be held out
_PLENTY_OF_SETUPS = 6
_SHAPES = {0: "at one point", 1: "on one line", 2: "in one plane"}


def needed_ndim(ledger: Ledger) -> int:
    """One camera without depth measures a plane. Anything more measures a volume."""
    return min(sum(pixels.shape[1] for pixels in ledger.pixels.values()), 3)


def check_geometry(ledger: Ledger) -> None:
    """Raise unless every camera saw enough well spread positions.

    A set-up in which one did not is set aside for that camera, if plenty of others remain.
    """
    ndim, views = needed_ndim(ledger), ledger.views()
    everywhere_mm = ledger.position_mm[ledger.seen]
    if cause := _shortfall(everywhere_mm, ndim, "the recording has"):
        raise ledger.refusal(cause)
    if span_of(everywhere_mm).ndim > ndim:
        raise ledger.refusal(
            "one camera without depth cannot locate points in a volume. Add a second camera or "
            "a depth column, or keep the positions in one plane."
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


def _shortfall(position_mm: Floats, ndim: int, subject: str) -> str | None:
    count = len(np.unique(position_mm, axis=0))
    found = span_of(position_mm).ndim if count else 0
    if found < ndim and count >= POSITIONS_NEEDED[2]:
        cause = f"the {count} positions that {subject} lie {_SHAPES[found]}"
        if ndim == 2:
            return f"{cause}. Spread them over a plane, such as a 3 x 3 grid."
        return (
            f"{cause}, and these cameras need a volume, such as a 3 x 3 x 3 grid. To work in a "
            "plane, give the u and v of one camera only."
        )
    if count < POSITIONS_NEEDED[ndim]:
        return (
            f"too few rows: {subject} {count} different positions, and a fit needs at least "
            f"{POSITIONS_NEEDED[ndim]}. {3**ndim} on a grid are usual."
        )
    return None


def _refuse_still_pixels(ledger: Ledger, view: View) -> None:
    if view.spread_px == 0 or not np.ptp(view.pixels[:, :2], axis=0).all():
        raise ledger.refusal(
            f"the pixels of camera {view.camera!r} stay the same while the robot moves. Its "
            "image may be frozen, or it may have detected a light that is fixed in the room.",
            view.setup,
        )
