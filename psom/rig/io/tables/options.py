"""What the user can say about a table that its header does not."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from psom.errors import InputError, unknown_name

MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0}
DEG_PER_UNIT = {"rad": math.degrees(1), "deg": 1.0}
S_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
ROTATION_VECTOR = "rotvec"
KUKA, MITSUBISHI, ABB = "kuka", "mitsubishi", "abb"
# What each maker's three angles are. KUKA's A is about z, and Mitsubishi's about x.
VENDORS = {
    **dict.fromkeys([KUKA, "fanuc", ABB, "yaskawa", MITSUBISHI], "xyz"),
    **dict.fromkeys(["kawasaki", "doosan"], "ZYZ"),
    "ur": ROTATION_VECTOR,
}

_EULER_ORDER = r"(?!.*(.)\1)(?:[xyz]{3}|[XYZ]{3})"


@dataclass(frozen=True)
class TableOptions:
    """How to read a table.

    Attributes:
        columns: new names for columns, such as `{"field.x": "x_m"}`. A `*` stands for any text and
            is carried over, as in `{"pt1_cam*_X": "cam*_u"}`. An empty new name drops the column.
            Several split a cell that holds a vector: `{"tip": "x_mm,y_mm,z_mm"}`.
        length_unit: "m", "cm" or "mm", for positions and depths whose names have no unit.
        angle_unit: "rad" or "deg", for angles whose names have no unit.
        pixel_origin: what the file calls the centre of the top-left pixel: 0, 0.5 as in ImageJ,
            or 1 as in MATLAB.
        rotation: what three angles mean: "rotvec", an Euler order as SciPy spells it, such as
            "xyz" about fixed axes or "ZYX" about moving ones, or a robot's maker, such as "kuka".
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    length_unit: str | None = None
    angle_unit: str | None = None
    pixel_origin: float = 0
    rotation: str | None = None

    def __post_init__(self) -> None:
        if self.length_unit not in (None, *MM_PER_UNIT):
            raise unknown_name("length unit", self.length_unit, MM_PER_UNIT)
        if self.angle_unit not in (None, *DEG_PER_UNIT):
            raise unknown_name("angle unit", self.angle_unit, DEG_PER_UNIT)
        if self.pixel_origin not in (0, 0.5, 1):
            raise InputError(f"The pixel origin is 0, 0.5 or 1, not {self.pixel_origin:g}.")
        if self.rotation and not re.fullmatch(f"{ROTATION_VECTOR}|{_EULER_ORDER}", self.convention):
            raise InputError(
                f"The rotation is {ROTATION_VECTOR} or an Euler order, such as xyz about fixed "
                f"axes or ZYX about moving ones, or one of {', '.join(VENDORS)}; not "
                f"{self.rotation!r}."
            )
        for old, new in self.columns.items():
            if any(name.count("*") > old.count("*") for name in new.split(",")):
                raise InputError(f"--column '{old}={new}' has more * after the = than before it.")

    @property
    def vendor(self) -> str:
        """The maker that `rotation` names, if any."""
        return name if (name := (self.rotation or "").lower()) in VENDORS else ""

    @property
    def convention(self) -> str:
        """The Euler order or the rotation vector that `rotation` stands for, or nothing."""
        return VENDORS.get(self.vendor, self.rotation or "")


DEFAULT_OPTIONS = TableOptions()
