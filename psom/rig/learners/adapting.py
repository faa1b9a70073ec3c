"""From observations to a calibration that says how far it can be trusted."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.metrics import distances
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.calibration import Calibration, Standing
from psom.rig.learners import messages
from psom.rig.learners.accuracy import best_candidate
from psom.rig.learners.estimate import Adapter, Estimate
from psom.rig.learners.forecast import forecast
from psom.rig.learners.observations import Seen, seen_by_camera, without_outliers
from psom.rig.recording import Recording

if TYPE_CHECKING:
    from psom.rig.investment import Investment

_SAME_POINT = 0.1  # of the workspace's size
_UNMOVED_SIGMAS = 1.8
_CLEARLY_BETTER = 0.8  # of a variance
_TELLING = 2.0  # times the noise: rows that fix a camera less well could hide a move


class Origin(NamedTuple):
    """What a new calibration takes over from the model that is adapted."""

    adapter: Adapter
    method: str
    joint_map: PSOM | None
    optimism: float
    doubts: tuple[str, ...]
    investment: "Investment | None"


def adapted(origin: Origin, observations: Recording, before: Calibration | None) -> Calibration:
    """`before` supplies the cameras that were not observed, or that have not moved."""
    adapter = origin.adapter
    seen = seen_by_camera(adapter, observations)
    if before is None:
        for name in (name for name in adapter.eyes if name not in seen):
            raise InputError(messages.never_placed(observations.source, name))
    weights = dict((before or adapter.base).weights)
    cameras = dict(before.cameras) if before else {}
    standings = dict(before.standings) if before else {}
    estimates: dict[str, Estimate] = {}
    notes: list[str] = []
    for name, rows in seen.items():
        estimate, kept = without_outliers(adapter, name, rows)
        if kept is not rows:
            notes.append(messages.set_aside(name, np.setdiff1d(rows.lines, kept.lines)))
        spread = estimate.spread[: len(adapter.sites.probes)]
        standing = Standing(spread @ spread.mT, messages.doubts(name, estimate, kept.lines))
        if before and _unmoved(adapter, before, name, kept, standing):
            notes.append(messages.unmoved(name))
            continue
        estimates[name], weights[name], standings[name] = estimate, estimate.weights, standing
        notes += messages.findings(name, estimate)
        if estimate.camera is not None:
            cameras[name] = estimate.camera

    # One point places some cameras far better than others, and from three on those can suffice.
    outvoting = origin.investment is not None and len(adapter.eyes) > 2
    errors = forecast(adapter, PSOM(adapter.base.lattice, weights), standings, outvoting)
    expected_mm = errors.expected_mm * origin.optimism
    for name in errors.vague:
        if not standings[name].doubts:
            standings[name] = standings[name]._replace(doubts=(messages.vague(name, expected_mm),))
    doubts = [doubt for standing in standings.values() for doubt in standing.doubts]
    needed = origin.investment.observations_needed if origin.investment else 0
    too_few = any(len(seen[name].lines) < needed for name in estimates)
    unchecked = [name for name, estimate in estimates.items() if not estimate.verified]
    next_mm = None
    if too_few:
        notes.append(messages.more_needed(needed))
    if estimates and (doubts or too_few or unchecked):
        next_mm = _next_point(adapter, estimates)
        if doubts and origin.investment:
            # A doubtful fit is a poor guide, and the reference point serves wherever cameras stand.
            reference_mm = origin.investment.reference_mm
            apart_mm = [distances(seen[name].position_mm, reference_mm).min() for name in estimates]
            if max(apart_mm) > _SAME_POINT * adapter.sites.size_mm:
                next_mm = reference_mm
        notes.append(messages.next_step([] if doubts or too_few else unchecked, next_mm))
    return Calibration(
        adapter.base.lattice,
        weights,
        method=origin.method,
        expected_mm=expected_mm,
        noise_px=errors.noise_px,
        model_px=errors.model_px,
        sigma=errors.sigma,
        joint_map=origin.joint_map,
        cameras=cameras,
        investment=origin.investment,
        standings=standings,
        doubts=[*origin.doubts, *doubts],
        notes=notes,
        next_mm=next_mm,
    )


def _unmoved(adapter: Adapter, before: Calibration, name: str, seen: Seen, now: Standing) -> bool:
    """Whether the camera is where it was, and was known better than the new rows can tell."""
    eye, earlier = adapter.eyes[name], before.standings[name]
    usual = eye.noise**2 + eye.model_error**2
    better = earlier.variance_px2 < _CLEARLY_BETTER * now.variance_px2
    if earlier.doubts or not better or now.variance_px2 > _TELLING**2 * usual[0]:
        return False
    predicted = before.evaluate(adapter.sites.span.coordinates(seen.position_mm), name)[name]
    variance = usual + earlier.variances
    strains = (seen.pixels - predicted) ** 2 / variance
    return bool(np.sqrt(np.nansum(strains)) < np.sqrt(np.isfinite(strains).sum()) + _UNMOVED_SIGMAS)


def _next_point(adapter: Adapter, estimates: Mapping[str, Estimate]) -> Floats:
    spreads = (
        np.concatenate([each.spread, each.loose], axis=-1) / adapter.eyes[name].noise[:, None]
        for name, each in estimates.items()
    )
    return adapter.sites.candidates_mm[best_candidate(spreads, len(adapter.sites.probes))]
