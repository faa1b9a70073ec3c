"""How a robot misses its recorded pose, as terms whose coefficients a fit learns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.chain import Chain
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.poses import Pose, transport
from psom.rig.geometry.workspace import RobotGrid
from psom.rig.model.correction import Box, CorrectionTerms

SHIFT_DEGREE, TURN_DEGREE = 3, 2
_LINK_RIDGE = 0.1


class Placed(NamedTuple):
    """Flange poses (n,) as the terms see them; see `CorrectionTerms.faded`.

    `sines` (n, 3) are of the turn from the usual rotation, as the angle jumps at half a turn.
    """

    at_mm: Floats
    sines: Floats
    terms: Floats
    share: Floats
    beyond_mm2: Floats


@dataclass(frozen=True, eq=False)
class RobotErrors:
    """The ways in which the flange may miss its recorded pose, as twists about a point on it.

    The twists' coefficients are, in order: a shift and a turn that are polynomials of that point's
    position; both again, linear in the flange's orientation; and a pose error for each link. All
    but the links' fade away from the recorded box.

    Attributes:
        anchor_mm: the point, in the flange's frame.
        grid: the box that it moved in.
        usual: the flange's mean rotation. A light at known positions has None, and only the shift.
        links_without_joints: (smooth terms, link terms); how the smooth terms best stand in for the
            links where a row has no joints.
        room_target_mm: where the target of any wrist cameras is.
        degrees: the lowest and the highest of the shift's terms.
    """

    anchor_mm: Floats
    grid: RobotGrid
    usual: Floats | None
    chain: Chain | None = None
    links_without_joints: Floats | None = None
    room_target_mm: Floats | None = None
    degrees: tuple[int, int] = (1, SHIFT_DEGREE)

    @classmethod
    def of_a_light(cls, terms: Monomials) -> "RobotErrors":
        return cls(np.zeros(3), terms.grid, None, degrees=(terms.lowest, terms.highest))

    @cached_property
    def terms(self) -> CorrectionTerms:
        monomials = Monomials(self.grid, *self.degrees)
        return CorrectionTerms(monomials, saturating=self.usual is not None)

    @property
    def link_count(self) -> int:
        return 0 if self.chain is None else len(self.chain.rotations)

    @property
    def box(self) -> Box:
        return self.terms.box

    def with_chain(self, chain: Chain, flange2base: Pose, joints_deg: Floats) -> "RobotErrors":
        """With an error for each link, and with how the smooth terms mimic those at these poses."""
        basis = replace(self, chain=chain).basis(flange2base, joints_deg)
        smooth, links = np.split(basis, [-6 * len(chain.rotations)], axis=2)
        rows = np.concatenate([np.broadcast_to(np.eye(6), (len(basis), 6, 6)), smooth], axis=2)
        rows, links = rows.reshape(6 * len(basis), -1), links.reshape(6 * len(basis), -1)
        ridge = np.diag(np.where(np.arange(rows.shape[1]) < 6, 0, _LINK_RIDGE))
        mimicking = np.linalg.solve(rows.T @ rows + ridge, rows.T @ links)
        return replace(self, chain=chain, links_without_joints=mimicking)

    def located(self, flange2base: Pose) -> Placed:
        at_mm, sines = flange2base.apply(self.anchor_mm), np.zeros((len(flange2base), 3))
        if self.usual is not None:
            turn = flange2base.rotation @ self.usual.T
            sines = (turn - turn.mT)[:, [2, 0, 1], [1, 2, 0]] / 2
        return Placed(at_mm, sines, *self.terms.faded(at_mm))

    def basis(self, flange2base: Pose, joints_deg: Floats | None = None) -> Floats:
        """(poses, 6, coefficients)."""
        return self.basis_at(self.located(flange2base), joints_deg)

    def basis_at(self, at: Placed, joints_deg: Floats | None = None) -> Floats:
        features = np.column_stack([at.share, at.terms, at.share[:, None] * at.sines])
        basis = (features @ self._per_feature).reshape(len(features), 6, -1)
        if self.chain and joints_deg is not None and joints_deg.shape[1] + 1 == self.link_count:
            known = np.isfinite(joints_deg.sum(axis=1))
            links = self.chain.link_twists(joints_deg[known], at.at_mm[known])
            basis[known, :, -links.shape[2] :] = links
        return basis

    def own_basis(self, flange2base: Pose) -> Floats | None:
        """With a target in the room, a pose's own twist may also be a turn about that target.

        Whatever bends a view as a whole, such as glare or a shutter, looks like one.
        """
        if self.room_target_mm is None:
            return None
        about_target = transport(np.eye(3), flange2base.apply(self.anchor_mm) - self.room_target_mm)
        return np.concatenate(
            [np.broadcast_to(np.eye(6), about_target.shape), about_target[..., :3]], axis=2
        )

    def shift_basis(self, position_mm: Floats) -> Floats:
        """The same for a target that is sent to these positions, as usually held; with no turn."""
        sines = np.zeros((len(position_mm), 3))
        basis = self.basis_at(Placed(position_mm, sines, *self.terms.faded(position_mm)))
        basis[:, :3] = 0
        return basis

    def shift_mm(self, coefficients: Floats, position_mm: Floats) -> Floats:
        """(n, 3): `shift_basis` times the coefficients."""
        terms, share, _ = self.terms.faded(position_mm)
        per_feature = self._per_feature.reshape(-1, 6, len(coefficients))[:-3, 3:] @ coefficients
        return np.column_stack([share, terms]) @ per_feature

    def unlocated_mm(
        self, coefficients: Floats, flange2base: Pose, joints_deg: Floats | None
    ) -> Floats:
        """(n, 3): the part of the anchor's miss that `locate` cannot know from its position."""
        miss_mm = self.basis(flange2base, joints_deg)[:, 3:] @ coefficients
        return miss_mm - self.shift_mm(coefficients, flange2base.apply(self.anchor_mm))

    @cached_property
    def power_basis(self) -> Floats:
        """(powers + 3, 6, coefficients): `basis` without joints, before it fades.

        The rows are the factors of `Monomials.as_powers`, and then of the turn's three sines.
        """
        terms = np.pad(self.terms.monomials.as_powers, [(0, 3), (0, 0)])
        ones = np.eye(len(terms))
        features = np.column_stack([ones[:, 0], terms, ones[:, -3:]])
        return (features @ self._per_feature).reshape(len(terms), 6, -1)

    def without_links(self, basis: Floats) -> Floats:
        """Only the part of a basis that fades even where a row has joints."""
        return basis * (np.arange(basis.shape[-1]) < basis.shape[-1] - 6 * self.link_count)

    @cached_property
    def _per_feature(self) -> Floats:
        """(features, 6 * coefficients): the basis is linear in 1, the terms and the sines."""
        features = np.eye(len(self.terms.degrees) + 4)
        terms, sines = features[:, 1:-3], features[:, -3:]
        parts = [(3, terms)]
        if self.usual is not None:
            parts += [(0, terms[:, self.terms.degrees <= TURN_DEGREE]), (3, sines), (0, sines)]
        smooth, start = 3 * sum(own.shape[1] for _, own in parts), 0
        basis = np.zeros((len(features), 6, smooth + 6 * self.link_count))
        for first, own in parts:
            for axis in range(first, first + 3):
                basis[:, axis, start : (start := start + own.shape[1])] = own
        if (standing_in := self.links_without_joints) is not None:
            basis[..., smooth:] = np.tensordot(basis[..., :smooth], standing_in[6:], 1)
            basis[0, :, smooth:] += standing_in[:6]
        return basis.reshape(len(features), -1)
