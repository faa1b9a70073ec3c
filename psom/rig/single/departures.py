"""The ways in which real pixels may depart from those of given cameras, as linear features.

    seen(p) = camera(p) + pinhole(p) a + lens(p) b + slope(p) robot(p) + own(p)

`robot` is a polynomial miss of the commanded position, shared by all cameras, and `own` is a
polynomial for each measured component. The cameras' components are stacked, in order.
Each feature has a kind, from RADIAL to PINHOLE below, and an order: its degree above 2.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polydiv, polyfromroots, polyvander
from scipy.special import factorial

from psom.arrays import Floats, Integers
from psom.rig.camera import Camera
from psom.rig.robot_grid import RobotGrid

RADIAL, TANGENTIAL, ROBOT, OWN, DEPTH, PINHOLE = range(6)


class Linearised(NamedTuple):
    """Values (n, components) ≈ nominal + features (n, components, P) @ coefficients."""

    nominal: Floats
    features: Floats
    per_mm: Floats
    """The derivative (n, components, ndim) of the values along the grid's axes."""


@dataclass(frozen=True, eq=False)
class _View:
    """One camera's part. Its features are scaled to about one pixel."""

    camera: Camera
    size: int
    grid: RobotGrid

    @property
    def distance_mm(self) -> float:
        return float(np.linalg.norm(self.camera.centre_mm - self.grid.span.origin_mm))

    def linearised(self, position_mm: Floats, affine: Floats) -> tuple[Floats, ...]:
        """The nominal values, their slopes, and the pinhole and lens features."""
        lens, local_mm = self.camera.lens, self.camera.to_camera_frame(position_mm)
        depth_mm = local_mm[:, 2:]
        ideal = local_mm[:, :2] / depth_mm
        identity = np.broadcast_to(np.eye(2), (len(ideal), 2, 2))
        per_local = np.zeros((len(ideal), 3, 3))
        per_local[:, :2] = lens.jacobian(ideal) @ np.dstack([identity, -ideal]) / depth_mm[:, None]
        per_local[:, 2, 2] = 1
        # Any affine change of the camera frame: the pose, the intrinsics and the depth's scale.
        pinhole = per_local[..., None] * affine[:, None, None] * self.distance_mm / abs(lens.fx_px)
        bending, now = self._distortion(ideal)
        # The camera's own distortion is taken out, so that the prior pulls towards none.
        nominal = np.column_stack([lens.pixels(ideal), depth_mm]) - bending @ now
        per_mm = per_local @ self.camera.world2cam @ self.grid.span.axes.T
        parts = nominal, per_mm, pinhole.reshape(len(ideal), 3, -1), bending
        return tuple(part[:, : self.size] for part in parts)

    def _distortion(self, ideal: Floats) -> tuple[Floats, Floats]:
        """Features (n, 3, 4) for k1, k2, p1 and p2, and the camera's own coefficients of them."""
        lens = self.camera.lens
        reach = np.linalg.norm(np.diff(self.grid.lattice.bounds)) / 2 / self.distance_mm
        # k2 is of the order of k1, so it counts only where the view is wide.
        units = 1 / reach ** np.array([3, 3, 2, 2]) / abs(lens.fx_px)
        plain = lens._replace(k1=0, k2=0, p1=0, p2=0)
        features = np.zeros((len(ideal), 3, 4))
        for index, name in enumerate(("k1", "k2", "p1", "p2")):
            bent = plain._replace(**{name: units[index]})
            features[:, :2, index] = bent.pixels(ideal) - plain.pixels(ideal)
        return features, np.array(lens[4:]) / units


class Departures:
    """The features of a set of cameras over a grid's box, up to a total polynomial degree."""

    def __init__(
        self, cameras: Mapping[str, Camera], sizes: Mapping[str, int], grid: RobotGrid, degree: int
    ) -> None:
        self.grid = grid
        self._views = [_View(camera, sizes[name], grid) for name, camera in cameras.items()]
        ends = np.cumsum([view.size for view in self._views])
        self.columns = {
            name: slice(end - sizes[name], end) for name, end in zip(cameras, ends, strict=True)
        }
        ndim = grid.span.ndim
        powers = np.indices([degree + 1] * ndim).reshape(ndim, -1)
        self._powers = powers[:, powers.sum(axis=0) <= degree]
        self._bases = [self._basis(axis, degree) for axis in range(ndim)]
        degrees = self._powers.sum(axis=0)
        # With these weights, equal priors on the terms of one degree favour no direction.
        self._weights = np.sqrt(factorial(degrees) / factorial(self._powers).prod(axis=0))
        self._affine, self._curved = degrees < 2, degrees >= 2
        self._mm_per_px = np.mean([v.distance_mm / abs(v.camera.lens.fx_px) for v in self._views])
        orders = np.maximum(degrees - 2, 0)
        curved = orders[self._curved]
        self._robot_axes = ndim if len(cameras) > 1 else 0  # one camera's own terms do as well
        parts = [(ROBOT, np.tile(curved, self._robot_axes))]
        for view in self._views:
            parts += [(PINHOLE, np.zeros(3 * (ndim + 1))), (RADIAL, np.zeros(2))]
            parts += [(TANGENTIAL, np.zeros(2))]
            parts += [(OWN, np.tile(curved, 2)), (DEPTH, np.tile(orders, view.size - 2))]
        self.kinds: Integers = np.concatenate([np.full(len(part), kind) for kind, part in parts])
        self.orders: Floats = np.concatenate([part for _, part in parts])

    def _unit(self, axis: int, along_mm: Floats) -> Floats:
        low, high = self.grid.lattice.bounds[axis]
        return (2 * along_mm - low - high) / (high - low)

    def _basis(self, axis: int, degree: int) -> Floats:
        """The coefficients of each power, less the part that lower powers mimic on the nodes.

        On three levels z³ equals z. Left in, it would explain the rows and swing between them.
        """
        basis = np.eye(degree + 1)
        if self.grid.regular:
            nodes = self._unit(axis, self.grid.lattice.nodes[axis][: degree + 1])
            for power in basis[len(nodes) :]:
                mimicked = polydiv(power, polyfromroots(nodes))[1]
                power[: len(mimicked)] -= mimicked
        return basis.T

    def _terms(self, position_mm: Floats) -> Floats:
        """The monomials (n, terms) of coordinates that run from -1 to 1 over the box."""
        terms = self._weights
        for axis, along_mm in enumerate(self.grid.coordinates(position_mm).T):
            basis = self._bases[axis]
            values = polyvander(self._unit(axis, along_mm), len(basis) - 1) @ basis
            terms = terms * values[:, self._powers[axis]]
        return terms

    def at(self, position_mm: Floats) -> Linearised:
        terms = self._terms(position_mm)
        curved = terms[:, self._curved]
        views = [view.linearised(position_mm, terms[:, self._affine]) for view in self._views]
        nominal, per_mm = (np.concatenate([view[i] for view in views], axis=1) for i in (0, 1))
        features = np.zeros((*nominal.shape, len(self.kinds)))
        start = self._robot_axes * curved.shape[1]
        features[..., :start] = _spread(per_mm[..., : self._robot_axes] * self._mm_per_px, curved)
        for columns, (_, _, pinhole, bending) in zip(self.columns.values(), views, strict=True):
            components = np.eye(pinhole.shape[1])[None]
            # A depth sensor has an offset and a tilt of its own, so it gets the affine terms too.
            own, depth = _spread(components[..., :2], curved), _spread(components[..., 2:], terms)
            block = np.concatenate([pinhole, bending, own, depth], axis=-1)
            features[:, columns, start : start + block.shape[-1]] = block
            start += block.shape[-1]
        return Linearised(nominal, features, per_mm)


def _spread(directions: Floats, terms: Floats) -> Floats:
    """Each of the directions (n, components, k) times each of the terms (n, m)."""
    product = directions[..., None] * terms[:, None, None]
    return product.reshape(*product.shape[:2], -1)
