"""The Meta-PSOMs made visible: where each puts its tripod, and how it blends its prototypes."""

from collections.abc import Sequence

import numpy as np

from psom.arrays import Floats
from psom.core.hierarchy import Hierarchy
from psom.core.psom import PSOM
from psom.rig.recording import POSITION, Recording
from psom.sim.story.terms import Belief
from psom.sim.tripods import Setup


class Prototypes:
    """Reads a hierarchy's contexts off its calibrations, and lays them over the tripods' grids.

    A Meta-PSOM's coordinates are its own. For drawing only, they are tied to the floor by the
    affine map that takes the training set-ups' contexts to the places where the tripods stood.
    """

    def __init__(self, hierarchy: Hierarchy, recording: Recording, setups: Sequence[Setup]) -> None:
        self._hierarchy = hierarchy
        rows = [recording[recording.setup == setup.label] for setup in setups]
        found = [hierarchy.contexts({POSITION: each.position_mm, **each.pixels}) for each in rows]
        self._context2place = {}
        for name in hierarchy.factors:
            pairs = [
                (contexts[name].coordinates, setup.tripods[name].place)
                for contexts, setup in zip(found, setups, strict=True)
                if name in contexts and contexts[name].converged
            ]
            contexts, places = map(np.array, zip(*pairs, strict=True))
            self._context2place[name] = np.linalg.lstsq(_homogeneous(contexts), places)[0]
        self._latest: dict[str, tuple[PSOM, Belief]] = {}

    def belief(self, camera: str, calibration: PSOM) -> Belief:
        if camera not in self._latest or self._latest[camera][0] is not calibration:
            self._latest[camera] = calibration, self._belief(camera, calibration)
        return self._latest[camera][1]

    def _belief(self, camera: str, calibration: PSOM) -> Belief:
        """The context t whose blend, the sum of H(t, c) w_c, is nearest to the camera's weights."""
        meta, to_place = self._hierarchy.factors[camera].meta, self._context2place[camera]
        hit = meta.complete({camera: calibration.weights[camera].ravel()}, want=())
        nodes = _homogeneous(meta.lattice.grid().reshape(-1, meta.lattice.ndim)) @ to_place
        if not hit.converged:
            return Belief("No blend fits", None, nodes)
        place = _homogeneous(hit.coordinates) @ to_place
        return Belief("Meta-PSOM", place, nodes, meta.lattice.basis(hit.coordinates))


def _homogeneous(points: Floats) -> Floats:
    return np.insert(points, points.shape[-1], 1.0, axis=-1)
