"""What a robot and its cameras wrote down. Learners see nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psom.arrays import Floats, Integers, frozen
from psom.errors import InputError

POSITION = "position"
JOINTS = "joints"


@dataclass(frozen=True, init=False, eq=False)
class Recording:
    """One row per robot pose per set-up, in any order. NaN marks a blank.

    Attributes:
        position_mm: (rows, 3), where the robot was told to put the light, in the robot's frame.
        pixels: per camera, (rows, 2) of u and v, or (rows, 3) with the depth in mm.
        joints_deg: (rows, joints), or None.
        setup: (rows,) labels; rows with one label share the places of all cameras.
        lines: (rows,) the numbers by which messages name the rows: their lines in the file.
        source: the name by which messages call the recording.
    """

    position_mm: Floats
    pixels: Mapping[str, Floats]
    joints_deg: Floats | None
    setup: NDArray[np.str_]
    lines: Integers
    source: str

    def __init__(
        self,
        position_mm: ArrayLike,
        pixels: Mapping[str, ArrayLike],
        joints_deg: ArrayLike | None = None,
        setup: ArrayLike = "",
        lines: ArrayLike | None = None,
        source: str = "the recording",
    ) -> None:
        position = frozen(np.atleast_2d(position_mm))
        rows = len(position)

        def checked(name: str, values: ArrayLike, widths: tuple[int, ...] = ()) -> Floats:
            table = frozen(np.atleast_2d(values))
            if table.ndim != 2 or len(table) != rows or (widths and table.shape[1] not in widths):
                expected = " or ".join(f"({rows}, {width})" for width in widths or ("any",))
                raise InputError(f"{source}: {name} has shape {table.shape}, not {expected}.")
            if np.isinf(table).any():
                raise InputError(f"{source}: {name} holds an infinite value.")
            return table

        for reserved in {POSITION, JOINTS} & set(pixels):
            raise InputError(f"{source}: a camera cannot be called {reserved!r}.")
        numbers = np.arange(1, rows + 1) if lines is None else np.array(lines, dtype=np.int64)
        vars(self).update(
            position_mm=checked(POSITION, position, (3,)),
            pixels={name: checked(name, seen, (2, 3)) for name, seen in pixels.items()},
            joints_deg=None if joints_deg is None else checked(JOINTS, joints_deg),
            setup=np.broadcast_to(np.array(setup, dtype=np.str_), rows),
            lines=np.broadcast_to(numbers, rows),
            source=source,
        )

    def __len__(self) -> int:
        return len(self.position_mm)

    def __getitem__(self, rows: slice | Sequence[int] | NDArray[Any]) -> "Recording":
        """The rows picked by a slice, indices or a mask."""
        return Recording(
            self.position_mm[rows],
            {name: seen[rows] for name, seen in self.pixels.items()},
            None if self.joints_deg is None else self.joints_deg[rows],
            self.setup[rows],
            self.lines[rows],
            self.source,
        )

    @property
    def cameras(self) -> tuple[str, ...]:
        return tuple(self.pixels)

    def by_setup(self) -> dict[str, "Recording"]:
        """The rows of each set-up, sorted by label."""
        return {str(label): self[self.setup == label] for label in np.unique(self.setup)}

    @staticmethod
    def join(parts: Sequence["Recording"]) -> "Recording":
        """The rows of recordings with the same columns, one after another, numbered afresh."""
        joints = [part.joints_deg for part in parts if part.joints_deg is not None]
        return Recording(
            np.concatenate([part.position_mm for part in parts]),
            {
                name: np.concatenate([part.pixels[name] for part in parts])
                for name in parts[0].cameras
            },
            np.concatenate(joints) if joints else None,
            np.concatenate([part.setup for part in parts]),
            source=parts[0].source,
        )
