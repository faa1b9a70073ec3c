"""Bundle adjustment of all cameras and the robot's miss, which also learns its own variances.

Gauss-Newton steps on the shared values follow from eliminating each pose (the Schur complement).
Between steps, each group of rows gets the variance that its misses support:

    variance = sum of squared misses / sum of (1 - leverage)

That covers the detection noise, how well each constraint was kept, and how much distortion and
robot error there is. A group that the data do not need shrinks to nothing, and costs no accuracy.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.rig.learners.constraints import COUNT
from psom.rig.learners.robot_miss import RobotMiss
from psom.rig.learners.tripod_fit import LENS, LENS_GROUPS, LENS_SD, OWN, WIDE, Rows, TripodFit
from psom.rig.learners.views import LEAST_NOISE

_OUTLIER_SIGMAS = 4.5
_MEDIAN_LENGTH = 1.18  # of a 2-D Gaussian with unit variance
_ROUGH_STEPS = 4
_HALVINGS = 8
_SETTLED = 0.3  # of the cost, which counts in units of the noise
_FASTEST_SHRINK = 0.3
FEWEST_VIEWS = 4  # fewer fit any constraint by chance
_LEAST_SCATTER = np.array([0.05, 0.05, 0.2, 0.2])  # in units of the angle that the noise spans
_LEAST_LENS = 1e-3  # of the first spread


class Reduced(NamedTuple):
    """A camera's rows after its poses have followed each change of the shared values."""

    rows: Rows
    follows: Floats  # (views, 6, shared): the step of a pose is pose_steps - follows @ shared step
    pose_steps: Floats
    pose_leverage: Floats
    slopes: Floats  # (views * rows, shared)
    columns: Integers  # of its shared values among those of the bundle


@dataclass(frozen=True, eq=False)
class Bundle:
    tripods: dict[str, TripodFit]
    robot: RobotMiss

    def fitted(self, most_steps: int) -> "Bundle":
        """From first guesses."""
        bundle = self
        for _ in range(_ROUGH_STEPS):
            bundle = bundle._with_rough_noise()._stepped()[0]
        return bundle._with_rough_noise().refined(most_steps)

    def refined(self, most_steps: int) -> "Bundle":
        bundle = self
        for _ in range(most_steps):
            moved, gain = bundle._stepped()
            bundle = moved._with_variances(bundle)
            if gain < _SETTLED and bundle._agrees_with(moved):
                break
        return bundle

    def without(self, label: str) -> "Bundle":
        return Bundle({name: fit.without(label) for name, fit in self.tripods.items()}, self.robot)

    @cached_property
    def reduced(self) -> dict[str, Reduced]:
        result, robot_columns = {}, OWN * len(self.tripods) + np.arange(self.robot.values.size)
        for index, (name, fit) in enumerate(self.tripods.items()):
            terms = self.robot.terms(fit.points_mm)
            rows = fit.rows(terms, terms @ self.robot.values)
            solve = np.linalg.solve(rows.per_step.mT @ rows.per_step, rows.per_step.mT)
            follows = solve @ rows.per_shared
            result[name] = Reduced(
                rows,
                follows,
                (solve @ rows.misses[..., None])[..., 0],
                np.sum(rows.per_step * solve.mT, axis=-1),
                (rows.per_shared - rows.per_step @ follows).reshape(rows.misses.size, -1),
                np.append(OWN * index + np.arange(OWN), robot_columns),
            )
        return result

    @cached_property
    def precision(self) -> Floats:
        """Of the shared values: each camera's OWN in turn, and then the robot's."""
        precision = np.diag(self._prior_sd**-2)
        for part in self.reduced.values():
            precision[np.ix_(part.columns, part.columns)] += part.slopes.T @ part.slopes
        return precision

    @cached_property
    def covariance(self) -> Floats:
        scale = np.outer(*[np.diag(self.precision) ** -0.5] * 2)
        return np.linalg.inv(self.precision * scale) * scale

    @cached_property
    def _values(self) -> Floats:
        own = [fit.values for fit in self.tripods.values()]
        return np.concatenate([*own, self.robot.values.ravel()])

    @cached_property
    def _prior_sd(self) -> Floats:
        own = [fit.prior_sd for fit in self.tripods.values()]
        return np.concatenate([*own, self.robot.prior_sd.repeat(3)])

    @cached_property
    def _cost(self) -> float:
        misses = [fit.misses(self.robot.at(fit.points_mm)) for fit in self.tripods.values()]
        return float(sum(np.sum(each**2) for each in [*misses, self._values / self._prior_sd]))

    def _stepped(self) -> tuple["Bundle", float]:
        """After one step, shortened until it helps; and by how much the cost fell."""
        pull = -self._values / self._prior_sd**2
        for part in self.reduced.values():
            pull[part.columns] += part.rows.misses.ravel() @ part.slopes
        step = self.covariance @ pull
        for share in 0.5 ** np.arange(_HALVINGS):
            tripods = {
                name: self.tripods[name].stepped(
                    share * (part.pose_steps - part.follows @ step[part.columns]),
                    share * step[part.columns[:OWN]],
                )
                for name, part in self.reduced.items()
            }
            moved = Bundle(tripods, self.robot.stepped(share * step[OWN * len(tripods) :]))
            if moved._cost < self._cost:
                return moved, self._cost - moved._cost
        return self, 0.0

    def _with_rough_noise(self) -> "Bundle":
        """By medians, and with gentle weights: the model is still far from the pixels."""
        tripods = {}
        for name, fit in self.tripods.items():
            misses = fit.pixel_misses(self.robot.at(fit.points_mm))
            lengths = np.linalg.norm(misses[..., :2], axis=-1)
            typical = np.full(len(fit.noise), np.median(lengths[np.isfinite(fit.pixels[..., 0])]))
            if len(typical) == 3 and (known := np.isfinite(fit.pixels[..., 2])).any():
                typical[2] = 2 * np.median(np.abs(misses[known, 2]))
            noise = np.maximum(typical / _MEDIAN_LENGTH, LEAST_NOISE)
            strain = np.sum((misses / noise) ** 2, axis=-1) / _OUTLIER_SIGMAS**2
            tripods[name] = replace(fit, noise=noise, trust=1 / (1 + strain))
        return Bundle(tripods, self.robot)

    def _with_variances(self, before: "Bundle") -> "Bundle":
        """The leverages are those of `before`, one step ago, which has them worked out."""
        determined = 1 - np.diag(before.covariance) / before._prior_sd**2
        tripods = {}
        for name, fit in self.tripods.items():
            part = before.reduced[name]
            covariance = before.covariance[np.ix_(part.columns, part.columns)]
            shared = np.sum(part.slopes @ covariance * part.slopes, axis=1)
            free = 1 - part.pose_leverage - shared.reshape(part.pose_leverage.shape)
            misses = fit.pixel_misses(self.robot.at(fit.points_mm))
            noise = _noise(fit, misses, free[:, :-COUNT].reshape(misses.shape))
            strain = np.sum((misses / noise) ** 2, axis=-1) / _OUTLIER_SIGMAS**2
            lens_sd = _spreads(fit.lens_values, determined[part.columns[LENS]], LENS_GROUPS)
            lens_sd = np.clip(lens_sd, _FASTEST_SHRINK * fit.lens_sd, 3 * LENS_SD)
            tripods[name] = replace(
                fit,
                noise=noise,
                trust=1 / (1 + strain**4),
                scatter=_scatter(fit, free[:, -COUNT:]),
                lens_sd=np.where(LENS_GROUPS < 0, LENS_SD, lens_sd.clip(_LEAST_LENS * LENS_SD)),
            )
        return Bundle(tripods, self.robot.with_spread(determined[OWN * len(tripods) :]))

    def _agrees_with(self, other: "Bundle") -> bool:
        return all(
            np.allclose(fit.noise, old.noise, rtol=0.01)
            and np.allclose(fit.scatter, old.scatter, rtol=0.2)
            for fit, old in zip(self.tripods.values(), other.tripods.values(), strict=True)
        )


def _noise(fit: TripodFit, misses: Floats, free: Floats) -> Floats:
    trust = fit.trust[..., None] * np.isfinite(fit.pixels)
    squares, freedom = np.sum(trust * misses**2, axis=(0, 1)), np.sum(trust * free, axis=(0, 1))
    squares[:2], freedom[:2] = squares[:2].sum(), freedom[:2].sum()
    return np.maximum(np.sqrt(squares / np.maximum(freedom, 1)), LEAST_NOISE)


def _scatter(fit: TripodFit, free: Floats) -> Floats:
    if len(fit.labels) < FEWEST_VIEWS:
        return fit.scatter  # WIDE, unless there were enough before one was held out
    misses = fit.constraints.at(fit.poses)[0][:, :COUNT]
    scatter = _spreads(misses, free, np.broadcast_to([0, 0, 1, 2], free.shape))[0]
    least = _LEAST_SCATTER * fit.noise[0] / fit.optics.lens.fx_px
    return np.clip(scatter, np.maximum(least, _FASTEST_SHRINK * fit.scatter), 5 * WIDE)


def _spreads(misses: Floats, free: Floats, groups: Integers) -> Floats:
    """For each row, the standard deviation of its group."""
    groups = groups - groups.min()
    squares, freedom = (np.bincount(groups.ravel(), each.ravel()) for each in (misses**2, free))
    return np.sqrt(squares / np.maximum(freedom, 1e-9))[groups]
