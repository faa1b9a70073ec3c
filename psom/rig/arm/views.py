"""One fixed camera's photographs of an arm, with where its links were in each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.detection.photographs import Photographs
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose
from psom.rig.solver.robust import lengths_of
from psom.rig.thresholds import SAME_PLACE_MM


class ArmViews(NamedTuple):
    """Without `joints_deg`, only the base and the last link have known places.

    Attributes:
        flange2base: (n,), as recorded.
        labels: by which messages name the photographs.
        rates_deg_s: of the joints, if the robot was moving.
        neighbours_deg: (n, 2, joints), those of the table's rows before and after, or NaN.
        joints_are_checked: whether they were seen to give the table's flange poses.
    """

    photographs: Photographs
    flange2base: Pose
    joints_deg: Floats | None
    labels: Sequence[str]
    rates_deg_s: Floats | None = None
    neighbours_deg: Floats | None = None
    joints_are_checked: bool = False

    @property
    def size(self) -> int:
        return len(self.labels)

    def picked(self, some: Sequence[int]) -> "ArmViews":
        at, joints = list(some), (self.joints_deg, self.rates_deg_s, self.neighbours_deg)
        joints_deg, rates_deg_s, neighbours_deg = (None if j is None else j[at] for j in joints)
        return ArmViews(
            self.photographs.picked(at),
            self.flange2base[at],
            joints_deg,
            [self.labels[view] for view in at],
            rates_deg_s,
            neighbours_deg,
            self.joints_are_checked,
        )

    def most_different(self, arm: Arm, count: int) -> "ArmViews":
        return self.picked(most_different(self.link2base(arm).apply(arm.centres_mm), count))

    def lagged(self, lag_s: float) -> "ArmViews":
        """With the joints as they were so long before the stamps."""
        if self.joints_deg is None or self.rates_deg_s is None:
            return self
        return self._replace(joints_deg=self.joints_deg - lag_s * self.rates_deg_s)

    def known_part(self, arm: Arm) -> Arm:
        return arm.ends if self.joints_deg is None else arm

    def link2base(self, arm: Arm) -> Pose:
        """(n, joints + 1)."""
        if self.joints_deg is not None:
            return arm.link2base(self.joints_deg)
        poses = arm.link2base(np.zeros((self.size, arm.joint_count)))
        last = self.flange2base @ arm.flange2link.inverse()
        poses.rotation[:, 1:] = last.rotation[:, None]
        poses.translation_mm[:, 1:] = last.translation_mm[:, None]
        return poses


def most_different(places_mm: Floats, count: int) -> list[int]:
    """The last of some poses (n, points, 3), and each time the one furthest from those so far.

    Poses that are the same count once, as they share their errors.
    """
    chosen, apart_mm = [len(places_mm) - 1], np.full(len(places_mm), np.inf)
    for _ in range(min(count, len(places_mm)) - 1):
        apart_mm = np.minimum(apart_mm, lengths_of(places_mm - places_mm[chosen[-1]]).mean(axis=1))
        if apart_mm.max() < SAME_PLACE_MM:
            break
        chosen.append(int(apart_mm.argmax()))
    return sorted(chosen)
