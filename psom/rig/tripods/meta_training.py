"""The investment phase of `meta`: a T-PSOM per set-up, put in order on each camera's lattice."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.hierarchy import Factor, Hierarchy
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.geometry.grid_levels import find_levels, node_indices
from psom.rig.geometry.polynomials import fit_smooth
from psom.rig.geometry.poses import skew, unit
from psom.rig.geometry.resection import fit_dlt
from psom.rig.geometry.workspace import RobotGrid, Workspace
from psom.rig.learner import Lattices
from psom.rig.recording import POSITION, Recording
from psom.rig.tripods.direct import direct
from psom.rig.tripods.meta import CHANGES, Meta, MetaCamera
from psom.rig.tripods.nominal import Nominal

_ON_NODE = 0.12  # of the spacing: what the rough places of an exact grid may be off by
_SCATTERED_NODES = 5
_JUDGED_PLACES = 5  # per axis; four would all lie where three nodes interpolate worst
_STILL_MM = 1.0


class _Aimed(NamedTuple):
    """The nominal camera, without noise, facing its landmark from anywhere.

    It tells `meta` what the training set-ups cannot.
    """

    views: Nominal
    landmark_mm: Floats

    def sees(self, centres_mm: Floats, position_mm: Floats) -> Floats:
        poses = self.views.standing_at(centres_mm, self.landmark_mm)
        seen = self.views.optics.readings(poses, position_mm - self.views.span.origin_mm)
        return seen.reshape(len(seen), -1)

    def sensitivities(self, contexts: Lattice, position_mm: Floats) -> PSOM:
        """By context, how pixels change per px of aim, mm of height and degree of twist."""
        views, points_mm = self.views, position_mm - self.views.span.origin_mm
        centres_mm = views.area.centres_mm(contexts.grid().reshape(-1, contexts.ndim))
        poses = views.standing_at(centres_mm, self.landmark_mm)
        image = views.optics.image(poses, points_mm)
        per_turn = image.per_local @ skew(poses[:, None].apply(points_mm))
        ray = unit(poses.apply(self.landmark_mm))
        raised = self.sees(centres_mm + views.area.axes[2], position_mm)
        changes = [
            per_turn[..., :2] / views.optics.lens.fx_px,
            (raised.reshape(image.readings.shape) - image.readings)[..., None],
            per_turn @ np.radians(ray)[:, None, :, None],
        ]
        return PSOM(contexts, {CHANGES: np.concatenate(changes, -1).reshape(*contexts.shape, -1)})

    def interpolation_error(
        self, contexts: Lattice, grid: RobotGrid, workspace: Workspace, places: Floats
    ) -> Floats:
        """What both lattices lose between their nodes, (places, size), without any noise."""
        area, probes = self.views.area, len(workspace.probes)
        nodes = area.centres_mm(contexts.grid().reshape(-1, contexts.ndim))
        weights = self.sees(nodes, grid.positions_mm().reshape(-1, 3))
        basis = grid.lattice.basis(workspace.probes)
        seen = basis @ weights.reshape(len(weights), basis.shape[1], -1)
        meta = PSOM(contexts, {"seen": seen.reshape(*contexts.shape, -1)})
        truth = self.sees(area.centres_mm(places), workspace.sites_mm[:probes])
        # An error along the manifold only shifts the context, and does no harm.
        nearest = meta.complete({"seen": truth}, start=places)["seen"]
        errors = np.where(np.isfinite(nearest), nearest, meta.evaluate(places)["seen"]) - truth
        variance = np.mean(errors.reshape(len(places), probes, -1) ** 2, axis=1)
        variance[:, :2] = variance[:, :2].mean(axis=1, keepdims=True)
        return np.sqrt(variance)


class Prototypes(NamedTuple):
    """One camera's direct T-PSOM in each set-up, and its noise."""

    views: Nominal
    skills: list[PSOM]
    noise: Floats

    @classmethod
    def of(cls, recording: Recording, name: str, grid: RobotGrid) -> "Prototypes":
        views = Nominal.of(recording, name, grid.span, fit_dlt)
        skills = [direct(rows, grid) for rows in views.rows]
        return cls(views, skills, views.noise(grid.lattice.bounds))

    def without(self, label: str) -> "Prototypes":
        kept = [index for index, rows in enumerate(self.views.rows) if rows.setup[0] != label]
        if len(kept) < 2:
            raise InputError(f"Without set-up {label!r}, a camera has only one left.")
        rows, dlts = ([each[i] for i in kept] for each in (self.views.rows, self.views.dlts))
        views = replace(self.views, rows=rows, dlts=dlts)  # type: ignore[arg-type]
        return Prototypes(views, [self.skills[index] for index in kept], self.noise)


def learn_meta(
    seen: list[Prototypes], grid: RobotGrid, robot: PSOM, workspace: Workspace, lattices: Lattices
) -> Meta:
    """`robot` is the T-PSOM without cameras."""
    factors, cameras, usual = {}, {}, {}
    for views, prototypes, noise in seen:
        name = views.name
        weights = np.array([each.weights[name].ravel() for each in prototypes])
        landmark_mm, landmark_px, scatter_px = _landmark(name, prototypes, noise[0])
        toward_mm = landmark_mm - grid.span.origin_mm
        aimed = np.linalg.norm(toward_mm) < views.area.distance_mm / 2
        nominal = _Aimed(views, toward_mm if aimed else np.zeros(3))
        contexts, at_nodes = _ordered(nominal, grid, weights, lattices)
        factors[name] = Factor(PSOM(contexts, {name: at_nodes}), [name])
        usual[name] = factors[name].weights_at(np.zeros(contexts.ndim), robot)[name]

        area = views.area
        if area.ndim:
            half_mm = np.abs(contexts.bounds).max(axis=1)
            area = area._replace(half_mm=np.append(half_mm, area.half_mm[area.ndim :]))
        # Interpolation averages the noise of the weights: by about 0.8 along each axis.
        inherited = noise * 0.8 ** ((grid.span.ndim + contexts.ndim) / 2)
        places = area.cells(_JUDGED_PLACES, contexts.ndim)
        lost = nominal.interpolation_error(contexts, grid, workspace, places)
        cameras[name] = MetaCamera(
            noise=noise,
            model_error=np.hypot(inherited, lost.mean(axis=0)),
            area=area,
            landmark_mm=landmark_mm,
            landmark_px=landmark_px,
            scatter_px=scatter_px,
            sensitivities=nominal.sensitivities(contexts, grid.positions_mm().reshape(-1, 3)),
            places=places,
            local_error=np.hypot(inherited, lost),
            between_nodes_px=float(lost[:, 0].mean()),
        )
    return Meta(Hierarchy(robot.replace(usual), factors), workspace, cameras)


def with_spacing(lattice: Lattice, spacing: str, window: int) -> Lattice:
    """The same nodes, with the bounds that Chebyshev nodes imply, and as a Local PSOM."""
    bounds = lattice.bounds
    if spacing == "chebyshev":
        reach = 1 / np.cos(np.pi / (2 * np.array(lattice.shape)))[:, None]
        middle = bounds.mean(axis=1, keepdims=True)
        bounds = middle + (bounds - middle) * reach
    return Lattice(lattice.nodes, window or None, bounds)


def _ordered(
    nominal: _Aimed, grid: RobotGrid, weights: Floats, lattices: Lattices
) -> tuple[Lattice, Floats]:
    """The lattice of a camera's places, in mm, and the T-PSOM weights at its nodes."""
    views, area = nominal.views, nominal.views.area
    if not area.ndim:  # A lattice needs two nodes, and for a camera that never moved they agree.
        return Lattice([[-_STILL_MM, _STILL_MM]]), np.tile(weights.mean(axis=0), (2, 1))
    places = area.places(views.poses.origin_mm)[:, : area.ndim]
    levels = find_levels(places)
    if levels is not None and (nodes := _full_grid(levels, places)) is not None:
        evened = [_evened(axis, lattices.meta_spacing) for axis in levels]
        contexts = with_spacing(Lattice(evened), lattices.meta_spacing, lattices.meta_window)
        means = [weights[nodes == node].mean(axis=0) for node in range(math.prod(contexts.shape))]
        return contexts, np.reshape(means, (*contexts.shape, -1))

    # Off a grid, nominal cameras carry the large, curved part of the change to the nodes.
    box = area.half_mm[: area.ndim]
    contexts = Lattice.chebyshev([_SCATTERED_NODES] * area.ndim).scaled(-box, box)
    nodes_mm = grid.positions_mm().reshape(-1, 3)
    rest = weights - nominal.sees(views.poses.origin_mm, nodes_mm)
    trend = fit_smooth(contexts, places, rest).at(contexts.grid())
    centres_mm = area.centres_mm(contexts.grid().reshape(-1, area.ndim))
    return contexts, trend + nominal.sees(centres_mm, nodes_mm).reshape(trend.shape)


def _full_grid(levels: tuple[Floats, ...], places: Floats) -> Integers | None:
    """The node of each place, if every place is on a node and every node has a place."""
    nodes, points = node_indices(levels, places), Lattice(levels).grid().reshape(-1, len(levels))
    spacing_mm = np.array([np.diff(axis).min() for axis in levels])
    if nodes.min() < 0 or len(set(nodes)) < len(points):
        return None
    return nodes if (np.abs(places - points[nodes]) <= _ON_NODE * spacing_mm).all() else None


def _evened(levels: Floats, spacing: str) -> Floats:
    """The published nodes if the measured levels are near them, else the levels."""
    family = Lattice.chebyshev if spacing == "chebyshev" else Lattice.regular
    nodes = family([len(levels)]).nodes[0]
    ideal = (levels[0] + levels[-1]) / 2 + nodes / nodes[-1] * (levels[-1] - levels[0]) / 2
    return ideal if np.abs(ideal - levels).max() <= _ON_NODE * np.diff(ideal).min() else levels


def _landmark(name: str, prototypes: list[PSOM], noise_px: float) -> tuple[Floats, Floats, float]:
    """The position whose image differs least between the set-ups, its pixel and its scatter."""
    pixels = np.stack([each.weights[name][..., :2] for each in prototypes], axis=-2)
    usual = pixels.mean(axis=-2)
    drift = (pixels - usual[..., None, :]).reshape(*usual.shape[:-1], -1)
    joined = prototypes[0].replace({name: usual, "drift of " + name: drift})
    middle = joined.lattice.bounds.mean(axis=1)
    hit = joined.complete({"drift of " + name: np.zeros(drift.shape[-1])}, start=middle)
    if not hit.converged:
        return hit[POSITION], hit[name], 0.0
    inherited = noise_px**2 * np.sum(joined.lattice.basis(hit.coordinates) ** 2)
    variance = hit.residual**2 / max(drift.shape[-1] - 2 - joined.lattice.ndim, 1) - inherited
    return hit[POSITION], hit[name], float(np.sqrt(np.maximum(variance, 0)))
