"""The published learner: one Meta-PSOM per camera supplies that camera's T-PSOM weights.

One observation gives exactly the published result. With more, the context is their best match,
and what they leave unexplained fine-tunes the weights by Bayesian linear regression.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.hierarchy import Hierarchy
from psom.core.psom import PSOM
from psom.rig.learners.area import Area
from psom.rig.learners.estimate import (
    AIM,
    PLACE,
    RIGID,
    VERIFIED,
    Estimate,
    Outlook,
    mixed,
    outside_cost,
    outside_mm,
    ranked,
    shares_of,
)
from psom.rig.learners.sites import Sites
from psom.rig.recording import POSITION

_HOPELESS = 20.0  # more cost than the best match's
# The constraint that gives way, its prior probability, and then the standard deviations of the
# aim (px), the twist (deg) and a general projective change (px).
_HYPOTHESES = {
    "": (0.9, RIGID, RIGID, 0.0),
    "aim": (0.05, 25.0, RIGID, 0.0),
    "twist": (0.02, RIGID, 3.0, 0.0),
    "aim, height or twist": (0.03, 25.0, 3.0, 5.0),
}
_CHANCES, _AIMS, _TWISTS, _GENERAL = np.array(list(_HYPOTHESES.values())).T
_KEPT = np.arange(len(_HYPOTHESES)) == 0


class MetaEye(NamedTuple):
    noise: Floats
    model_error: Floats
    area: Area
    landmark_mm: Floats
    landmark_px: Floats
    scatter_px: float


@dataclass(frozen=True, eq=False)
class Meta:
    """A hierarchy with one factor per camera, whose contexts are tripod places in mm."""

    hierarchy: Hierarchy
    sites: Sites
    eyes: Mapping[str, MetaEye]

    @property
    def base(self) -> PSOM:
        return self.hierarchy.base

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        eye, meta = self.eyes[name], self.hierarchy.factors[name].meta
        at, noise = self.sites.span.coordinates(position_mm), np.hypot(eye.noise, eye.model_error)
        contexts, shares = self._contexts(name, at, pixels, noise)
        shape = (len(contexts), len(self._nodes_mm), len(noise))
        weights = meta.evaluate(contexts)[name].reshape(shape)
        along = meta.jacobian(contexts[0])[name].reshape(*shape[1:], -1)
        features = self._changes(name, weights[0], along)
        basis = self.base.lattice.basis(at)
        known = np.isfinite(pixels)
        misses = np.where(known, pixels - basis @ weights[0], 0) / noise
        rows = _at(basis, features) * (known / noise)[..., None]

        priors = self._priors[name]
        rows = rows.reshape(misses.size, -1) * priors[:, None]
        factor = np.linalg.cholesky(rows.mT @ rows + np.eye(priors.shape[1]))
        roots = np.linalg.inv(factor).mT
        loads = (misses.reshape(1, -1) @ rows @ roots)[:, 0]
        changes = (roots @ loads[..., None])[..., 0]
        volumes = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
        costs = ranked(-np.sum(loads**2, axis=1), 2 * (volumes - np.log(_CHANCES)), _KEPT)
        best = int(costs.argmin()) if len(pixels) > 1 else 0
        if len(pixels) > 1:
            weights[0] += features @ (priors[best] * changes[best])
            misses = misses - (rows[best] @ changes[best]).reshape(misses.shape)

        roots_of_changes = priors[..., None] * roots
        at_sites = _at(self._site_basis, features)
        spread, ambiguous = at_sites @ roots_of_changes[best], False
        if len(contexts) > 1:
            spreads = np.broadcast_to(spread, (len(contexts), *spread.shape))
            spread, ambiguous = mixed(shares, self._site_basis @ weights, spreads, noise)
        place_sd_mm = np.linalg.norm(roots_of_changes[best, PLACE][: meta.lattice.ndim], axis=1)
        return Estimate(
            weights[0].reshape(*self.base.lattice.shape, -1),
            spread,
            at_sites @ roots_of_changes[-1],
            misses,
            float(known.sum() - np.sum((rows[best] @ roots[best]) ** 2)),
            bool(np.linalg.norm(roots_of_changes[1, AIM], axis=1).max() < VERIFIED * priors[1, 0]),
            ambiguous,
            outside_mm(eye.area, contexts[0], place_sd_mm),
            list(_HYPOTHESES)[best],
        )

    def outlook(self, name: str) -> Outlook:
        eye, meta = self.eyes[name], self.hierarchy.factors[name].meta
        places = eye.area.spread_over(4, meta.lattice.ndim, 4 / 3)
        shape = (len(places), len(self._nodes_mm), len(eye.noise))
        weights = meta.evaluate(places)[name].reshape(shape)
        along = meta.jacobian(places)[name].reshape(*shape, -1)
        stacked = weights.transpose(1, 0, 2).reshape(*self.base.lattice.shape, -1)
        per_mm = PSOM(self.base.lattice, {name: stacked}).jacobian(self.sites.probes)[name]
        per_mm = per_mm.reshape(len(per_mm), len(places), shape[2], -1).swapaxes(0, 1)
        changes = self._changes(name, weights, along)
        kept, loose = self._priors[name][[0, -1]]
        return Outlook(per_mm, _at(self._site_basis, changes), meta.lattice.ndim, kept, loose)

    def landmark(self, name: str) -> tuple[Floats, Floats, Floats]:
        eye = self.eyes[name]
        return eye.landmark_mm, eye.landmark_px, np.array([eye.scatter_px, np.nan, np.nan])

    def _contexts(
        self, name: str, at: Floats, pixels: Floats, noise: Floats
    ) -> tuple[Floats, Floats]:
        """The contexts that explain the pixels, the likeliest first, and their probabilities."""
        area, observer = self.eyes[name].area, self.hierarchy.factors[name].observer(self.base, at)
        found = observer.matches({name: pixels.ravel()}, (), {name: np.resize(noise, pixels.size)})
        usable = found.converged
        if not usable.any():  # The misses then show that nothing fits.
            return np.zeros((1, observer.lattice.ndim)), np.ones(1)
        contexts = found.coordinates[usable]
        costs = found.residual[usable] ** 2 + outside_cost(area, contexts)
        order = np.argsort(costs)[: np.sum(costs < costs.min() + _HOPELESS)]
        return contexts[order], shares_of(costs[order])

    def _changes(self, name: str, weights: Floats, along: Floats) -> Floats:
        """The weights' slopes for AIM, HEIGHT (which it cannot know), TWIST, PLACE and more."""
        changes = np.zeros((*weights.shape, PLACE.start))
        offsets_px = weights[..., :2] - np.nan_to_num(self.eyes[name].landmark_px)
        changes[..., :2, :2] = np.eye(2)
        changes[..., :2, 3] = offsets_px[..., ::-1] * np.radians([-1, 1])
        return np.concatenate([changes, along, self._projective(weights)], axis=-1)

    def _projective(self, weights: Floats) -> Floats:
        """The ways (..., nodes, size, k) in which a DLT can change, each by about half a unit."""
        size = weights.shape[-1]
        affine = np.kron(np.eye(size), self._affine[:, None]).reshape(*weights.shape[-2:], -1)
        offsets = (weights - weights.mean(axis=-2, keepdims=True)) * (np.arange(size) < 2)
        offsets /= np.sqrt(np.mean(offsets**2, axis=(-2, -1), keepdims=True)) + RIGID
        affine = np.broadcast_to(affine, (*weights.shape, affine.shape[-1]))
        return np.concatenate([affine, offsets[..., None] * self._affine[:, None, 1:]], -1) / 2

    @cached_property
    def _priors(self) -> dict[str, Floats]:
        """Per camera, the standard deviations (hypotheses, changes + projective)."""
        priors = {}
        for name, eye in self.eyes.items():
            ndim, terms = self.hierarchy.factors[name].meta.lattice.ndim, self._affine.shape[1]
            general = np.hypot(_GENERAL[:, None], eye.model_error) / np.sqrt(2)
            aim = np.hypot(_AIMS, eye.scatter_px)
            rigid = np.full(len(_AIMS), RIGID)
            place = np.tile(2 * eye.area.half_mm[:ndim] + RIGID, (len(_AIMS), 1))
            projective = [np.repeat(general, terms, axis=1), *[general[:, 0]] * (terms - 1)]
            priors[name] = np.column_stack([aim, aim, rigid, _TWISTS, place, *projective])
        return priors

    @cached_property
    def _nodes_mm(self) -> Floats:
        return self.base.weights[POSITION].reshape(-1, 3)

    @cached_property
    def _affine(self) -> Floats:
        along = self.sites.span.coordinates(self._nodes_mm)
        return np.column_stack([np.ones(len(along)), (along - along.mean(0)) / along.std()])

    @cached_property
    def _site_basis(self) -> Floats:
        return self.base.lattice.basis(self.sites.coordinates)

    def state(self) -> dict[str, Any]:
        return {
            "hierarchy": self.hierarchy.state(),
            "sites": self.sites.state(),
            "eyes": {
                name: eye._asdict() | {"area": eye.area._asdict()}
                for name, eye in self.eyes.items()
            },
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Meta":
        eyes = {
            name: MetaEye(**eye | {"area": Area(**eye["area"])})
            for name, eye in state["eyes"].items()
        }
        return cls(Hierarchy.from_state(state["hierarchy"]), Sites.from_state(state["sites"]), eyes)


def _at(basis: Floats, fields: Floats) -> Floats:
    """Fields (..., nodes, size, k) at the points whose basis functions are (points, nodes)."""
    flat = basis @ fields.reshape(*fields.shape[:-2], -1)
    return flat.reshape(*flat.shape[:-1], *fields.shape[-2:])
