"""The rows given to `adapt`: checking them, and fitting a camera to those that agree."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.errors import InputError, unknown_name
from psom.rig.learners import messages
from psom.rig.learners.estimate import Adapter, Estimate
from psom.rig.recording import Recording
from psom.rig.resection import is_seen

MAX_OBSERVATIONS = 10_000

_LARGEST_PX = 1e5
_FAR = 0.5  # of the workspace's size
_OUTLIER_SHARE = 0.2
_FEW = 10
_MOST_ROUNDS = 8
_GROSS = 0.7  # of the largest miss


class Seen(NamedTuple):
    """What one camera saw. Only a depth may be NaN."""

    position_mm: Floats
    pixels: Floats
    lines: Integers

    def without(self, rows: Integers) -> "Seen":
        kept = np.setdiff1d(np.arange(len(self.lines)), rows)
        return Seen(self.position_mm[kept], self.pixels[kept], self.lines[kept])


def seen_by_camera(adapter: Adapter, observations: Recording) -> dict[str, Seen]:
    """The rows of each camera that saw anything."""
    source, sites = observations.source, adapter.sites
    if len(observations) > MAX_OBSERVATIONS:
        raise InputError(f"{source} is past the limit of {MAX_OBSERVATIONS:,} observations.")
    result, used = {}, np.zeros(len(observations), dtype=bool)
    for name, given in observations.pixels.items():
        if name not in adapter.eyes:
            raise unknown_name("camera", name, adapter.eyes)
        pixels = np.full((len(given), len(adapter.eyes[name].noise)), np.nan)
        if given.shape[1] > pixels.shape[1]:
            raise InputError(f"{source}: camera {name!r} has a depth, but had none in training.")
        pixels[:, : given.shape[1]] = given
        for row in np.flatnonzero((np.abs(given) > _LARGEST_PX).any(axis=1)):
            raise InputError(
                f"{source}, row {observations.lines[row]}: camera {name!r} has the values "
                f"{given[row].tolist()}, which no image holds."
            )
        if (rows := is_seen(pixels)).any():
            result[name] = Seen(
                observations.position_mm[rows], pixels[rows], observations.lines[rows]
            )
            used |= rows
    if not result:
        raise InputError(f"{source} holds no pixel of any camera, so there is nothing to adapt to.")
    if len(labels := set(observations.setup[used].tolist())) > 1:
        raise InputError(
            f"{source} holds {len(labels)} set-ups. Give the observations of one set-up only."
        )
    position_mm = observations.position_mm
    away_mm = np.linalg.norm(sites.span.positions(sites.nearest(position_mm)) - position_mm, axis=1)
    for row in np.flatnonzero(used & ~(away_mm <= _FAR * sites.size_mm)):
        raise InputError(messages.far_away(source, observations.lines[row], away_mm[row]))
    return result


def without_outliers(adapter: Adapter, name: str, seen: Seen) -> tuple[Estimate, Seen]:
    """The fit to all rows or, if dropping a few makes the others agree, to those others."""

    def fitted(rows: Seen) -> tuple[Estimate, Seen]:
        return adapter.estimate(name, rows.position_mm, rows.pixels), rows

    whole = estimate, kept = fitted(seen)
    fewest = len(seen.lines) - int(_OUTLIER_SHARE * len(seen.lines))
    for _ in range(_MOST_ROUNDS):
        misses, spare = np.linalg.norm(estimate.misses, axis=1), len(kept.lines) - fewest
        if not (spare and estimate.misfit):
            break
        if len(misses) <= _FEW:  # An outlier drags such a fit along, and need not miss the most.
            tries = [fitted(kept.without(row)) for row in np.arange(len(misses))[:, None]]
            estimate, kept = min(tries, key=lambda fit: np.sum(fit[0].misses ** 2))
        else:
            gross = np.argsort(-misses)[: min(spare, np.sum(misses >= _GROSS * misses.max()))]
            estimate, kept = fitted(kept.without(gross))
    return whole if estimate.misfit else (estimate, kept)
