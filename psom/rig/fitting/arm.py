"""`fit` with photographs of the arm: as the only target, or to learn the arm beside a board."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.arm import diagnosis
from psom.rig.arm.adjustment import arm_prior
from psom.rig.arm.inputs import Images, arm_rows, fixed_camera, views_of
from psom.rig.arm.kinematics import following, in_recorded_frames
from psom.rig.arm.landmarks import landmarks_of
from psom.rig.arm.placing import Sighted, held_out_px, placed
from psom.rig.arm.search import Found, found_anywhere, found_near
from psom.rig.arm.views import ArmViews
from psom.rig.bundle.camera_motion import Drift
from psom.rig.calibration import Calibration, Investment
from psom.rig.diagnosis import scatter
from psom.rig.diagnosis.motion import with_drift_to_come
from psom.rig.diagnosis.residuals import Residuals
from psom.rig.findings import Code, Finding, RefusalError
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.poses import Pose, log, nearest_rotation, transport
from psom.rig.geometry.workspace import RobotGrid, evenly, unique_rows
from psom.rig.model import priors
from psom.rig.model.expected_error import AtPoints, floor_mm, step_errors_mm
from psom.rig.model.frames import Frames, flange_poses
from psom.rig.model.known_arm import KnownArm, Landmarks, along_the_view_mm, best_pose_to_photograph
from psom.rig.model.measurement import ROBOT_ERROR
from psom.rig.model.rig_model import RigModel
from psom.rig.model.robot_errors import RobotErrors
from psom.rig.model.sensors import CameraSensor
from psom.rig.model.targets import NO_TARGET
from psom.rig.recording import Recording
from psom.rig.solver.blocks import Gaussian
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import FEWEST_PHOTOGRAPHS, MOST_KEPT_POSES, SAME_ARM_MM, WRONG
from psom.wording import length_text, listed

_NOISE_PX = 0.5  # of the detections that `locate` will be given, which no photograph shows
_NOTABLE_ZERO_DEG = 0.5

_Cameras = dict[str, tuple[CameraSensor, ArmViews, Found]]


class ByTheArm(NamedTuple):
    """The parts of a `Fit`. A residual is that of the whole outline, given at the flange."""

    model: Calibration
    residuals: Residuals
    floor_mm: float
    notes: list[Finding]
    drifts: dict[str, Drift]
    sighted: dict[str, Sighted]


def calibrate(
    recording: Recording, images: Images, arm: Arm, lenses: Mapping[str, Lens]
) -> ByTheArm:
    for name in lenses.keys() - images.keys():
        raise unknown_name("camera", name, images)
    for name in images.keys() - lenses.keys():
        raise InputError(
            f"An arm does not show the focal length, so {name!r} needs its lens: give --lens "
            f"{name}=FILE, as from its driver's camera_info. Or record a board once."
        )
    arm, rows = _in_its_frames(arm, recording)
    cameras, posed = _Cameras(), {}
    for name, lens in ((name, lenses[name]) for name in images):
        views, posed[name] = views_of(arm, rows, name, images[name], lens)
        views = views._replace(joints_are_checked=recording.orientation is not None)
        pivot_mm, reach_px = np.nanmean(rows.position_mm, axis=0), np.abs(lens[2:4])
        sensor = CameraSensor(
            name=name, target=NO_TARGET, pivot_mm=pivot_mm, nominal=Optics(lens), reach_px=reach_px
        )
        cameras[name] = sensor, views, _found(arm, name, views, rows.source)
    fitted, belief, sighted, lens_errors = placed(
        arm, cameras, arm_prior(arm, rows.joints_deg is not None), {}
    )
    notes, doubts = _about_the_views(cameras)
    doubts += diagnosis.wrong_lenses(lens_errors)

    seen = Recording.join([*posed.values()])
    seen = seen[np.sort(unique_rows(seen.position_mm))]
    model, recorded2real = _model(cameras, belief, seen[evenly(len(seen), MOST_KEPT_POSES)], fitted)
    known = KnownArm(fitted.moved_in_its_base(recorded2real.inverse()), {}, _rooms(model, sighted))
    calibration = Calibration.of_flange_poses(model, arm=known, recording=seen)
    covariances = {
        n: model.belief.marginal([s.names.pose]).covariance for n, s in model.sensors.items()
    }
    expected_mm = float(np.hypot(calibration.expected_mm, along_the_view_mm(model, covariances)))
    residuals = _residuals(model, sighted, posed)
    if residuals.mean_mm > WRONG * expected_mm:
        text = (
            f"The images disagree: half of them put the arm {length_text(residuals.mean_mm)} from "
            "where the others show it. A camera may have shifted, or the joints lag the images."
        )
        doubts.append(Finding(Code.MISFIT, text, images))
    distances_mm = [lengths_of(each.base2cam.apply(pivot_mm)) for each in sighted.values()]
    doubts += scatter.useless(expected_mm, float(max(distances_mm)), None)
    lags = {name: belief.means.get(sensor.names.lag) for name, sensor in model.sensors.items()}
    calibration = calibration.amended(
        expected_mm=expected_mm,
        doubts=doubts,
        lag_ms={name: 1e3 * lag[0] for name, lag in lags.items() if lag is not None},
        next_pose=partial(best_pose_to_photograph, known, model, next(iter(images))),
    )
    drifts = _drifts(model, sighted)
    notes += _about_the_joints(arm, fitted)
    calibration = with_drift_to_come(calibration, drifts, {})
    return ByTheArm(calibration, residuals, floor_mm(model, False), notes, drifts, sighted)


def with_the_arm(
    calibration: Calibration | Investment, recording: Recording, images: Images, arm: Arm
) -> tuple[Calibration, list[Finding], dict[str, Sighted]]:
    """A board's calibration that also knows the arm, and how it looks to these cameras."""
    model = calibration.hand_eye if isinstance(calibration, Calibration) else None
    if model is None or not model.is_oriented:
        raise InputError(
            f"{recording.source} holds a light at one orientation, which places no arm. Record "
            "flange poses, or leave out the pixel columns to calibrate from the arm alone."
        )
    assert isinstance(calibration, Calibration)
    arm, rows = _in_its_frames(arm, recording)
    if (joints_deg := model.poses.joints_deg) is not None:
        poses = model.poses[np.isfinite(joints_deg).all(axis=1)]
        assert poses.joints_deg is not None
        real = model.real_flange(poses.flange2base, poses.joints_deg)
        arm = following(arm, poses.joints_deg[:, : arm.joint_count], real)
    cameras = _Cameras()
    for name in images:
        sensor, lens = fixed_camera(model, name)
        views = views_of(arm, rows, name, images[name], lens)[0]._replace(joints_are_checked=True)
        cameras[name] = sensor, views, _found(arm, name, views, rows.source, model.mount2cam(name))
    if not cameras:
        return calibration.amended(arm=KnownArm(arm)), [], {}
    arm, _, sighted, _ = placed(arm, cameras, arm_prior(arm, joints=False), model.values)
    notes, doubts = _about_the_views(cameras)
    offsets, probes_mm = {}, model.coverage[False].probes_mm
    for name, base2cam in ((name, model.mount2cam(name)) for name in cameras):
        offsets[name] = sighted[name].base2cam @ base2cam.inverse()
        local_mm = base2cam.apply(probes_mm)
        apart_mm = float(lengths_of(offsets[name].apply(local_mm) - local_mm).mean())
        if apart_mm > WRONG * max(SAME_ARM_MM, calibration.expected_mm):
            text = (
                f"The arm and the board put {name!r} {length_text(apart_mm)} apart. Are the images "
                "those of this recording, and is the URDF this robot's?"
            )
            doubts.append(Finding(Code.MISFIT, text, [name]))
    known = KnownArm(arm, offsets, _rooms(model, sighted))
    return calibration.amended(arm=known, doubts=(*calibration.doubts, *doubts)), notes, sighted


def _rooms(model: RigModel, sighted: Mapping[str, Sighted]) -> dict[str, Landmarks]:
    return {
        name: landmarks_of(each.views.photographs, model.mount2cam(name))
        for name, each in sighted.items()
    }


def _in_its_frames(arm: Arm, recording: Recording) -> tuple[Arm, Recording]:
    rows = arm_rows(arm, recording)
    if rows.joints_deg is not None and recording.orientation is not None:
        known = rows[np.isfinite(rows.joints_deg.sum(axis=1) + rows.position_mm.sum(axis=1))]
        assert known.joints_deg is not None
        if len(known):
            arm = in_recorded_frames(arm, known.joints_deg, flange_poses(known), rows.source)
    return arm, rows


def _found(arm: Arm, name: str, views: ArmViews, source: str, near: Pose | None = None) -> Found:
    if near is None and views.size < FEWEST_PHOTOGRAPHS:
        raise RefusalError(
            Code.TOO_FEW_POSES,
            f"{name!r} shows the arm at one pose, and it is found by what moves. "
            "Take five or more images, at very different poses.",
        )
    found = found_anywhere(arm, views) if near is None else found_near(arm, views, near, far=False)
    diagnosis.refuse_misread(arm, name, views, found, source, near)
    if not found.support.is_found:
        joints = " Without joints, only the base and the last link count." * (
            views.joints_deg is None
        )
        raise RefusalError(
            Code.ARM_NOT_FOUND,
            f"{diagnosis.not_found(name, views, found.support)}{joints} Check that the URDF is "
            "this robot's, that the lens is this camera's, and that each image has its joints. "
            "Then take five or more well-lit images with most of the arm in view, at very "
            "different poses.",
        )
    return found


def _about_the_views(cameras: _Cameras) -> tuple[list[Finding], list[Finding]]:
    about = [diagnosis.about_the_views(name, *each[1:]) for name, each in cameras.items()]
    return [n for notes, _ in about for n in notes], [d for _, doubts in about for d in doubts]


def _model(
    cameras: _Cameras, belief: Gaussian, rows: Recording, fitted: Arm
) -> tuple[RigModel, Pose]:
    """The cameras take up the mean of what the fitted joints move the flange by. Returns that too.

    `locate` then gives the position to send the robot to. The rest is each pose's own error.
    """
    recorded, points_mm = flange_poses(rows), NO_TARGET.points_mm
    real = recorded if rows.joints_deg is None else fitted.flange2base(rows.joints_deg)
    recorded_mm, real_mm = (
        each[:, None].apply(points_mm).reshape(-1, 3) for each in (recorded, real)
    )
    rotation = nearest_rotation((real_mm - real_mm.mean(axis=0)).T @ recorded_mm)
    recorded2real = Pose(rotation, real_mm.mean(axis=0) - rotation @ recorded_mm.mean(axis=0))
    own_sd = np.sqrt(np.mean((recorded2real @ recorded).twist_from(real) ** 2, axis=0))
    own_sd = np.hypot(
        own_sd, np.repeat([priors.USUAL[f"own {kind}"][0] for kind in ("turn", "shift")], 3)
    )

    sensors, means = {name: each[0] for name, each in cameras.items()}, dict(belief.means)
    shared = np.zeros((len(belief.covariance), 3))
    for sensor in sensors.values():
        base2cam = sensor.mount2cam(belief.means) @ recorded2real
        means[sensor.names.pose] = base2cam @ Pose.shift(sensor.pivot_mm)
        shared[belief.columns[sensor.names.pose]][3:] = priors.ARM_BIAS_MM * base2cam.rotation
    usual = nearest_rotation(recorded.rotation.sum(axis=0))
    robot = RobotErrors(np.zeros(3), RobotGrid.around(recorded_mm), usual)
    robot_sd, names = priors.usual_sd(priors.arm_prior(robot), ROBOT_ERROR), sensor.names
    unfitted = {
        names.target: (Pose(np.eye(3), np.zeros(3)), np.full(6, 1e-9)),
        ROBOT_ERROR: (0 * robot_sd, robot_sd),
    }
    belief = Gaussian(means, belief.covariance + shared @ shared.T).forgetting(unfitted)
    each_mm = np.tile(points_mm, (len(rows), 1, 1))
    pixels = {
        n: s.camera(means).project(recorded_mm).reshape(len(rows), -1, 2)
        for n, s in sensors.items()
    }
    frames = Frames(
        recorded, each_mm, pixels, np.zeros(each_mm.shape[:2], np.int64), rows.joints_deg
    )
    noises = {each.names.noise: _NOISE_PX for each in sensors.values()}
    return RigModel.of(sensors, robot, belief, noises, own_sd, frames), recorded2real


def _residuals(
    model: RigModel, sighted: Mapping[str, Sighted], posed: Mapping[str, Recording]
) -> Residuals:
    rows = Recording.join([*posed.values()])
    rows = rows.replace(lines=np.hstack([each.lines for each in posed.values()]))
    _, firsts, places = np.unique(rows.position_mm, True, True, axis=0)
    rows, places = rows[np.sort(firsts)], np.argsort(np.argsort(firsts))[places]
    ends, misses_px, pixels = np.cumsum([len(each) for each in posed.values()]), {}, {}
    for (name, each), own in zip(sighted.items(), np.split(places, ends), strict=False):
        misses_px[name] = np.full((len(rows), 2), np.nan)
        misses_px[name][own] = held_out_px(each, model.sensors[name].pivot_mm)
        pixels[name] = model.cameras[name].project(rows.position_mm) + misses_px[name]
    frames = Frames.at(flange_poses(rows), pixels)
    errors_mm = AtPoints(
        model, frames, {n: each[:, None] for n, each in misses_px.items()}
    ).errors_mm()
    return Residuals(rows.replace(pixels=pixels), misses_px, errors_mm[:, 0])


def _drifts(model: RigModel, sighted: Mapping[str, Sighted]) -> dict[str, Drift]:
    """The room shows how each camera turned from its first photograph to its last."""
    steps, moves = dict[str, Floats](), {}
    for name, each in sighted.items():
        at_mm = model.values[model.sensors[name].names.pose].translation_mm
        turn = each.views.photographs.turns[0]
        steps[name] = transport(np.eye(3), at_mm)[:, :3] @ log(turn)
        moves[name] = np.degrees(lengths_of(steps[name][:3])), lengths_of(steps[name][3:])
    errors_mm = step_errors_mm(model, steps)
    return {n: Drift(float(deg), float(mm), None, errors_mm[n]) for n, (deg, mm) in moves.items()}


def _about_the_joints(nominal: Arm, fitted: Arm) -> list[Finding]:
    turns = log(nominal.joint2parent.rotation.mT @ fitted.joint2parent.rotation)
    zeros_deg = np.degrees(np.vecdot(turns, nominal.axes))
    off = [
        f"{deg:+.1f}° at joint {n}"
        for n, deg in enumerate(zeros_deg, 1)
        if abs(deg) > _NOTABLE_ZERO_DEG
    ]
    text = (
        f"The real joints differ from the recorded ones by about {off and listed(off)}. The "
        "expected error counts that. A board's recording with joints would correct it."
    )
    return [Finding(Code.JOINTS, text)] if off else []
