"""What the learners tell their users."""

from collections.abc import Sequence

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.learners.estimate import Estimate
from psom.wording import point_text

_FULL_POSE = 3  # observations


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def doubts(name: str, estimate: Estimate, lines: Integers) -> tuple[str, ...]:
    """The gravest reason not to trust a camera, if there is one."""
    these = "the observation" if len(lines) == 1 else f"the {len(lines)} observations"
    if estimate.misfit:
        worst = lines[np.linalg.norm(estimate.misses, axis=1).argmax()]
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
    if estimate.gave_way and len(lines) < _FULL_POSE:
        return (f"Camera {name!r} is not set up as in training, and {these} cannot show how.",)
    return ()


def vague(name: str, expected_mm: float) -> str:
    return (
        f"What was observed cannot tell the places of camera {name!r} apart well enough: expect "
        f"errors of {expected_mm:.1f} mm."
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


def more_needed(count: int) -> str:
    return f"This rig needs at least {count} observations to adapt well."


def next_step(unchecked: Sequence[str], next_mm: Floats) -> str:
    point = point_text(next_mm)
    if not unchecked:
        return f"Observe {point} next, and adapt again with all the rows."
    return (
        f"Assumed, not checked, for {listed([repr(name) for name in unchecked])}: the landmark is "
        "on its pixel, and the height and twist are as in training. One point always fits. "
        f"To verify, also observe {point} and adapt again with all the rows."
    )


def set_aside(name: str, lines: Integers) -> str:
    rows = f"row{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
    return f"Set aside for camera {name!r}, as the other observations contradict it: {rows}."


def unmoved(name: str) -> str:
    return f"Camera {name!r} still fits its earlier, better calibration, and keeps it."


def never_placed(source: str, name: str) -> str:
    return (
        f"{source} has no pixel for camera {name!r}, and a model of several set-ups does not know "
        "where it stands now. Observe with every camera once; after that, adapt the adapted "
        "model, and blank pixels leave a camera as it was."
    )


def far_away(source: str, line: int, away_mm: float) -> str:
    if np.isnan(away_mm):
        return f"{source}, row {line}: the position is blank."
    return (
        f"{source}, row {line}: the position lies {away_mm:,.0f} mm outside the trained "
        "workspace. Check its unit and its frame."
    )
