"""The images behind a recording's rows, for a user's method that asks for them."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from psom.arrays import Floats
from psom.errors import unknown_name
from psom.rig.recording import Recording
from psom.sim.arm import Arm

if TYPE_CHECKING:
    from psom.sim.photo.photographer import Photo

Shutter = Callable[[str, str, Floats], "Photo"]  # Of a set-up's label, a camera and the joints.


class Images:
    """`images(camera, row)` renders that row's Photo. The row's joints are in the Recording.

    Attributes:
        urdf, base_mm: the arm's file, and where its root stands.
    """

    def __init__(self, rows: Recording, arm: Arm, shutter: Shutter) -> None:
        self._rows, self._shutter = rows, shutter
        self.urdf: Path = arm.urdf.path
        self.base_mm = arm.settings.base_mm

    def __call__(self, camera: str, row: int) -> "Photo":
        if camera not in self._rows.cameras:
            # No InputError, which would count as the method's refusal.
            raise LookupError(str(unknown_name("camera", camera, self._rows.cameras)))
        assert self._rows.joints_deg is not None
        return self._shutter(str(self._rows.setup[row]), camera, self._rows.joints_deg[row])
