"""The bundle adjustment of cameras and an arm to the edges of photographs.

Errors along a contour are far from independent, and a fit that took them to be would be far too
sure of itself. So it also fits the joints' zeros, errors of the links' surfaces, a shift of each
photograph, and a shift of each short run of the contour. The data set the size of each kind.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.arm.kinematics import per_link_twist, with_joint_zeros
from psom.rig.arm.matching import Matches, contours_of, matches_of, outline_of
from psom.rig.arm.views import ArmViews
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose, exp
from psom.rig.model import priors
from psom.rig.model.sensors import OPTICS, VIEW, CameraSensor
from psom.rig.solver.blocks import (
    NONE,
    Block,
    Linearisation,
    Noises,
    Rows,
    Scale,
    Unknowns,
    Values,
)
from psom.rig.solver.least_squares import Posterior, solve

JOINT_ZEROS, SURFACE_ERROR = "joint zeros", "surface error"

_POINTS, _MOST_IN_A_VIEW, _RUN = 3000, 600, 12
# Each round's reach and width, in the pixels of the reduced images. Wide ones let the joints in.
_ROUNDS = (8, 2.5), (5, 1.2), (4, 0.8)
_STEPS = 4
_SLIDE_MM_PER_DEG = 5.0  # for the zero of a joint that slides


class Observer(NamedTuple):
    """A camera, its photographs, and the links that they do not show, as behind a tool."""

    sensor: CameraSensor
    views: ArmViews
    hidden_links: Flags

    def base2cam(self, values: Values) -> Pose:
        return self.sensor.mount2cam(values)

    def as_fitted(self, values: Values) -> ArmViews:
        """With the fitted lens, and the joints at the moments that the photographs show."""
        lag = values.get(self.sensor.names.lag)
        views = self.views if lag is None else self.views.lagged(float(lag[0]))
        lens = self.sensor.optics(values).lens
        return views._replace(photographs=views.photographs._replace(lens=lens))


class Adjusted(NamedTuple):
    arm: Arm
    posterior: Posterior


def adjusted(
    arm: Arm, observers: Mapping[str, Observer], unknowns: Unknowns, held: Values = NONE
) -> Adjusted:
    """`unknowns` are the cameras' poses and those of `arm_prior`. The rest is `held`."""
    held = {JOINT_ZEROS: np.zeros(arm.joint_count), **held}
    for name, (sensor, views, _) in observers.items():
        unknowns |= _own_errors(name, views)
        if views.rates_deg_s is not None:
            lag = Block(held.get(sensor.names.lag, np.zeros(1)), np.array([priors.ARM_LAG_SD_S]))
            unknowns = Unknowns({sensor.names.lag: lag}) | unknowns
    for reach_px, width_px in _ROUNDS:
        values = {**held, **unknowns.values}
        terms = [
            _Contour.of(corrected(arm, values), each, values, reach_px, width_px)
            for each in observers.values()
        ]
        for term in terms:
            runs = unknowns.blocks[term.runs]._replace(
                value=np.zeros((len(term.matches.along_px), 1))
            )
            unknowns |= Unknowns({term.runs: runs})
        posterior = solve(unknowns.blocks, terms, unknowns.scales, held, _STEPS, settled=1.0)
        unknowns = Unknowns(posterior.blocks, posterior.scales)
    return Adjusted(corrected(arm, posterior.values), posterior)


def arm_prior(arm: Arm, joints: bool) -> Unknowns:
    """For the surfaces: each link's twist and thickness. For the `joints` too, if asked for."""
    kinds = (["surface turn"] * 3 + ["surface shift"] * 3 + ["thickness"]) * (arm.joint_count + 1)
    powers, scales = priors.sized_by_kind(kinds)
    unknowns = Unknowns({SURFACE_ERROR: Block.zero(np.ones(len(kinds)), powers)}, scales)
    if not joints:
        return unknowns
    sd = np.where(arm.slides, _SLIDE_MM_PER_DEG, 1.0)
    sd[0] = 0  # The first joint's zero only turns the cameras about the base.
    powers, scales = priors.sized_by_kind(["joint zero"])
    return unknowns | Unknowns({JOINT_ZEROS: Block.zero(sd, powers)}, scales)


def corrected(arm: Arm, values: Values) -> Arm:
    errors = values[SURFACE_ERROR].reshape(-1, 7)
    turns = exp(errors[:, :3])
    shifts_mm = errors[:, 3:6] + arm.centres_mm - (turns @ arm.centres_mm[..., None])[..., 0]
    moved = arm.with_vertices(arm.posed_vertices_mm(Pose(turns, shifts_mm)), errors[:, 6])
    return with_joint_zeros(moved, values[JOINT_ZEROS])


def _own_errors(name: str, views: ArmViews) -> Unknowns:
    """In the pixels of the reduced images."""
    blocks, scales = {}, dict[str, Scale]()
    for kind, shape, local in (
        ("view shift", (2 * views.size,), False),
        ("run shift", (0, 1), True),
    ):
        powers, own = priors.sized_by_kind([kind], f"{name}.")
        blocks[f"{name}.{kind}"] = Block(np.zeros(shape), np.ones(shape[-1]), powers, local)
        scales |= own
    return Unknowns(blocks, scales)


@dataclass(frozen=True, eq=False)
class _Contour:
    """One camera's matches (runs, _RUN). A run lies on one side of a link, in one view.

    Attributes:
        linear: for each block that moves the contour linearly from `at`, its Jacobian in px.
    """

    sensor: CameraSensor
    matches: Matches
    linear: Mapping[str, Floats]
    at: Values
    scale: int
    width_px: float

    @classmethod
    def of(
        cls, arm: Arm, observer: Observer, values: Values, reach_px: int, width_px: float
    ) -> "_Contour":
        sensor, views, base2cam = (
            observer.sensor,
            observer.as_fitted(values),
            observer.base2cam(values),
        )
        count = min(_POINTS // views.size, _MOST_IN_A_VIEW)
        outline = outline_of(arm, views, contours_of(arm, views, base2cam, count, 1.0), base2cam)
        order = np.lexsort([np.arctan2(*outline.normals.T), outline.links, outline.views])
        order = order[~observer.hidden_links[outline.links[order]]]
        order = order[: len(order) - len(order) % _RUN].reshape(-1, _RUN)
        order = order[outline.views[order[:, 0]] == outline.views[order[:, -1]]]
        matches = matches_of(views, outline, base2cam, reach_px).picked(order)
        of_view, links = outline.views[order[:, 0]], outline.links[order]

        per_mm = sensor.of_points(values, matches.points_mm.reshape(-1, 3)).per_mm[:, :2]
        gradients = (matches.normals.reshape(-1, 1, 2) @ per_mm).reshape(*order.shape, 3)
        link2base = views.link2base(arm)[of_view]
        per_twist = per_link_twist(link2base, matches.points_mm, gradients)
        is_own = links[..., None] == np.arange(arm.joint_count + 1)
        per_surface = np.concatenate(
            [per_twist, outline.px_per_mm[order, None, None] * is_own[..., None]], -1
        )
        per_surface[..., :3] -= np.cross(arm.centres_mm, per_twist[..., 3:])
        per_surface *= is_own[..., None]
        is_carried = links[..., None] > np.arange(arm.joint_count)
        axes = arm.joint_twists(np.ones((1, arm.joint_count)))[0]
        per_deg = np.vecdot(per_twist[:, :, 1:], axes) * is_carried
        scale, shifts = views.photographs.scale, f"{sensor.name}.view shift"
        per_shift = np.eye(views.size)[of_view, None, :, None] * matches.normals[:, :, None]
        linear = {
            shifts: scale * per_shift.reshape(*order.shape, -1),
            SURFACE_ERROR: per_surface.reshape(*order.shape, -1),
            JOINT_ZEROS: per_deg,
        }
        if views.rates_deg_s is not None:
            linear[sensor.names.lag] = -per_deg @ views.rates_deg_s[of_view, :, None]
        matches = matches._replace(points_mm=matches.points_mm - sensor.pivot_mm)
        return cls(sensor, matches, linear, {**values, shifts: 0.0}, scale, scale * width_px)

    @property
    def runs(self) -> str:
        return f"{self.sensor.name}.run shift"

    def linearise(self, values: Values, noises: Noises, free: Collection[str]) -> Linearisation:
        names, matches = self.sensor.names, self.matches
        points_mm, shape = matches.points_mm.reshape(1, -1, 3), matches.along_px.shape
        width = OPTICS.stop if names.optics in free else VIEW.stop * (names.pose in free)
        nothing = np.zeros((*points_mm.shape[:2], self.sensor.size))
        negated, jacobian = self.sensor.linearised(
            values, values[names.pose][None], points_mm, nothing, width
        )
        pixels = -negated[..., :2].reshape(*shape, 2)
        along_px = np.vecdot(pixels, matches.normals) + self.scale * values[self.runs]
        for name, per_value in self.linear.items():
            along_px += per_value @ (values[name] - self.at[name])
        residuals, weights, costs = matches.soft(along_px, self.width_px)
        if not free:
            return Linearisation(costs.sum(axis=1))
        jacobian = np.einsum(
            "rpa,rpak->rpk", matches.normals, jacobian[..., :2, :].reshape(*shape, 2, width)
        )
        jacobians = {
            names.pose: jacobian[..., VIEW],
            self.runs: np.full((*shape, 1), float(self.scale)),
            **self.linear,
        }
        if names.optics in free:
            jacobians[names.optics] = self.sensor.per_optics(jacobian)
        roots = np.sqrt(weights) / self.width_px
        jacobians = {
            name: each * roots[..., None] for name, each in jacobians.items() if name in free
        }
        rows = Rows(residuals * roots, jacobians)
        return Linearisation(costs.sum(axis=1), [rows])
