"""Cameras in closed form from known points: the DLT (Abdel-Aziz and Karara, 1971) and its uses."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.errors import InputError
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.geometry.poses import Pose, nearest_rotation, unit
from psom.rig.geometry.workspace import Span, span_of
from psom.rig.thresholds import JUDGING_ROWS

_Rows = Flags | Integers | slice

_SUBSETS = 128
_SPARE_POINTS = 2  # minimal subsets of a grid are too often degenerate
_CELLS_PER_SPREAD = 20
_CROWDED_SHARE = 0.15
_INLIER_MEDIANS = 4.0
_CLEAN_SHARE = 0.01  # of the pixels' spread: a median miss that no gross outlier has inflated
_USUAL_FOCAL_SPREADS = 6.0
_LEAST_TILT = 0.15  # a sine; less foreshortens a plane by under 1%, as noise and distortion do
_LEAST_PERSPECTIVE = 0.003  # the points' size over their distance
_MOST_ASKANCE = (
    0.3  # a cosine; points further off the axis mean that the perspective is no camera's
)
_ON_A_LINE = 1e-9  # the image's width over its length
_PERSPECTIVE_WEIGHT = 0.1
# Pixels that seem this near to square are first taken to be. A move among the rows can stretch a
# DLT's so much, and binning stretches real ones by more.
_SQUARE = 0.2


@dataclass(frozen=True, eq=False)
class Dlt:
    """(u, v, 1) ∝ matrix @ (x, y, z, 1), and depth_mm = depth @ (x, y, z, 1), within a span."""

    matrix: Floats
    depth: Floats | None
    span: Span

    @property
    def pixel_aspect(self) -> float:
        """The longest side of a pixel over its shortest; over a plane, as it lies on that."""
        if self.span.ndim == 3:
            sides = np.cross(self.matrix[:2, :3], self.matrix[2, :3])
        else:
            middle_px = apply_projective(self.matrix, homogeneous(self.span.origin_mm))
            sides = (
                self.matrix[:2, :3] - np.outer(middle_px, self.matrix[2, :3])
            ) @ self.span.axes.T
        longest, shortest = np.linalg.svd(sides, compute_uv=False)
        return float(longest / max(shortest, 1e-12 * longest, 1e-300))

    def project(self, position_mm: Floats) -> Floats:
        """Pixels (..., 2) of positions (..., 3), or (..., 3) with the depth."""
        points = homogeneous(position_mm)
        pixels = apply_projective(self.matrix, points)
        if self.depth is None:
            return pixels
        return np.concatenate([pixels, (points @ self.depth)[..., None]], axis=-1)


def points_needed(ndim: int) -> int:
    """The fewest points that fix a DLT over a volume (3) or a plane (2)."""
    return 2 * ndim


def is_seen(pixels: Floats) -> Flags:
    """Which rows of one camera's pixels hold both u and v."""
    return np.isfinite(pixels[..., 0]) & np.isfinite(pixels[..., 1])


def seen_by_any(cameras: Iterable[Floats]) -> Flags:
    return np.sum([is_seen(pixels) for pixels in cameras], axis=0) > 0


def fit_dlt(position_mm: Floats, pixels: Floats) -> Dlt:
    """The least-squares DLT: 11 parameters over a volume, a homography over a plane."""
    problem = _Normalised(position_mm, pixels)
    return problem.restored(problem.solve(), np.ones(len(problem.points), dtype=bool))


def robust_dlt(position_mm: Floats, pixels: Floats) -> Dlt:
    """A DLT that ignores gross outliers, up to about a third of the points (least median)."""
    problem = _Normalised(position_mm, pixels)
    # Any camera fits many visits to one place, so they must not make up the median.
    cells = np.round(problem.points * _CELLS_PER_SPREAD) @ 1e4 ** np.arange(problem.span.ndim + 1)
    _, firsts, visits = np.unique(cells, return_index=True, return_counts=True)
    if visits.max() > _CROWDED_SHARE * len(cells) and len(firsts) > points_needed(3):
        problem = _Normalised(problem.position_mm[firsts], problem.pixels[firsts])
    count, size = len(problem.points), points_needed(problem.span.ndim) + _SPARE_POINTS
    matrix, kept = problem.solve(), np.ones(count, dtype=bool)
    misses = problem.misses(matrix)
    typical = np.median(misses)
    if count > size + 1 and (typical > _CLEAN_SHARE or misses.max() > _INLIER_MEDIANS * typical):
        random = np.random.default_rng(0)
        judges = random.permutation(count)[:JUDGING_ROWS]
        subsets = judges[random.random((_SUBSETS, len(judges))).argsort(axis=1)[:, :size]]
        tries = np.concatenate([matrix[None], problem.solve(subsets)])
        # The subset itself always fits, so the rank that judges lies halfway through the rest.
        rank = (len(judges) + size) // 2
        matrix = tries[np.sort(problem.misses(tries, judges), axis=1)[:, rank].argmin()]
        for _ in range(3):
            misses = problem.misses(matrix)
            kept = misses <= max(_INLIER_MEDIANS * np.median(misses), np.sort(misses)[size])
            matrix = problem.solve(kept)
    return problem.restored(matrix, kept)


def triangulate(dlts: Sequence[Dlt], pixels: Sequence[Floats]) -> Floats:
    """Positions (..., 3) by linear least squares. NaN where too few cameras saw the point."""
    planes = []
    for dlt, seen in zip(dlts, pixels, strict=True):
        planes.append(dlt.matrix[:2] - seen[..., :2, None] * dlt.matrix[2])
        if dlt.depth is not None:
            planes.append(dlt.depth - seen[..., 2:, None] * np.array([0, 0, 0, 1]))
    equations = np.concatenate(planes, axis=-2)
    known = np.isfinite(equations).all(axis=-1)
    equations = np.where(known[..., None], equations, 0)
    span = dlts[0].span
    slopes = equations[..., :3] @ span.axes.T
    offsets = equations @ homogeneous(span.origin_mm)
    normal = slopes.mT @ slopes
    solvable = (known.sum(axis=-1) >= span.ndim) & (np.linalg.det(normal) > 0)
    normal[~solvable] = np.eye(span.ndim)
    coordinates = np.linalg.solve(normal, -slopes.mT @ offsets[..., None])[..., 0]
    return np.where(solvable[..., None], span.positions(coordinates), np.nan)


def homogeneous(points: Floats) -> Floats:
    return np.concatenate([points, np.ones((*points.shape[:-1], 1))], axis=-1)


def apply_projective(matrix: Floats, points: Floats) -> Floats:
    """Homogeneous points through a projective map, as ordinary ones."""
    image = points @ matrix.mT
    with np.errstate(divide="ignore", invalid="ignore"):
        return image[..., :-1] / image[..., -1:]


class _Normalised:
    """Points and pixels at unit scale about their means, which keeps the DLT well conditioned."""

    def __init__(self, position_mm: Floats, pixels: Floats) -> None:
        seen = is_seen(pixels)
        self.position_mm, self.pixels = position_mm[seen], pixels[seen]
        too_few = InputError(
            f"A camera saw {seen.sum()} positions, which cannot fix it. It needs "
            f"{points_needed(3)} spread over a volume, or {points_needed(2)} over a plane."
        )
        if not seen.any():
            raise too_few
        self.span = span_of(self.position_mm)
        if self.span.ndim < 2 or seen.sum() < points_needed(self.span.ndim):
            raise too_few
        coordinates = self.span.coordinates(self.position_mm)
        self.size_mm = coordinates.std(axis=0)
        self.centre_px = np.median(self.pixels[:, :2], axis=0)
        offsets_px = self.pixels[:, :2] - self.centre_px
        self.size_px = float(np.median(np.linalg.norm(offsets_px, axis=1))) or 1.0
        self.points = homogeneous(coordinates / self.size_mm)
        self.image = offsets_px / self.size_px

    def solve(self, rows: _Rows = slice(None)) -> Floats:
        """The matrix (..., 3, ndim + 1) of each set of rows, with 1 as its last entry."""
        points, image = self.points[rows], self.image[rows]
        zeros = np.zeros_like(points)
        for_u = np.concatenate([points, zeros, -image[..., :1] * points[..., :-1]], axis=-1)
        for_v = np.concatenate([zeros, points, -image[..., 1:] * points[..., :-1]], axis=-1)
        normal = for_u.mT @ for_u + for_v.mT @ for_v
        target = for_u.mT @ image[..., :1] + for_v.mT @ image[..., 1:]
        ridge = 1e-11 * (1 + 1e-2 * normal) * np.eye(normal.shape[-1])
        entries = np.linalg.solve(normal + ridge, target)[..., 0]
        return homogeneous(entries).reshape(*entries.shape[:-1], 3, -1)

    def misses(self, matrix: Floats, rows: _Rows = slice(None)) -> Floats:
        return np.linalg.norm(
            apply_projective(matrix, self.points[rows]) - self.image[rows], axis=-1
        )

    def restored(self, matrix: Floats, kept: Flags) -> Dlt:
        """The DLT in mm and px, with the depth fitted to the kept rows."""
        axes = self.span.axes / self.size_mm[:, None]
        world2unit = np.vstack([np.column_stack([axes, -axes @ self.span.origin_mm]), [0, 0, 0, 1]])
        unit2pixel = np.diag([self.size_px, self.size_px, 1.0])
        unit2pixel[:2, 2] = self.centre_px
        depth = None
        if self.pixels.shape[1] == 3:
            rows = kept & np.isfinite(self.pixels[:, 2])
            depth = np.linalg.lstsq(self.points[rows], self.pixels[rows, 2])[0] @ world2unit
        return Dlt(unit2pixel @ matrix @ world2unit, depth, self.span)


def resect(position_mm: Floats, pixels: Floats) -> Camera:
    """A camera without distortion, as a start value. A mirrored image gives fy_px < 0."""
    return camera_of(robust_dlt(position_mm, pixels), position_mm, pixels)


def camera_of(dlt: Dlt, position_mm: Floats, pixels: Floats) -> Camera:
    """As `resect`, from the DLT of these points."""
    if dlt.span.ndim == 2:
        return _camera_over_plane(dlt, pixels[is_seen(pixels), :2])
    matrix, size_mm = dlt.matrix.copy(), np.linalg.norm(position_mm[is_seen(pixels)].std(axis=0))
    per_mm = matrix[:2, :3] - np.outer(dlt.project(dlt.span.origin_mm)[:2], matrix[2, :3])
    if np.linalg.matrix_rank(per_mm, _ON_A_LINE * np.linalg.norm(matrix[:2, :3])) < 2:
        raise InputError(
            "A camera's pixels lie on one line, though the positions fill a volume. Check that u "
            "and v are two different columns."
        )
    sight = unit(np.cross(*per_mm))
    askance = abs(sight @ unit(matrix[2, :3])) < _MOST_ASKANCE
    if askance or np.linalg.norm(matrix[2, :3]) * size_mm < _LEAST_PERSPECTIVE:
        forward = sight * _LEAST_PERSPECTIVE / size_mm  # a parallel projection, from far away
        matrix[2] = [*forward, 1 - forward @ dlt.span.origin_mm]
        matrix[:2] += np.outer(dlt.project(dlt.span.origin_mm)[:2], matrix[2] - dlt.matrix[2])
    # RQ decomposition, through the QR of the reversed rows.
    orthogonal, triangular = np.linalg.qr(matrix[::-1, :3].T)
    intrinsic, world2cam = triangular.T[::-1, ::-1], orthogonal.T[::-1]
    signs = np.sign(np.diag(intrinsic))
    signs[1] *= np.sign(np.linalg.det(signs[:, None] * world2cam))
    intrinsic = intrinsic * signs / abs(intrinsic[2, 2])
    lens = Lens(*intrinsic[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())
    centre_mm = -np.linalg.inv(matrix[:, :3]) @ matrix[:, 3]
    return Camera(lens, signs[:, None] * world2cam, centre_mm)


def shared_lens(lenses: Sequence[Lens]) -> Lens:
    """The median of lenses from `resect`, with square pixels unless they clearly are not."""
    fx, fy, cx, cy = np.sort(lenses, axis=0)[len(lenses) // 2, :4].tolist()
    aspect = float(np.median([abs(lens.fy_px / lens.fx_px) for lens in lenses]))
    return Lens(fx, math.copysign(fx if abs(aspect - 1) < _SQUARE else fx * aspect, fy), cx, cy)


def poses_under(intrinsic: Floats, dlts: Sequence[Dlt], span: Span) -> Pose:
    """Each DLT's pose under a camera matrix, for points measured from the span's origin."""
    matrices = np.linalg.inv(intrinsic) @ np.array([dlt.matrix for dlt in dlts])
    shift = matrices @ np.append(span.origin_mm, 1)
    turn = matrices[..., :3] @ span.axes.T @ span.axes
    along = unit(shift)[:, :, None] * (unit(shift)[:, None] @ turn)
    scale = np.linalg.svd(turn - along, compute_uv=False)[:, :1]
    if span.ndim == 3:  # Two rows fix the rotation, and the third is by far the noisiest.
        turn = turn - (1 - _PERSPECTIVE_WEIGHT) * along
    return Pose(nearest_rotation(turn), shift / scale)


def _camera_over_plane(dlt: Dlt, pixels: Floats) -> Camera:
    """A plane fixes only two intrinsics: take square pixels, centred on the points' image."""
    span, centre_px = dlt.span, apply_projective(dlt.matrix, homogeneous(dlt.span.origin_mm))
    centred = dlt.matrix - np.append(centre_px, 0)[:, None] * dlt.matrix[2]
    in_plane = centred[:, :3] @ span.axes.T
    # At the principal point the image is a foreshortened plane at the scale focal / distance.
    _, (px_per_mm, foreshortened), _ = np.linalg.svd(in_plane[:2])
    sine_of_tilt = np.sqrt(1 - (foreshortened / px_per_mm) ** 2)
    recession = np.linalg.norm(in_plane[2])
    usual_px = _USUAL_FOCAL_SPREADS * np.linalg.norm(pixels.std(axis=0))
    focal_px = px_per_mm * sine_of_tilt / max(recession, 1e-12)
    if dlt.depth is not None:
        focal_px = px_per_mm * (dlt.depth @ homogeneous(span.origin_mm))
    elif sine_of_tilt < _LEAST_TILT or not 0.1 < focal_px / usual_px < 10:
        focal_px = usual_px
    distance_mm = focal_px / px_per_mm
    left, _, right = np.linalg.svd(in_plane / [[focal_px], [focal_px], [1]], full_matrices=False)
    axes_in_cam = (left @ right).T
    world2cam = axes_in_cam.T @ span.axes + np.outer(np.cross(*axes_in_cam), np.cross(*span.axes))
    lens = Lens(float(focal_px), float(focal_px), *centre_px.tolist())
    return Camera(lens, world2cam, span.origin_mm - distance_mm * world2cam[2])
