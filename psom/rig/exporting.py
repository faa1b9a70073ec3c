"""A calibration's cameras as files for OpenCV, ROS and Open3D, and what is lost on the way."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.files import PathLike, refuse_overwriting, replacing
from psom.rig.bundle.stages import fit_camera
from psom.rig.calibration import Calibration, Displacement, as_calibration
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.camera import Camera, Lens, Optics
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.workspace import evenly, span_of
from psom.rig.io import camera_files, tf_files
from psom.rig.io.camera_files import UNKNOWN_SIZE, ImageSize
from psom.rig.io.tf_files import Frames, Link, UnplacedError
from psom.rig.model.lights import optics_through
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import CameraSensor
from psom.rig.model.targets import Flange
from psom.rig.recording import POSITION
from psom.rig.solver.uncertainty import mm_per_reading
from psom.rig.thresholds import ALIKE, OFF_CENTRE
from psom.wording import length_text

_PROBES = 2000
_URDF = "robot.urdf"
_LAUNCH_FILES = {"cameras_ros1.launch": 1, "cameras_ros2.launch.xml": 2}
# What stands for the two mounts while their frames have no name, and the flag that gives each one.
_UNNAMED = {"robot base": "--robot-frame", "robot flange": "--flange-frame"}
_TARGETS = ("target_on_flange", "target_in_base")
_LARGEST_LOSS = 0.01  # of the workspace's diagonal
_LARGEST_LOSS_IN_ERRORS = 2.0
_EDGE_PX = 2.0  # Noise, or another pixel origin, puts a detection this far past the image's edge.


@dataclass(frozen=True, eq=False)
class Export:
    """What `export` wrote, and how far it departs from the calibration over the workspace.

    Attributes:
        cameras: each in the frame that it is fixed in: the robot's base, or its flange.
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


class _Device(NamedTuple):
    """A camera, or with no optics a pose sensor, and the probes by which its loss is measured."""

    optics: Optics | None
    mount2cam: Pose
    on_wrist: bool
    points_mm: Floats  # (probes, 3) in the mount's frame, where the files put them
    readings: Floats  # (probes, size), as the calibration has them; NaN if out of view


def export(
    calibration: Calibration,
    folder: PathLike,
    image_size: ImageSize | None = None,
    robot_frame: str | None = None,
    keep: PathLike | None = None,
    *,
    flange_frame: str | None = None,
    camera_sizes: Mapping[str, ImageSize] | None = None,
    tf_static: PathLike | None = None,
    optical_frames: Mapping[str, str] | None = None,
    driver_frames: Mapping[str, str] | None = None,
) -> Export:
    """Write each camera's intrinsics and pose into a folder; docs/commands.md lists the files.

    Args:
        calibration: its own camera models are used, or else cameras fitted to its nodes.
        folder: made if it is absent. Earlier files of the same names are replaced.
        image_size: width and height in pixels, which a recording does not tell and ROS wants.
        robot_frame: what ROS calls the frame of the recorded positions. No frame is guessed: the
            launch files are written only if each camera's parent has a name. If the model knows
            the arm, and its URDF's root is that frame, it has that name.
        keep: a file that must not be replaced, such as the model's own.
        flange_frame: what ROS calls the frame whose poses were recorded.
        camera_sizes: by camera, a size that differs from `image_size`.
        tf_static: an echo of ROS's /tf_static, with the frames of the cameras' drivers. The
            file from `unpack` also names the robot's and the cameras' frames.
        optical_frames: by camera, the frame of its images in `tf_static`. Its pose is then
            published to the driver's root frame.
        driver_frames: by camera, that root, unless it is called as camera_link is.
    """
    calibration = as_calibration(calibration)
    if tf_static is None and (optical_frames or driver_frames):
        raise InputError("--optical-frame and --driver-frame need the frames in --tf-static.")
    frames = Frames() if tf_static is None else tf_files.read_frames(tf_static)
    texts, links, root = {}, {}, None
    if calibration.arm is not None:
        from psom.rig.io.arm_files import corrected_urdf  # SciPy's rotations are slow to import.

        texts[_URDF], root = corrected_urdf(calibration.arm.arm)
        root = root if calibration.arm.arm.has_its_root_for_base else None
    given = robot_frame or frames.robot_frame or root, flange_frame or frames.flange_frame
    mounts = [
        tf_files.frame_name(name) if name else unnamed
        for name, unnamed in zip(given, _UNNAMED, strict=True)
    ]
    devices = _devices(calibration)
    sizes = _image_sizes(calibration, devices, image_size, camera_sizes or {})
    targets = _targets(calibration.hand_eye)
    names = camera_files.safe_names([*devices, *targets])
    for name, (optics, mount2cam, on_wrist, *_) in devices.items():
        safe, size, mount = names[name], sizes.get(name, UNKNOWN_SIZE), mounts[on_wrist]
        texts[f"{safe}_opencv.yaml"] = camera_files.opencv_yaml(
            safe, optics, mount2cam, mount, size
        )
        if optics is not None:
            lens = optics.lens
            texts[f"{safe}_camera_info.yaml"] = camera_files.camera_info_yaml(safe, lens, size)
            texts[f"{safe}_open3d.json"] = camera_files.open3d_json(lens, mount2cam, size)
        links[name] = Link(mount, f"{safe}{'_optical' * bool(optics)}_frame", mount2cam.inverse())
    for name, (target2holder, scale, on_wrist) in targets.items():
        holder = mounts[not on_wrist]
        texts[f"{names[name]}.yaml"] = camera_files.target_yaml(target2holder, scale, holder)
        if holder not in _UNNAMED:
            links[name] = Link(holder, names[name], target2holder)
    unplaced, joining = [], list[str]()
    try:
        links, joining = _joined(links, frames, optical_frames or {}, driver_frames or {}, mounts)
        nodes = {names[name]: link for name, link in links.items()}
        texts |= {file: tf_files.launch(nodes, version) for file, version in _LAUNCH_FILES.items()}
        for name in targets.keys() - links.keys():
            flag = _UNNAMED[mounts[not targets[name][2]]]
            unplaced.append(f"The launch files leave out {name}: give {flag}.")
    except UnplacedError as cause:
        unplaced.append(f"No launch files were written: {cause}.")
        if any(Path(folder, file).exists() for file in _LAUNCH_FILES):
            unplaced.append(f"The launch files in {folder} are those of an earlier export.")

    loss_px, shifts_mm = _losses(calibration, devices)
    loss_mm = float(shifts_mm.mean())
    doubts = (*calibration.doubts, *_misfit(calibration, loss_px, loss_mm))
    notes = (*_notes(calibration, devices, sizes, loss_mm, unplaced), *joining)
    files = tuple(Path(folder, name) for name in texts)
    refuse_overwriting(files, [keep, tf_static])
    with ExitStack() as all_or_none:
        for path, text in zip(files, texts.values(), strict=True):
            all_or_none.enter_context(replacing(path)).write_text(text, encoding="utf-8")
    cameras = {n: Camera.at(d.optics.lens, d.mount2cam) for n, d in devices.items() if d.optics}
    return Export(cameras, files, loss_px, loss_mm, float(shifts_mm.max()), doubts, notes)


def _devices(calibration: Calibration) -> dict[str, _Device]:
    if calibration.hand_eye is not None:
        return {name: _mounted(calibration.hand_eye, name) for name in calibration.hand_eye.sensors}
    nodes_mm = calibration.weights[POSITION].reshape(-1, 3)
    if span_of(nodes_mm).ndim < 2:
        raise InputError("The model's positions lie on one line, which fixes no camera.")
    low, high = calibration.lattice.bounds.T
    probes = calibration.evaluate(np.random.default_rng(0).uniform(low, high, (_PROBES, len(low))))
    devices = {}
    for name in calibration.camera_names:
        # Between the nodes, a fit would mistake the polynomial's own error for lens distortion.
        nodes = calibration.weights[name].reshape(len(nodes_mm), -1)
        camera = calibration.cameras.get(name) or fit_camera(nodes_mm, nodes)[0]
        devices[name] = _camera(camera, False, probes[POSITION], probes[name])
    return devices


def _mounted(model: RigModel, name: str) -> _Device:
    """Probed at recorded poses. The files lack the robot's errors and the board's warp."""
    sensor, on_wrist = model.sensors[name], name in model.wrist
    poses, stated_mm = model.poses[model.coverage[on_wrist].poses], sensor.target.points_mm
    stated_mm = stated_mm[evenly(len(stated_mm), _PROBES // len(poses))]
    poses = replace(poses, points_mm=np.tile(stated_mm, (len(poses), 1, 1)))
    holder2mount = poses.flange2base.inverse() if on_wrist else poses.flange2base
    target2mount, scale = holder2mount @ model.target2holder(on_wrist), model.target_scale(on_wrist)
    points_mm = target2mount[:, None].apply(scale * poses.points_mm).reshape(-1, 3)
    readings = model.sightings(poses, [name])[name].predicted(model.values)[..., :3]
    readings = readings.reshape(len(points_mm), -1)
    if not isinstance(sensor, CameraSensor):
        return _Device(None, model.mount2cam(name), on_wrist, points_mm, scale * readings)
    camera = model.cameras[name]
    reach_px = np.maximum(sensor.reach_px, np.abs(camera.lens[2:4]))
    readings[(np.abs(readings[:, :2] - camera.lens[2:4]) > reach_px).any(axis=1)] = np.nan
    return _camera(camera, on_wrist, points_mm, readings)


def _targets(model: RigModel | None) -> dict[str, tuple[Pose, float, bool]]:
    """Each target's pose on its holder, its scale, and whether wrist cameras see it."""
    if model is None or not model.is_oriented or isinstance(model.target(model.mounts[0]), Flange):
        return {}
    return {
        _TARGETS[on_wrist]: (model.target2holder(on_wrist), model.target_scale(on_wrist), on_wrist)
        for on_wrist in model.mounts
    }


def _camera(camera: Camera, on_wrist: bool, points_mm: Floats, readings: Floats) -> _Device:
    optics = optics_through(camera, points_mm, readings)
    return _Device(optics, camera.pose, on_wrist, points_mm, readings)


def _image_sizes(
    calibration: Calibration,
    devices: Mapping[str, _Device],
    usual: ImageSize | None,
    own: Mapping[str, ImageSize],
) -> dict[str, ImageSize]:
    cameras = [name for name, device in devices.items() if device.optics]
    for name in own.keys() - cameras:
        raise unknown_name("camera", name, cameras)
    sizes = {name: size for name in cameras if (size := own.get(name, usual)) is not None}
    invested = calibration.investment and calibration.investment.recording
    recordings = [
        each for each in (calibration.recording, calibration.observations, invested) if each
    ]
    for name, (width, height) in sizes.items():
        if min(width, height) < 1:
            raise InputError(f"An image cannot be {width} by {height} pixels.")
        for pixels in (rows.pixels[name][:, :2] for rows in recordings if name in rows.pixels):
            beyond = np.nan_to_num(np.fmax(-pixels, pixels + 1 - [width, height])).max(axis=1)
            if beyond.max() > _EDGE_PX:
                u, v = pixels[beyond.argmax()]
                raise InputError(
                    f"The images of {name!r} cannot be {width} by {height}: it saw the pixel "
                    f"({u:.0f}, {v:.0f}). Give the width and then the height of the recorded "
                    "images, or each camera's own with --camera-size NAME=WxH."
                )
    return sizes


def _joined(
    links: dict[str, Link],
    frames: Frames,
    optical_frames: Mapping[str, str],
    driver_frames: Mapping[str, str],
    mounts: list[str],
) -> tuple[dict[str, Link], list[str]]:
    """The links as they fit into the frames that are published already, and notes on that."""
    tree, optical = frames.tree, optical_frames or frames.optical_frames
    for name in {*optical_frames, *driver_frames} - links.keys():
        raise unknown_name("camera", name, links)
    known = sorted({*tree, *(link.parent for link in tree.values())})
    for frame in {*map(tf_files.frame_name, optical_frames.values())} - {*known}:
        raise unknown_name("frame", frame, known)
    for name in driver_frames.keys() - optical.keys():
        raise InputError(f"--driver-frame needs the --optical-frame of {name!r} too.")
    parents = {link.parent for link in links.values()}
    if flags := [flag for mount, flag in _UNNAMED.items() if mount in parents]:
        raise UnplacedError(
            f"give {' and '.join(flags)}, with ROS's names for the frames of the recorded poses. A "
            "Universal Robots controller's are base and tool0; its base_link is turned by 180°"
        )
    joined, notes, owners = {}, [], dict[str, str]()
    for name, link in links.items():
        if name in optical:
            link = link._replace(child=tf_files.frame_name(optical[name]))
            root = driver_frames.get(name)
            link = tf_files.to_driver(link, tree, root and tf_files.frame_name(root), mounts)
        elif link.child in tree and tree[link.child].parent != link.parent:
            raise UnplacedError(
                f"{link.child!r} would have two parents, as it hangs on {tree[link.child].parent!r}"
                f". If it is the frame of the images, give --optical-frame {name}={link.child}"
            )
        if owners.setdefault(link.child, name) != name:
            raise InputError(
                f"{owners[link.child]!r} and {name!r} both hang on {link.child!r}, which can have "
                "one pose. Give --optical-frame for one of them; the other gets a frame of its own."
            )
        parent, child, _ = joined[name] = tf_files.in_place(link, tree)
        if name in optical or child in tree:
            notes.append(f"TF places {name!r} by the frame {child!r}, under {parent!r}.")
            notes[-1] += " First stop what publishes it now." * (child in tree)
    return joined, notes


def _losses(
    calibration: Calibration, devices: Mapping[str, _Device]
) -> tuple[dict[str, float], Floats]:
    """Per camera in px, and how far the files misplace each probe from the model's readings."""
    loss_px, shifts_mm = {}, []
    for on_wrist in (False, True):
        residuals, jacobians, sd = [], [], []
        for name, (optics, mount2cam, own, points_mm, readings) in devices.items():
            if own != on_wrist:
                continue
            if optics is None:
                shifts_mm.append(np.linalg.norm(readings - mount2cam.apply(points_mm), axis=1))
                continue
            image = optics.image(mount2cam[None], points_mm)
            residuals.append(readings - image.readings[0])
            jacobians.append(image.per_local[0] @ mount2cam.rotation)
            sd.append(np.resize(calibration.sigma.get(name, 1.0), optics.size))
            loss_px[name] = float(np.nanmean(np.linalg.norm(residuals[-1][:, :2], axis=1)))
            axes = span_of(points_mm).axes
        if residuals:
            residual, jacobian = np.hstack(residuals), np.hstack(jacobians) @ axes.T
            known = np.isfinite(residual)
            gains = mm_per_reading(jacobian, np.where(known, np.hstack(sd), np.inf))
            shift_mm = np.linalg.norm(gains @ np.nan_to_num(residual)[..., None], axis=(1, 2))
            shifts_mm.append(shift_mm[known.any(axis=1)])
    return loss_px, np.hstack(shifts_mm)


def _misfit(calibration: Calibration, loss_px: dict[str, float], loss_mm: float) -> list[str]:
    diagonal_mm = np.linalg.norm(calibration.extent_mm)
    limit_mm = np.fmax(
        _LARGEST_LOSS * diagonal_mm, _LARGEST_LOSS_IN_ERRORS * calibration.expected_mm
    )
    if loss_mm <= limit_mm:
        return []
    worst = "".join(
        f", and {name!r} is off by {loss_px[name]:.1f} px"
        for name in sorted(loss_px, key=loss_px.__getitem__)[-1:]
    )
    return [
        f"The files cannot match the model: they shift positions by {length_text(loss_mm)}{worst}. "
        "A robot's own errors do that, as does glass or water in the way. Use the model itself."
    ]


def _notes(
    calibration: Calibration,
    devices: Mapping[str, _Device],
    sizes: Mapping[str, ImageSize],
    loss_mm: float,
    unplaced: list[str],
) -> Iterator[str]:
    flat = span_of(calibration.weights[POSITION].reshape(-1, 3)).ndim == 2
    if flat:
        yield (
            "The model covers one plane, which leaves the lens and the pose undetermined: "
            "the exported cameras hold for points in that plane only."
        )
    pinholes = {}
    for name, device in devices.items():
        if device.optics is None:
            continue
        lens, depth = device.optics
        pinholes[name] = device._replace(optics=Optics(Lens(*lens[:4]), depth))
        if lens.fx_px * lens.fy_px < 0:
            yield (
                f"The image of {name!r} is mirrored, or the robot's frame is left-handed, so a "
                "focal length is negative. cv2.projectPoints accepts that; other tools may not."
            )
        if depth:
            raw_mm = _mean_loss(calibration, {name: device._replace(optics=Optics(lens, (1, 0)))})
            yield (
                f"Only the OpenCV file has the depth correction of {name!r}. Apply it before ROS "
                f"or Open3D gets the depths; without it, the loss is {length_text(raw_mm)}."
            )
        off_centre = np.abs(np.divide(lens[2:4], sizes.get(name, np.nan)) - 0.5).max()
        if off_centre > OFF_CENTRE and not flat:
            yield (
                f"The principal point of {name!r}, ({lens.cx_px:.0f}, {lens.cy_px:.0f}), is far "
                "from the middle of an image of that size. Is the size right?"
            )
    if pinholes and (raw_mm := _mean_loss(calibration, pinholes)) > ALIKE * loss_mm:
        yield (
            "Open3D has no lens distortion. Undistort the images first, keeping the camera matrix; "
            f"without that, the loss is {length_text(raw_mm)}."
        )
    if any(device.optics and name not in sizes for name, device in devices.items()):
        yield "The image size is written as 0 by 0. ROS and Open3D need it: give --image-size W H."
    yield from unplaced
    if calibration.arm is not None:
        yield _about_the_urdf(calibration.arm.arm)
    if calibration.hand_eye is None or not calibration.hand_eye.is_oriented:
        yield (
            "The recorded positions are taken to be the light's own. If they were the flange's, "
            "the cameras are misplaced by the light's offset from it."
        )
    for name, lag_ms in calibration.lag_ms.items():
        yield f"The files leave out the lag of {name!r}: subtract {lag_ms:.1f} ms from its stamps."


def _about_the_urdf(arm: Arm) -> str:
    text = (
        f"{_URDF} has the joints' origins as they were learned, which the cameras' files and their "
        "loss leave out. Put it where the original is, so that it finds its meshes."
    )
    if not arm.has_its_root_for_base:
        move = Displacement.of_target(Pose.shift(np.zeros(3)), arm.root2base)
        text += (
            f" Its root link lies {move} from the recorded poses' base, which the cameras are in."
        )
    return text


def _mean_loss(calibration: Calibration, devices: Mapping[str, _Device]) -> float:
    return float(_losses(calibration, devices)[1].mean())
