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
    VERIFIED,
    Estimate,
    Outlook,
    mixed,
    outside_cost,
    outside_mm,
    shares_of,
)
from psom.rig.learners.fine_tuning import HYPOTHESES, Tuned, priors, projective, tuned
from psom.rig.learners.sites import Sites
from psom.rig.recording import POSITION

CHANGES = "changes"

_HOPELESS = 20.0  # more cost than the best match's
_EXACT_SIGMAS = 4.0
_RETRIES = 2
_FREE_AIM = list(HYPOTHESES).index("aim")


class MetaEye(NamedTuple):
    """`slips` gives, by context, the weights' slopes for AIM, HEIGHT and TWIST.

    `local_error` is the model error at `places`: it grows towards the workspace.
    """

    noise: Floats
    model_error: Floats
    area: Area
    landmark_mm: Floats
    landmark_px: Floats
    scatter_px: float
    slips: PSOM
    places: Floats
    local_error: Floats
    between_nodes_px: float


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
        at = self.sites.span.coordinates(position_mm)
        contexts, shares, matched = self._contexts(name, at, pixels)
        nearby = np.linalg.norm(eye.places - contexts[0], axis=1).argmin()
        # Only several observations can misfit, and they must be judged by the error nearby.
        model_error = np.maximum(eye.model_error, eye.local_error[nearby] * (len(pixels) > 1))
        noise, tuning = np.hypot(eye.noise, model_error), len(pixels) > 1 or not matched
        basis, prior_sd = self.base.lattice.basis(at), self._priors(name, model_error)
        scale, place = np.isfinite(pixels) / noise, np.arange(meta.lattice.ndim) + PLACE.start

        def fitted() -> tuple[Floats, Floats, Floats, Tuned]:
            weights, features = self._linearised(name, contexts)
            slopes = (_at(basis, features[0]) * scale[..., None]).reshape(pixels.size, -1)
            misses = np.nan_to_num(pixels - basis @ weights[0]) * scale
            return weights, features[0], slopes, tuned(slopes, misses.ravel(), prior_sd)

        weights, features, slopes, fit = fitted()
        if len(pixels) > 1 and fit.best:
            # The broken constraint drew the match aside, maybe onto a fold. Start again within.
            contexts = eye.places[[nearby]]
            for _ in range(_RETRIES):
                fit = fitted()[-1]
                moved = contexts + fit.changes[fit.best, place]
                contexts = np.clip(moved, *meta.lattice.bounds.T)
            weights, features, slopes, fit = fitted()
        best = fit.best if len(pixels) > 1 else 0
        if tuning:
            weights[0] += features @ fit.changes[best]
            contexts[0] += fit.changes[best, place]

        at_sites = _at(self._site_basis, features)
        spread, ambiguous = at_sites @ fit.roots[best], False
        if len(contexts) > 1:
            spreads = np.broadcast_to(spread, (len(contexts), *spread.shape))
            spread, ambiguous = mixed(shares, self._site_basis @ weights, spreads, noise)
        aim_sd = np.linalg.norm(fit.roots[_FREE_AIM, AIM], axis=1).max()
        return Estimate(
            weights[0].reshape(*self.base.lattice.shape, -1),
            spread,
            at_sites @ fit.roots[-1],
            np.nan_to_num(pixels - basis @ weights[0]) * scale,
            float(np.count_nonzero(scale) - np.sum((slopes @ fit.roots[best]) ** 2)),
            bool(aim_sd < VERIFIED * prior_sd[_FREE_AIM, 0]),
            ambiguous,
            outside_mm(eye.area, contexts[0], np.linalg.norm(fit.roots[0, place], axis=1)),
            list(HYPOTHESES)[best].removeprefix("slight "),
        )

    def area(self, name: str) -> Area:
        return self.eyes[name].area

    def between_nodes_px(self, name: str) -> float:
        return self.eyes[name].between_nodes_px

    def outlook(self, name: str) -> Outlook:
        eye, meta = self.eyes[name], self.hierarchy.factors[name].meta
        places = eye.area.spread_over(4, meta.lattice.ndim, 4 / 3)
        weights, changes = self._linearised(name, places)
        stacked = weights.transpose(1, 0, 2).reshape(*self.base.lattice.shape, -1)
        per_mm = PSOM(self.base.lattice, {name: stacked}).jacobian(self.sites.probes)[name]
        per_mm = per_mm.reshape(len(per_mm), len(places), len(eye.noise), -1).swapaxes(0, 1)
        kept, loose = self._priors(name, eye.model_error)[[0, -1]]
        return Outlook(per_mm, _at(self._site_basis, changes), meta.lattice.ndim, kept, loose)

    def landmark(self, name: str) -> tuple[Floats, Floats, Floats]:
        eye = self.eyes[name]
        return eye.landmark_mm, eye.landmark_px, np.array([eye.scatter_px, np.nan, np.nan])

    def _contexts(self, name: str, at: Floats, pixels: Floats) -> tuple[Floats, Floats, bool]:
        """The contexts that match, likeliest first, their probabilities, and whether any does."""
        eye, observer = self.eyes[name], self.hierarchy.factors[name].observer(self.base, at)
        sigma = np.resize(np.hypot(eye.noise, eye.model_error), pixels.size)
        found = observer.matches({name: pixels.ravel()}, (), {name: sigma})
        usable = found.converged & ((found.residual < _EXACT_SIGMAS) | (len(pixels) > 1))
        if not usable.any():  # Beyond a fold of the polynomials. The tangent from within leads on.
            misses = observer.evaluate(eye.places)[name] - pixels.ravel()
            return eye.places[[np.nansum(misses**2, axis=1).argmin()]], np.ones(1), False
        contexts = found.coordinates[usable]
        costs = found.residual[usable] ** 2 + outside_cost(eye.area, contexts)
        order = np.argsort(costs)[: np.sum(costs < costs.min() + _HOPELESS)]
        return contexts[order], shares_of(costs[order]), True

    def _linearised(self, name: str, contexts: Floats) -> tuple[Floats, Floats]:
        """The weights (contexts, nodes, size), and their slopes for every change."""
        eye, meta = self.eyes[name], self.hierarchy.factors[name].meta
        weights = meta.evaluate(contexts)[name].reshape(len(contexts), -1, len(eye.noise))
        slips = eye.slips.evaluate(contexts)[CHANGES].reshape(*weights.shape, -1)
        along = meta.jacobian(contexts)[name].reshape(*weights.shape, -1)
        return weights, np.concatenate([slips, along, projective(weights, self._affine)], axis=-1)

    def _priors(self, name: str, model_error: Floats) -> Floats:
        eye, terms = self.eyes[name], self._affine.shape[1]
        place_sd_mm = 2 * eye.area.half_mm[: eye.slips.lattice.ndim]
        return priors(eye.scatter_px, eye.area.distance_mm, place_sd_mm, model_error, terms)

    @cached_property
    def _affine(self) -> Floats:
        along = self.sites.span.coordinates(self.base.weights[POSITION].reshape(-1, 3))
        return np.column_stack([np.ones(len(along)), (along - along.mean(0)) / along.std()])

    @cached_property
    def _site_basis(self) -> Floats:
        return self.base.lattice.basis(self.sites.coordinates)

    def state(self) -> dict[str, Any]:
        return {
            "hierarchy": self.hierarchy.state(),
            "sites": self.sites.state(),
            "eyes": {
                name: eye._asdict() | {"area": eye.area._asdict(), "slips": eye.slips.state()}
                for name, eye in self.eyes.items()
            },
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Meta":
        eyes = {
            name: MetaEye(
                **eye | {"area": Area(**eye["area"]), "slips": PSOM.from_state(eye["slips"])}
            )
            for name, eye in state["eyes"].items()
        }
        return cls(Hierarchy.from_state(state["hierarchy"]), Sites.from_state(state["sites"]), eyes)


def _at(basis: Floats, fields: Floats) -> Floats:
    """Fields (..., nodes, size, k) at the points whose basis functions are (points, nodes)."""
    flat = basis @ fields.reshape(*fields.shape[:-2], -1)
    return flat.reshape(*flat.shape[:-1], *fields.shape[-2:])
