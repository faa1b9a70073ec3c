"""The measurement model beside plain matrices, and every block's Jacobian beside differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from psom.rig.geometry.camera import Lens, Optics
from psom.rig.geometry.lens_models import OPTICS_SIZE
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.trajectory import Trajectory
from psom.rig.model.frames import Frames
from psom.rig.model.measurement import POSE_ERROR, ROBOT_ERROR, Sightings
from psom.rig.model.sensors import CameraSensor, PoseSensor
from psom.rig.model.targets import SHAPE_SIZE, Board, Light, Marker
from psom.rig.solver.blocks import Block, stepped

LENS = Lens(700, 720, 500, 380, -0.2, 0.05, 0.002, -0.001)
SENSORS = {"camera": Optics(LENS), "depth": Optics(LENS, (1.0, 0.0)), "pose sensor": None}
FRAMES, TWIST = 6, np.repeat([1e-3, 1.0], 3)


def pose(rotvec, shift_mm):
    return Pose(Rotation.from_rotvec(rotvec).as_matrix(), np.array(shift_mm, dtype=float))


def scene(optics, on_wrist, points=5):
    """A term with every part of the model away from zero, and readings near its predictions."""
    random, log_s = np.random.default_rng(0), np.linspace(0, 4, 200)
    waves = np.sin(log_s[:, None] * [1, 1.7, 2.3])
    path = Trajectory.through(log_s, pose(0.3 * waves[:, ::-1], 100 * waves), None)
    time_s, points = np.linspace(0.5, 3.5, FRAMES), points if optics else 1
    points_mm = random.uniform(-60, 60, (FRAMES, points, 3)) * bool(optics)
    rows = np.arange(FRAMES * points).reshape(FRAMES, -1)
    frames = Frames(path.at(time_s)[0], points_mm, {}, rows, None, time_s, path)
    mounted = {"name": "s", "pivot_mm": np.array([10.0, -20, 30]), "on_wrist": on_wrist}
    sensor = PoseSensor(**mounted, target=Marker())
    if optics:
        target = Board(points_mm[0], np.array([5.0, 8, 0]), 60) if points > 1 else Light()
        sensor = CameraSensor(**mounted, target=target, nominal=optics)
    term = Sightings(
        sensor,
        frames,
        robot_basis=random.normal(size=(FRAMES, 6, 4)) * TWIST[:, None],
        anchor_mm=np.array([0.0, 30, 80]),
        drift_basis=np.eye(6) * time_s[:, None, None],
        image_basis=random.normal(size=(FRAMES, 3)) if optics and points == 1 else None,
        robust=False,
    )
    names = sensor.names
    values = {
        names.pose: pose([0.2, -0.3, 0.5], [30, -40, 900]),
        names.target: pose([-0.4, 0.1, 0.3], [20, 50, 70]),
        names.lag: np.array([0.03]),
        names.drift: random.normal(0, 2 * TWIST),
        ROBOT_ERROR: random.normal(0, 0.3, 4),
        POSE_ERROR: random.normal(0, 0.3 * TWIST, (FRAMES, 6)),
    }
    if sensor.target.free_shape.any():
        values[names.shape] = random.normal(0, 0.01, SHAPE_SIZE) * sensor.target.free_shape
    if optics:
        values[names.optics] = random.normal(0, 0.005, OPTICS_SIZE)
    if term.image_basis is not None:
        values[names.image_error] = random.normal(size=3 * optics.size)
    return replace(term, frames=frames.with_readings("s", term.predicted(values))), values


def noises_of(term):
    return dict(zip(term.sensor.names[-2:], (0.5, 2.0), strict=True))


def jacobians_of(term, values):
    """By block, (frames, rows, size), in the readings' own units."""
    per_row, parts = term.sensitivity(values, values)
    widths = {name: each.shape[-1] for part in parts for name, each in part.jacobians.items()}
    return {
        name: per_row
        @ np.hstack([p.jacobians.get(name, np.zeros((*p.residuals.shape, width))) for p in parts])
        for name, width in widths.items()
    }


@pytest.mark.parametrize("points", [1, 5])
@pytest.mark.parametrize("on_wrist", [False, True], ids=["fixed", "wrist"])
@pytest.mark.parametrize("optics", SENSORS.values(), ids=SENSORS)
def test_every_jacobian_agrees_with_finite_differences(optics, on_wrist, points):
    term, values = scene(optics, on_wrist, points)
    jacobians = jacobians_of(term, values)
    assert jacobians.keys() == values.keys()
    for name, value in values.items():
        steps = 1e-6 * np.eye(Block(value).shape[-1])
        ahead, behind = (
            np.stack([term.residuals(at).reshape(FRAMES, -1) for at in changed], -1)
            for changed in (
                [values | {name: stepped(value, s)} for s in way] for way in (steps, -steps)
            )
        )
        expected = (behind - ahead) / 2e-6
        # The robot's turns are thousandths of a radian, and their Jacobian is of first order.
        tolerance = 3e-3 if name in (ROBOT_ERROR, POSE_ERROR, "s.lag") else 1e-5
        errors = np.abs(jacobians[name] - expected).max(axis=(0, 1))
        assert (errors <= tolerance * np.abs(expected).max(axis=(0, 1)) + 1e-6).all(), name


@pytest.mark.parametrize("on_wrist", [False, True], ids=["fixed", "wrist"])
def test_the_chain_is_a_product_of_matrices(on_wrist):
    def matrix(each):
        return np.block([[each.rotation, each.translation_mm[:, None]], [np.eye(4)[3:]]])

    term, values = scene(Optics(Lens(700, 700, 500, 380), (1.0, 0.0)), on_wrist)
    sensor, frames = term.sensor, term.frames
    values = {name: values[name] for name in (sensor.names.pose, sensor.names.target, "s.lag")}
    mount2cam = matrix(values["s.pose"]) @ matrix(Pose.shift(-sensor.pivot_mm))
    target2holder = matrix(values[sensor.names.target]) @ matrix(
        Pose.shift(-sensor.target.centre_mm)
    )
    for frame, predicted in enumerate(term.predicted(values)):
        waves = np.sin((frames.time_s[frame] - 0.03) * np.array([1, 1.7, 2.3]))
        flange = matrix(pose(0.3 * waves[::-1], 100 * waves))
        chain = mount2cam @ (np.linalg.inv(flange) if on_wrist else flange) @ target2holder
        x, y, z = (frames.points_mm[frame] @ chain[:3, :3].T + chain[:3, 3]).T
        expected = np.column_stack([500 + 700 * x / z, 380 + 700 * y / z, z])
        np.testing.assert_allclose(predicted, expected, atol=1e-3)


def test_compressed_rows_give_the_same_normal_equations():
    term, values = scene(SENSORS["depth"], False, points=60)
    readings = term.frames.readings["s"] + np.random.default_rng(1).normal(0, 2, (FRAMES, 60, 3))
    readings[2, :9] = np.nan
    term, noise = replace(term, frames=term.frames.with_readings("s", readings)), [0.5, 0.5, 2]
    jacobians, residuals = jacobians_of(term, values), term.residuals(values)
    weights = (np.isfinite(residuals) / noise).reshape(FRAMES, -1, 1)
    all_rows = (
        np.dstack([*jacobians.values(), np.nan_to_num(residuals).reshape(FRAMES, -1)]) * weights
    )

    def rows_of(part):
        zeros = {n: np.zeros((*part.residuals.shape, j.shape[-1])) for n, j in jacobians.items()}
        return np.dstack([*(zeros | part.jacobians).values(), part.residuals])

    few = np.hstack(
        [rows_of(part) for part in term.linearise(values, noises_of(term), values).parts]
    )
    assert few.shape[1] < all_rows.shape[1] / 3
    np.testing.assert_allclose(few.mT @ few, all_rows.mT @ all_rows, rtol=1e-6, atol=1e-5)
