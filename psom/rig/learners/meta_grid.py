"""The investment phase of `meta`: a T-PSOM per set-up, put in order on each camera's lattice."""

import math

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.hierarchy import Factor, Hierarchy
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.rig.direct import direct
from psom.rig.grid_levels import find_levels, node_indices
from psom.rig.learners.estimate import Lattices
from psom.rig.learners.meta import Meta, MetaEye
from psom.rig.learners.sites import Sites
from psom.rig.learners.stand_in import StandIn, interpolation_error
from psom.rig.learners.views import Views
from psom.rig.recording import POSITION, Recording
from psom.rig.resection import fit_dlt
from psom.rig.robot_grid import RobotGrid
from psom.rig.smooth import fit_smooth

_ON_NODE = 0.12  # of the spacing: what the rough places of an exact grid may be off by
_SCATTERED_NODES = 5
_JUDGED_PLACES = 5  # per axis; four would all lie where three nodes interpolate worst
_STILL_MM = 1.0


def learn_meta(
    recording: Recording, grid: RobotGrid, robot: PSOM, sites: Sites, lattices: Lattices
) -> Meta:
    """`robot` is the T-PSOM without cameras."""
    factors, eyes, usual = {}, {}, {}
    for name in recording.cameras:
        views = Views.of(recording, name, grid.span, fit_dlt)
        prototypes = [direct(rows, grid) for rows in views.rows]
        weights = np.array([each.weights[name].ravel() for each in prototypes])
        noise = views.noise(sites.bounds)
        landmark_mm, landmark_px, scatter_px = _landmark(name, prototypes, noise[0])
        toward_mm = landmark_mm - grid.span.origin_mm
        aimed = np.linalg.norm(toward_mm) < views.area.distance_mm / 2
        stand_in = StandIn(views, toward_mm if aimed else np.zeros(3))
        contexts, at_nodes = _ordered(stand_in, grid, weights, lattices)
        factors[name] = Factor(PSOM(contexts, {name: at_nodes}), [name])
        usual[name] = factors[name].weights_at(np.zeros(contexts.ndim), robot)[name]

        area = views.area
        if area.ndim:
            half_mm = np.abs(contexts.bounds).max(axis=1)
            area = area._replace(half_mm=np.append(half_mm, area.half_mm[area.ndim :]))
        # Interpolation averages the noise of the weights: by about 0.8 along each axis.
        inherited = noise * 0.8 ** ((grid.span.ndim + contexts.ndim) / 2)
        places = area.spread_over(_JUDGED_PLACES, contexts.ndim)
        lost = interpolation_error(stand_in, contexts, grid, sites, places)
        eyes[name] = MetaEye(
            noise=noise,
            model_error=np.hypot(inherited, lost.mean(axis=0)),
            area=area,
            landmark_mm=landmark_mm,
            landmark_px=landmark_px,
            scatter_px=scatter_px,
            slips=stand_in.slips(contexts, grid.positions_mm().reshape(-1, 3)),
            places=places,
            local_error=np.hypot(inherited, lost),
            between_nodes_px=float(lost[:, 0].mean()),
        )
    return Meta(Hierarchy(robot.replace(usual), factors), sites, eyes)


def with_spacing(lattice: Lattice, spacing: str, window: int) -> Lattice:
    """The same nodes, with the bounds that Chebyshev nodes imply, and as a Local PSOM."""
    bounds = lattice.bounds
    if spacing == "chebyshev":
        reach = 1 / np.cos(np.pi / (2 * np.array(lattice.shape)))[:, None]
        middle = bounds.mean(axis=1, keepdims=True)
        bounds = middle + (bounds - middle) * reach
    return Lattice(lattice.nodes, window or None, bounds)


def _ordered(
    stand_in: StandIn, grid: RobotGrid, weights: Floats, lattices: Lattices
) -> tuple[Lattice, Floats]:
    """The lattice of a camera's places, in mm, and the T-PSOM weights at its nodes."""
    views, area = stand_in.views, stand_in.views.area
    if not area.ndim:  # A lattice needs two nodes, and for a camera that never moved they agree.
        return Lattice([[-_STILL_MM, _STILL_MM]]), np.tile(weights.mean(axis=0), (2, 1))
    places = area.places(views.poses.centres_mm)[:, : area.ndim]
    levels = find_levels(places)
    if levels is not None and (nodes := _full_grid(levels, places)) is not None:
        evened = [_evened(axis, lattices.meta_spacing) for axis in levels]
        contexts = with_spacing(Lattice(evened), lattices.meta_spacing, lattices.meta_window)
        means = [weights[nodes == node].mean(axis=0) for node in range(math.prod(contexts.shape))]
        return contexts, np.reshape(means, (*contexts.shape, -1))

    # Off a grid, stand-in cameras carry the large, curved part of the change to the nodes.
    box = area.half_mm[: area.ndim]
    contexts = Lattice.chebyshev([_SCATTERED_NODES] * area.ndim).scaled(-box, box)
    nodes_mm = grid.positions_mm().reshape(-1, 3)
    rest = weights - stand_in.sees(views.poses.centres_mm, nodes_mm)
    trend = fit_smooth(contexts, places, rest).at(contexts.grid())
    centres_mm = area.centres_mm(contexts.grid().reshape(-1, area.ndim))
    return contexts, trend + stand_in.sees(centres_mm, nodes_mm).reshape(trend.shape)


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
