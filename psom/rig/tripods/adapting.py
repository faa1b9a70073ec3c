"""From observations of a light to a calibration that says how far it can be trusted."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.metrics import distances
from psom.core.psom import PSOM
from psom.errors import InputError
from psom.rig.calibration import Calibration, Displacement, Investment
from psom.rig.findings import Finding, lost_cameras, unsettled
from psom.rig.learner import SELF_SUFFICIENT, Estimate, Learner, total_error
from psom.rig.model.lights import with_cameras_at
from psom.rig.recording import Recording
from psom.rig.solver.robust import chance_limit
from psom.rig.solver.uncertainty import (
    Weighting,
    by_camera,
    mean_length,
    mm_per_reading,
    weighting,
)
from psom.rig.thresholds import HARMFUL_SIGMAS, SIGNIFICANT_SIGMAS, SUSPECT
from psom.rig.tripods import messages
from psom.rig.tripods.advice import best_candidate
from psom.rig.tripods.misplaced_light import Evidence, light_offset
from psom.rig.tripods.observations import (
    Seen,
    move_among,
    nominal_camera,
    seen_by_camera,
    without_outliers,
)

_SAME_POINT = 0.1  # of the workspace's size
_UNMOVED_SIGMAS = 1.8
_KNOWN_BETTER = 0.8  # the earlier calibration's variance over the new one's, at most
_VAGUEST_CHECK = 2.0  # times the noise: rows that fix a camera less well could hide a move
# A result is vague beyond so many times the error that the same cameras would have if their places
# were known: the first for a learner with no error of its own, and at least the second.
_MOST_OVER_FLOOR, _LEAST_OVER_FLOOR = 2.4, 2.0
_OFF_AIM = "aim", "whole pose"


class Forecast(NamedTuple):
    """`vague` names the cameras to blame for an error far above that of well placed ones."""

    expected_mm: float
    weighting: Weighting
    vague: list[str]


def adapted(
    investment: Investment,
    observations: Recording,
    before: Calibration | None,
    aimed: bool,
    target_untouched: bool,
) -> Calibration:
    """`before` supplies the cameras that were not observed, or that have not moved.

    The result has only its doubts about those, and nothing else of that earlier model.
    """
    learner = investment.learner
    seen = seen_by_camera(learner, observations)
    for name in (name for name in learner.cameras if before is None and name not in seen):
        other_mm = [*_untried(investment, observations), investment.points_mm[-1]][0]
        raise InputError(messages.never_placed(observations.source, name, other_mm))
    if not seen:
        raise InputError(
            f"{observations.source} holds no pixel of any camera, so there is nothing to adapt to."
        )
    weights = dict((before or learner.base).weights)
    cameras = dict(before.cameras) if before else {}
    placements = dict(before.placements) if before else {}
    estimates: dict[str, Estimate] = {}
    fits: dict[str, Estimate] = {}  # with those of cameras that keep their earlier calibration
    notes, gravest, moves = list[Finding](), dict[str, Finding](), {}
    unmoved: list[str] = []
    checking = 0 if aimed else investment.observations_needed
    for name, rows in seen.items():
        estimate, seen[name], doubt = _as_it_now_stands(learner, before, name, rows, notes)
        doubt = doubt or messages.doubt(name, estimate, seen[name].lines, checking)
        fits[name], spread = estimate, estimate.spread[: len(learner.workspace.probes)]
        placement, whole = spread @ spread.mT, len(seen[name].lines) == len(rows.lines)
        if before and (whole or not doubt) and _unmoved(learner, before, name, seen[name]):
            unmoved.append(name)
        if before and name in unmoved and _was_known_better(learner, before, name, placement):
            notes.append(messages.unmoved(name))
            continue
        estimates[name], weights[name], placements[name] = estimate, estimate.weights, placement
        gravest |= {name: doubt} if doubt else {}
        if estimate.camera is not None:
            if name in cameras and not doubt and name not in unmoved:
                moves[name] = Displacement.of_camera(cameras[name].pose, estimate.camera.pose)
                notes.append(messages.moved_by(name, moves[name]))
            cameras[name] = estimate.camera
        notes += messages.findings(name, estimate)

    errors = forecast(learner, PSOM(learner.base.lattice, weights), placements)
    fewest = checking if len(learner.cameras) == 1 else 0
    unchecked = [n for n, e in estimates.items() if not e.checked or len(seen[n].lines) < fewest]
    further = {name: messages.vague(name, errors.expected_mm) for name in errors.vague}
    if not aimed:
        further = {n: messages.unchecked(n, len(seen[n].lines)) for n in unchecked} | further
    changed = [name for name in estimates if estimates[name].gave_way]
    if changed and not gravest.keys() & changed:
        further |= _about_the_light(learner, fits, seen, errors.expected_mm, changed)
    on_aim = [name for name in estimates if estimates[name].gave_way not in _OFF_AIM]
    if not (aimed or target_untouched or gravest or further or len(on_aim) > 1 or unmoved):
        further = dict.fromkeys(estimates, messages.unchecked_light(list(estimates)))
    earlier = (
        [each for each in unsettled(before.doubts, estimates) if each.cameras] if before else []
    )
    lost = lost_cameras(earlier)
    doubts = [*earlier, *(each for name, each in (further | gravest).items() if name not in lost)]

    next_mm: Floats | None = None
    too_few = any(len(seen[name].lines) < investment.observations_if_aimed for name in estimates)
    if too_few:
        notes.append(messages.more_needed(investment.observations_if_aimed))
    if estimates and (doubts or too_few or unchecked):
        guided = not any(e.misfit or e.ambiguous or e.outside_mm for e in estimates.values())
        # A doubtful fit is a poor guide, and the advised points serve wherever cameras stand.
        as_advised = errors.vague or not guided or _follows(investment, observations)
        if as_advised and len(untried_mm := _untried(investment, observations)):
            next_mm = untried_mm[0]
        else:
            next_mm = _next_point(learner, estimates, observations, seen)
        notes.append(messages.next_step([] if doubts or too_few else unchecked, next_mm))
    placed = cameras, placements, learner.workspace.probes_mm
    return Calibration(
        learner.base.lattice,
        weights,
        expected_mm=errors.expected_mm,
        **errors.weighting._asdict(),
        cameras=cameras,
        rig_model=learner.rig_model and partial(with_cameras_at, learner.rig_model, *placed),
        base=learner.base,
        investment=investment,
        placements=placements,
        doubts=[*investment.doubts, *doubts],
        notes=notes,
        next_mm=next_mm,
        observations=observations,
        method=investment.method,
        joint_map=investment.joint_map,
        joint_error_mm=investment.joint_error_mm,
        moves=moves,
    )


def forecast(learner: Learner, skill: PSOM, placements: Mapping[str, Floats]) -> Forecast:
    """Carry the noise and each camera's uncertainty through the T-PSOM's Jacobian."""
    cameras = learner.cameras
    jacobian = np.concatenate(list(skill.jacobian(learner.workspace.probes, cameras).values()), 1)
    known = {name: total_error(camera) ** 2 for name, camera in cameras.items()}
    # One point places some cameras far better than others, and from three on those can suffice.
    weighed = {
        name: known[name] + (len(cameras) > 2) * _variances(placements[name]) for name in cameras
    }

    def carried(weights: Mapping[str, Floats], covariances: Mapping[str, Floats]) -> Floats:
        gains = mm_per_reading(jacobian, np.sqrt(np.concatenate(list(weights.values()))))
        parts = zip(cameras, by_camera(gains, [len(each) for each in known.values()]), strict=True)
        return np.array([gain @ covariances[name] @ gain.mT for name, gain in parts])

    jitter = {name: np.diag(variances) for name, variances in known.items()}
    both = {name: jitter[name] + placements[name] for name in cameras}
    expected_mm = mean_length(carried(weighed, both).sum(axis=0))
    noise = {name: camera.noise**2 for name, camera in cameras.items()}
    model = {n: camera.model_error**2 + _variances(placements[n]) for n, camera in cameras.items()}
    # A learner with much model error has less room before its errors are simply large.
    share = sum(each[0] for each in noise.values()) / sum(each[0] for each in known.values())
    floor_mm, vague = mean_length(carried(known, jitter).sum(axis=0)), []
    if not expected_mm <= max(_MOST_OVER_FLOOR * share**0.25, _LEAST_OVER_FLOOR) * floor_mm:
        blame = np.einsum("cpii->c", carried(known, placements))
        vague = [
            name for name, own in zip(cameras, blame, strict=True) if not own < blame.max() / 2
        ]
    return Forecast(expected_mm, weighting(noise, model, weighed), vague)


def _variances(placement: Floats) -> Floats:
    """Of each of a camera's readings, averaged over the workspace."""
    return np.diagonal(placement, 0, 1, 2).mean(axis=0)


def _about_the_light(
    learner: Learner,
    fits: Mapping[str, Estimate],
    seen: Mapping[str, Seen],
    expected_mm: float,
    changed: list[str],
) -> dict[str, Finding]:
    """The doubt that the light was off its stated place, if that is likely and would harm."""
    skill, cameras = learner.base.replace({name: fit.weights for name, fit in fits.items()}), []
    for name, fit in fits.items():
        per_mm = skill.jacobian(learner.workspace.nearest(seen[name].position_mm), name)[name]
        weights = np.isfinite(seen[name].pixels) / total_error(learner.cameras[name])
        cameras.append(Evidence(seen[name].lines, fit.changes, per_mm * weights[..., None]))
    offset = light_offset(cameras, learner.workspace.size_mm)
    harmful = offset.probability > SUSPECT and offset.length_mm > HARMFUL_SIGMAS * expected_mm
    return dict.fromkeys(
        changed if harmful else (), messages.misplaced_light(offset.length_mm, offset.line, changed)
    )


def _as_it_now_stands(
    learner: Learner, before: Calibration | None, name: str, rows: Seen, notes: list[Finding]
) -> tuple[Estimate, Seen, Finding | None]:
    """The fit to the rows since the camera last moved, those rows, and any doubt about which."""
    estimate, kept = without_outliers(learner, name, rows)
    first = _first_since_move(learner, before, name, rows, estimate, kept)
    doubt = None
    if first and len(rows.lines) - first == 1:
        return estimate, kept, messages.too_late(name, rows.lines[first], 1)
    if first:
        notes.append(messages.moved_at(name, rows.lines[first]))
        rows = rows.picked(slice(first, None))
        estimate, kept = without_outliers(learner, name, rows)
        if len(rows.lines) < SELF_SUFFICIENT:
            doubt = messages.too_late(name, rows.lines[0], len(rows.lines))
    if kept is not rows:
        notes.append(messages.set_aside(name, np.setdiff1d(rows.lines, kept.lines)))
    return estimate, kept, doubt


def _first_since_move(
    learner: Learner,
    before: Calibration | None,
    name: str,
    rows: Seen,
    estimate: Estimate,
    kept: Seen,
) -> int:
    """The first row after a move among the rows, or 0."""
    at = learner.workspace.span.coordinates(rows.position_mm)
    sd = total_error(learner.cameras[name])

    def residuals(skill: PSOM) -> Floats:
        return rows.pixels - skill.evaluate(at, name)[name]

    if before is not None and len(rows.lines) > 1 and name not in lost_cameras(before.doubts):
        variances, since = _variances(before.placements[name]), residuals(before)
        if np.nansum(since[0] ** 2 / (sd**2 + variances)) < chance_limit(len(sd)):
            camera = before.cameras.get(name) or nominal_camera(before, name)
            move = move_among(camera, rows.position_mm, since, sd, np.sqrt(variances[0]))
            if move.is_certain and move.possible[0]:
                return move.first
    if len(rows.lines) < SELF_SUFFICIENT or (kept is rows and _is_quiet(estimate)):
        return 0
    usual = estimate
    # With no lens model, a fit whose constraints gave way may have bent to the last row alone.
    if estimate.gave_way and estimate.camera is None and len(kept.lines) > SELF_SUFFICIENT:
        usual = learner.estimate(name, kept.position_mm[:-1], kept.pixels[:-1])
    skill = learner.base.replace({name: usual.weights})
    camera = estimate.camera or nominal_camera(skill, name)
    move = move_among(camera, rows.position_mm, residuals(skill), sd)
    # Among the fewest rows, a noise that was estimated a little low looks like a likely move.
    telling = estimate.misfit or len(rows.lines) > SELF_SUFFICIENT
    if move.is_certain or (telling and move.probability > 0.5 and move.first > 1):
        return move.first
    astray = np.sum(estimate.residuals[-1] ** 2) > chance_limit(len(sd)) and not estimate.misfit
    return len(rows.lines) - 1 if astray or kept.lines[-1] != rows.lines[-1] else 0


def _is_quiet(estimate: Estimate) -> bool:
    """Whether no run of latest rows stands out, which spares the search for a move."""
    squares = np.cumsum(np.sum(estimate.residuals[::-1] ** 2, axis=1))
    values = estimate.residuals.shape[1] * np.arange(1, len(squares) + 1)
    return not estimate.gave_way and bool(
        (squares < values + SIGNIFICANT_SIGMAS * np.sqrt(2 * values)).all()
    )


def _was_known_better(learner: Learner, before: Calibration, name: str, placement: Floats) -> bool:
    """Than by the new rows, which must still be good enough to show a move."""
    earlier_px2, now_px2 = (
        _variances(each)[:2].mean() for each in (before.placements[name], placement)
    )
    usual_px2 = total_error(learner.cameras[name])[0] ** 2
    return bool(earlier_px2 < _KNOWN_BETTER * now_px2 and now_px2 <= _VAGUEST_CHECK**2 * usual_px2)


def _unmoved(learner: Learner, before: Calibration, name: str, seen: Seen) -> bool:
    if name in lost_cameras(before.doubts):
        return False
    earlier, usual = _variances(before.placements[name]), total_error(learner.cameras[name]) ** 2
    predicted = before.evaluate(learner.workspace.span.coordinates(seen.position_mm), name)[name]
    squares = (seen.pixels - predicted) ** 2 / (usual + earlier)
    return bool(np.sqrt(np.nansum(squares)) < np.sqrt(np.isfinite(squares).sum()) + _UNMOVED_SIGMAS)


def _next_point(
    learner: Learner,
    estimates: Mapping[str, Estimate],
    observations: Recording,
    seen: Mapping[str, Seen],
) -> Floats:
    """The most telling point, but none that was tried and that a camera did not see."""
    spreads = (
        np.concatenate([each.spread, each.loose], axis=-1) / learner.cameras[name].noise[:, None]
        for name, each in estimates.items()
    )
    workspace = learner.workspace
    hidden = np.any([~np.isin(observations.lines, seen[name].lines) for name in estimates], axis=0)
    taken = _near(workspace.candidates_mm, observations.position_mm[hidden], workspace.size_mm)
    return workspace.candidates_mm[best_candidate(spreads, len(workspace.probes), taken)]


def _near(points_mm: Floats, others_mm: Floats, size_mm: float) -> Any:
    return (distances(points_mm[:, None], others_mm) <= _SAME_POINT * size_mm).any(axis=1)


def _follows(investment: Investment, observations: Recording) -> bool:
    """Whether only advised points were observed, and fewer than are needed."""
    advised_mm, size_mm = investment.points_mm, investment.learner.workspace.size_mm
    few = len(observations) < investment.observations_needed
    return few and bool(_near(observations.position_mm, advised_mm, size_mm).all())


def _untried(investment: Investment, observations: Recording) -> Floats:
    """The advised points (n, 3) that were not observed."""
    advised_mm, size_mm = investment.points_mm, investment.learner.workspace.size_mm
    return advised_mm[~_near(advised_mm, observations.position_mm, size_mm)]
