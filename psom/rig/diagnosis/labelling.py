"""Swaps that leave each set-up consistent in itself: of u with v, and of whole cameras."""

from itertools import combinations

import numpy as np

from psom.arrays import Floats
from psom.rig.diagnosis.ledger import Ledger, View
from psom.rig.findings import Code, Finding
from psom.rig.geometry.resection import fit_dlt, resect
from psom.rig.geometry.workspace import Span
from psom.rig.thresholds import FEWEST_SETUPS

_SEEN_PERSPECTIVE = 2.0  # how many times better a DLT must fit than an affine camera
_APART = 3.0  # two cameras' usual places, in units of their scatter
_CROSSED = 0.15  # of the distance between those places


def mirrored_cameras(ledger: Ledger, span: Span) -> list[str]:
    """The cameras whose image is mirrored throughout. Raises if one is so in only some set-ups."""
    views, mirrored = ledger.views(), []
    for camera in ledger.readings:
        hands = {view.setup: _hand(view, span) for view in views if view.camera == camera}
        left, right = ([setup for setup in hands if hands[setup] == hand] for hand in (-1, 1))
        if left and right:
            odd = left if span.ndim == 3 else min(left, right, key=len)
            raise ledger.refusal(
                Code.MIRRORED,
                f"u and v of camera {camera!r} are swapped in {_setups(odd)}: its image is "
                "mirrored there, and not in the other set-ups.",
            )
        if left and span.ndim == 3:
            mirrored.append(camera)
    return mirrored


def about_mirrors(
    mirrored: tuple[str, ...], cameras: tuple[str, ...]
) -> tuple[list[Finding], list[Finding]]:
    """Notes and doubts. A left-handed robot frame mirrors every image, and does no harm."""
    if mirrored == cameras:
        note = (
            "Every image is mirrored: u and v are swapped, v runs upwards, or the robot's frame "
            "is left-handed. The model holds as long as later pixels are given the same way."
        )
        return [Finding(Code.MIRRORED, note, mirrored)], []
    doubt = (
        "u and v of camera {!r} look swapped: its image is mirrored, and another camera's is not. "
        "The model holds only if later pixels are given the same way, as they are if the camera "
        "looks through a mirror."
    )
    return [], [Finding(Code.MIRRORED, doubt.format(camera)) for camera in mirrored]


def _hand(view: View, span: Span) -> int:
    """-1 for a mirrored image, 1 for a true one, 0 where too little perspective shows which."""
    pixels = view.pixels[:, :2]
    affine = np.column_stack([span.coordinates(view.position_mm), np.ones(len(pixels))])
    slopes = np.linalg.lstsq(affine, pixels)[0]
    if span.ndim == 2:
        return int(np.sign(np.linalg.det(slopes[:2])))
    dlt = fit_dlt(view.position_mm, pixels)
    spare = np.sqrt((pixels.size - 11) / (pixels.size - 8))
    miss_px = np.linalg.norm(dlt.project(view.position_mm) - pixels) / spare
    if np.linalg.norm(affine @ slopes - pixels) <= _SEEN_PERSPECTIVE * miss_px + 1e-6:
        return 0
    return int(np.sign(np.linalg.det(dlt.matrix[:, :3])))


def refuse_swapped_cameras(ledger: Ledger) -> None:
    """Raise if two cameras keep to their own sides, except in set-ups where they trade places."""
    if len(ledger.setups()) < FEWEST_SETUPS:
        return
    places: dict[str, dict[str, Floats]] = {camera: {} for camera in ledger.readings}
    for view in ledger.views():
        places[view.camera][view.setup] = resect(view.position_mm, view.pixels).centre_mm
    for first, second in combinations(places, 2):
        setups = np.array([setup for setup in places[first] if setup in places[second]])
        if len(setups) < FEWEST_SETUPS:
            continue
        centres_mm = np.array([[places[first][setup], places[second][setup]] for setup in setups])
        axis = np.linalg.svd(centres_mm[:, 0] - centres_mm[:, 1], full_matrices=False)[2][0]
        along = centres_mm @ axis
        ordered = np.sort(along, axis=1)
        distance = np.diff(ordered.mean(axis=0))[0]
        lead = np.diff(along)[:, 0] / max(distance, 1e-9)
        crossed = lead * np.copysign(1, np.median(lead)) < -_CROSSED
        if crossed.any() and distance > _APART * np.sqrt(ordered.var(axis=0).mean()):
            raise ledger.refusal(
                Code.SWAPPED_CAMERAS,
                f"cameras {first!r} and {second!r} are swapped in "
                f"{_setups(setups[crossed].tolist())}: each stands where the other usually does.",
            )


def _setups(labels: list[str]) -> str:
    return ("set-ups " if len(labels) > 1 else "set-up ") + ", ".join(map(repr, labels))
