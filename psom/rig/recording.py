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
POSE_SIZE = 7  # a position in mm and a quaternion

_PER_ROW = (
    *("position_mm", "joints_deg", "setup", "lines"),
    *("orientation", "point", "point_mm", "frame", "time_s", "angles_deg"),
)
_PER_CAMERA = ("pixels", "target_poses")


@dataclass(frozen=True, init=False, eq=False)
class Recording:
    """One row per point of the target per robot pose. NaN marks a blank.

    Without `frame` or `time_s`, the order of the rows is their order in time.

    Attributes:
        position_mm: (rows, 3), where the robot was told to put the light, in the robot's frame.
            With an orientation, it is the position of the flange.
        pixels: per camera, (rows, 2) of u and v, or (rows, 3) with the depth in mm.
        joints_deg: (rows, joints), or None.
        setup: (rows,) labels; rows with one label share the places of all cameras.
        lines: (rows,) the numbers by which messages name the rows: their lines in the file.
        source: the name by which messages call the recording.
        orientation: (rows, 4), the flange's quaternion as x, y, z, w, or None.
        point: (rows,) labels of the target's points, or None for a single light.
        point_mm: (rows, 3), each point's place on the target, or None.
        frame: (rows,) labels; rows of a set-up with one label were seen together. Or None.
        time_s: (rows,) the cameras' stamps, or None.
        target_poses: per pose sensor, (rows, 7): the target's position in mm and its quaternion,
            in the sensor's frame.
        robot_log: the robot's own stamped poses, if the rows' poses were interpolated from them.
        angles_deg: (rows, 3), the angles that `orientation` was read from, if it was. They let a
            fit try other conventions.
    """

    position_mm: Floats
    pixels: Mapping[str, Floats]
    joints_deg: Floats | None
    setup: NDArray[np.str_]
    lines: Integers
    source: str
    orientation: Floats | None
    point: NDArray[np.str_] | None
    point_mm: Floats | None
    frame: NDArray[np.str_] | None
    time_s: Floats | None
    target_poses: Mapping[str, Floats]
    robot_log: "Recording | None"
    angles_deg: Floats | None

    def __init__(
        self,
        position_mm: ArrayLike,
        pixels: Mapping[str, ArrayLike],
        joints_deg: ArrayLike | None = None,
        setup: ArrayLike = "",
        lines: ArrayLike | None = None,
        source: str = "the recording",
        *,
        orientation: ArrayLike | None = None,
        point: ArrayLike | None = None,
        point_mm: ArrayLike | None = None,
        frame: ArrayLike | None = None,
        time_s: ArrayLike | None = None,
        target_poses: Mapping[str, ArrayLike] | None = None,
        robot_log: "Recording | None" = None,
        angles_deg: ArrayLike | None = None,
    ) -> None:
        rows = len(np.atleast_2d(position_mm))

        def table(name: str, values: ArrayLike | None, widths: tuple[int, ...] = ()) -> Any:
            if values is None:
                return None
            cells = frozen(np.atleast_2d(values))
            if cells.ndim != 2 or len(cells) != rows or (widths and cells.shape[1] not in widths):
                expected = " or ".join(f"({rows}, {width})" for width in widths or ("any",))
                raise InputError(f"{source}: {name} has shape {cells.shape}, not {expected}.")
            if np.isinf(cells).any():
                raise InputError(f"{source}: {name} holds an infinite value.")
            return cells

        def column(name: str, values: ArrayLike | None, dtype: type) -> Any:
            if values is None:
                return None
            cells: NDArray[Any] = np.array(values, dtype=dtype)
            if cells.shape not in ((), (1,), (rows,)):
                raise InputError(f"{source}: {name} has shape {cells.shape}, not ({rows},).")
            return np.broadcast_to(cells, rows)

        sensors = {} if target_poses is None else target_poses
        for name, given in (("pixels", pixels), ("target_poses", sensors)):
            if not isinstance(given, Mapping):
                raise InputError(
                    f"{source}: {name} must map each camera's name to its values, "
                    f"but its type is {type(given).__name__}."
                )
        for reserved in {POSITION, JOINTS} & {*pixels, *sensors}:
            raise InputError(f"{source}: a camera cannot be called {reserved!r}.")
        for name in set(pixels) & set(sensors):
            raise InputError(f"{source}: {name!r} has both pixels and a measured pose.")
        vars(self).update(
            position_mm=table(POSITION, position_mm, (3,)),
            pixels={name: table(name, seen, (2, 3)) for name, seen in pixels.items()},
            joints_deg=table(JOINTS, joints_deg),
            setup=column("setup", setup, np.str_),
            lines=column("lines", np.arange(1, rows + 1) if lines is None else lines, np.int64),
            source=source,
            orientation=table("orientation", orientation, (4,)),
            point=column("point", point, np.str_),
            point_mm=table("point_mm", point_mm, (3,)),
            frame=column("frame", frame, np.str_),
            time_s=column("time_s", time_s, np.float64),
            target_poses={name: table(name, seen, (7,)) for name, seen in sensors.items()},
            robot_log=robot_log,
            angles_deg=table("angles_deg", angles_deg, (3,)),
        )

    def __len__(self) -> int:
        return len(self.position_mm)

    def __getitem__(self, rows: slice | Sequence[int] | NDArray[Any]) -> "Recording":
        """The rows picked by a slice, indices or a mask."""
        own = vars(self)
        return self.replace(
            **{name: own[name][rows] for name in _PER_ROW if own[name] is not None},
            **{name: {key: seen[rows] for key, seen in own[name].items()} for name in _PER_CAMERA},
        )

    def replace(self, **changes: Any) -> "Recording":
        """The same recording with some attributes changed."""
        return Recording(**(vars(self) | changes))

    def with_readings(self, readings: Mapping[str, Floats], **changes: Any) -> "Recording":
        """The same with these cameras and pose sensors in place of its own."""
        pixels = {name: seen for name, seen in readings.items() if seen.shape[1] < POSE_SIZE}
        poses = {name: seen for name, seen in readings.items() if name not in pixels}
        return self.replace(pixels=pixels, target_poses=poses, **changes)

    @property
    def cameras(self) -> tuple[str, ...]:
        """The names of the cameras, and then those of the pose sensors."""
        return (*self.pixels, *self.target_poses)

    @property
    def readings(self) -> dict[str, Floats]:
        """What each camera or pose sensor read: (rows, 2), (rows, 3) or (rows, 7)."""
        return {**self.pixels, **self.target_poses}

    def by_setup(self) -> dict[str, "Recording"]:
        """The rows of each set-up, sorted by label."""
        return {str(label): self[self.setup == label] for label in np.unique(self.setup)}

    @staticmethod
    def join(parts: Sequence["Recording"]) -> "Recording":
        """The rows of recordings with the same columns, one after another, numbered afresh."""
        first, all_parts = vars(parts[0]), [vars(part) for part in parts]
        joined: dict[str, Any] = {
            name: np.concatenate([part[name] for part in all_parts])
            for name in _PER_ROW
            if first[name] is not None
        }
        for name in _PER_CAMERA:
            joined[name] = {
                key: np.concatenate([part[name][key] for part in all_parts]) for key in first[name]
            }
        return parts[0].replace(**joined | {"lines": None})


def as_recording(given: object) -> Recording:
    if not isinstance(given, Recording):
        raise InputError(
            f"A Recording is needed, not a {type(given).__name__}. Read a file with "
            "`rig.read_recording`, or build a `rig.Recording(position_mm, pixels)`."
        )
    return given
