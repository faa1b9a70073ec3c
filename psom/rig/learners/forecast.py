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


def forecast(adapter: Adapter, skill: PSOM, standings: Mapping[str, Standing]) -> Forecast:
    """Carry the noise and each camera's uncertainty through the T-PSOM's slopes."""
    eyes = adapter.eyes
    slopes = skill.jacobian(adapter.sites.probes, eyes)
    noises = {name: np.hypot(eye.noise, eye.model_error) for name, eye in eyes.items()}
    inverses = mm_per_noise([slopes[name] / noise[:, None] for name, noise in noises.items()])
    floor = np.sum([inverse @ inverse.mT for inverse in inverses], axis=0)
    parts = {
        name: inverse @ (standings[name].covariance / np.outer(noise, noise)) @ inverse.mT
        for (name, noise), inverse in zip(noises.items(), inverses, strict=True)
    }
    expected_mm = mean_length(floor + sum(parts.values()))

    detection = sum(eye.noise[0] ** 2 for eye in eyes.values()) / len(eyes)
    usual = sum(noise[0] ** 2 for noise in noises.values()) / len(eyes)
    total = usual + sum(each.variance_px2 for each in standings.values()) / len(eyes)
    # A learner with much model error has less room before its errors are simply large.
    limit = max(_VAGUE * (detection / usual) ** 0.25, _LEAST_VAGUE)
    vague = []
    if not expected_mm <= limit * mean_length(floor):
        blame = {name: np.trace(part.sum(axis=0)) for name, part in parts.items()}
        vague = [name for name in blame if not blame[name] < max(blame.values()) / 2]
    sigma = {name: noise / np.sqrt(usual) for name, noise in noises.items()}
    if all(1 / _EVEN < value < _EVEN for values in sigma.values() for value in values):
        sigma = {}
    return Forecast(expected_mm, np.sqrt(total), np.sqrt(total - detection), sigma, vague)
