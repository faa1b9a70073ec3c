"""Which points to observe, and how exactly a tripod must be kept: greedy A-optimal design."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.learner import (
    AIM,
    HEIGHT,
    PLACE,
    RIGID,
    TWIST,
    VERIFIED,
    Learner,
    Sensitivities,
    has_checks,
    total_error,
)
from psom.rig.solver.factors import posterior_factor
from psom.rig.solver.uncertainty import by_camera, information_gain, mm_per_reading

_POINTS = 4  # are listed at least
_MOST_ADVISED = 6
_PLACES = 16
_GOOD, _POOR = 1.6, 2.2  # times the error of perfect cameras
_SLACK = 1.2  # times the error of one observation, were every constraint kept
_FOLD_PENALTY = 3.0
_TOLERATED = 0.75  # of the error, added in quadrature: a quarter more
# Of the squared error. A slip shows from about 3.6 standard deviations, so one that stays hidden
# then leaves under 2.5 times the expected error.
_UNNOTICED = 0.4


class Advice(NamedTuple):
    """What to observe, and how exactly each camera's (aim, height, twist) must be kept.

    Attributes:
        needed, needed_if_aimed: how many points give a checked result, and an unchecked one.
        strict: the tolerances for one observation, were every constraint kept.
    """

    points_mm: Floats
    needed: int
    needed_if_aimed: int
    tolerances: dict[str, Floats]
    strict: dict[str, Floats]


def best_candidate(spreads: Iterable[Floats], probes: int, taken: Flags) -> int:
    """The candidate whose observation most shrinks spreads (sites, size, k), in noise units."""
    gains = []
    for spread in spreads:
        flat, seen = spread[:probes].reshape(-1, spread.shape[-1]), spread[probes:]
        gains.append(information_gain(flat.T @ flat, seen))
    return int(np.where(taken & ~np.all(taken), -np.inf, np.sum(gains, axis=0)).argmax())


def advise(learner: Learner) -> Advice:
    """Choose points one by one, each for the least mean error over the cameras' typical places."""
    probes, linear = len(learner.workspace.probes), {}
    for index, (name, camera) in enumerate(learner.cameras.items()):
        own, noise = learner.sensitivities(name), total_error(camera)[:, None]
        # Cameras move independently, so their places are paired in a different order for each.
        order = np.resize(np.random.default_rng(index).permutation(len(own.per_mm)), _PLACES)
        linear[name] = own._replace(
            per_mm=own.per_mm[order] / noise, per_change=own.per_change[order] / noise
        )
    gains = mm_per_reading(np.concatenate([each.per_mm for each in linear.values()], axis=-2))
    floor = np.sum(gains**2, axis=(1, 2, 3)) / probes
    parts = by_camera(gains, [each.per_mm.shape[-2] for each in linear.values()])
    beliefs = {n: _Belief(linear[n], part, probes) for n, part in zip(linear, parts, strict=True)}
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
    floor_mm, most = np.sqrt(floor).mean(), min(_MOST_ADVISED, len(folded))
    enough_mm = np.clip(_SLACK * ideal_mm, _GOOD * floor_mm, _POOR * floor_mm)
    while error_mm > enough_mm and len(chosen) < most:
        error_mm = extend(chosen, "kept")
    if_aimed, tolerances = len(chosen), _tolerances(beliefs, chosen, error_mm, "kept")

    def extend_to(count: int) -> None:
        while len(chosen) < min(count, max(_POINTS, if_aimed) + 2, len(folded)):
            extend(chosen, "loose")

    extend_to(if_aimed + 2)
    if len(chosen) == if_aimed + 2:  # The first of these two was picked as if it stood alone.
        del chosen[if_aimed]
        extend(chosen, "loose")
        # Whoever observes only one of them most likely has an error of aim to find.
        chosen[if_aimed:] = sorted(chosen[if_aimed:], key=errors_mm(chosen[:if_aimed], "aim").item)
    extend_to(_POINTS)

    def checked(points: list[int]) -> bool:
        first, *others = beliefs.values()
        # A lone camera has no other to disagree with later, so these points are its only check.
        harmless = bool(others) or first.hides_no_slip(points, floor.mean())
        return harmless and all(belief.checks(points) for belief in beliefs.values())

    needed = if_aimed
    while needed < len(chosen) and not checked(chosen[:needed]):
        needed += 1
        extend_to(needed + 1)
    strict = _tolerances(beliefs, ideal, min(ideal_mm, _POOR * floor_mm), "rigid")
    points_mm = learner.workspace.candidates_mm[chosen[: max(_POINTS, needed + 1)]]
    return Advice(points_mm, needed, if_aimed, tolerances, strict)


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

    def __init__(self, linear: Sensitivities, gains: Floats, probes: int) -> None:
        self._place_ndim, self._seen = linear.place_ndim, linear.per_change[:, probes:]
        rigid = np.where(np.arange(len(linear.kept)) < PLACE.start, RIGID, linear.kept)
        self._priors = {"rigid": rigid, "kept": linear.kept, "loose": linear.loose}
        for name, part in (("aim", AIM), ("height", HEIGHT), ("twist", TWIST)):
            self._priors[name] = linear.kept.copy()
            self._priors[name][part] = linear.loose[part]
        moved_mm = gains @ linear.per_change[:, :probes]
        moved_mm = moved_mm.reshape(len(moved_mm), -1, moved_mm.shape[-1])
        self._metric = moved_mm.mT @ moved_mm / probes

    def folded(self) -> Floats:
        """Per candidate, whether two places share one pixel: the map turns over between them."""
        along = self._seen[..., PLACE][..., : self._place_ndim]
        if along.shape[-2:] != (2, 2):
            return np.zeros(along.shape[1])
        areas = np.linalg.det(along)
        return areas.min(axis=0) * areas.max(axis=0) <= 0

    def left(self, chosen: list[int], prior: str) -> Floats:
        """The squared error (places, candidates) in mm after one more observation."""
        factor = self._after(chosen, prior)
        metric = factor.mT @ self._metric @ factor
        seen = self._seen.reshape(len(factor), -1, factor.shape[-1]) @ factor
        gain = information_gain(metric[:, None], seen.reshape(self._seen.shape))
        return np.maximum(np.trace(metric, axis1=1, axis2=2)[:, None] - gain, 0)

    def harm(self, chosen: list[int], prior: str) -> Floats:
        """The error in mm per unit of each change that the observations fail to reveal."""
        factor = self._after(chosen, prior)
        missed = factor @ factor.mT / self._priors[prior] ** 2
        return np.sqrt(np.abs(np.sum(missed * (self._metric @ missed), axis=1))).mean(axis=0)

    def checks(self, chosen: list[int]) -> bool:
        """Whether these points give a checked estimate at every typical place."""
        remaining = self._after(chosen, "kept") / self._priors["kept"][:, None]
        leverages = 1 - np.linalg.svd(remaining, compute_uv=False) ** 2
        aim_sd = np.linalg.norm(self._after(chosen, "aim")[:, AIM], axis=2)
        verified = (aim_sd < VERIFIED * self._priors["aim"][AIM]).all()
        return bool(verified and has_checks(len(chosen) * self._seen.shape[2], leverages).all())

    def hides_no_slip(self, chosen: list[int], floor_mm2: float) -> bool:
        """Whether the error stays about as small if any one constraint is left free."""
        factors = [self._after(chosen, prior) for prior in ("kept", "aim", "height", "twist")]
        left = [np.sum(self._metric @ factor * factor, axis=(1, 2)) for factor in factors]
        squares = floor_mm2 + np.mean(left, axis=1)
        return bool(squares.max() < (1 + _UNNOTICED) * squares[0])

    def _after(self, chosen: list[int], prior: str) -> Floats:
        """The factor (places, changes, changes) of the covariance that these points leave."""
        rows, prior_sd = self._seen[:, chosen], self._priors[prior]
        rows = rows.reshape(len(rows), len(chosen) * rows.shape[2], len(prior_sd))
        return prior_sd[:, None] * posterior_factor(rows * prior_sd)
