"""A robot at work before cameras that lag, creep and get knocked, by SciPy and OpenCV alone."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from board_rigs import Cell, on_the_wrist, pose
from scipy.spatial.transform import Rotation

from psom import rig

RATE_HZ = 30
LIGHT = {"points_mm": np.zeros((1, 3)), "mount": np.eye(4), "tilt_deg": (0, 0, 0)}


@cache
def calibrated(kind="light", seed=0):
    """A cell and the model fitted at its stops."""
    if kind in ("light", "depth"):
        cell = Cell(seed=seed, kind="pixels" if kind == "light" else kind, **LIGHT)
        rows = cell.record(cell.poses(120)).replace(orientation=None, frame=None)
        return cell, rig.fit(rows).model
    settings = {"pose": {"kind": "pose", "points_mm": np.zeros((1, 3))}}.get(kind, {})
    cell = on_the_wrist(seed=seed) if kind == "wrist" else Cell(seed=seed, **settings)
    return cell, rig.fit(cell.record(cell.poses(30)), wrist=list(cell.wrist)).model


@dataclass
class Shift:
    """Pick and place with minimum jerk. Knocks are (time, camera, turn in degrees, shift in mm)."""

    cell: Cell
    seconds: float
    lag_s: float = 0.0
    knocks: tuple = ()
    creep_deg_s: tuple = (0, 0, 0)
    faults: float = 0.0
    stops: np.ndarray = None
    move_s: float = 1.0
    dwell_s: float = 0.3
    jitter_s: float = 0.0  # of each image's stamp
    readout_s: float = 0.0  # of a rolling shutter, from the top row to the bottom
    seed: int = 0
    time_s: np.ndarray = field(init=False)

    def __post_init__(self):
        self.cell = replace(self.cell)
        self.random = self.cell.random = np.random.default_rng(1000 + self.seed)
        self.time_s = np.arange(round(self.seconds * RATE_HZ)) / RATE_HZ
        if self.stops is None:
            self.stops = self.cell.poses(int(self.seconds / (self.move_s + self.dwell_s)) + 5)

    def flanges(self, time_s):
        leg, into_s = np.divmod(time_s + 2.0, self.move_s + self.dwell_s)
        t = np.minimum(into_s / self.move_s, 1)[:, None]
        share = t**3 * (10 - 15 * t + 6 * t * t)
        start, end = (self.stops[(leg.astype(int) + step) % len(self.stops)] for step in (0, 1))
        first, last = (Rotation.from_matrix(each[:, :3, :3]) for each in (start, end))
        flanges = start + share[..., None] * (end - start)
        turns = Rotation.from_rotvec(share * (last * first.inv()).as_rotvec())
        flanges[:, :3, :3] = (turns * first).as_matrix()
        return flanges

    def cell_at(self, time_s):
        """With cameras (4, 4) for one time, or (n, 4, 4) for several."""
        time_s, mounts = np.asarray(time_s, float), []
        for cameras in (self.cell.fixed, self.cell.wrist):
            mounts.append({})
            for name, camera in cameras.items():
                moves = np.tile(np.eye(4), (*time_s.shape, 1, 1))
                creep = Rotation.from_rotvec(time_s[..., None] * self.creep_deg_s, degrees=True)
                moves[..., :3, :3] = creep.as_matrix()
                for at_s, knocked, *move in self.knocks:
                    after = (time_s >= at_s) & (knocked == name)
                    moves = np.where(after[..., None, None], moves @ pose(*move), moves)
                mounts[-1][name] = camera @ moves
        cell = replace(self.cell, fixed=mounts[0], wrist=mounts[1])
        cell.random = self.random
        return cell

    def robot_log(self, time_s):
        flanges = self.flanges(time_s)
        xyzw = Rotation.from_matrix(flanges[:, :3, :3]).as_quat()
        turns = any(self.cell.tilt_deg)
        return rig.Recording(
            flanges[:, :3, 3], {}, orientation=xyzw if turns else None, time_s=time_s
        )

    def log(self):
        shown_s = self.time_s - self.lag_s
        if self.jitter_s:
            shown_s = shown_s + self.random.normal(0, self.jitter_s, len(shown_s))
        seen = self.cell_at(self.time_s).record(self.flanges(shown_s))
        for name in list(seen.pixels) if self.readout_s else ():
            v_px = seen.pixels[name][:, 1].reshape(len(shown_s), -1).mean(axis=1)
            late_s = self.readout_s * np.nan_to_num(v_px / 720 - 0.5)
            own = self.cell_at(self.time_s).record(self.flanges(shown_s + late_s)).pixels[name]
            seen = seen.replace(pixels={**seen.pixels, name: own})
        stamped = self.robot_log(self.time_s.repeat(len(self.cell.points_mm)))
        pixels = {name: np.array(each) for name, each in seen.pixels.items()}
        for each in pixels.values():
            wrong, blank = self.random.random((2, len(each))) < self.faults
            sizes_px = 10 ** self.random.uniform(0.3, 2.3, (wrong.sum(), 1))
            each[wrong, :2] += sizes_px * self.random.normal(size=(wrong.sum(), 2))
            each[blank] = np.nan
        return seen.replace(
            position_mm=stamped.position_mm, orientation=stamped.orientation,
            time_s=stamped.time_s, pixels=pixels,
        )  # fmt: skip

    def error_mm(self, model, time_s):
        """The mean error of `locate` across the workspace, for fixed cameras."""
        cell = self.cell_at(time_s)
        cell.random = np.random.default_rng(5)
        flanges = cell.poses(200 // len(cell.points_mm) + 15)
        located = rig.locate(model, cell.record(flanges).pixels).position_mm
        return np.nanmean(np.linalg.norm(located - cell.stated_mm(flanges), axis=1))


def followed(tracker, rows):
    """The result of each frame, as it comes."""
    return (tracker.see(*frame[1:]) for frame in tracker.frames_of(rows))
