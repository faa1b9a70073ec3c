"""A light's joints: their unit, whole turns, and an elbow or wrist on another branch."""

import numpy as np

from psom.arrays import Floats
from psom.rig.diagnosis.ledger import Ledger
from psom.rig.findings import Code
from psom.rig.geometry.workspace import radius, unique_rows
from psom.rig.model.joint_map import TURN_DEG, unwrap

_LEAST_JUMP_DEG = 40.0
_CLEAR_JUMP = 4.0  # standard deviations of the larger group about the trend
_USUAL_RATES = 2.5  # of the lower quartile; a faster step between neighbours may be a jump
_CELLS = 30  # per axis; rows in one cell count as visits to one position
_NEIGHBOURS = 6
_MOST_SET_ASIDE = 0.04
_LEAST_ODD_DEG, _ODD_MEDIANS = 1.0, 8.0


def refuse_mixed_angles(ledger: Ledger) -> None:
    if ledger.joints_deg is None or not ledger.jointed.any():
        return
    rows = np.flatnonzero(ledger.jointed)
    joints_deg = ledger.joints_deg[rows]
    small = np.abs(joints_deg).max(axis=1) <= 2 * np.pi
    if small.all():
        text = "No joint passes 6.3°. If they are in radians, name them q1_rad etc."
        ledger.note(Code.MIXED_UNITS, text)
    elif small.any():
        rest = joints_deg[~small]
        as_given, converted = (
            np.median(np.linalg.norm(angles - np.median(rest, axis=0), axis=1))
            for angles in (joints_deg[small], np.degrees(joints_deg[small]))
        )
        if as_given > max(1.5 * converted, 2 * radius(rest)):
            raise ledger.refusal(
                Code.MIXED_UNITS,
                f"mixed units: the joints in {ledger.lines(rows[small])} look like radians, and "
                "the others like degrees. Write them all in one unit.",
            )


def check_joints(ledger: Ledger) -> None:
    """Unwrap the joints. Set aside a stray row's, and raise if more rows are on another branch."""
    if ledger.joints_deg is None or ledger.jointed.sum() <= _NEIGHBOURS:
        return
    budget = max(_MOST_SET_ASIDE * ledger.jointed.sum(), 1)
    given_deg = ledger.joints_deg.copy()
    while True:
        rows = np.flatnonzero(ledger.jointed)
        position_mm = ledger.position_mm[rows]
        ledger.joints_deg[rows] = joints_deg = unwrap(position_mm, given_deg[rows])
        rest_deg = joints_deg - position_mm @ _slopes(position_mm, joints_deg)
        jumps = {joint: jump for joint, rest in enumerate(rest_deg.T) if (jump := _jump(rest))}
        if not jumps:
            break
        odd = rows[max(jumps.values(), key=lambda jump: jump[0])[1]]
        sizes = ", ".join(f"q{joint + 1} by {size:.0f}°" for joint, (size, _) in jumps.items())
        budget -= len(odd)
        if budget < 0:
            raise ledger.refusal(
                Code.JOINTS,
                f"the elbow or wrist changed branch: in {ledger.lines(odd)} the joints jump "
                f"({sizes}). Record all poses in one arm configuration, or leave the joints out.",
            )
        ledger.joints_deg[odd] = np.nan
        ledger.name(
            odd, None, Code.JOINTS, f"joints on another branch ({sizes}); the pixels are kept"
        )
    _drop_odd_visits(ledger, ledger.joints_deg)
    rows, joints = np.nonzero(np.abs(ledger.joints_deg - given_deg) > TURN_DEG / 2)
    if len(rows):
        names = ", ".join(f"q{joint + 1}" for joint in np.unique(joints))
        ledger.note(Code.JOINTS, f"Unwrapped {names} by whole turns in {ledger.lines(rows)}.")


def _drop_odd_visits(ledger: Ledger, joints_deg: Floats) -> None:
    """Set aside joints that differ from those of most other visits to the same position."""
    rows = np.flatnonzero(ledger.jointed)
    _, place, visits = np.unique(
        ledger.position_mm[rows], axis=0, return_inverse=True, return_counts=True
    )
    judged = visits[place] > 2
    if not judged.any():
        return
    middles = np.cumsum(visits) - (visits + 1) // 2
    usual_deg = [angles[np.lexsort([angles, place])][middles] for angles in joints_deg[rows].T]
    off_deg = np.abs(joints_deg[rows] - np.transpose(usual_deg)[place]).max(axis=1)
    odd = judged & (off_deg > max(_LEAST_ODD_DEG, _ODD_MEDIANS * np.median(off_deg[judged])))
    joints_deg[rows[odd]] = np.nan
    ledger.name(
        rows[odd],
        None,
        Code.JOINTS,
        "joints unlike those of other visits here; the pixels are kept",
    )


def _slopes(position_mm: Floats, joints_deg: Floats) -> Floats:
    """The linear trend (3, J), from the steps between neighbours that hold no jump."""
    from scipy.spatial import KDTree  # Slow to import.

    cell_mm = np.ptp(position_mm, axis=0).max() / _CELLS
    kept = unique_rows(np.round(position_mm / cell_mm))
    position_mm, joints_deg = position_mm[kept], joints_deg[kept]
    near = KDTree(position_mm).query(position_mm, min(_NEIGHBOURS + 1, len(kept)))[1][:, 1:]
    steps_mm = (position_mm[near] - position_mm[:, None]).reshape(-1, 3)
    steps_deg = (joints_deg[near] - joints_deg[:, None]).reshape(len(steps_mm), -1)
    sizes_deg = np.abs(steps_deg).max(axis=1)
    rates = sizes_deg / np.linalg.norm(steps_mm, axis=1)
    usual = (rates <= _USUAL_RATES * np.quantile(rates, 0.25)) | (sizes_deg < _LEAST_JUMP_DEG)
    return np.linalg.lstsq(steps_mm[usual], steps_deg[usual], rcond=1e-2)[0]


def _jump(rest_deg: Floats) -> tuple[float, np.typing.NDArray[np.intp]] | None:
    """If the angles form two groups far apart: the distance, and the smaller group's indices."""
    order = rest_deg.argsort()
    gaps = np.diff(rest_deg[order])
    smaller, larger = sorted(np.split(order, [gaps.argmax() + 1]), key=len)
    if gaps.max() < max(_LEAST_JUMP_DEG, _CLEAR_JUMP * rest_deg[larger].std()):
        return None
    return float(abs(rest_deg[smaller].mean() - rest_deg[larger].mean())), smaller
