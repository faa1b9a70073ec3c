"""A calibration's cameras as files for OpenCV and ROS, and what is lost on the way."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError
from psom.files import PathLike, refuse_overwriting, replacing
from psom.rig import camera_files
from psom.rig.calibration import Calibration, camera_sizes
from psom.rig.camera_files import UNKNOWN_SIZE, ImageSize
from psom.rig.geometry.camera import Camera
from psom.rig.geometry.workspace import span_of
from psom.rig.learners.regularised import fit_camera
from psom.rig.locating import locate
from psom.rig.recording import POSITION

_PROBES = 2000
_LARGEST_LOSS = 0.01  # of the workspace's diagonal
_LARGEST_LOSS_IN_ERRORS = 2.0
_FRAME_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_/]*")


@dataclass(frozen=True, eq=False)
class Export:
    """What `export` wrote, and how far it departs from the calibration over the workspace.

    Attributes:
        loss_px: per camera, the mean distance between its pixels and the calibration's.
        loss_mm, worst_mm: the mean and the largest shift of a located position that this causes.
        doubts: why the files must not be trusted.
        notes: what the files leave out.
    """

    cameras: Mapping[str, Camera]
    files: tuple[Path, ...]
    loss_px: dict[str, float]
    loss_mm: float
    worst_mm: float
    doubts: tuple[str, ...]
    notes: tuple[str, ...]


def export(
    calibration: Calibration,
    folder: PathLike,
    image_size: ImageSize | None = None,
    robot_frame: str = "base_link",
    keep: PathLike | None = None,
) -> Export:
    """Write each camera's intrinsics and pose into a folder; docs/commands.md lists the files.

    Args:
        calibration: its own camera models are used, or else cameras fitted to its nodes.
        folder: made if it is absent. Earlier files of the same names are replaced.
        image_size: width and height in pixels, which a recording does not tell and ROS wants.
        robot_frame: what ROS calls the frame of the recorded positions.
        keep: a file that must not be replaced, such as the model's own.
    """
    if not _FRAME_NAME.fullmatch(robot_frame):
        raise InputError(f"{robot_frame!r} is no ROS frame name: use letters, digits, _ and /.")
    if image_size is not None and min(image_size) < 1:
        raise InputError(f"An image cannot be {image_size[0]} by {image_size[1]} pixels.")
    ndim = span_of(calibration.weights[POSITION].reshape(-1, 3)).ndim
    if ndim < 2:
        raise InputError("The model's positions lie on one line, which fixes no camera.")
    cameras = {name: _camera(calibration, name) for name in calibration.camera_names}
    loss_px, shifts_mm = _losses(calibration, cameras)
    texts = _texts(cameras, image_size or UNKNOWN_SIZE, robot_frame)
    files = tuple(Path(folder, name) for name in texts)
    refuse_overwriting(files, [keep])
    with ExitStack() as all_or_none:
        for path, text in zip(files, texts.values(), strict=True):
            all_or_none.enter_context(replacing(path)).write_text(text, encoding="utf-8")
    loss_mm = float(shifts_mm.mean())
    doubts = (*calibration.doubts, *_misfit(calibration, loss_px, loss_mm))
    notes = _notes(calibration, cameras, ndim, image_size)
    return Export(cameras, files, loss_px, loss_mm, float(shifts_mm.max()), doubts, notes)


def _camera(calibration: Calibration, name: str) -> Camera:
    if name in calibration.cameras:
        return calibration.cameras[name]
    # Between the nodes, a fit would mistake the polynomial's own error for lens distortion.
    position_mm = calibration.weights[POSITION].reshape(-1, 3)
    pixels = calibration.weights[name][..., :2].reshape(-1, 2)
    return fit_camera(position_mm, pixels)[0]


def _losses(
    calibration: Calibration, cameras: Mapping[str, Camera]
) -> tuple[dict[str, float], Floats]:
    low, high = calibration.lattice.bounds.T
    model = calibration.evaluate(np.random.default_rng(0).uniform(low, high, (_PROBES, len(low))))
    loss_px, pixels = {}, {}
    for name, camera in cameras.items():
        exported = camera.project(model[POSITION])
        loss_px[name] = float(np.linalg.norm(exported - model[name][:, :2], axis=1).mean())
        pixels[name] = np.column_stack([exported, model[name][:, 2:]])
    located_mm = locate(calibration, pixels).position_mm
    return loss_px, np.linalg.norm(located_mm - model[POSITION], axis=1)


def _misfit(calibration: Calibration, loss_px: dict[str, float], loss_mm: float) -> list[str]:
    diagonal_mm = np.linalg.norm(np.ptp(calibration.weights[POSITION].reshape(-1, 3), axis=0))
    limit_mm = np.fmax(
        _LARGEST_LOSS * diagonal_mm, _LARGEST_LOSS_IN_ERRORS * calibration.expected_mm
    )
    if loss_mm <= limit_mm:
        return []
    worst = max(loss_px, key=loss_px.__getitem__)
    return [
        f"No pinhole camera matches the model: {worst!r} is off by {loss_px[worst]:.1f} px. "
        "A fisheye lens does that, as does glass or water in the way. Use the model itself."
    ]


def _texts(cameras: Mapping[str, Camera], size: ImageSize, robot_frame: str) -> dict[str, str]:
    named = {safe: cameras[name] for name, safe in camera_files.safe_names(cameras).items()}
    texts = {}
    for name, camera in named.items():
        texts[f"{name}_opencv.yaml"] = camera_files.opencv_yaml(name, camera, size)
        texts[f"{name}_camera_info.yaml"] = camera_files.camera_info_yaml(name, camera.lens, size)
    texts["cameras_ros1.launch"] = camera_files.transforms_launch(named, robot_frame, 1)
    texts["cameras_ros2.launch.xml"] = camera_files.transforms_launch(named, robot_frame, 2)
    return texts


def _notes(
    calibration: Calibration, cameras: Mapping[str, Camera], ndim: int, size: ImageSize | None
) -> tuple[str, ...]:
    notes = []
    if ndim == 2:
        notes.append(
            "The model covers one plane, which leaves the lens and the pose undetermined: "
            "the exported cameras hold for points in that plane only."
        )
    for name, components in camera_sizes(calibration).items():
        if components == 3:
            notes.append(f"The files have no place for the depth calibration of {name!r}.")
        if cameras[name].lens.fx_px * cameras[name].lens.fy_px < 0:
            notes.append(
                f"The image of {name!r} is mirrored, or the robot's frame is left-handed, so a "
                "focal length is negative. cv2.projectPoints accepts that; other tools may not."
            )
    if size is None:
        notes.append("The image size is written as 0 by 0. ROS needs it: give --image-size W H.")
    return tuple(notes)
