"""The rows given to a learner's `adapt`: validating them, and finding those that still hold."""

from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.psom import PSOM
from psom.errors import InputError, unknown_name
from psom.rig.geometry.camera import Camera, Optics
from psom.rig.geometry.resection import is_seen, resect
from psom.rig.learner import Estimate, Learner
from psom.rig.model.changes import KNOCKED, Move, find_move, per_move
from psom.rig.model.frames import time_order
from psom.rig.recording import POSITION, Recording
from psom.rig.thresholds import MAX_OBSERVATIONS, MOST_STRAYS
from psom.rig.tripods import messages

_LARGEST_PX = 1e5
_FAR = 0.5  # of the workspace's size
_FEW = 10
_MOST_ROUNDS = 8
_GROSS = 0.7  # of the largest residual


class Seen(NamedTuple):
    """What one camera saw, in order of time. Only a depth may be NaN."""

    position_mm: Floats
    pixels: Floats
    lines: Integers

    def picked(self, rows: Integers | slice) -> "Seen":
        return Seen(self.position_mm[rows], self.pixels[rows], self.lines[rows])

    def without(self, rows: Integers) -> "Seen":
        return self.picked(np.setdiff1d(np.arange(len(self.lines)), rows))


def seen_by_camera(learner: Learner, observations: Recording) -> dict[str, Seen]:
    """The rows of each camera that saw anything."""
    source, workspace = observations.source, learner.workspace
    if len(observations) > MAX_OBSERVATIONS:
        raise InputError(f"{source} is past the limit of {MAX_OBSERVATIONS:,} observations.")
    result, used, order = {}, np.zeros(len(observations), dtype=bool), time_order(observations)
    for name, given in observations.pixels.items():
        if name not in learner.cameras:
            raise unknown_name("camera", name, learner.cameras)
        pixels = np.full((len(given), len(learner.cameras[name].noise)), np.nan)
        if given.shape[1] > pixels.shape[1]:
            raise InputError(f"{source}: camera {name!r} has a depth, but had none in training.")
        pixels[:, : given.shape[1]] = given
        for row in np.flatnonzero((np.abs(given) > _LARGEST_PX).any(axis=1)):
            raise InputError(
                f"{source}, line {observations.lines[row]}: camera {name!r} has the values "
                f"{given[row].tolist()}, which no image holds."
            )
        if (seen := is_seen(pixels)).any():
            rows = order[seen[order]]
            result[name] = Seen(observations.position_mm, pixels, observations.lines).picked(rows)
            used |= seen
    if len(labels := set(observations.setup[used].tolist())) > 1:
        raise InputError(
            f"{source} holds {len(labels)} set-ups. Give the observations of one set-up only."
        )
    position_mm = observations.position_mm
    nearest_mm = workspace.span.positions(workspace.nearest(position_mm))
    away_mm = np.linalg.norm(nearest_mm - position_mm, axis=1)
    for row in np.flatnonzero(used & ~(away_mm <= _FAR * workspace.size_mm)):
        raise InputError(messages.far_away(source, observations.lines[row], away_mm[row]))
    return result


def without_outliers(learner: Learner, name: str, seen: Seen) -> tuple[Estimate, Seen]:
    """The fit to all rows or, if dropping a few makes the others agree, to those others."""

    def fitted(rows: Seen) -> tuple[Estimate, Seen]:
        return learner.estimate(name, rows.position_mm, rows.pixels), rows

    whole = estimate, kept = fitted(seen)
    fewest = len(seen.lines) - int(MOST_STRAYS * len(seen.lines))
    for _ in range(_MOST_ROUNDS):
        lengths, spare = np.linalg.norm(estimate.residuals, axis=1), len(kept.lines) - fewest
        if not (spare and estimate.misfit):
            break
        if len(lengths) <= _FEW:  # An outlier drags such a fit along, and need not miss the most.
            tries = [fitted(kept.without(row)) for row in np.arange(len(lengths))[:, None]]
            estimate, kept = min(tries, key=lambda fit: np.sum(fit[0].residuals ** 2))
        else:
            gross = np.argsort(-lengths)[: min(spare, np.sum(lengths >= _GROSS * lengths.max()))]
            estimate, kept = fitted(kept.without(gross))
    return whole if estimate.misfit else (estimate, kept)


def nominal_camera(skill: PSOM, name: str) -> Camera:
    """A rough camera for a PSOM that has none, to tell how a move would show."""
    pixels = skill.weights[name][..., :2].reshape(-1, 2)
    return resect(skill.weights[POSITION].reshape(-1, 3), pixels)


def move_among(
    camera: Camera,
    position_mm: Floats,
    residuals: Floats,
    sd: Floats,
    pose_sd: float | None = None,
) -> Move:
    """The likeliest move among rows in order of time, from their residuals about one pose.

    With `pose_sd`, that pose is an earlier one whose pixels are known so well, and the move may
    have come before the first row. Without, it is known only from these rows.
    """
    optics = Optics(camera.lens, (1.0, 0.0) if len(sd) == 3 else ())
    jacobian = per_move(optics, camera.pose, position_mm) / sd[:, None]
    uncertain = jacobian * KNOCKED.sd
    if pose_sd is not None:
        uncertain *= pose_sd / sd[0] / np.sqrt(np.sum(uncertain[:, :2] ** 2, axis=-1).mean())
    return find_move(residuals / sd, jacobian, uncertain, earliest=int(pose_sd is None))
