"""The errors to expect of a T-PSOM whose cameras are known only so well."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.rig.calibration import Standing
from psom.rig.learners.accuracy import mean_length, mm_per_noise
from psom.rig.learners.estimate import Adapter

_VAGUE = 2.4  # times the error that the same cameras would have if their places were known
_LEAST_VAGUE = 2.0
_EVEN = 1.33  # Noises within this factor get no weights, so that `locate` and `complete` agree.


class Forecast(NamedTuple):
    """As in Calibration. `vague` names the cameras to blame for an error far above the floor."""

    expected_mm: float
    noise_px: float
    model_px: float
    sigma: dict[str, Floats]
    vague: list[str]


def forecast(
    adapter: Adapter, skill: PSOM, standings: Mapping[str, Standing], outvoting: bool = False
) -> Forecast:
    """Carry the noise and each camera's uncertainty through the T-PSOM's slopes.

    With `outvoting`, a camera counts for less the less well it is placed.
    """
    eyes = adapter.eyes
    slopes = skill.jacobian(adapter.sites.probes, eyes)
    noises = {name: np.hypot(eye.noise, eye.model_error) for name, eye in eyes.items()}
    jitter = {name: np.diag(noise**2) for name, noise in noises.items()}
    placing = {name: standings[name].covariance for name in eyes}
    spreads = {
        name: np.sqrt(noise**2 + outvoting * standings[name].variances)
        for name, noise in noises.items()
    }
    even, weighted = _mm_per_px(slopes, noises), _mm_per_px(slopes, spreads)
    floor = np.sum(_carried(even, jitter), axis=0)
    expected_mm = mean_length(np.sum(_carried(weighted, jitter) + _carried(weighted, placing), 0))

    detection = sum(eye.noise[0] ** 2 for eye in eyes.values()) / len(eyes)
    usual = sum(noise[0] ** 2 for noise in noises.values()) / len(eyes)
    total = usual + sum(each.variance_px2 for each in standings.values()) / len(eyes)
    # A learner with much model error has less room before its errors are simply large.
    limit = max(_VAGUE * (detection / usual) ** 0.25, _LEAST_VAGUE)
    vague = []
    if not expected_mm <= limit * mean_length(floor):
        parts = zip(eyes, _carried(even, placing), strict=True)
        blame = {name: np.trace(part.sum(axis=0)) for name, part in parts}
        vague = [name for name in blame if not blame[name] < max(blame.values()) / 2]
    scale = np.sqrt(total if outvoting else usual)
    sigma = {name: spread / scale for name, spread in spreads.items()}
    if all(1 / _EVEN < value < _EVEN for values in sigma.values() for value in values):
        sigma = {}
    return Forecast(expected_mm, np.sqrt(total), np.sqrt(total - detection), sigma, vague)


def _mm_per_px(slopes: Mapping[str, Floats], sd: Mapping[str, Floats]) -> dict[str, Floats]:
    """How each camera's pixels move the position, if they are weighted by `sd`."""
    inverses = mm_per_noise([slopes[name] / sd[name][:, None] for name in sd])
    return {name: inverse / sd[name] for name, inverse in zip(sd, inverses, strict=True)}


def _carried(mm_per_px: Mapping[str, Floats], covariances: Mapping[str, Floats]) -> list[Floats]:
    return [each @ covariances[name] @ each.mT for name, each in mm_per_px.items()]
