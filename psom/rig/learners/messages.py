"""What the learners tell their users."""

from collections.abc import Sequence

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.learner import SELF_SUFFICIENT, Estimate, Keep
from psom.wording import point_text

_FULL_POSE = 3  # observations
_FAR_MM = 50_000.0
_UNITS = " px", " mm", "°"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def doubts(name: str, estimate: Estimate, lines: Integers, checking: int) -> tuple[str, ...]:
    """The gravest reason not to trust a camera, if there is one.

    `checking` rows show whether a tripod was kept. It takes more to show how it was not.
    """
    these = "the observation" if len(lines) == 1 else f"the {len(lines)} observations"
    if estimate.misfit:
        worst = lines[np.linalg.norm(estimate.residuals, axis=1).argmax()]
        return (
            f"No place of camera {name!r} explains {these}; row {worst} misses most. A position "
            "or pixel is wrong, the cameras are swapped, or the camera's aim or lens has changed.",
        )
    if estimate.ambiguous:
        return (f"Camera {name!r} has two solutions: different poses explain {these}.",)
    if estimate.outside_mm and not estimate.needs_no_area:
        return (
            f"Camera {name!r} seems to stand {estimate.outside_mm:.0f} mm outside the trained "
            "area, or is far off its aim.",
        )
    if estimate.gave_way and len(lines) < np.clip(checking + 1, _FULL_POSE, SELF_SUFFICIENT):
        return (f"Camera {name!r} is not set up as in training, and {these} cannot show how.",)
    return ()


def vague(name: str, expected_mm: float) -> str:
    return (
        f"What was observed cannot tell the places of camera {name!r} apart well enough: expect "
        f"errors of {expected_mm:.1f} mm."
    )


def misplaced_light(length_mm: float, line: int | None) -> str:
    if line is not None:
        return (
            f"The light seems to have been {length_mm:.0f} mm off the position in row {line}: "
            "no camera needs to have changed then. Observe that point again in place of that row."
        )
    return (
        f"The light seems to be {length_mm:.0f} mm off its stated place in every row: no camera "
        "needs to have changed then. Check the tool, and the robot's frame. If the cameras or the "
        "robot's base really slid without turning, aim the cameras again, or record and fit again."
    )


def findings(name: str, estimate: Estimate) -> list[str]:
    if estimate.misfit:
        return []
    notes = []
    if estimate.gave_way:
        notes.append(f"The {estimate.gave_way} of camera {name!r} has changed, and was refitted.")
    if estimate.outside_mm and estimate.needs_no_area:
        notes.append(
            f"Camera {name!r} stands {estimate.outside_mm:.0f} mm outside the trained area, but "
            "there are enough observations to place it."
        )
    return notes


def unchecked(name: str, count: int) -> str:
    these = "One point always fits" if count == 1 else f"These {count} observations fit too easily"
    return (
        f"Nothing checks camera {name!r}. {these}, even if the camera is off its aim. If you vouch "
        "that its tripod was kept within the tolerances that `fit` printed, give --aimed."
    )


def moved_at(name: str, line: int) -> str:
    return f"Camera {name!r} moved while it was observed, so it is fitted from row {line} on."


def too_late(name: str, lines: Integers) -> str:
    if len(lines) == 1:
        return (
            f"Row {lines[0]}, the last, contradicts the others for camera {name!r}. Either the "
            "camera moved just before it, or that row is wrong."
        )
    return f"Camera {name!r} seems to have moved at row {lines[0]}, and too few rows follow that."


def more_needed(count: int) -> str:
    return f"This rig needs at least {count} observations to adapt well."


def next_step(assumed: Sequence[str], next_mm: Floats) -> str:
    point = point_text(next_mm)
    if not assumed:
        return f"Observe {point} next, and adapt again with all the rows."
    return (
        f"Assumed, not checked, for {listed([repr(name) for name in assumed])}: the landmark is "
        "on its pixel, and the height and twist are as in training. "
        f"To verify, also observe {point} and adapt again with all the rows."
    )


def what_to_keep(name: str, keep: Keep) -> str:
    landmark = f"the landmark at {point_text(keep.landmark_mm, decimals=0)}"
    aim = f"{landmark} on pixel {point_text(keep.landmark_px, unit='')}"
    if not np.linalg.norm(keep.landmark_mm) < _FAR_MM:
        aim = "its direction of view"
    parts = [
        f"{what} within {_rounded(tolerance)}{unit}"
        if np.isfinite(tolerance)
        else f"{what} as in training"
        for what, tolerance, unit in zip(
            (aim, "the height", "the twist"), keep[2:5], _UNITS, strict=True
        )
    ]
    return f"When moving camera {name!r}, keep {', '.join(parts)}, and the lens as it is."


def unkept(name: str, keep: Keep, usual: Floats) -> list[str]:
    """A note on the constraints that varied in training by more than `usual`, if any did."""
    varied = [
        f"its {what} by {_rounded(scatter)}{unit}"
        for what, scatter, limit, unit in zip(
            ("aim", "height", "twist"), keep.scatter, usual, _UNITS, strict=True
        )
        if scatter > limit
    ]
    return [f"In training, camera {name!r} varied {listed(varied)}."] if varied else []


def _rounded(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-")


def set_aside(name: str, lines: Integers) -> str:
    rows = f"row{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
    return f"Set aside for camera {name!r}, as the other observations contradict it: {rows}."


def unmoved(name: str) -> str:
    return f"Camera {name!r} still fits its earlier, better calibration, and keeps it."


def never_placed(source: str, name: str, next_mm: Floats) -> str:
    return (
        f"{source} has no pixel for camera {name!r}, and a model of several set-ups does not know "
        f"where it stands now. If the light was hidden, observe {point_text(next_mm)} next. Once "
        "every camera is placed, adapt the adapted model, and blanks leave a camera as it was."
    )


def far_away(source: str, line: int, away_mm: float) -> str:
    if np.isnan(away_mm):
        return f"{source}, row {line}: the position is blank."
    return (
        f"{source}, row {line}: the position lies {away_mm:,.0f} mm outside the trained "
        "workspace. Check its unit and its frame."
    )
