"""Cameras placed by an arm, with their covariance, and their misses in held-out views."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.arm.adjustment import Observer, adjusted
from psom.rig.arm.aligning import Stage, aligned
from psom.rig.arm.matching import contours_of, matches_of, outline_of
from psom.rig.arm.search import Found
from psom.rig.arm.support import Support
from psom.rig.arm.views import ArmViews
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose
from psom.rig.model.priors import given_optics_sd
from psom.rig.model.sensors import CameraSensor
from psom.rig.solver.blocks import Block, Gaussian, Scale, Unknowns, Values
from psom.rig.solver.least_squares import Posterior, solve
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import EDGE_REACH_PX

# Edges are matched by their nearness to the fit, which hides about half of its real error.
TOO_SURE = 2.0
_ANY_LENS_SD, _LENS_STEPS = np.array([0.1, 0, 0, 0, 0.3, 0, 0, 0, 0, 0, 0]), 4
_HALF = Stage(6, (2.0, 1.0), 1000)
_WIDTHS_PX, _POINTS = (2.0, 1.5, 1.0, 1.0), 300


class Sighted(NamedTuple):
    """An arm in one camera's photographs, as it was fitted.

    Attributes:
        views: with the joints at the moments that they show.
        support: in all of them, also in any that were not used.
    """

    arm: Arm
    views: ArmViews
    base2cam: Pose
    support: Support

    def outline_px(self, view: int, count: int = 1500) -> Floats:
        """(n, 2), in the pixels of the reduced image."""
        one = self.views.picked([view])
        contours = contours_of(self.arm, one, self.base2cam, count, 1.0)
        return outline_of(self.arm, one, contours, self.base2cam).pixels / one.photographs.scale


class Placed(NamedTuple):
    """`belief` is about each camera's pose and any lag, and about any lens that was not `held`.

    `lens_errors` are what the images would change its focal length and k1 by, with their sd.
    """

    arm: Arm
    belief: Gaussian
    sighted: dict[str, Sighted]
    lens_errors: dict[str, tuple[Floats, Floats]]


def placed(
    arm: Arm,
    cameras: Mapping[str, tuple[CameraSensor, ArmViews, Found]],
    of_the_arm: Unknowns,
    held: Values,
) -> Placed:
    """Lenses stay as they are. One that is not `held` is a given one, whose errors count."""
    observers, unknowns = {}, of_the_arm
    for name, (sensor, views, found) in cameras.items():
        used = views.picked(found.support.fitting_views)
        observers[name] = Observer(sensor, used, found.support.hidden_links)
        pose = Block(found.base2cam @ Pose.shift(sensor.pivot_mm))
        unknowns |= Unknowns({sensor.names.pose: pose})
    arm, posterior = adjusted(arm, observers, unknowns, held)
    sensors, sighted = [each.sensor for each in observers.values()], {}
    for name, (sensor, views, _) in cameras.items():
        views = observers[name]._replace(views=views).as_fitted(posterior.values)
        base2cam = sensor.mount2cam(posterior.values)
        sighted[name] = Sighted(arm, views, base2cam, Support.of(arm, views, base2cam))
    lenses = {s.names.optics: given_optics_sd(s) for s in sensors if s.names.optics not in held}
    kept = [key for s in sensors for key in (s.names.pose, s.names.lag)]
    belief = _considering(posterior, lenses).marginal([*kept, *lenses])
    given = [each for each in sensors if each.names.optics in lenses]
    return Placed(arm, belief, sighted, _lens_errors(posterior, given))


def _considering(posterior: Posterior, lenses: Mapping[str, Floats]) -> Gaussian:
    """With the errors of lenses that were held, as the fitted poses make up for them."""
    blocks = {**posterior.blocks, **{name: Block.zero(sd + 1e-9) for name, sd in lenses.items()}}
    free = Posterior(blocks, posterior.terms, posterior.scales, posterior.held)
    means, covariance = {n: free.values[n] for n in free.columns}, free.factor @ free.factor.T
    if not lenses:
        covariance *= TOO_SURE**2
    else:
        sd = np.hstack([*lenses.values()]) + 1e-9
        own = slice(-len(sd), None)
        fitted = covariance[own, own] / sd / sd[:, None]
        following = np.linalg.solve(fitted, covariance[own] / sd[:, None]).T
        covariance -= following @ fitted @ following.T
        covariance = TOO_SURE**2 * covariance + following @ following.T
    return Gaussian(means, covariance)


def _lens_errors(
    posterior: Posterior, sensors: Sequence[CameraSensor]
) -> dict[str, tuple[Floats, Floats]]:
    """Perspective shows a focal length only to a percent or two, but that reveals another lens."""
    if not sensors:
        return {}
    wide = {each.names.optics: Block.zero(_ANY_LENS_SD) for each in sensors}
    scales = {name: Scale.fixed(each.value) for name, each in posterior.scales.items()}
    free = solve({**posterior.blocks, **wide}, posterior.terms, scales, posterior.held, _LENS_STEPS)
    shown, errors = np.flatnonzero(_ANY_LENS_SD), {}
    for name, optics in ((each.name, each.names.optics) for each in sensors):
        sd = TOO_SURE * lengths_of(free.factor[free.columns[optics]])
        errors[name] = free.values[optics][shown], sd[shown]
    return errors


def held_out_px(sighted: Sighted, pivot_mm: Floats) -> Floats:
    """(views, 2): how far the arm lies from where the other half of the views puts it.

    NaN for a view that does not show it.
    """
    arm, views, base2cam, support = sighted
    misses_px, used = np.full((views.size, 2), np.nan), support.fitting_views
    start = (base2cam @ Pose.shift(pivot_mm))[None]
    for taught, judged in ((used[::2], used[1::2]), (used[1::2], used[::2])) * (len(used) > 1):
        pose = aligned(arm, views.picked(taught), start, pivot_mm, _HALF)[0][0]
        pose, others = pose @ Pose.shift(-pivot_mm), views.picked(judged)
        outline = outline_of(arm, others, contours_of(arm, others, pose, _POINTS, 1.0), pose)
        matches = matches_of(others, outline, pose, EDGE_REACH_PX)
        for number, view in enumerate(judged):
            own, shift_px = matches.picked(outline.views == number), np.zeros(2)
            for width_px in _WIDTHS_PX:
                along_px = own.along_px + own.normals @ shift_px
                residuals, weights, _ = own.soft(along_px, width_px * views.photographs.scale)
                shift_px += np.linalg.lstsq(own.normals * weights[:, None], residuals * weights)[0]
            misses_px[view] = shift_px
    return misses_px
