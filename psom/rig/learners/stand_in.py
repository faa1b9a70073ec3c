"""A rough camera model that tells `meta` what its training set-ups cannot."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.lattice import Lattice
from psom.core.psom import PSOM
from psom.rig.learners.meta import CHANGES
from psom.rig.learners.pose import skew, unit
from psom.rig.learners.sites import Sites
from psom.rig.learners.views import Views
from psom.rig.robot_grid import RobotGrid


class StandIn(NamedTuple):
    """A rough model of the camera, without noise, that can stand anywhere."""

    views: Views
    landmark_mm: Floats

    def sees(self, centres_mm: Floats, position_mm: Floats) -> Floats:
        poses = self.views.stand_ins(centres_mm, self.landmark_mm)
        seen = self.views.optics.values(poses, position_mm - self.views.span.origin_mm)
        return seen.reshape(len(seen), -1)

    def slips(self, contexts: Lattice, position_mm: Floats) -> PSOM:
        """By context, how pixels change per px of aim, mm of height and degree of twist."""
        views = self.views
        centres_mm = views.area.centres_mm(contexts.grid().reshape(-1, contexts.ndim))
        poses = views.stand_ins(centres_mm, self.landmark_mm)
        image = views.optics.image(poses, position_mm - views.span.origin_mm)
        per_turn = image.per_local @ skew(image.local_mm)
        ray = unit(poses.rotation @ self.landmark_mm + poses.shift_mm)
        raised = self.sees(centres_mm + views.area.axes[2], position_mm).reshape(image.values.shape)
        slips = [
            per_turn[..., :2] / views.optics.lens.fx_px,
            (raised - image.values)[..., None],
            per_turn @ np.radians(ray)[:, None, :, None],
        ]
        return PSOM(contexts, {CHANGES: np.concatenate(slips, -1).reshape(*contexts.shape, -1)})


def interpolation_error(
    stand_in: StandIn, contexts: Lattice, grid: RobotGrid, sites: Sites, places: Floats
) -> Floats:
    """What both lattices lose between their nodes, (places, size), without any noise."""
    area, probes = stand_in.views.area, len(sites.probes)
    nodes = area.centres_mm(contexts.grid().reshape(-1, contexts.ndim))
    weights = stand_in.sees(nodes, grid.positions_mm().reshape(-1, 3))
    basis = grid.lattice.basis(sites.probes)
    seen = basis @ weights.reshape(len(weights), basis.shape[1], -1)
    meta = PSOM(contexts, {"seen": seen.reshape(*contexts.shape, -1)})
    truth = stand_in.sees(area.centres_mm(places), sites.positions_mm[:probes])
    # An error along the manifold only shifts the context, and does no harm.
    nearest = meta.complete({"seen": truth}, start=places)["seen"]
    errors = np.where(np.isfinite(nearest), nearest, meta.evaluate(places)["seen"]) - truth
    variance = np.mean(errors.reshape(len(places), probes, -1) ** 2, axis=1)
    variance[:, :2] = variance[:, :2].mean(axis=1, keepdims=True)
    return np.sqrt(variance)
