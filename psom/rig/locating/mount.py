"""The fixed cameras of a calibration, or those on the wrist, made ready for the kernels."""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property, lru_cache, partial
from itertools import product

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.lanes import LANES
from psom.rig.calibration import Calibration
from psom.rig.geometry.poses import unit
from psom.rig.geometry.resection import apply_projective, homogeneous
from psom.rig.geometry.workspace import bounds_of
from psom.rig.locating import locate_kernel, project_kernel
from psom.rig.locating.flange_kernel import FLANGE_ROWS, KEPT_SHARE, flange_function
from psom.rig.locating.layout import packed
from psom.rig.locating.statuses import DOUBTED, OK, Tolerances, largest_error_mm
from psom.rig.model.correction import Box
from psom.rig.model.expected_error import Accuracy
from psom.rig.model.rig_model import RigModel
from psom.rig.solver.uncertainty import ROUND_ERROR
from psom.rig.thresholds import ON_A_PLANE

NO_PLANES = np.empty((0, 4))
NO_FLANGES = np.empty((0, FLANGE_ROWS, LANES))
NO_JOINT_MAP = np.empty(0)

# The key in `Calibration.prepared` of an earlier calibration that differs only slightly.
LIKE = "like"

# Noise alone may give a row the error that `largest_error_mm` allows, and all causes together this
# much more. That leaves room for a table below the board, but not for a ray that grazes it at 14°.
_EXTRAPOLATING = 1.5
# Times the largest at the probes, which are a sample and seldom lie in the corners.
_COVERED = 1.5
_MARGIN = 1.1  # Noise alone carries points on the seen region's faces outside.
_GRID = np.array(list(product((-1.0, 0.0, 1.0), repeat=3)))
_TO_POWERS = np.linalg.inv(np.prod(_GRID[:, None] ** (1 - _GRID), axis=-1))  # highest first
_FAITHFUL = 0.2  # by how much interpolating may be off in the error of any probe
_LEFT_MM = 0.002  # the error that `locate` may leave by stopping its iteration
# Of the least recorded distance. No lens is sharp at both, and a depth in cm or m lies below it.
_NEAREST = 0.2
_FLANGE_AT_REST = np.zeros((1, FLANGE_ROWS, LANES))
_FLANGE_AT_REST[0, [0, 4, 8, KEPT_SHARE]] = 1


class Mount:
    """The kernels' arguments for the cameras of one mount. Build it with `of`.

    Attributes:
        sizes: per sensor, how many of its values say where a point is: 2 or 3.
        plane: (1, 4) if a light was recorded over a plane, on which its points then lie.
        may_be_mirrored: whether a camera looks at that plane from below. A mirrored image from
            above gives the same pixels, so off the plane its answers cannot be trusted.
        nearest_mm: per sensor, the distance below which a reading is taken for a mistake.
    """

    def __init__(self, calibration: Calibration, on_wrist: bool) -> None:
        assert calibration.rig_model is not None
        self.model = model = calibration.rig_model
        self.on_wrist = on_wrist
        self.sizes = {name: min(model.sizes[name], 3) for name in model.names_on(on_wrist)}
        self.packed, accuracy = packed(model, on_wrist), calibration.accuracy(on_wrist)
        self.plane, box = NO_PLANES, model.robot.terms.box
        if model.robot.usual is None and not box.half_mm[2]:
            self.plane = np.append(box.axes[2], box.axes[2] @ box.middle_mm)[None]
        self._on_a_plane = len(self.plane) > 0 or sum(self.sizes.values()) < 3
        probes_mm, box = model.coverage[on_wrist].probes_mm, model.coverage[on_wrist].box
        centres_mm = np.array([model.mount2cam(name).origin_mm for name in self.sizes])
        nearest_mm = _NEAREST * np.linalg.norm(probes_mm - centres_mm[:, None], axis=2).min(axis=1)
        self.nearest_mm = dict(zip(self.sizes, nearest_mm.tolist(), strict=True))
        self.may_be_mirrored = len(self.plane) > 0 and _any_below(centres_mm, box)

        mount = self.packed.mount[0]
        self.packed.sensors["nearest_mm"], mount["may_be_mirrored"] = (
            nearest_mm,
            self.may_be_mirrored,
        )
        mount["accepted"] = DOUBTED if calibration.doubts else OK
        self._set_weights_and_tolerances(accuracy)
        self._set_expected_errors(accuracy.expected_mm, probes_mm)

    @staticmethod
    def of(calibration: Calibration, on_wrist: bool) -> "Mount":
        known = calibration.prepared
        if on_wrist not in known:
            like, model = known.get(LIKE), calibration.rig_model
            known[on_wrist] = (
                Mount.of(like, on_wrist)._moved(model)
                if like and model
                else Mount(calibration, on_wrist)
            )
        return known[on_wrist]

    def _moved(self, model: RigModel) -> "Mount":
        """For a model whose cameras stand so near to these that all else holds."""
        moved, sensors = copy(self), self.packed.sensors.copy()
        for index, name in enumerate(self.sizes):
            mount2cam = model.mount2cam(name)
            sensors["rotation"][index] = mount2cam.rotation
            sensors["translation"][index] = mount2cam.translation_mm
        moved.model, moved.packed = model, self.packed._replace(sensors=sensors)
        return moved

    @cached_property
    def flanges(self) -> Callable[[Floats, Floats, Floats], Floats]:
        return flange_function(self.model, self.packed.mount)

    @cached_property
    def target(self) -> Floats:
        return project_kernel.packed_target(self.model, self.on_wrist)

    def columns(self, widths: dict[str, int]) -> Integers:
        """For `locate_rows`, if readings of these widths stand side by side in this order."""
        columns, first = dict.fromkeys(self.sizes, (0, 0)), 0
        for name, width in widths.items():
            columns[name], first = (first, min(width, 3)), first + width
        return np.array(list(columns.values()))

    def _set_weights_and_tolerances(self, accuracy: Accuracy) -> None:
        mount, weights = self.packed.mount[0], self.packed.sensors["weights"]
        weights[:] = 1
        for own, name in zip(weights, self.sizes, strict=True):
            if name in accuracy.sigma:
                own[: self.sizes[name]] = 1 / accuracy.sigma[name]
        mount["noise_px"], mount["strain_px2"] = Tolerances.of(accuracy.noise_px, accuracy.model_px)
        mm_per_px = accuracy.expected_mm / accuracy.noise_px
        mount["settled_mm2"] = _settled_mm(self.model, mm_per_px) ** 2

    def _set_expected_errors(self, expected_mm: float, probes_mm: Floats) -> None:
        """From one run of the kernel, at a grid across the seen region and at the probes."""
        to_seen, nodes_mm = _seen_region(self.model, self.on_wrist, len(self.plane) > 0)
        self.packed.mount[0]["to_seen"] = to_seen
        variances = self._variances(np.vstack([nodes_mm, probes_mm]))
        at_probes = variances[:, len(_GRID) :]
        at_probes = at_probes[:, at_probes[0] > 0] if (at_probes[0] > 0).any() else np.ones((2, 1))
        self._match(expected_mm, *at_probes)
        unit_probes = apply_projective(to_seen, homogeneous(probes_mm))
        self._tabulate(unit_probes, variances[1] / variances[0])

    def _variances(self, points_mm: Floats) -> Floats:
        """(2, points): the squared mean error from the noise, and from the cameras uncorrected.

        A lone camera's error is that across its line of sight. A point that is not seen gets NaN.
        """
        model, planes = self.model, self.plane
        seen = np.hstack([model.bare_readings(name, points_mm) for name in self.sizes])
        if seen.shape[1] < 3 and not len(planes):
            rays = unit(points_mm - model.mount2cam(*self.sizes).origin_mm)
            planes = np.column_stack([rays, np.sum(rays * points_mm, axis=1)])
        out, no_codes = np.empty((len(seen), locate_kernel.VARIANCES_ONLY)), np.empty(0, np.uint8)
        memory = np.empty(locate_kernel.scratch_size(self.packed, 0, seen.shape[1]))
        kernel = partial(locate_kernel.locate_rows, *self.packed, NO_JOINT_MAP)
        kernel(self.columns(self.sizes), seen, planes, _FLANGE_AT_REST, out, no_codes, memory)
        return np.maximum(out.T, 0)

    def _match(self, expected_mm: float, noise_mm2: Floats, cameras_mm2: Floats) -> None:
        """Set the rows' errors to average this at the probes. The tool's part comes on top.

        What the noise leaves of it is first the robot's repeatability, then the cameras' variance
        as far as that goes, and then again shared by all cameras.
        """
        mount = self.packed.mount[0]
        per_axis = ROUND_ERROR * (2 if self._on_a_plane else 3)
        of_noise_mm2 = np.sqrt(noise_mm2).mean() ** 2
        of_cameras_mm2 = max(np.sqrt(noise_mm2 + cameras_mm2).mean() ** 2 - of_noise_mm2, 1e-30)
        left_mm2 = max(expected_mm**2 - of_noise_mm2, 0.0)
        repeatability_mm2 = per_axis * self.model.pose_error_sd[3] ** 2
        share = min(max(left_mm2 - repeatability_mm2, 0.0) / of_cameras_mm2, 1.0)
        tool_mm2 = self.model.tool_variance_mm2(self.on_wrist)
        mount["shared_mm2"] = shared_mm2 = (left_mm2 - share * of_cameras_mm2) / per_axis + tool_mm2
        mount["cancelled_share"] = 1 - share
        mount["cancelled_up_to_mm2"] = _COVERED * cameras_mm2.max()
        beside_mm2 = share * cameras_mm2 + len(self.plane) * per_axis * shared_mm2
        mount["usual_over_noise"] = 1 + (beside_mm2 / noise_mm2).max()
        usual_mm = math.sqrt(of_noise_mm2 + left_mm2 + per_axis * tool_mm2)
        mount["largest_noise_mm"] = largest_mm = largest_error_mm(usual_mm, noise_mm2.max() ** 0.5)
        mount["largest_error_mm"] = _EXTRAPOLATING * largest_mm

    def _tabulate(self, unit_probes: Floats, ratios: Floats) -> None:
        """For `uncertainty.as_seen`, from the cameras' share at _GRID and then at the probes."""
        mount = self.packed.mount[0]
        at_nodes, at_probes = ratios[: len(_GRID)], ratios[len(_GRID) :]
        mount["cameras_over_noise"] = terms = (_TO_POWERS @ np.sqrt(at_nodes)).reshape(3, 3, 3)
        x, y, z = unit_probes.T[..., None] ** [2, 1, 0]
        tabled = np.einsum("ijk,ni,nj,nk->n", terms, x, y, z) ** 2
        if np.abs(np.sqrt((1 + tabled) / (1 + at_probes)) - 1).max() < _FAITHFUL:
            mount["tabled_readings"] = sum(self.sizes.values())
            mount["tabled_on_plane"] = self._on_a_plane


def _seen_region(model: RigModel, on_wrist: bool, flat: bool) -> tuple[Floats, Floats]:
    """The projective map (4, 4) from where the target was seen to the unit cube, and _GRID there.

    That region is a box. For a wrist camera it is a frustum, as the target comes so near that the
    corners of a box would lie far outside the image.
    """
    seen, name = model.coverage[on_wrist], model.names_on(on_wrist)[0]
    if not (on_wrist and name in model.cameras and len(model.wrist) == 1):
        return _seen_box(seen.box, flat)
    mount2cam, to_region = model.mount2cam(name), np.eye(4)
    to_region[:3, :3], to_region[:3, 3] = mount2cam.rotation, mount2cam.translation_mm
    to_region = to_region[[0, 1, 3, 2]]  # to x / z, y / z and 1 / z
    low, high = bounds_of(apply_projective(to_region, homogeneous(seen.all_mm)))
    return _to_unit_cube(to_region, (low + high) / 2, _MARGIN * (high - low) / 2 + 1e-12, flat)


@lru_cache(maxsize=8)  # Adapted calibrations share their box.
def _seen_box(box: Box, flat: bool) -> tuple[Floats, Floats]:
    to_region, half_mm = np.eye(4), _MARGIN * box.half_mm
    to_region[:3, :3], half_mm = box.axes, np.maximum(half_mm, ON_A_PLANE * half_mm.max() + 1e-9)
    return _to_unit_cube(to_region, box.axes @ box.middle_mm, half_mm, flat)


def _to_unit_cube(
    to_region: Floats, middle: Floats, half: Floats, flat: bool
) -> tuple[Floats, Floats]:
    to_seen = to_region.copy()
    to_seen[:3] = (to_region[:3] - middle[:, None] * to_region[3]) / half[:, None]
    nodes = homogeneous(_GRID * [1, 1, not flat])
    return to_seen, apply_projective(np.asarray(np.linalg.inv(to_seen)), nodes)


def _any_below(centres_mm: Floats, plane: Box) -> bool:
    """False for a plane steeper than 60°: of a wall, neither side is the likelier one."""
    upward = plane.axes[2] * np.round(plane.axes[2, 2])
    return bool(((centres_mm - plane.middle_mm) @ upward < 0).any())


def _settled_mm(model: RigModel, mm_per_px: float) -> float:
    """The last step of `locate`, after which the corrections' slope leaves about _LEFT_MM."""
    sizes = model.correction_sizes
    squares = [sizes.twist[1, 3:].sum(), *(mm_per_px**2 * s[1].sum() for s in sizes.image.values())]
    return _LEFT_MM / max(math.sqrt(sum(squares)), _LEFT_MM)
