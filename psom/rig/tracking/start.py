"""A calibration of any kind, as the filters' first state for each of its cameras."""

from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.bundle.conversion import rig_model_of
from psom.rig.calibration import PLAIN, Calibration
from psom.rig.geometry.camera import Optics
from psom.rig.geometry.poses import Pose, exp, transport
from psom.rig.geometry.workspace import Span, evenly, radius
from psom.rig.model.changes import per_move_of
from psom.rig.model.expected_error import Accuracy
from psom.rig.model.measurement import POSE_ERROR, ROBOT_ERROR
from psom.rig.model.rig_model import RigModel
from psom.rig.model.sensors import Sensor
from psom.rig.solver.uncertainty import by_camera, mean_length, mm_per_reading
from psom.rig.thresholds import LEAST_NOISE
from psom.rig.tracking.kernel import (
    DRIFTS,
    ERROR,
    FIRST_JITTER_S,
    RATE,
    SHUTTER,
    SIZE,
    STATE,
    TABLE_NODES,
)

_DRIFT_SHAPE = np.repeat([1.0, 0.2], 3)  # as MOVES_SD: a mount sags more than it slides
_TABLE_REACH, _TRUSTED_REACH = 2.0, 1.15  # in half widths of the workspace
# Times the model's error, per half width beyond the trusted reach. A light's correction has no
# covariance that would grow there.
_UNSURE_BEYOND, _LIGHT_UNSURE_BEYOND = 2.0, 12.0
_SINCE_THE_FIT_S = 5.0  # of drift that each filter allows before the first frame
_LEAST_ERROR = 0.25  # of the noise
_POSE_SHARE = 0.5  # of the model's error, which a better pose could take away
_PROBES = 100
_SHUTTER_SD_S = 0.02  # A rolling shutter takes 10 to 30 ms for about a focal length.
_QUIETEST_GUESS = 0.2  # of the noise of a plain PSOM, which is only taken to be 1 px


class Start(NamedTuple):
    """`table` holds the flange's error on a grid, as a twist, and how unsure the model is there.

    `optics` are the fitted ones, and `floor_mm` is the error that the model came with.
    `pixel_mm` is what an error of one pixel in this camera costs `locate`.
    """

    sensor: Sensor
    optics: Optics | None
    state: Any
    table: Floats
    floor_mm: float
    pixel_mm: float = 0.0


def matrix_of(pose: Pose) -> Floats:
    return np.column_stack([pose.rotation, pose.translation_mm])


def pose_of(matrix: Floats) -> Pose:
    return Pose(matrix[:, :3].copy(), matrix[:, 3].copy())


def starts_of(calibration: Calibration) -> dict[str, Start]:
    model, starts = rig_model_of(calibration), dict[str, Start]()
    for on_wrist in model.mounts:
        starts |= _of_a_mount(model, calibration.accuracy(on_wrist), on_wrist)
    for start in starts.values() if calibration.method == PLAIN else ():
        start.state["quietest"] = _QUIETEST_GUESS
    return {name: starts[name] for name in model.sensors}


def _of_a_mount(model: RigModel, part: Accuracy, on_wrist: bool) -> dict[str, Start]:
    robot, values = model.robot, model.values
    usual = np.eye(3) if robot.usual is None else robot.usual

    def basis(at_mm: Floats, rotation: Floats) -> Floats:
        rotation = np.broadcast_to(rotation, (len(at_mm), 3, 3))
        return robot.basis(Pose(rotation, at_mm - rotation @ robot.anchor_mm))

    to_table, grid_mm, outside = _grid(robot.grid.span, robot.grid.lattice.bounds)
    on_grid = basis(grid_mm, usual)
    unsure = _UNSURE_BEYOND if model.is_oriented else _LIGHT_UNSURE_BEYOND
    table = np.column_stack([on_grid @ values[ROBOT_ERROR], 1 + unsure * outside])
    middle = len(grid_mm) // 2
    turned = basis(grid_mm[[middle] * 3], exp(np.eye(3)) @ usual)
    per_turn = (turned - on_grid[middle]) @ values[ROBOT_ERROR]
    # Away from the recorded poses the robot is less well known. Their mean error is in the poses.
    recorded = robot.basis(model.poses.flange2base)
    shifts = np.vstack([on_grid[:, 3:], recorded[:, 3:]]) - recorded[:, 3:].mean(axis=0)
    covariance = model.belief.marginal([ROBOT_ERROR]).covariance
    variances = np.sum(np.tensordot(shifts, covariance, 1) * shifts, axis=(1, 2))
    variances += np.sum(model.pose_error_sd[3:6] ** 2) + LEAST_NOISE**2
    relative = variances[: len(table)] / variances[len(table) :].mean()
    table[:, 6] = np.maximum(table[:, 6], np.sqrt(relative))
    probes_mm = model.coverage[on_wrist].all_mm
    probes_mm, starts, own = probes_mm[evenly(len(probes_mm), _PROBES)], {}, {}
    for name, term in model.sightings(model.poses, model.names_on(on_wrist)).items():
        sensor, optics = term.sensor, model.optics(name)
        state, noise = _state(sensor, optics, values[sensor.names.pose]), sensor.noise(model.noises)
        state["noise"][0, : len(noise)] = noise if optics else np.roll(noise, 3)
        state["to_table"], state["per_turn"] = to_table, per_turn.T
        state["usual"][0, :, :3], state["scale"] = usual, sensor.scale(values)
        state["anchor"] = robot.anchor_mm
        if sensor.names.target in values:
            state["target"] = matrix_of(values[sensor.names.target])
        step, per_own = term.views(values, [POSE_ERROR])[1][POSE_ERROR]
        spreads = (step if per_own is None else step @ per_own) * model.pose_error_sd
        own[name] = np.mean(spreads @ spreads.mT, axis=0)
        starts[name] = Start(
            sensor, optics, state, _with_image_error(model, name, grid_mm, table), part.expected_mm
        )
    share = part.model_px / np.sqrt(max(part.noise_px**2 - part.model_px**2, LEAST_NOISE**2))
    jacobians = [model.per_mm(name, probes_mm) for name in starts]
    return _with_errors(starts, probes_mm, jacobians, model.free_axes, share, own)


def _with_image_error(model: RigModel, name: str, grid_mm: Floats, table: Floats) -> Floats:
    """A camera's own error is taken for a further shift of the light."""
    if model.sensors[name].names.image_error not in model.values:
        return table
    errors = model.readings(name, grid_mm) - model.bare_readings(name, grid_mm + table[:, 3:6])
    shifts_mm = (mm_per_reading(model.per_mm(name, grid_mm)) @ errors[..., None])[..., 0]
    return table + np.pad(shifts_mm, [(0, 0), (3, 1)])


def _grid(span: Span, bounds: Floats) -> tuple[Floats, Floats, Floats]:
    """The map to a table's indices, its nodes, and how far outside the workspace each is."""
    ndim, middle, half = len(bounds), bounds.mean(axis=1), np.ptp(bounds, axis=1) / 2
    halves = np.linspace(-_TABLE_REACH, _TABLE_REACH, TABLE_NODES)
    nodes = halves[np.indices([TABLE_NODES] * 3).reshape(3, -1).T[:, :ndim]]
    to_table, per_mm = np.zeros((3, 4)), 1 / (half * (halves[1] - halves[0]))
    to_table[:ndim, :3] = span.axes * per_mm[:, None]
    to_table[:ndim, 3] = (span.coordinates(np.zeros(3)) - middle + _TABLE_REACH * half) * per_mm
    beyond = np.linalg.norm(np.maximum(np.abs(nodes) - _TRUSTED_REACH, 0), axis=1)
    nodes_mm = span.positions(middle + half * nodes)
    return to_table, nodes_mm, beyond


def _state(sensor: Sensor, optics: Optics | None, pivot2cam: Pose) -> Any:
    state = np.zeros(1, STATE)
    state["target"] = state["usual"] = np.eye(3, 4)
    state["last"], state["jitter"], state["offset_variance"] = np.nan, FIRST_JITTER_S, np.inf
    state["pose"], state["pivot"] = matrix_of(pivot2cam), sensor.pivot_mm
    state["scale"] = state["noisiness"] = state["quietest"] = 1
    state["size"], state["on_wrist"] = optics.size if optics else 6, sensor.on_wrist
    if optics is not None:
        state["optics"] = optics.packed
    moves = per_move_of(pivot2cam) * _DRIFT_SHAPE
    state["drift"] = moves @ moves.T
    return state


def _with_errors(
    starts: dict[str, Start],
    probes_mm: Floats,
    jacobians: list[Floats],
    axes: Floats,
    share: float,
    own: dict[str, Floats],
) -> dict[str, Start]:
    """Add what each camera's pose costs `locate` in mm², and how wrong the model may be.

    Args:
        jacobians: per camera, (probes, size, 3), of its readings along the mount's axes.
        axes: (3, ndim), those along which `locate` is free.
        share: the model's error over the noise.
        own: the covariance of a view's twist from the error of each pose of the robot.
    """
    sds = [
        s.state["noise"][0, : s.optics.size] if s.optics else s.state["noise"][0, 3:]
        for s in starts.values()
    ]
    gains = mm_per_reading(np.concatenate(jacobians, axis=1) @ axes, np.concatenate(sds))
    noise_mm = mean_length((gains * np.concatenate(sds) ** 2) @ gains.mT)
    size_mm, parts = radius(probes_mm), by_camera(gains, [len(sd) for sd in sds])
    for (name, start), jacobian, gain, sd in zip(
        starts.items(), jacobians, parts, sds, strict=True
    ):
        state, pose = start.state[0], pose_of(start.state["pose"][0])
        per_local = jacobian @ pose.rotation.T
        levers_mm = (probes_mm - state["pivot"]) @ pose.rotation.T
        errors_mm = gain @ per_local @ transport(np.eye(3), levers_mm)[:, 3:]
        state["metric"] = np.mean(errors_mm.mT @ errors_mm, axis=0)
        noises_mm = sd / np.linalg.norm(per_local, axis=2).mean(axis=0)
        shifts_mm = max(share, _LEAST_ERROR) * noises_mm[[0, 1, -1]]
        smooth = np.diag(np.append([shifts_mm[0] / size_mm] * 3, shifts_mm) ** 2)
        state["error"] = np.linalg.cholesky(smooth + own[name])
        first = np.zeros((len(DRIFTS), SIZE, SIZE))
        first[:, :6, :6] = _POSE_SHARE**2 * smooth
        first[:, ERROR:SHUTTER, ERROR:SHUTTER] = np.eye(6)
        first[:, SHUTTER, SHUTTER] = _SHUTTER_SD_S**2
        first[:, RATE:ERROR, RATE:ERROR] = DRIFTS[:, 1, None, None] ** 2 * state["drift"]
        first[:, :6, :6] += _SINCE_THE_FIT_S * DRIFTS[:, 0, None, None] ** 2 * state["drift"]
        state["covariances"], state["costs"] = first, np.arange(len(DRIFTS))
        state["error_mm2"] = np.sum(state["metric"] * first[0, :6, :6])
        starts[name] = start._replace(
            floor_mm=start.floor_mm if np.isfinite(start.floor_mm) else noise_mm,
            pixel_mm=float(np.sqrt(np.mean(np.sum(gain[..., :2] ** 2, 1))))
            if start.optics
            else 0.0,
        )
    return starts
