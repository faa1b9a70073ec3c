"""What a fit found, as tables: the intrinsics, the extrinsics and the target's mount."""

from collections.abc import Iterator

import numpy as np

from psom.arrays import Floats
from psom.experiments.report.page import Table, Text
from psom.rig.bundle.open_directions import origin_of
from psom.rig.calibration import Calibration, Investment
from psom.rig.geometry.camera import Lens
from psom.rig.geometry.lens_models import OPTICS_SIZE
from psom.rig.geometry.poses import Pose, skew
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor
from psom.rig.model.targets import SHAPE_SIZE, Flange
from psom.wording import number_text, point_text

_INTRINSICS = "fx (px)", "fy (px)", "cx (px)", "cy (px)", "k1", "k2", "p1", "p2", "k3"
_POSE = (
    "x (mm)",
    "y (mm)",
    "z (mm)",
    "Quaternion (x, y, z, w)",
    "Standard deviation of the rotation",
)
_STEP = 1e-6  # of the finite differences
_LEAST_FITTED_SD = 1e-6  # A value with less was held fixed.


def fitted_values(model: Calibration | Investment) -> Iterator[Table | Text]:
    rig_model = model.rig_model if isinstance(model, Calibration) and not model.by_psom else None
    if rig_model is None:
        yield Text(
            "The cameras' poses come with `psom adapt`, and `psom export` then writes them."
            if isinstance(model, Investment)
            else "This method has no camera model. `psom export` fits one to it."
        )
        return
    yield Text("Each value has its standard deviation. `psom export` writes them with all digits.")
    if rig_model.cameras:
        yield _intrinsics(rig_model)
    yield _extrinsics(rig_model)
    if rig_model.is_oriented and not isinstance(rig_model.target(rig_model.mounts[0]), Flange):
        yield _targets(rig_model)


def _intrinsics(model: RigModel) -> Table:
    columns = []
    for name, camera in model.cameras.items():
        sensor = model.sensors[name]
        assert isinstance(sensor, CameraSensor)
        offsets = model.values[sensor.names.optics]
        stepped = (sensor.nominal.changed(offsets + _STEP * each) for each in np.eye(OPTICS_SIZE))
        per_offset = np.array([np.subtract(each.lens[:9], camera.lens[:9]) for each in stepped])
        sd = _sd(model, {sensor.names.optics: per_offset.T / _STEP})
        columns.append([name, *map(_with_sd, camera.lens[:9], sd), _lens_model(camera.lens)])
    caption = "Each camera's lens, in OpenCV's terms."
    return _by_columns(["Intrinsics", *_INTRINSICS, "Model"], columns, caption)


def _lens_model(lens: Lens) -> str:
    return "fisheye" if lens.fisheye else "pinhole"


def _extrinsics(model: RigModel) -> Table:
    columns = []
    for name, sensor in model.sensors.items():
        pose = model.values[sensor.names.pose]
        per_step = -pose.rotation.T @ np.hstack([skew(pose.translation_mm), np.eye(3)])
        sd_mm = _sd(model, {sensor.names.pose: per_step})
        label = f"{name}, in the {'flange' if sensor.on_wrist else 'base'} frame"
        columns.append(
            [label, *_pose_cells(model, sensor.names.pose, model.mount2cam(name).inverse(), sd_mm)]
        )
    caption = "Where each camera is. Its frame has x to the right, y down and z forward."
    return _by_columns(["Extrinsics", *_POSE], columns, caption)


def _targets(model: RigModel) -> Table:
    columns = []
    for on_wrist in model.mounts:
        sensor = model.sensors[model.names_on(on_wrist)[0]]
        sd_mm, pose = _sd(model, origin_of(sensor, model.values)[1]), model.target2holder(on_wrist)
        cells = _pose_cells(model, sensor.names.target, pose, sd_mm)
        cells = cells if sensor.target.shows_its_turn else [*cells[:3], "-", "-"]
        scale = "-"
        if (shape := sensor.names.shape) in model.values:
            size = model.target_scale(on_wrist)
            scale = _with_sd(size, size * _sd(model, {shape: np.eye(1, SHAPE_SIZE)})[0])
        columns.append([f"in the {'base' if on_wrist else 'flange'} frame", *cells, scale])
    caption = "Where the target's origin is, and its real size over the stated one."
    return _by_columns(["Target", *_POSE, "Scale"], columns, caption)


def _by_columns(labels: list[str], columns: list[list[str]], caption: str) -> Table:
    header, *rows = map(list, zip(labels, *columns, strict=True))
    return Table(header, rows, caption)


def _pose_cells(model: RigModel, block: str, pose: Pose, sd_mm: Floats) -> list[str]:
    sd_deg = np.degrees(np.linalg.norm(_sd(model, {block: np.eye(3, 6)})))
    turn = point_text(pose.quaternion, "", 4), f"{number_text(sd_deg, 2)}°"
    return [*map(_with_sd, pose.translation_mm, sd_mm), *turn]


def _sd(model: RigModel, jacobians: dict[str, Floats]) -> Floats:
    belief = model.belief.marginal(jacobians)
    jacobian = np.hstack([jacobians[name] for name in belief.means])
    return np.sqrt(np.vecdot(jacobian @ belief.covariance, jacobian).clip(0))


def _with_sd(value: float, sd: float) -> str:
    """To the second digit of the standard deviation. One that was not fitted has none."""
    if sd < _LEAST_FITTED_SD:
        return number_text(value, 6)
    decimals = max(1 - int(np.floor(np.log10(sd))), 0)
    return f"{value:z.{decimals}f} ± {sd:.{decimals}f}"
