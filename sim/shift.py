"""A shift of work: motors drive the arm from target to target while the cameras move."""

from itertools import cycle
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from psom.arrays import Floats
from psom.rig.detection.sighting import Sighting
from psom.rig.geometry.poses import Pose, exp, unit
from psom.rig.recording import Recording
from psom.sim.bullet import need_pybullet
from psom.sim.chain import along_z
from psom.sim.observed import DRAWS_PER_DETECTION, with_faults
from psom.sim.scene import STEP_S, Scene
from psom.sim.simulation import Simulation

SECONDS = 60.0

_SPEED_MM_PER_S, _DWELL_S = 400.0, 0.4
_SET_POINT_S, _CONTROL_S = 0.1, 2 * STEP_S
_SERVO_GAINS = 0.01, 0.1  # With PyBullet's step, about 4 Hz at half of critical damping.
_LEAD_IN_S = 0.5  # The robot's log starts first.
_RATES_HZ, _STAMP_JITTER_S = (30.0, 25.0), 0.0005
_LAG_S = 0.02, 0.12
_CREEP_DEG, _CREEP_MM = 0.2, 1.0  # of each camera, over the shift
_KNOCKS = (0.3, 1.0), (1.0, 3.0), (3.0, 10.0)  # degrees and mm
_FEWEST_FAULTS = 0.01  # outliers, and blanks


class Knock(NamedTuple):
    time_s: float
    camera: str
    deg: float
    mm: float


class Shift:
    """The cell's light and fixed cameras, from the home set-up on. Pixels are analytic.

    Learners get `investment`, `robot_log` and `camera_log`. All else is the truth.

    Attributes:
        investment: the robot's grid, recorded at rest before the shift.
        robot_log: where the encoders put the light, at the controller's rate.
        camera_log: a row for each image, in the order of the stamps. It has no positions.
        sources: (images,) the camera that took each.
        lag_s: by camera. An image stamped t was taken at t minus this.
        commanded_mm: (rows of `robot_log`, 3), where the motors were pulling the light.
    """

    def __init__(self, simulation: Simulation, seconds: float = SECONDS) -> None:
        need_pybullet("Driving the arm by its motors")
        simulation.cell.need_stereo("A shift of work")
        detection, names = simulation.cell.detection, simulation.camera_names
        analytic = {"detection": detection.model_copy(update={"source": "analytic"})}
        simulation = Simulation(simulation.cell.model_copy(update=analytic), simulation.seed)
        self.simulation, self.seconds, home = simulation, seconds, simulation.home_setup()
        self._cameras = simulation.cameras(home)
        self.investment = simulation.observe(home, simulation.grid_mm.reshape(-1, 3)).recording
        self.lag_s = {name: simulation.stream("lag", name).uniform(*_LAG_S) for name in names}
        self.knocks = [
            Knock(seconds * (index + 1) / (len(_KNOCKS) + 1), name, *size)
            for index, (size, name) in enumerate(zip(_KNOCKS, cycle(names)))
        ]
        time_s = np.arange(-_LEAD_IN_S, seconds + _LEAD_IN_S, _CONTROL_S)
        set_points_deg = self._set_points_deg(time_s)
        joints_deg = self._driven_deg(set_points_deg)
        self.commanded_mm = self._tip_mm(set_points_deg)
        self.robot_log = Recording(self._tip_mm(joints_deg), {}, time_s=time_s)
        self._joints_deg = make_interp_spline(time_s, joints_deg, k=1)
        parts = [self._images(name, hz) for name, hz in zip(names, cycle(_RATES_HZ))]
        rows = Recording.join(parts)
        order = np.argsort(np.asarray(rows.time_s))
        self.camera_log = rows[order].replace(lines=None)
        self.sources = np.repeat(names, [len(part) for part in parts])[order]

    def world2cam(self, name: str, time_s: Floats) -> Pose:
        """The camera's true poses (N,)."""
        random = self.simulation.stream("moves", name)
        share = np.clip(time_s / self.seconds, 0, 1)
        moves: list[tuple[Floats, float, float]] = [(share, _CREEP_DEG, _CREEP_MM)]
        moves += [
            ((time_s >= k.time_s).astype(float), k.deg, k.mm)
            for k in self.knocks
            if k.camera == name
        ]
        pose = self._cameras[name].pose
        for done, deg, mm in moves:
            axis, direction = unit(random.normal(size=(2, 3)))[:, None] * done[:, None]
            pose = Pose(exp(np.radians(deg) * axis), mm * direction) @ pose
        return pose

    def probed(self, time_s: Floats, position_mm: Floats) -> dict[str, Floats]:
        """Noisy pixels (times, points, 2), had the light rested at (points, 3) at those times."""
        light_mm, pixels = self.simulation.arm.light_mm(position_mm), {}
        for name in self._cameras:
            exact = self._pixels(name, self.world2cam(name, time_s)[:, None].apply(light_mm))
            pixels[name] = self._detected(exact, name, faults=False)
        return pixels

    def _set_points_deg(self, time_s: Floats) -> Floats:
        """Straight lines at one speed between random targets, with a rest at each."""
        simulation = self.simulation
        count = int((time_s[-1] - time_s[0]) / _DWELL_S) + 2
        stops_mm = simulation.random_points(simulation.home_setup(), count, "shift").repeat(2, 0)
        steps_s = np.linalg.norm(np.diff(stops_mm, axis=0), axis=1) / _SPEED_MM_PER_S
        steps_s[::2] = _DWELL_S
        stops_s = time_s[0] + np.append(0, steps_s.cumsum())
        knots_s = np.union1d(
            stops_s[stops_s < time_s[-1]], np.arange(time_s[0], time_s[-1] + 1, _SET_POINT_S)
        )
        path_mm = make_interp_spline(stops_s, stops_mm, k=1)(knots_s)
        return make_interp_spline(knots_s, simulation.arm.joints_deg(path_mm), k=1)(time_s)

    def _driven_deg(self, set_points_deg: Floats) -> Floats:
        scene, joints_deg = Scene(self.simulation.cell.robot), np.empty_like(set_points_deg)
        scene.pose(set_points_deg[0])
        for row, set_point_deg in enumerate(set_points_deg):
            joints_deg[row] = scene.joints_deg()
            scene.drive(set_point_deg, _CONTROL_S, _SERVO_GAINS)
        return joints_deg

    def _tip_mm(self, joints_deg: Floats) -> Floats:
        arm = self.simulation.arm
        return along_z(arm.flange2base(joints_deg), arm.settings.tool_mm).translation_mm

    def _images(self, name: str, rate_hz: float) -> Recording:
        random, arm = self.simulation.stream("clock", name), self.simulation.arm
        taken_s = np.arange(random.random() / rate_hz, self.seconds, 1 / rate_hz)
        joints_deg, world2cam = self._joints_deg(taken_s), self.world2cam(name, taken_s)
        light_mm = arm.reached_mm(joints_deg)
        exact = self._pixels(name, world2cam.apply(light_mm))
        for hidden in arm.covers(joints_deg, light_mm, world2cam.origin_mm - light_mm).values():
            exact[hidden] = np.nan
        pixels = dict.fromkeys(self._cameras, np.full_like(exact, np.nan))
        return Recording(
            np.full_like(light_mm, np.nan),
            pixels | {name: self._detected(exact, name, faults=True)},
            time_s=random.normal(taken_s + self.lag_s[name], _STAMP_JITTER_S),
        )

    def _pixels(self, name: str, local_mm: Floats) -> Floats:
        grid = self.simulation.grids[name]
        depth_mm = np.where(grid.in_frame(local_mm), local_mm[..., 2], np.nan)
        return grid.lens.pixels(local_mm[..., :2] / depth_mm[..., None])

    def _detected(self, exact: Floats, name: str, faults: bool) -> Floats:
        flat, detection = exact.reshape(-1, 2), self.simulation.cell.detection
        rates = {
            key: faults * max(getattr(detection, key), _FEWEST_FAULTS)
            for key in ("outlier_rate", "lost_rate")
        }
        random = self.simulation.stream("noise", "shift", name, faults)
        draws = random.random((len(flat), DRAWS_PER_DETECTION))
        codes = np.where(np.isnan(flat[:, 0]), Sighting.HIDDEN, Sighting.SEEN)
        noisy = with_faults(flat, codes, draws, detection.model_copy(update=rates))[0]
        return noisy.reshape(exact.shape)
