"""Pixels to positions and back, with a reason for every row that is in doubt."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from psom.errors import InputError
from psom.rig.calibration import Calibration, as_calibration
from psom.rig.locator import Locator
from psom.rig.statuses import Located, Projected


def locate(
    calibration: Calibration, pixels: Mapping[str, ArrayLike], *, z_mm: float | None = None
) -> Located:
    """Where the light is, from its pixels (..., 2 or 3) in each camera. NaN marks a blank.

    Args:
        z_mm: the level that the point lies on, which lets a lone camera without depth locate it.
    """
    if type(pixels) is not dict and not isinstance(pixels, Mapping):
        raise InputError(
            f"The pixels must map camera names to values, not be a {type(pixels).__name__}."
        )
    locator = Locator.of(as_calibration(calibration), tuple(pixels))
    return locator.locate(pixels) if z_mm is None else locator.search(pixels, z_mm)


def project(calibration: Calibration, position_mm: ArrayLike) -> Projected:
    """The pixels at which each camera sees positions (..., 3)."""
    calibration = as_calibration(calibration)
    return Locator.of(calibration, calibration.camera_names).project(position_mm)
