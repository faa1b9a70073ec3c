"""One camera with lens distortion, from the pixels of known points."""

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from psom.arrays import Floats
from psom.rig.camera import Camera, Lens
from psom.rig.resection import is_seen, resect

# How far each parameter may be expected to lie from its start. Few rows or a narrow view leave
# some open, and these keep them sane: turn, shift, zoom, aspect, shear, centre, k1, k2, p1, p2.
_SPREADS = np.array([1, 1, 1, 1, 1, 1, 0.5, 0.1, 0.1, 0.3, 0.3, 0.3, 0.1, 0.002, 0.002])
_MOST_ROWS = 2000
_MOST_STEPS = 25
_LEAST_NOISE_PX = 1e-3


def fit_camera(position_mm: Floats, pixels: Floats, sheared: bool = False) -> Camera:
    """The most probable camera behind pixels (n, 2), or (n, 3) with depth. NaN marks a blank.

    `sheared` lets `world2cam` be more than a rotation, as it is behind a window of glass or for a
    robot whose axes are not square. The camera then fits better, but cannot be exported.
    """
    seen = np.flatnonzero(is_seen(pixels))
    rows = seen[np.random.default_rng(0).permutation(len(seen))[:_MOST_ROWS]]
    position_mm, pixels = position_mm[rows], pixels[rows]
    start, middle_mm = resect(position_mm, pixels), position_mm.mean(axis=0)
    middle_in_camera_mm = start.to_camera_frame(middle_mm)
    distance_mm = np.linalg.norm(middle_in_camera_mm)

    def camera(parameters: Floats) -> Camera:
        turn, shift, (zoom, aspect, shear), centre, distortion = np.split(parameters, [3, 6, 9, 11])
        focal_px = np.array(start.lens[:2]) * np.exp([zoom, zoom + aspect])
        lens = np.concatenate([focal_px, start.lens[2:4] + focal_px * centre, distortion])
        world2cam = Rotation.from_rotvec(turn).as_matrix() @ start.world2cam
        world2cam[0] += sheared * shear * world2cam[1]
        local_mm = middle_in_camera_mm + distance_mm * shift
        return Camera(
            Lens(*lens.tolist()), world2cam, middle_mm - np.linalg.solve(world2cam, local_mm)
        )

    def misses_px(parameters: Floats) -> Floats:
        return (camera(parameters).project(position_mm) - pixels[:, :2]).ravel()

    def misses(parameters: Floats, noise_px: float) -> Floats:
        return np.concatenate([misses_px(parameters), noise_px * parameters / _SPREADS])

    parameters = np.zeros(len(_SPREADS))
    for _ in range(2):  # the first round's misses still hold the distortion
        noise_px = max(misses_px(parameters).std(), _LEAST_NOISE_PX)
        parameters = least_squares(
            misses, parameters, args=(noise_px,), x_scale="jac", ftol=1e-4, max_nfev=_MOST_STEPS
        ).x
    return camera(parameters)
