"""What the learners tell their users."""

from collections.abc import Sequence

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.calibration import Displacement
from psom.rig.findings import Code, Finding
from psom.rig.learner import SELF_SUFFICIENT, Estimate, Keep
from psom.wording import (
    length_text,
    line_ranges,
    listed,
    number_text,
    point_text,
)

_FULL_POSE = 3  # observations
_FAR_MM = 50_000.0
_UNITS = " px", " mm", "°"


def doubt(name: str, estimate: Estimate, lines: Integers, checking: int) -> Finding | None:
    """The gravest reason not to trust a camera, if there is one.

    `checking` rows show whether a tripod was kept. It takes more to show how it was not.
    """
    these = "the observation" if len(lines) == 1 else f"the {len(lines)} observations"
    if estimate.misfit:
        worst = lines[np.linalg.norm(estimate.residuals, axis=1).argmax()]
        text = (
            f"No place of camera {name!r} explains {these}; line {worst} misses most. A position "
            "or pixel is wrong, the cameras are swapped, or the camera's aim or lens has changed."
        )
        return Finding(Code.MISFIT, text, [name], [worst])
    if estimate.ambiguous:
        text = f"Camera {name!r} has two solutions: different poses explain {these}."
        return Finding(Code.AMBIGUOUS, text, [name])
    if estimate.outside_mm and not estimate.needs_no_area:
        text = (
            f"Camera {name!r} seems to stand {estimate.outside_mm:.0f} mm outside the trained "
            "area, or is far off its aim."
        )
        return Finding(Code.OUTSIDE_AREA, text, [name])
    if estimate.gave_way and len(lines) < np.clip(checking + 1, _FULL_POSE, SELF_SUFFICIENT):
        text = f"Camera {name!r} is not set up as in training, and {these} cannot show how."
        return Finding(Code.UNCHECKED, text, [name])
    return None


def vague(name: str, expected_mm: float) -> Finding:
    text = (
        f"What was observed cannot tell the places of camera {name!r} apart well enough: expect "
        f"errors of {length_text(expected_mm)}. Observe points that lie farther apart."
    )
    return Finding(Code.VAGUE, text, [name])


def misplaced_light(length_mm: float, line: int | None, names: Sequence[str]) -> Finding:
    if line is not None:
        text = (
            f"The light seems to have been {length_text(length_mm)} off the position in row "
            f"{line}, which explains the rows without any moved camera. Observe that point again "
            "in place of that row."
        )
        return Finding(Code.TARGET_MOVED, text, names, [line])
    text = (
        f"The light seems to be {length_text(length_mm)} off its stated place in every row, which "
        "explains them without any moved camera. Check the tool, and the robot's frame. If the "
        "cameras or the robot's base really slid without turning, aim the cameras again, or record "
        "and fit again."
    )
    return Finding(Code.TARGET_MOVED, text, names)


def unchecked_light(names: Sequence[str]) -> Finding:
    return Finding(
        Code.UNCHECKED,
        "Nothing checks that the light is where the rows say. A light that is off its place on the "
        "tool looks like moved cameras, unless one camera has not moved or two are on their aim. "
        "To tell which, locate a fixed mark whose position you know. If you know that the light "
        "was not touched, give --target-untouched.",
        names,
    )


def findings(name: str, estimate: Estimate) -> list[Finding]:
    if estimate.misfit:
        return []
    notes = []
    if estimate.gave_way:
        text = f"The {estimate.gave_way} of camera {name!r} has changed, and was refitted."
        notes.append(Finding(Code.MOVED, text, [name]))
    if estimate.outside_mm and estimate.needs_no_area:
        text = (
            f"Camera {name!r} stands {estimate.outside_mm:.0f} mm outside the trained area, but "
            "there are enough observations to place it."
        )
        notes.append(Finding(Code.OUTSIDE_AREA, text, [name]))
    return notes


def unchecked(name: str, count: int) -> Finding:
    these = "One point always fits" if count == 1 else f"These {count} observations fit too easily"
    text = (
        f"Nothing checks camera {name!r}. {these}, even if the camera is off its aim. If you vouch "
        "that its tripod was kept within the tolerances that `fit` printed, give --aimed."
    )
    return Finding(Code.UNCHECKED, text, [name])


def moved_by(name: str, move: Displacement) -> Finding:
    return Finding(Code.MOVED, f"Camera {name!r} has moved by {move}.", [name])


def moved_at(name: str, line: int) -> Finding:
    text = f"Camera {name!r} moved while it was observed, so it is fitted from line {line} on."
    return Finding(Code.MOVED_LATE, text, [name], [line])


def too_late(name: str, line: int, count: int) -> Finding:
    """For a move at this line, from which on there are so many observations."""
    text = f"Camera {name!r} seems to have moved at line {line}, and too few rows follow that."
    if count == 1:
        text = (
            f"Line {line} begins the last observation, which contradicts the others for camera "
            f"{name!r}. Either the camera moved just before it, or it is wrong."
        )
    return Finding(Code.MOVED_LATE, text, [name], [line])


def more_needed(count: int) -> Finding:
    return Finding(Code.ADVICE, f"This rig needs at least {count} observations to adapt well.")


def next_step(assumed: Sequence[str], next_mm: Floats) -> Finding:
    point = point_text(next_mm)
    if not assumed:
        return Finding(Code.ADVICE, f"Observe {point} next, and adapt again with all the rows.")
    text = (
        f"Assumed, not checked, for {listed(map(repr, assumed))}: the landmark is "
        "on its pixel, and the height and twist are as in training. "
        f"To verify, also observe {point} and adapt again with all the rows."
    )
    return Finding(Code.ASSUMED, text, assumed)


def what_to_keep(name: str, keep: Keep) -> Finding:
    landmark = f"the landmark at {point_text(keep.landmark_mm, decimals=0)}"
    aim = f"{landmark} on pixel {point_text(keep.landmark_px, unit='')}"
    if not np.linalg.norm(keep.landmark_mm) < _FAR_MM:
        aim = "its direction of view"
    parts = [
        f"{what} within {number_text(tolerance, 2)}{unit}"
        if np.isfinite(tolerance)
        else f"{what} as in training"
        for what, tolerance, unit in zip(
            (aim, "the height", "the twist"), keep[2:5], _UNITS, strict=True
        )
    ]
    text = f"When moving camera {name!r}, keep {', '.join(parts)}, and the lens as it is."
    return Finding(Code.ADVICE, text, [name])


def unkept(name: str, keep: Keep, usual: Floats) -> list[Finding]:
    """A note on the constraints that varied in training by more than `usual`, if any did."""
    varied = [
        f"its {what} by {number_text(scatter, 2)}{unit}"
        for what, scatter, limit, unit in zip(
            ("aim", "height", "twist"), keep.scatter, usual, _UNITS, strict=True
        )
        if scatter > limit
    ]
    if not varied:
        return []
    return [Finding(Code.MOVED, f"In training, camera {name!r} varied {listed(varied)}.", [name])]


def set_aside(name: str, lines: Integers) -> Finding:
    rows = line_ranges(lines)
    text = f"Set aside for camera {name!r}, as the other observations contradict it: {rows}."
    return Finding(Code.OUTLIERS, text, [name], lines)


def unmoved(name: str) -> Finding:
    text = f"Camera {name!r} has not moved, so it keeps its calibration."
    return Finding(Code.UNMOVED, text, [name])


def never_placed(source: str, name: str, next_mm: Floats) -> str:
    return (
        f"{source} has no pixel for camera {name!r}, and a model of several set-ups does not know "
        f"where it stands now. If the light was hidden, observe {point_text(next_mm)} next. Once "
        "every camera is placed, adapt the adapted model, and blanks leave a camera as it was."
    )


def far_away(source: str, line: int, away_mm: float) -> str:
    if np.isnan(away_mm):
        return f"{source}, line {line}: the position is blank."
    return (
        f"{source}, line {line}: the position lies {away_mm:,.0f} mm outside the trained "
        "workspace. Check its unit and its frame."
    )
