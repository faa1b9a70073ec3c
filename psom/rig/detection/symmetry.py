"""Which way round a symmetric board is in each image, from how the robot turned.

Between two frames the board turns by the same angle as the flange, wherever the camera is, which
settles one camera's frames among themselves. The axes of those turns then say how the board sits
on its holder, which settles cameras and recordings among each other.
"""

from collections.abc import Iterator

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.detection.opencv import opencv
from psom.rig.geometry.poses import Pose, from_angles, log, nearest_rotation, quaternion_of
from psom.rig.geometry.targets import Board

_MOST_MISS_RAD = np.radians(25)  # The lens is only guessed, and a flat board's tilt is uncertain.
_LEAST_LEAD_RAD = np.radians(8)
_LEAST_TURN_RAD = np.radians(2)
_LENS_FRAMES = 12
_AXIS_FRAMES = 60
# The first order is the one whose x axis is nearest to this, which no usual mount is square to.
SKEW_AXIS = np.array([0.88, 0.42, 0.21])


def settle(
    board: Board, pixels: Floats, size_px: tuple[int, ...], flange_xyzw: Floats, x_axis: Floats
) -> tuple[Floats, Floats | None]:
    """One camera's pixels (frames, points, 2) in one order, and NaN in frames that fit none.

    Also gives the board's x axis on its holder, which the order brings nearest to `x_axis`; or
    None if the robot did not turn about two axes, so that the order is only the first frame's.
    """
    orders, flat_mm = np.array(board.symmetries), board.points_mm - board.points_mm.mean(axis=0)
    turns = nearest_rotation(flat_mm[orders].mT @ flat_mm + np.diag([0, 0, 1]))
    board2cam = _rotations(board, pixels, size_px)[:, None] @ turns
    chosen, is_clear = _by_angles(quaternion_of(board2cam), flange_xyzw)
    frames = np.arange(len(pixels))
    pixels = np.where(is_clear[:, None, None], pixels[frames[:, None], orders[chosen]], np.nan)
    flange2base = Pose.from_quaternion(flange_xyzw, np.zeros(3)).rotation
    board2holder = _mount(board2cam[frames, chosen][is_clear], flange2base[is_clear])
    if board2holder is None:
        return pixels, None
    x_axes = (board2holder @ turns)[..., 0]
    best = (x_axes @ x_axis).argmax()
    return pixels[:, orders[best]], x_axes[best]


def other_readings(angles_deg: Floats) -> Iterator[Floats]:
    """The flange's quaternions by the usual conventions, with the angles in either order."""
    for ordered_deg in (angles_deg, angles_deg[:, ::-1]):
        for convention in ("xyz", "rotvec", "ZYZ", "XYZ"):
            yield from_angles(ordered_deg, convention)


def _rotations(board: Board, pixels: Floats, size_px: tuple[int, ...]) -> Floats:
    cv2, points_mm, (height, width) = opencv(), board.points_mm.astype(np.float32), size_px
    matrix, distortion = np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]), None
    some = list(pixels[:: -(-len(pixels) // _LENS_FRAMES)].astype(np.float32))
    flags = (
        cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_PRINCIPAL_POINT | cv2.CALIB_FIX_ASPECT_RATIO
    )
    flags |= cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_K2 | cv2.CALIB_FIX_K3
    lens = cv2.calibrateCamera(
        [points_mm] * len(some), some, (width, height), matrix.copy(), None, flags=flags
    )[1:3]
    if 0.2 < lens[0][0, 0] / width < 20:
        matrix, distortion = lens
    poses = (cv2.solvePnP(points_mm, np.ascontiguousarray(at), matrix, distortion) for at in pixels)
    return np.array([cv2.Rodrigues(pose[1])[0] for pose in poses])


def _by_angles(boards: Floats, flanges: Floats) -> tuple[Integers, Flags]:
    """Each frame's order, from quaternions (frames, orders, 4) and (frames, 4), surest first."""

    def misses(frame: int) -> Floats:
        seen, told = boards @ boards[frame, chosen[frame]], flanges @ flanges[frame]
        angles = 2 * np.arccos(np.minimum(abs(np.column_stack([seen, told])), 1))
        return abs(angles[:, :-1] - angles[:, -1:])

    chosen, is_open = np.zeros(len(boards), np.int64), np.arange(len(boards)) > 0
    total = misses(0)
    while is_open.any():
        frame = int(np.where(is_open, np.diff(np.sort(total)[:, :2])[:, 0], -1).argmax())
        chosen[frame], is_open[frame] = total[frame].argmin(), False
        total += misses(frame)
    mean = total / len(boards)
    own = mean[np.arange(len(boards)), chosen]
    return chosen, (own < _MOST_MISS_RAD) & (np.sort(mean)[:, 1] - own > _LEAST_LEAD_RAD)


def _mount(board2cam: Floats, flange2base: Floats) -> Floats | None:
    """The board's rotation on the flange, or in the base if that fits far better (Park, 1994)."""
    step = len(board2cam) // _AXIS_FRAMES + 1
    board2cam, flange2base = board2cam[::step], flange2base[::step]
    first, second = np.triu_indices(len(board2cam), 1)
    seen = log(board2cam[first].mT @ board2cam[second])
    is_plain = np.linalg.norm(seen, axis=1) < 2.6  # Near half a turn, an axis may point either way.
    if is_plain.sum() < 2:
        return None
    fits = []
    for bias, holder in ((1, flange2base), (2, flange2base.mT)):
        told = log(holder[first].mT @ holder[second])[is_plain]
        mount = nearest_rotation(told.T @ seen[is_plain])
        miss_rad = np.median(np.linalg.norm(told - seen[is_plain] @ mount.T, axis=1))
        second_axis_rad = np.linalg.svd(told, compute_uv=False)[1] / len(told) ** 0.5
        is_known = second_axis_rad > max(_LEAST_TURN_RAD, miss_rad)
        fits.append((bias * miss_rad, mount if is_known else None))
    return min(fits, key=lambda fit: fit[0])[1]
