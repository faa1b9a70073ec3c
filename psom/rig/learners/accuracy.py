"""From uncertain pixels to the error in mm, and to the points that reduce it most."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.learners.estimate import AIM, HEIGHT, PLACE, RIGID, TWIST, Learner, Outlook

_POINTS = 4
_MOST_POINTS = 6
_GOOD, _POOR = 1.6, 2.2  # times the error of perfect cameras
_SLACK = 1.2  # times the error of one observation, were every constraint kept
_FOLD_PENALTY = 3.0
_TOLERATED = 0.75  # of the error, added in quadrature: a quarter more
_TIMES = np.exp(np.arange(-14, 15, 2.0))
_TIME_WEIGHTS = (np.pi * _TIMES) ** -0.5


class Plan(NamedTuple):
    """What to observe, and how exactly each camera's (aim, height, twist) must be kept."""

    points_mm: Floats
    needed: int
    tolerances: dict[str, Floats]
    strict: dict[str, Floats]  # The tolerances for one observation, were every constraint kept.


def mm_per_noise(per_mm: Sequence[Floats]) -> list[Floats]:
    """Each camera's block (..., ndim, size) of the pseudo-inverse of slopes (..., size, ndim)."""
    slopes = np.concatenate(per_mm, axis=-2)
    normal = slopes.mT @ slopes
    ridge = 1e-12 * (1 + np.trace(normal, axis1=-2, axis2=-1))  # Cameras in line see no depth.
    inverse = np.linalg.solve(normal + ridge[..., None, None] * np.eye(normal.shape[-1]), slopes.mT)
    return np.split(inverse, np.cumsum([each.shape[-2] for each in per_mm])[:-1], axis=-1)


def mean_length(covariance: Floats) -> float:
    """The mean length of Gaussian vectors with covariances (..., n, n), averaged over them.

    E|x| = integral of (1 - det(I + 2 t C)^-1/2) t^-3/2 dt / (2 sqrt(pi)), summed over log t.
    """
    variances = np.abs(np.linalg.eigvalsh(covariance))
    total = variances.sum(axis=-1, keepdims=True)
    determinants = np.prod(1 + 2 * _TIMES[:, None] * (variances / total)[..., None, :], axis=-1)
    return float(np.mean(np.sqrt(total[..., 0]) * ((1 - determinants**-0.5) @ _TIME_WEIGHTS)))


def best_candidate(spreads: Iterable[Floats], probes: int) -> int:
    """The candidate whose observation most shrinks spreads (sites, size, k), in noise units."""
    gains = []
    for spread in spreads:
        flat, seen = spread[:probes].reshape(-1, spread.shape[-1]), spread[probes:]
        gains.append(_gain(flat.T @ flat, seen, seen))
    return int(np.sum(gains, axis=0).argmax())


def plan(learner: Learner) -> Plan:
    """Choose points one by one, each for the least mean error over the cameras' typical places."""
    probes = len(learner.sites.probes)
    outlooks = {}
    for index, (name, eye) in enumerate(learner.eyes.items()):
        outlook, noise = learner.outlook(name), np.hypot(eye.noise, eye.model_error)[:, None]
        # Cameras move independently, so their places are paired in a different order for each.
        order = np.resize(np.random.default_rng(index).permutation(len(outlook.per_mm)), 16)
        outlooks[name] = outlook._replace(
            per_mm=outlook.per_mm[order] / noise, per_change=outlook.per_change[order] / noise
        )
    inverses = mm_per_noise([outlook.per_mm for outlook in outlooks.values()])
    floor = np.sum([np.sum(each**2, axis=(1, 2, 3)) for each in inverses], axis=0) / probes
    beliefs = {
        name: _Belief(outlook, inverse, probes)
        for (name, outlook), inverse in zip(outlooks.items(), inverses, strict=True)
    }
    folded = np.any([belief.folded() for belief in beliefs.values()], axis=0)

    def errors_mm(chosen: list[int], prior: str) -> Floats:
        left = [belief.left(chosen, prior) for belief in beliefs.values()]
        errors = np.sqrt(floor[:, None] + np.sum(left, axis=0)).mean(axis=0)
        errors[chosen] = np.inf
        return errors if chosen else errors * np.where(folded, _FOLD_PENALTY, 1)

    def extend(chosen: list[int], prior: str) -> float:
        errors = errors_mm(chosen, prior)
        chosen.append(int(errors.argmin()))
        return float(errors.min())

    ideal: list[int] = []
    chosen: list[int] = []
    ideal_mm, error_mm = extend(ideal, "rigid"), extend(chosen, "kept")
    floor_mm, most = np.sqrt(floor).mean(), min(_MOST_POINTS, len(folded))
    enough_mm = np.clip(_SLACK * ideal_mm, _GOOD * floor_mm, _POOR * floor_mm)
    while error_mm > enough_mm and len(chosen) < most:
        error_mm = extend(chosen, "kept")
    needed, tolerances = len(chosen), _tolerances(beliefs, chosen, error_mm, "kept")
    while len(chosen) < min(max(_POINTS, needed + 1), len(folded)):
        extend(chosen, "loose")
        if len(chosen) == needed + 2:  # The first of these two was picked as if it stood alone.
            del chosen[needed]
            extend(chosen, "loose")
            # Whoever observes only one of them most likely has an error of aim to find.
            chosen[needed:] = sorted(chosen[needed:], key=errors_mm(chosen[:needed], "aim").item)
    strict = _tolerances(beliefs, ideal, min(ideal_mm, _POOR * floor_mm), "rigid")
    return Plan(learner.sites.candidates_mm[chosen], needed, tolerances, strict)


def _tolerances(
    beliefs: Mapping[str, "_Belief"], chosen: list[int], error_mm: float, prior: str
) -> dict[str, Floats]:
    allowed_mm = _TOLERATED * error_mm / np.sqrt(len(beliefs))
    result = {}
    for name, belief in beliefs.items():
        harm = belief.harm(chosen, prior)
        per_unit = np.array([harm[part].mean() for part in (AIM, HEIGHT, TWIST)])
        result[name] = allowed_mm / np.where(per_unit > 0, per_unit, np.nan)
    return result


class _Belief:
    """One camera's changes at each typical place, as a linear Gaussian problem."""

    def __init__(self, outlook: Outlook, inverse: Floats, probes: int) -> None:
        self._freedom, self._seen = outlook.freedom, outlook.per_change[:, probes:]
        rigid = np.where(np.arange(len(outlook.kept)) < PLACE.start, RIGID, outlook.kept)
        aim = np.where(np.arange(len(outlook.kept)) < AIM.stop, outlook.loose, outlook.kept)
        self._priors = {"rigid": rigid, "kept": outlook.kept, "aim": aim, "loose": outlook.loose}
        moved_mm = inverse @ outlook.per_change[:, :probes]
        moved_mm = moved_mm.reshape(len(moved_mm), -1, moved_mm.shape[-1])
        self._metric = moved_mm.mT @ moved_mm / probes

    def folded(self) -> Floats:
        """Per candidate, whether two places share one pixel: the map turns over between them."""
        along = self._seen[..., PLACE][..., : self._freedom]
        if along.shape[-2:] != (2, 2):
            return np.zeros(along.shape[1])
        areas = np.linalg.det(along)
        return areas.min(axis=0) * areas.max(axis=0) <= 0

    def left(self, chosen: list[int], prior: str) -> Floats:
        """The squared error (places, candidates) in mm after one more observation."""
        covariance, _ = self._after(chosen, prior)
        before = np.sum(self._metric * covariance, axis=(1, 2))
        gain = _gain(self._metric[:, None], self._seen @ covariance[:, None], self._seen)
        return np.maximum(before[:, None] - gain, 0)

    def harm(self, chosen: list[int], prior: str) -> Floats:
        """The error in mm per unit of each change that the observations fail to reveal."""
        covariance, information = self._after(chosen, prior)
        missed = np.eye(covariance.shape[-1]) - covariance @ information
        return np.sqrt(np.abs(np.sum(missed * (self._metric @ missed), axis=1))).mean(axis=0)

    def _after(self, chosen: list[int], prior: str) -> tuple[Floats, Floats]:
        rows, prior_sd = self._seen[:, chosen], self._priors[prior]
        rows = rows.reshape(len(rows), len(chosen) * rows.shape[2], len(prior_sd))
        information = rows.mT @ rows
        return np.asarray(np.linalg.inv(information + np.diag(prior_sd**-2))), information


def _gain(metric: Floats, shared: Floats, seen: Floats) -> Floats:
    """The Kalman update's drop in trace(metric C), where `shared` is seen @ C."""
    surprise = shared @ seen.mT + np.eye(seen.shape[-2])
    return np.sum(np.linalg.inv(surprise) * (shared @ metric @ shared.mT), axis=(-2, -1))
