"""How a robot misses its recorded pose, as terms whose coefficients a fit learns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psom.arrays import Floats
from psom.rig.geometry.chain import Chain
from psom.rig.geometry.polynomials import Monomials
from psom.rig.geometry.poses import Pose, transport
from psom.rig.geometry.workspace import RobotGrid
from psom.rig.model.correction import CorrectionTerms

SHIFT_DEGREE, TURN_DEGREE = 3, 2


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

    def basis(self, flange2base: Pose, joints_deg: Floats | None = None) -> Floats:
        """(poses, 6, coefficients)."""
        at_mm, sines = flange2base.apply(self.anchor_mm), np.zeros(3)
        if self.usual is not None:
            # The sine of the turn from the usual rotation, as the angle jumps at half a turn.
            turn = flange2base.rotation @ self.usual.T
            sines = (turn - turn.mT)[:, [2, 0, 1], [1, 2, 0]] / 2
        basis = self._basis_at(at_mm, sines)
        if self.chain and joints_deg is not None and joints_deg.shape[1] + 1 == self.link_count:
            known = np.isfinite(joints_deg).all(axis=1)
            links = self.chain.link_twists(joints_deg[known], at_mm[known])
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
        basis = self._basis_at(position_mm, np.zeros(3))
        basis[:, :3] = 0
        return basis

    @cached_property
    def power_basis(self) -> Floats:
        """(powers + 3, 6, coefficients): `basis` without joints, before it fades.

        The rows are the factors of `Monomials.as_powers`, and then of the turn's three sines.
        """
        terms = np.pad(self.terms.monomials.as_powers, [(0, 3), (0, 0)])
        features = np.eye(len(terms))
        return self._basis_of(features[:, 0], terms, features[:, -3:])

    def without_links(self, basis: Floats) -> Floats:
        """Only the part of a basis that fades even where a row has joints."""
        return basis * (np.arange(basis.shape[-1]) < basis.shape[-1] - 6 * self.link_count)

    def _basis_at(self, at_mm: Floats, sines: Floats) -> Floats:
        share = self.terms.fading(at_mm)[0]
        return self._basis_of(share, self.terms.at(at_mm), share[:, None] * sines)

    def _basis_of(self, constant: Floats, terms: Floats, sines: Floats) -> Floats:
        parts = [(3, terms)]
        if self.usual is not None:
            parts += [(0, terms[:, self.terms.degrees <= TURN_DEGREE]), (3, sines), (0, sines)]
        smooth, start = 3 * sum(features.shape[1] for _, features in parts), 0
        basis = np.zeros((len(terms), 6, smooth + 6 * self.link_count))
        for first, features in parts:
            for axis in range(first, first + 3):
                basis[:, axis, start : (start := start + features.shape[1])] = features
        if (standing_in := self.links_without_joints) is not None:
            basis[..., smooth:] = np.tensordot(basis[..., :smooth], standing_in[6:], 1)
            basis[..., smooth:] += constant[:, None, None] * standing_in[:6]
        return basis
