"""The room behind the arm, which shows the turn that one photograph of the arm leaves open.

An arm is small in its image, so a camera that circles it a little sees nearly the same. The room
then slides past it. The landmarks' distances are unknown, so each has an inverse depth to fit.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.arm.aligning import POSE, Near
from psom.rig.detection.features import Features, matched
from psom.rig.detection.photographs import Photographs
from psom.rig.geometry.camera import Optics, widest_radius
from psom.rig.geometry.poses import Pose, skew
from psom.rig.model.known_arm import Landmarks
from psom.rig.solver.blocks import Block, Linearisation, Noises, Rows, Values
from psom.rig.solver.least_squares import solve
from psom.rig.solver.robust import chance_limit, lengths_of, loss

_SAME_PX = 1.5  # between two sightings of a corner that stood still
_NEARNESS = 0.4, 0.25  # the arm's distance over a landmark's: the usual; the spread of each and all
_NOISE_PX = 1.5  # of a landmark; wider than its scatter, as the lens errs alike for its neighbours
_PULLED = 3  # of the pose's six directions are set by the room
_LEAST_BASELINE = 0.005  # of the camera's distance
_WIDENINGS = 8.0, 3.0, 1.0
_FEWEST, _RECOGNISED = 30, 0.4  # landmarks that are seen again, and their share
_FITTING = 1 / 3  # of those; a shelf or a pallet may have been moved


def landmarks_of(photographs: Photographs, base2cam: Pose) -> Landmarks:
    """The corners of the last photograph that are in the same place in the first."""
    images, scale, lens, turns = photographs
    first, last = Features.of(images[0]), Features.of(images[-1])
    earlier, later = matched(first.descriptors, last.descriptors)
    rays = lens.rays(scale * last.pixels[later])
    was = Optics(lens).readings(Pose(turns[:1], np.zeros((1, 3))), rays)[0] / scale
    is_still = lengths_of(was - first.pixels[earlier]) < _SAME_PX
    is_still &= lengths_of(rays[:, :2]) < widest_radius(lens) * rays[:, 2]
    directions = rays[is_still] @ base2cam.rotation
    return Landmarks(base2cam.origin_mm, directions, last.descriptors[later[is_still]])


class WithTheRoom(NamedTuple):
    """A camera's pose by the arm and the room together, and whether those two agree."""

    pivot2cam: Pose
    covariance: Floats
    agrees: bool


def with_the_room(
    landmarks: Landmarks, photographs: Photographs, pivot_mm: Floats, by_the_arm: Near
) -> WithTheRoom | None:
    """None if the room is not recognised."""
    features, scale = Features.of(photographs.images[-1]), photographs.scale
    known, seen = matched(landmarks.descriptors, features.descriptors)
    if len(seen) < max(_FEWEST, _RECOGNISED * len(landmarks.directions)):
        return None
    blocks = {
        POSE: Block(by_the_arm.pivot2cam),
        "nearness": Block(np.zeros((len(seen), 1)), np.array(_NEARNESS[1:]), local=True),
        "common": Block.zero(np.array(_NEARNESS[1:])),
    }
    pixels = scale * features.pixels[seen]
    sighted = landmarks.centre_mm - pivot_mm, landmarks.directions[known], pixels
    apart = lengths_of(by_the_arm.pivot2cam.apply(sighted[0])) / lengths_of(sighted[0])
    baseline = float(np.hypot(apart, _LEAST_BASELINE))
    for widening in _WIDENINGS:
        term = _Sighted(Optics(photographs.lens), *sighted, baseline, widening * scale * _NOISE_PX)
        posterior = solve(blocks, [term, by_the_arm], most_steps=3)
        blocks = dict(posterior.blocks)
    of_the_room, of_the_arm = (each.costs for each in posterior.linearisations)
    agrees = np.mean(of_the_room < 1) > _FITTING and of_the_arm.sum() < chance_limit(6)
    # Where the two pull apart, one of them is less sure than it seems (Birge, 1932).
    factor = posterior.factor[posterior.columns[POSE]]
    covariance = factor @ factor.T * max(of_the_arm.sum() / _PULLED, 1.0)
    return WithTheRoom(posterior.values[POSE], covariance, bool(agrees))


@dataclass(frozen=True, eq=False)
class _Sighted:
    """Landmarks that lay in these `directions` from `centre_mm`, which counts from the pivot.

    `baseline` is about how far the camera is from there, over its distance from the pivot.
    """

    optics: Optics
    centre_mm: Floats
    directions: Floats
    pixels: Floats
    baseline: float
    noise_px: float

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        pose, distance_mm = values[POSE], np.linalg.norm(self.centre_mm)
        baseline = pose.apply(self.centre_mm) / distance_mm
        length = np.hypot(lengths_of(baseline), _LEAST_BASELINE)
        # Each one's own parallax does not grow with the baseline, or the fit would lengthen that.
        common, own = _NEARNESS[0] + values["common"], values["nearness"] * self.baseline / length
        rays = self.directions @ pose.rotation.T + (common + own) * baseline
        image = self.optics.image(Pose.shift(np.zeros((1, 3))), rays)
        residuals = (self.pixels - image.readings[0]) / self.noise_px
        costs, weights = loss(np.vecdot(residuals, residuals), sigmas=1.5)
        roots = np.sqrt(weights)[:, None]
        per_ray = image.per_local[0] * roots[..., None] / self.noise_px
        along = per_ray @ baseline[:, None]
        per_shift = (common + own[..., None]) * per_ray - own[
            ..., None
        ] * along * baseline / length**2
        per_shift /= distance_mm
        per_turn = -per_ray @ skew(self.directions @ pose.rotation.T)
        per_turn -= per_shift @ skew(pose.rotation @ self.centre_mm)
        jacobians = {
            POSE: np.concatenate([per_turn, per_shift], axis=2),
            "nearness": along * self.baseline / length,
            "common": along,
        }
        return Linearisation(costs, [Rows(residuals * roots, jacobians)])
