"""The published learner: one Meta-PSOM per camera supplies that camera's T-PSOM weights.

One observation gives exactly the published result. With more, the context is their best match,
and what they leave unexplained fine-tunes the weights by Bayesian linear regression.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.hierarchy import Factor, Hierarchy
from psom.core.psom import PSOM
from psom.rig.geometry.area import Area
from psom.rig.geometry.workspace import Workspace
from psom.rig.learner import (
    AIM,
    PLACE,
    RIGID,
    VERIFIED,
    Changes,
    Estimate,
    Sensitivities,
    leverages_of,
    total_error,
    widened,
)
from psom.rig.recording import POSITION
from psom.rig.solver.hypotheses import linear_fits, mixture, probabilities, ranked

CHANGES = "changes"

# The constraint that gives way, its prior probability, and then the standard deviations of the
# aim (px), the height (in distances), the twist (deg) and a general projective change (px).
_HYPOTHESES = {
    "": (0.87, 0.0, 0.0, 0.0, 0.0),
    "aim": (0.05, 25.0, 0.0, 0.0, 0.0),
    "height": (0.025, 0.0, 0.06, 0.0, 0.0),
    "twist": (0.025, 0.0, 0.0, 3.0, 0.0),
    "whole pose": (0.005, 100.0, 0.3, 15.0, 3.0),
    "slight whole pose": (0.025, 25.0, 0.06, 3.0, 0.5),
}
_CHANCES, _AIMS, _HEIGHTS, _TWISTS, _GENERAL = np.array(list(_HYPOTHESES.values())).T
_FREE_AIM = list(_HYPOTHESES).index("aim")
_HOPELESS = 20.0  # more cost than the best match's
_EXACT_SIGMAS = 4.0
_RETRIES = 2
# Of the area's margin. Near the workspace, a camera far outside matches a place barely outside.
_UNCHECKED_MARGIN = 0.25


class _Tuned(NamedTuple):
    """Per hypothesis, the likeliest changes and the factor of their covariance."""

    best: int
    changes: Floats
    factors: Floats


class MetaCamera(NamedTuple):
    """`sensitivities` gives, by context, the weights' Jacobian for AIM, HEIGHT and TWIST.

    `local_error` is the model error at `places`: it grows towards the workspace.
    """

    noise: Floats
    model_error: Floats
    area: Area
    landmark_mm: Floats
    landmark_px: Floats
    scatter_px: float
    sensitivities: PSOM
    places: Floats
    local_error: Floats
    between_nodes_px: float


@dataclass(frozen=True, eq=False)
class Meta:
    """A hierarchy with one factor per camera, whose contexts are tripod places in mm."""

    hierarchy: Hierarchy
    workspace: Workspace
    cameras: Mapping[str, MetaCamera]

    @property
    def base(self) -> PSOM:
        return self.hierarchy.base

    @property
    def rig_model(self) -> None:
        """It knows no camera model."""

    def estimate(self, name: str, position_mm: Floats, pixels: Floats) -> Estimate:
        camera, meta = self.cameras[name], self.hierarchy.factors[name].meta
        at = self.workspace.span.coordinates(position_mm)
        contexts, shares, matched = self._contexts(name, at, pixels)
        nearby = np.linalg.norm(camera.places - contexts[0], axis=1).argmin()
        # Only several observations can misfit, and they must be judged by the error nearby.
        model_error = np.maximum(camera.model_error, camera.local_error[nearby] * (len(pixels) > 1))
        noise, tuning = np.hypot(camera.noise, model_error), len(pixels) > 1 or not matched
        basis, prior_sd = self.base.lattice.basis(at), self._priors(name, model_error)
        scale, place = np.isfinite(pixels) / noise, np.arange(meta.lattice.ndim) + PLACE.start
        filled = np.nan_to_num(pixels)  # Where it is blank, `scale` is 0.

        def fitted() -> tuple[Floats, Floats, Floats, _Tuned]:
            weights, features = self._linearised(name, contexts)
            jacobian = (_at(basis, features[0]) * scale[..., None]).reshape(pixels.size, -1)
            residuals = (filled - basis @ weights[0]) * scale
            return weights, features[0], jacobian, _tuned(jacobian, residuals.ravel(), prior_sd)

        weights, features, jacobian, fit = fitted()
        if len(pixels) > 1 and fit.best:
            # The broken constraint drew the match aside, maybe onto a fold. Start again within.
            contexts = camera.places[[nearby]]
            for _ in range(_RETRIES):
                fit = fitted()[-1]
                moved = contexts + fit.changes[fit.best, place]
                contexts = np.clip(moved, *meta.lattice.bounds.T)
            weights, features, jacobian, fit = fitted()
        best = fit.best if len(pixels) > 1 else 0
        if tuning:
            weights[0] += features @ fit.changes[best]
            contexts[0] += fit.changes[best, place]

        at_sites = _at(self._site_basis, features)
        spread, ambiguous = at_sites @ fit.factors[best], False
        if len(contexts) > 1:
            spreads = np.broadcast_to(spread, (len(contexts), *spread.shape))
            spread, ambiguous = mixture(shares, self._site_basis @ weights, spreads, noise)
        aim_sd = np.linalg.norm(fit.factors[_FREE_AIM, AIM], axis=1).max()
        area, place_sd = camera.area, np.linalg.norm(fit.factors[0, place], axis=1)
        if len(pixels) == 1:
            area = area._replace(margin_mm=_UNCHECKED_MARGIN * area.margin_mm)
        return Estimate(
            weights[0].reshape(*self.base.lattice.shape, -1),
            spread,
            at_sites @ fit.factors[-1],
            Changes(
                (filled - basis @ weights[0]) * scale,
                jacobian.reshape(*pixels.shape, -1),
                fit.changes[best] * tuning,
                prior_sd,
                _CHANCES,
            ),
            leverages_of(jacobian @ fit.factors[best]),
            int(np.count_nonzero(scale)),
            bool(aim_sd < VERIFIED * prior_sd[_FREE_AIM, 0]),
            ambiguous,
            area.outside_mm(contexts[0], place_sd),
            list(_HYPOTHESES)[best].removeprefix("slight "),
        )

    def area(self, name: str) -> Area:
        return self.cameras[name].area

    def between_nodes_px(self, name: str) -> float:
        return self.cameras[name].between_nodes_px

    def sensitivities(self, name: str) -> Sensitivities:
        camera, meta = self.cameras[name], self.hierarchy.factors[name].meta
        places = camera.area.cells(4, meta.lattice.ndim, 4 / 3)
        weights, changes = self._linearised(name, places)
        stacked = weights.transpose(1, 0, 2).reshape(*self.base.lattice.shape, -1)
        per_mm = PSOM(self.base.lattice, {name: stacked}).jacobian(self.workspace.probes)[name]
        per_mm = per_mm.reshape(len(per_mm), len(places), len(camera.noise), -1).swapaxes(0, 1)
        kept, loose = self._priors(name, camera.model_error)[[0, -1]]
        return Sensitivities(per_mm, _at(self._site_basis, changes), meta.lattice.ndim, kept, loose)

    def landmark(self, name: str) -> tuple[Floats, Floats, Floats]:
        camera = self.cameras[name]
        return camera.landmark_mm, camera.landmark_px, np.array([camera.scatter_px, np.nan, np.nan])

    def with_errors(self, ratio: float) -> "Meta":
        cameras = {
            name: camera._replace(
                model_error=widened(camera, camera.model_error, ratio),
                local_error=widened(camera, camera.local_error, ratio),
            )
            for name, camera in self.cameras.items()
        }
        return replace(self, cameras=cameras)

    def _contexts(self, name: str, at: Floats, pixels: Floats) -> tuple[Floats, Floats, bool]:
        """The contexts that match, likeliest first, their probabilities, and whether any does."""
        camera = self.cameras[name]
        observer = _observer(self.hierarchy.factors[name], self.base, at.tobytes())
        sigma = np.resize(total_error(camera), pixels.size)
        found = observer.matches({name: pixels.ravel()}, (), {name: sigma})
        usable = found.converged & ((found.residual < _EXACT_SIGMAS) | (len(pixels) > 1))
        if not usable.any():  # Beyond a fold of the polynomials. The tangent from within leads on.
            residuals = observer.evaluate(camera.places)[name] - pixels.ravel()
            return camera.places[[np.nansum(residuals**2, axis=1).argmin()]], np.ones(1), False
        contexts = found.coordinates[usable]
        costs = found.residual[usable] ** 2 + camera.area.cost(contexts)
        order = np.argsort(costs)[: np.sum(costs < costs.min() + _HOPELESS)]
        return contexts[order], probabilities(costs[order]), True

    def _linearised(self, name: str, contexts: Floats) -> tuple[Floats, Floats]:
        """The weights (contexts, nodes, size), and their Jacobian for every change."""
        camera, meta = self.cameras[name], self.hierarchy.factors[name].meta
        weights = meta.evaluate(contexts)[name].reshape(len(contexts), -1, len(camera.noise))
        sensitivities = camera.sensitivities.evaluate(contexts)[CHANGES].reshape(*weights.shape, -1)
        along = meta.jacobian(contexts)[name].reshape(*weights.shape, -1)
        return weights, np.concatenate(
            [sensitivities, along, _projective(weights, self._affine)], axis=-1
        )

    def _priors(self, name: str, model_error: Floats) -> Floats:
        """Standard deviations (hypotheses, changes): AIM, HEIGHT, TWIST, PLACE, `_projective`."""
        camera, terms = self.cameras[name], self._affine.shape[1]
        aim, height = np.hypot(_AIMS, camera.scatter_px), _HEIGHTS * camera.area.distance_mm
        place = np.tile(
            2 * camera.area.half_mm[: camera.sensitivities.lattice.ndim], (len(_AIMS), 1)
        )
        general = np.hypot(_GENERAL[:, None], model_error / np.sqrt(2))
        general = [general.repeat(terms, axis=1), general[:, :1].repeat(terms - 1, axis=1)]
        return RIGID + np.column_stack([aim, aim, height, _TWISTS, place, *general])

    @cached_property
    def _affine(self) -> Floats:
        along = self.workspace.span.coordinates(self.base.weights[POSITION].reshape(-1, 3))
        return np.column_stack([np.ones(len(along)), (along - along.mean(0)) / along.std()])

    @cached_property
    def _site_basis(self) -> Floats:
        return self.base.lattice.basis(self.workspace.span.coordinates(self.workspace.sites_mm))


@lru_cache(maxsize=8)  # Every set-up is observed at the same advised points.
def _observer(factor: Factor, base: PSOM, at: bytes) -> PSOM:
    return factor.observer(base, np.frombuffer(at).reshape(-1, base.lattice.ndim))


def _tuned(jacobian: Floats, residuals: Floats, prior_sd: Floats) -> _Tuned:
    """For residuals (rows,) and their Jacobian (rows, changes), in units of the noise."""
    fits, kept = linear_fits(jacobian * prior_sd[:, None], residuals), np.arange(len(prior_sd)) == 0
    costs = ranked(fits.squares, fits.costs - fits.squares - 2 * np.log(_CHANCES), kept)
    return _Tuned(int(costs.argmin()), fits.values * prior_sd, prior_sd[..., None] * fits.factors)


def _projective(weights: Floats, affine: Floats) -> Floats:
    """The ways (..., nodes, size, k) in which a DLT can change, each by about half a unit.

    `affine` is (nodes, terms): 1, and the nodes' coordinates at unit scale.
    """
    size = weights.shape[-1]
    linear = (np.eye(size)[:, :, None] * affine[:, None, None]).reshape(len(affine), size, -1)
    offsets = (weights - weights.mean(axis=-2, keepdims=True)) * (np.arange(size) < 2)
    offsets /= np.sqrt(np.mean(offsets**2, axis=(-2, -1), keepdims=True)) + RIGID
    linear = np.broadcast_to(linear, (*weights.shape, linear.shape[-1]))
    return np.concatenate([linear, offsets[..., None] * affine[:, None, 1:]], axis=-1) / 2


def _at(basis: Floats, fields: Floats) -> Floats:
    """Fields (..., nodes, size, k) at the points whose basis functions are (points, nodes)."""
    flat = basis @ fields.reshape(*fields.shape[:-2], -1)
    return flat.reshape(*flat.shape[:-1], *fields.shape[-2:])
