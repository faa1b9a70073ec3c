"""From observations to a calibration that says how far it can be trusted."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.errors import InputError, unknown_name
from psom.rig.calibration import Calibration, Standing
from psom.rig.learners import messages
from psom.rig.learners.accuracy import best_candidate, mean_length, mm_per_noise
from psom.rig.learners.estimate import Estimate, Learner
from psom.rig.recording import Recording
from psom.rig.resection import is_seen

if TYPE_CHECKING:
    from psom.rig.investment import Investment

MAX_OBSERVATIONS = 10_000

_FAR = 0.5  # of the workspace's size
_VAGUE = 2.4  # times the error that the same cameras would have if their places were known
_LEAST_VAGUE = 2.0
_FEWEST_TO_OUTVOTE = 5
_OUTLIER_SHARE = 0.2
_MOST_OUTLIERS = 20
_UNMOVED_SIGMAS = 2.5
_SELF_SUFFICIENT = 4  # observations that fix a camera without any constraint, and check it


def adapted(
    investment: "Investment", observations: Recording, before: Calibration | None
) -> Calibration:
    """`before` supplies the cameras that were not observed, or that have not moved."""
    learner = investment.learner
    _check(learner, observations)
    weights = dict((before or learner.base).weights)
    cameras = dict(before.cameras) if before else {}
    standings = dict(before.standings) if before else {}
    estimates: dict[str, Estimate] = {}
    notes: list[str] = []
    for name in learner.eyes:
        rows = _rows_of(observations, name)
        if rows is None:
            if before is None:
                raise InputError(messages.never_placed(observations.source, name))
            continue
        estimate, rows, remarks = _without_outliers(learner, name, rows)
        standing = Standing(_covariance(learner, estimate), messages.doubts(name, estimate, rows))
        if before and _unmoved(learner, before, name, rows, standing):
            notes.append(messages.unmoved(name))
            continue
        if len(rows) >= _SELF_SUFFICIENT and estimate.camera and estimate.outside_mm:
            remarks.append(messages.outside_but_placed(name, estimate.outside_mm))
            inside = estimate._replace(outside_mm=0.0)
            standing = standing._replace(doubts=messages.doubts(name, inside, rows))
        estimates[name], weights[name], standings[name] = estimate, estimate.weights, standing
        notes += remarks + messages.changes(name, estimate)
        if estimate.camera is not None:
            cameras[name] = estimate.camera

    expected_mm, vague = _accuracy(learner, PSOM(learner.base.lattice, weights), standings)
    expected_mm *= investment.optimism
    for name in vague:
        if not standings[name].doubts:
            standings[name] = standings[name]._replace(doubts=(messages.vague(name, expected_mm),))
    doubts = [doubt for standing in standings.values() for doubt in standing.doubts]
    unchecked = [name for name, estimate in estimates.items() if not estimate.verified]
    next_mm = None
    if estimates and (doubts or unchecked):
        next_mm = _next_point(learner, estimates)
        notes.append(messages.next_step(unchecked, bool(doubts), next_mm))
    noises = {name: np.hypot(eye.noise, eye.model_error) for name, eye in learner.eyes.items()}
    model = [
        np.mean(standings[name].covariance[:, [0, 1], [0, 1]]) + eye.model_error[0] ** 2
        for name, eye in learner.eyes.items()
    ]
    detection = np.mean([eye.noise[0] ** 2 for eye in learner.eyes.values()])
    usual_px = np.sqrt(np.mean([noise[0] ** 2 for noise in noises.values()]))
    return Calibration(
        learner.base.lattice,
        weights,
        method=investment.method,
        expected_mm=expected_mm,
        noise_px=np.sqrt(detection + np.mean(model)),
        model_px=np.sqrt(np.mean(model)),
        sigma=_sigma({name: noise / usual_px for name, noise in noises.items()}),
        joint_map=investment.joint_map,
        cameras=cameras,
        investment=investment,
        standings=standings,
        doubts=[*investment.doubts, *doubts],
        notes=notes,
        next_mm=next_mm,
    )


def _check(learner: Learner, observations: Recording) -> None:
    source, sites = observations.source, learner.sites
    if len(observations) > MAX_OBSERVATIONS:
        raise InputError(f"{source} is past the limit of {MAX_OBSERVATIONS:,} observations.")
    for name, pixels in observations.pixels.items():
        if name not in learner.eyes:
            raise unknown_name("camera", name, learner.eyes)
        if pixels.shape[1] > len(learner.eyes[name].noise):
            raise InputError(f"{source}: camera {name!r} has a depth, but had none in training.")
    seen = np.any([is_seen(pixels) for pixels in observations.pixels.values()], axis=0)
    if not seen.any():
        raise InputError(f"{source} holds no pixel of any camera, so there is nothing to adapt to.")
    if len(labels := set(observations.setup[seen].tolist())) > 1:
        raise InputError(
            f"{source} holds {len(labels)} set-ups. Give the observations of one set-up only."
        )
    position_mm = observations.position_mm
    away_mm = np.linalg.norm(sites.span.positions(sites.nearest(position_mm)) - position_mm, axis=1)
    for row in np.flatnonzero(seen & ~(away_mm <= _FAR * sites.size_mm)):
        raise InputError(messages.far_away(source, observations.lines[row], away_mm[row]))


def _rows_of(observations: Recording, name: str) -> Recording | None:
    if name not in observations.pixels or not (seen := is_seen(observations.pixels[name])).any():
        return None
    return observations if seen.all() else observations[seen]


def _pixels(learner: Learner, name: str, rows: Recording) -> Floats:
    pixels = np.full((len(rows), len(learner.eyes[name].noise)), np.nan)
    pixels[:, : rows.pixels[name].shape[1]] = rows.pixels[name]
    return pixels


def _without_outliers(
    learner: Learner, name: str, rows: Recording
) -> tuple[Estimate, Recording, list[str]]:
    """Drop the worst rows if enough others then agree."""

    def fitted(some: Recording) -> Estimate:
        return learner.estimate(name, some.position_mm, _pixels(learner, name, some))

    whole = estimate = fitted(rows)
    kept, allowed = rows, min(int(_OUTLIER_SHARE * len(rows)), _MOST_OUTLIERS)
    while estimate.misfit and len(rows) - len(kept) < allowed:
        worst = np.argsort(-np.linalg.norm(estimate.misses, axis=1))
        # Among few rows an outlier drags the fit along, and need not miss by the most.
        suspects = worst if len(kept) <= 2 * _FEWEST_TO_OUTVOTE else worst[:1]
        rests = [kept[np.arange(len(kept)) != suspect] for suspect in suspects]
        estimate, kept = min(
            ((fitted(rest), rest) for rest in rests), key=lambda fit: np.sum(fit[0].misses ** 2)
        )
    if estimate.misfit or kept is rows:
        return whole, rows, []
    return estimate, kept, [messages.set_aside(name, np.setdiff1d(rows.lines, kept.lines))]


def _covariance(learner: Learner, estimate: Estimate) -> Floats:
    spread = estimate.spread[: len(learner.sites.probes)]
    return spread @ spread.mT


def _unmoved(
    learner: Learner, before: Calibration, name: str, rows: Recording, now: Standing
) -> bool:
    """Whether the camera is where it was, and was known better than the new rows can tell."""
    eye, earlier = learner.eyes[name], before.standings[name]
    variance = np.diagonal(earlier.covariance, axis1=1, axis2=2).mean(axis=0)
    better = variance[:2].sum() < 0.8 * now.covariance[:, [0, 1], [0, 1]].mean(axis=0).sum()
    if earlier.doubts or not better:
        return False
    predicted = before.evaluate(learner.sites.span.coordinates(rows.position_mm), name)[name]
    squares = (_pixels(learner, name, rows) - predicted) ** 2
    strain = np.nansum(squares / (eye.noise**2 + eye.model_error**2 + variance))
    return bool(strain < (np.sqrt(np.isfinite(squares).sum()) + _UNMOVED_SIGMAS / np.sqrt(2)) ** 2)


def _accuracy(
    learner: Learner, skill: PSOM, standings: Mapping[str, Standing]
) -> tuple[float, list[str]]:
    """The expected error of `locate`, and the cameras to blame if it is far above the floor."""
    slopes = skill.jacobian(learner.sites.probes, learner.eyes)
    noises = {name: np.hypot(e.noise, e.model_error)[:, None] for name, e in learner.eyes.items()}
    inverses = mm_per_noise([slopes[name] / noise for name, noise in noises.items()])
    floor = np.sum([inverse @ inverse.mT for inverse in inverses], axis=0)
    parts = {
        name: inverse @ (standings[name].covariance / (noise * noise.T)) @ inverse.mT
        for (name, noise), inverse in zip(noises.items(), inverses, strict=True)
    }
    expected_mm = mean_length(floor + sum(parts.values()))
    # A learner with much model error has less room before its errors are simply large.
    roughness = np.mean([noises[name][0] / eye.noise[0] for name, eye in learner.eyes.items()])
    if expected_mm <= max(_VAGUE / np.sqrt(roughness), _LEAST_VAGUE) * mean_length(floor):
        return expected_mm, []
    blame = {name: np.trace(part.sum(axis=0)) for name, part in parts.items()}
    return expected_mm, [name for name in blame if blame[name] >= max(blame.values()) / 2]


def _next_point(learner: Learner, estimates: Mapping[str, Estimate]) -> Floats:
    spreads = (
        np.concatenate([each.spread, each.loose], axis=-1) / learner.eyes[name].noise[:, None]
        for name, each in estimates.items()
    )
    return learner.sites.candidates_mm[best_candidate(spreads, len(learner.sites.probes))]


def _sigma(relative: dict[str, Floats]) -> dict[str, Floats]:
    """No weights where they hardly differ, so that `locate` and `complete` agree."""
    even = all(0.75 < value < 1.33 for values in relative.values() for value in values)
    return {} if even else relative
