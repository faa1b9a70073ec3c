"""Numbers that are not all in the unit that their header states. No unit is ever guessed."""

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.rig.diagnosis.geometry import POSITIONS_NEEDED
from psom.rig.diagnosis.ledger import Ledger, View
from psom.rig.geometry.resection import fit_dlt, robust_dlt
from psom.rig.geometry.workspace import radius, span_of

SMALLER_UNITS = {"metres": 1000.0, "centimetres": 10.0, "inches": 25.4}
_SIZE_GAP = 5.0
_CLEARLY_BETTER = 3.0
_SQUARE, _NOT_SQUARE = 1.06, 1.2  # ratios of a pixel's longest to its shortest side
_TINY_WORKSPACE_MM = 2.0
_WRONG_DEPTH = 3.0
_ARM_MOVES_DEG = 5.0
_FULL_TURN_RAD = 2 * np.pi


def refuse_mixed_lengths(ledger: Ledger) -> None:
    """Raise if some set-ups, some rows or one axis are in another unit than the rest."""
    views = [view for view in ledger.views() if len(view.rows) >= POSITIONS_NEEDED[2]]
    for view in views:
        _refuse_mixed_rows(ledger, view)
    if not views:
        return
    smallest, *_, largest = sorted([views[0], *views], key=lambda view: view.spread_mm)
    if 0 < _SIZE_GAP * smallest.spread_mm < largest.spread_mm:
        ratio = largest.spread_mm / smallest.spread_mm
        raise ledger.refusal(
            f"mixed units: the positions of set-up {largest.setup!r} spread {ratio:.0f} times "
            f"as far as those of set-up {smallest.setup!r}. Write them all in one unit."
        )
    for setup in dict.fromkeys(view.setup for view in views):
        _refuse_mixed_axes(ledger, [view for view in views if view.setup == setup])
    _check_workspace(ledger, largest)


def refuse_mixed_depth(ledger: Ledger, view: View) -> None:
    depth = robust_dlt(view.position_mm, view.pixels).depth
    if depth is not None and (cause := mixed_depth(view.camera, float(np.linalg.norm(depth[:3])))):
        raise ledger.refusal(cause, view.setup)


def mixed_depth(camera: str, gain: float) -> str | None:
    """A depth changes by 1 mm for each mm along the optical axis."""
    if 1 / _WRONG_DEPTH < gain < _WRONG_DEPTH:
        return None
    return (
        f"mixed units: the depth of camera {camera!r} changes by {gain:.3g} for each mm that the "
        "robot moves towards it. Check the units of depth and position."
    )


def refuse_mixed_angles(ledger: Ledger) -> None:
    if ledger.joints_deg is None or not ledger.jointed.any():
        return
    rows = np.flatnonzero(ledger.jointed)
    joints_deg = ledger.joints_deg[rows]
    small = np.abs(joints_deg).max(axis=1) <= _FULL_TURN_RAD
    if small.all():
        ledger.notes.append("No joint passes 6.3°. If they are in radians, name them q1_rad etc.")
    elif small.any():
        rest = joints_deg[~small]
        as_given, converted = (
            np.median(np.linalg.norm(angles - np.median(rest, axis=0), axis=1))
            for angles in (joints_deg[small], np.degrees(joints_deg[small]))
        )
        if as_given > max(1.5 * converted, 2 * radius(rest)):
            raise ledger.refusal(
                f"mixed units: the joints in {ledger.lines(rows[small])} look like radians, and "
                "the others like degrees. Write them all in one unit."
            )


def _misfit(position_mm: Floats, view: View) -> float:
    """The mean miss in px of a DLT, or infinity if these positions fix none."""
    try:
        predicted = fit_dlt(position_mm, view.pixels).project(position_mm)
    except InputError:
        return np.inf
    return float(np.linalg.norm((predicted - view.pixels)[:, :2], axis=1).mean())


def _refuse_mixed_rows(ledger: Ledger, view: View) -> None:
    sizes = np.linalg.norm(view.position_mm, axis=1)
    ordered = np.sort(sizes[sizes > 0])
    gaps = ordered[1:] / ordered[:-1]
    if not len(gaps) or gaps.max() < _SIZE_GAP:
        return
    small = sizes <= ordered[gaps.argmax()]
    as_given = _misfit(view.position_mm, view)
    for unit, factor in SMALLER_UNITS.items():
        converted = _misfit(view.position_mm * np.where(small, factor, 1)[:, None], view)
        if _CLEARLY_BETTER * converted < as_given:
            raise ledger.refusal(
                f"mixed units: the positions in {ledger.lines(view.rows[small])} are {factor:g} "
                f"times smaller than the others, as if in {unit}. Write them all in one unit.",
                view.setup,
            )


def _refuse_mixed_axes(ledger: Ledger, views: list[View]) -> None:
    """A DLT absorbs the scale of an axis, but then its pixels are far from square."""
    flat = span_of(views[0].position_mm).ndim < 3
    if not flat and max(_squareness(view.position_mm, view) for view in views) < _NOT_SQUARE:
        return
    for unit, factor in SMALLER_UNITS.items():
        for axes in np.vstack([np.eye(3), 1 - np.eye(3)]).astype(bool):
            if all(_mends(np.where(axes, factor, 1), view, flat) for view in views):
                names = " and ".join(np.array(list("xyz"))[axes])
                raise ledger.refusal(
                    f"mixed units: the values of {names} are {factor:g} times too small for "
                    f"the pixels, as if in {unit}. Write x, y and z in one unit.",
                    views[0].setup,
                )


def _mends(scales: Floats, view: View, flat: bool) -> bool:
    scaled_mm = view.position_mm * scales
    if flat and not _CLEARLY_BETTER * _misfit(scaled_mm, view) < _misfit(view.position_mm, view):
        return False
    if span_of(scaled_mm).ndim == 2:
        return span_of(view.position_mm).ndim < 2 and radius(scaled_mm) < 20 * _thickness(scaled_mm)
    return _squareness(scaled_mm, view) < _SQUARE


def _thickness(position_mm: Floats) -> float:
    return float(span_of(position_mm).coordinates(position_mm)[:, -1].std())


def _squareness(position_mm: Floats, view: View) -> float:
    """The longest side of a DLT's pixel over its shortest. NaN where no DLT of a volume fits."""
    if span_of(position_mm).ndim < 3 or _misfit(position_mm, view) > 0.1 * view.spread_px:
        return np.nan
    *image, axis = fit_dlt(position_mm, view.pixels).matrix[:, :3]
    longest, shortest = np.linalg.svd(np.cross(image, axis))[1]
    return float(longest / max(shortest, 1e-12 * longest, 1e-300))


def _check_workspace(ledger: Ledger, view: View) -> None:
    size_mm = np.ptp(view.position_mm, axis=0).max()
    if not 0 < size_mm < _TINY_WORKSPACE_MM:
        return
    cause = f"the positions span only {size_mm:.3g} mm"
    remedy = "If they are in metres, name the columns x_m, y_m and z_m."
    if ledger.joints_deg is not None and ledger.jointed.any():
        turn_deg = np.ptp(ledger.joints_deg[ledger.jointed], axis=0).max()
        if turn_deg > _ARM_MOVES_DEG:
            raise ledger.refusal(
                f"mixed units: {cause} while a joint turns {turn_deg:.0f}°. {remedy}"
            )
    ledger.notes.append(f"Check the unit: {cause}. {remedy}")
