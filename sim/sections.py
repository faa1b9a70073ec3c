"""The tables of a cell file and the values that each key may take. Defaults are in cell.toml."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from psom.rig.geometry.targets import as_board
from psom.sim.toml_settings import Section

MAX_LENGTH_MM = 100_000
MAX_NODES = 20
MAX_IMAGE_PX = 8192
MAX_OBSTACLES = 100
PUMA_NAME = "puma560"
WRIST = "wrist"
CAMERA_NAMES = ("left", "right", "cam3", "cam4", "cam5", "cam6", "cam7", "cam8")


def _within(low: float, high: float) -> Any:
    return Field(strict=True, ge=low, le=high)


def _for_each_of(axes: int) -> BeforeValidator:
    return BeforeValidator(
        lambda value: value if isinstance(value, list | tuple) else [value] * axes
    )


def _or_else(advice: str) -> WrapValidator:
    """One message for a value that may take several forms."""

    def checked(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError(advice) from None

    return WrapValidator(checked)


_any_case = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Offset = Annotated[float, _within(-MAX_LENGTH_MM, MAX_LENGTH_MM)]
Length = Annotated[float, _within(1, MAX_LENGTH_MM)]
Angle = Annotated[float, _within(-360, 360)]
Rate = Annotated[float, _within(0, 1)]
Nodes = Annotated[int, _within(2, MAX_NODES)]
Window = Annotated[int, _within(0, MAX_NODES)]
ImageSide = Annotated[int, _within(64, MAX_IMAGE_PX)]
PixelOffset = Annotated[float, _within(-MAX_IMAGE_PX, MAX_IMAGE_PX)]
Point = tuple[Offset, Offset, Offset]
Spacing = Annotated[Literal["even", "chebyshev"], _any_case]
Compliance = Annotated[float, _within(0, 1)]
Flag = Annotated[bool, Field(strict=True)]
PartLength = Annotated[float, _within(5, 500)]


class RobotSettings(Section):
    urdf: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
    flange: str
    base_mm: Annotated[Point, _or_else('it should be "auto" or [x, y, z] in mm')]
    tool_mm: Annotated[float, _within(50, 1000)]
    light_radius_mm: Annotated[float, _within(2, 20)]
    error_mm: Annotated[float, _within(0, 50)]
    link_error_mm: Annotated[float, _within(0, 20)]
    zero_error_deg: Annotated[float, _within(0, 5)]
    compliance_deg_per_nm: Annotated[
        Compliance | tuple[Compliance, ...],
        _or_else("it should be a number from 0 to 1, or a list with one for each joint"),
    ]
    payload_kg: Annotated[float, _within(0, 1000)]
    error_seed: Annotated[int, _within(0, 2**32)]
    clearance_mm: Annotated[float, _within(0, MAX_LENGTH_MM)]
    joint_nodes: Nodes


class ObstacleSettings(Section):
    centre_mm: Point
    size_mm: Annotated[tuple[Length, Length, Length], _for_each_of(3)]
    yaw_deg: Angle = 0.0
    name: Annotated[str, Field(max_length=40, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")] = ""


class WorkspaceSettings(Section):
    centre_mm: Point
    size_mm: Annotated[tuple[Length, Length, Length], _for_each_of(3)]
    nodes: Annotated[tuple[Nodes, Nodes, Nodes], _for_each_of(3)]


class CameraSettings(Section):
    bearing_deg: Angle
    distance_mm: Length
    height_mm: Offset
    grid_size_mm: Annotated[tuple[Length, Length], _for_each_of(2)]
    nodes: Annotated[tuple[Nodes, Nodes], _for_each_of(2)]
    focal_px: Annotated[float, _within(50, 100_000)]
    image_px: tuple[ImageSide, ImageSide]
    principal_offset_px: tuple[PixelOffset, PixelOffset]
    k1: Annotated[float, _within(-2, 2)]
    k2: Annotated[float, _within(-2, 2)]
    p1: Annotated[float, _within(-0.05, 0.05)]
    p2: Annotated[float, _within(-0.05, 0.05)]
    depth: Flag
    twist_deg: Angle
    landmark_offset_mm: Point
    landmark_offset_px: tuple[PixelOffset, PixelOffset]


class CamerasSettings(CameraSettings):
    """The shared values, and the full settings of each camera that differs from them."""

    count: Annotated[int, _within(1, len(CAMERA_NAMES))]
    left: CameraSettings | None = None
    right: CameraSettings | None = None
    cam3: CameraSettings | None = None
    cam4: CameraSettings | None = None
    cam5: CameraSettings | None = None
    cam6: CameraSettings | None = None
    cam7: CameraSettings | None = None
    cam8: CameraSettings | None = None
    wrist: CameraSettings | None = None


def _board_pattern(text: str) -> str:
    as_board(text)
    return text


class BoardSettings(Section):
    rig: Annotated[Literal["off", "fixed", "wrist", "both"], _any_case]
    pattern: Annotated[str, AfterValidator(_board_pattern)]
    scale: Annotated[float, _within(0.5, 2)]
    poses: Annotated[int, _within(15, 100)]
    tilt_deg: Annotated[float, _within(10, 60)]
    looks: Annotated[Literal["advised", "random"], _any_case]
    wrist_distance_mm: Annotated[float, _within(100, 3000)]
    remount_mm: Annotated[float, _within(0, 200)]
    remount_deg: Annotated[float, _within(0, 45)]


class PickSettings(Section):
    part_mm: tuple[PartLength, PartLength]
    part_kg: Annotated[float, _within(0.001, 100)]
    friction: Annotated[float, _within(0, 2)]
    opening_mm: PartLength
    grip_n: Annotated[float, _within(0.01, 1000)]
    knock_deg: Annotated[float, _within(0, 45)]
    knock_mm: Annotated[float, _within(0, 1000)]


class DetectionSettings(Section):
    source: Annotated[Literal["rendered", "analytic"], _any_case]
    noise_px: Annotated[float, _within(0, 100)]
    depth_noise: Annotated[float, _within(0, 0.1)]
    outlier_rate: Rate
    outlier_px: Annotated[float, _within(0, MAX_IMAGE_PX)]
    lost_rate: Rate

    @property
    def depth_weight(self) -> float:
        """The standard deviation of a pixel over that of a relative depth. Neither is quite 0."""
        return max(self.noise_px / 3**0.5, 1e-3) / max(self.depth_noise, 1e-6)


class ImageSettings(Section):
    style: Annotated[Literal["plain", "photo"], _any_case]
    room_seed: Annotated[int, _within(0, 2**32)]
    blur_px: Annotated[float, _within(0, 20)]
    noise: Annotated[float, _within(0, 100)]
    bare_arm: Flag
    masks: Flag


class TripodErrors(Section):
    aim_deg: Annotated[float, _within(0, 45)]
    height_mm: Annotated[float, _within(0, 1000)]
    twist_deg: Annotated[float, _within(0, 180)]


class ErrorSettings(Section):
    training: TripodErrors
    new: TripodErrors


class ExperimentSettings(Section):
    setups: Annotated[int, _within(1, 10_000)]
    points: Annotated[int, _within(1, 100_000)]
    observations: Annotated[int, _within(1, 1000)]
    reference_offset_mm: Annotated[
        Literal["auto"] | Point, _any_case, _or_else('it should be "auto" or [x, y, z] in mm')
    ]


class LearningSettings(Section):
    skill_spacing: Spacing
    skill_window: Window
    meta_spacing: Spacing
    meta_window: Window
