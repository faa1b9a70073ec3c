"""A simulated recording with the truth behind it, and the faults of a real detector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from psom.arrays import Flags, Floats, Integers
from psom.rig.detection.sighting import Sighting
from psom.rig.geometry.camera import Camera
from psom.rig.recording import Recording
from psom.sim.sections import DetectionSettings
from psom.wording import point_text

DRAWS_PER_DETECTION = 5

Labels = NDArray[np.object_]

_COVERED = (Sighting.HIDDEN, Sighting.PARTLY_HIDDEN)


class View(NamedTuple):
    """One camera in one place, and the true joints (N, J) and shifts (N, 3) of the arm it sees."""

    camera: Camera
    image_px: tuple[int, int]
    joints_deg: Floats
    miss_mm: Floats


@dataclass(frozen=True, eq=False)
class Observed:
    """Learners get `recording`. The rest, per camera and row, is for scoring and messages.

    Attributes:
        true_pixels: (rows, 2), the exact image of the light.
        sightings: (rows,) Sighting codes; the pixel is blank unless the code is SEEN.
        outliers: (rows,) which detections were thrown far off.
        covers: (rows,) the name of what stands in front of the light, or "".
    """

    recording: Recording
    true_pixels: Mapping[str, Floats]
    sightings: Mapping[str, Integers]
    outliers: Mapping[str, Flags]
    covers: Mapping[str, Labels]

    def with_rows(self, unseen: Recording) -> "Observed":
        """These rows, then rows at which no camera looked."""
        rows = (0, len(unseen))
        return Observed(
            Recording.join([self.recording, unseen]),
            {
                name: np.vstack([true, unseen.pixels[name][:, :2]])
                for name, true in self.true_pixels.items()
            },
            {
                name: np.pad(codes, rows, constant_values=Sighting.LOST)
                for name, codes in self.sightings.items()
            },
            {name: np.pad(thrown, rows) for name, thrown in self.outliers.items()},
            {name: np.pad(names, rows, constant_values="") for name, names in self.covers.items()},
        )

    def first_problem(self) -> str | None:
        """The first light that a camera could not see, in words. Lost detections do not count."""
        for camera, codes in self.sightings.items():
            for row in np.flatnonzero((codes != Sighting.SEEN) & (codes != Sighting.LOST)):
                position_mm = self.recording.position_mm[row]
                return unseen_text(codes[row], camera, position_mm, self.covers[camera][row])
        return None


def unseen_text(sighting: int, camera: str, position_mm: Floats, cover: str) -> str:
    where = point_text(position_mm, decimals=0)
    behind = f", behind {cover}" if cover and sighting in _COVERED else ""
    return f"light {Sighting(sighting).text}: camera {camera}, at {where}{behind}"


def with_faults(
    pixels: Floats, sightings: Integers, draws: Floats, settings: DetectionSettings
) -> tuple[Floats, Integers, Flags]:
    """Pixels with noise, outliers and blanks, their sightings, and which are outliers.

    `draws` is (rows, DRAWS_PER_DETECTION), uniform over [0, 1).
    """
    outlier_draw, direction, lost_draw = draws[:, 2], 2 * np.pi * draws[:, 3], draws[:, 4]
    lost = (sightings == Sighting.SEEN) & (lost_draw < settings.lost_rate)
    sightings = np.where(lost, Sighting.LOST, sightings)
    outliers = (sightings == Sighting.SEEN) & (outlier_draw < settings.outlier_rate)
    pixels = pixels + settings.noise_px * (2 * draws[:, :2] - 1)
    thrown = direction[outliers]
    pixels[outliers] += settings.outlier_px * np.stack([np.cos(thrown), np.sin(thrown)], axis=-1)
    pixels[sightings != Sighting.SEEN] = np.nan
    return pixels, sightings, outliers
