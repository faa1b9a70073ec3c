"""An arm's joints against the flange poses that its robot recorded."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.rig.findings import Code, RefusalError
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose, exp, nearest_rotation, transport
from psom.rig.geometry.workspace import evenly
from psom.rig.model.frames import flange_poses
from psom.rig.recording import Recording
from psom.rig.solver.hand_eye import from_views
from psom.rig.solver.hypotheses import linear_fits
from psom.rig.solver.robust import lengths_of, median
from psom.rig.thresholds import LEVER_MM, MOST_KEPT_POSES, SAME_ARM_MM, WRONG
from psom.wording import length_text, listed

RADIANS_DEG = 7.0  # Joints in radians stay within this, and a working arm's degrees do not.

_FEWEST_FOR_ANY_BASE = 4  # poses; three fit some base and some tool nearly always
_QUARTER_TURNS = Pose(exp(np.radians([0, 180, 90, 270])[:, None] * [0, 0, 1]), np.zeros((4, 3)))
_LINK_SD, _FLANGE_SD = np.repeat([0.01, 3.0], 3), np.repeat([2e-4, 0.05], 3)


class Misreading(NamedTuple):
    """A way to misread the joints. The right ones are `joints_deg @ matrix + offsets_deg`."""

    text: str
    matrix: Floats
    offsets_deg: Floats | float = 0.0
    is_common: bool = True

    def undone(self, joints_deg: Floats) -> Floats:
        return joints_deg @ self.matrix + self.offsets_deg


def misreadings(joints_deg: Floats) -> Iterator[Misreading]:
    """The likeliest first."""
    count = joints_deg.shape[1]
    same = np.eye(count)
    if np.abs(joints_deg).max() < RADIANS_DEG:
        text = "the joints are in radians. Name their columns q1_rad, q2_rad and so on"
        yield Misreading(text, np.degrees(same))
    if np.abs(joints_deg).max() > 800:
        text = "the joints are in degrees. Name their columns q1_deg, q2_deg and so on"
        yield Misreading(text, np.radians(same))
    for signs in sorted(product((1, -1), repeat=min(count, 7)), key=sum, reverse=True)[1:]:
        wrong = [str(joint) for joint, sign in enumerate(signs, 1) if sign < 0]
        text = f"the sign of joint{'s' * (len(wrong) > 1)} {listed(wrong)} is reversed"
        yield Misreading(text, np.diag([*signs, *[1] * (count - len(signs))]), 0, len(wrong) == 1)
    order = "List the joints from the base outwards, as the URDF's chain has them"
    for one, other in combinations(range(count), 2):
        swapped = same.copy()
        swapped[[one, other]] = same[[other, one]]
        text = f"joints {one + 1} and {other + 1} are swapped. {order}"
        # Sorted by name, as its driver lists them, a UR has the third joint first.
        yield Misreading(text, swapped, is_common=other - one == 1 or (one, other) == (0, 2))
    yield Misreading(f"the joints are in reverse order. {order}", same[::-1])
    yield Misreading(f"the first joint is listed last. {order}", np.roll(same, 1, axis=1))
    for sign in (1, -1) if count > 2 else ():
        text = f"joint 3 is coupled to joint 2, as on a FANUC. Write q3 {'+-'[sign < 0]} q2 for q3"
        yield Misreading(text, same + sign * np.outer(same[1], same[2]), is_common=False)
    for joint, offset_deg in product(range(1, count - 1), (90, -90, 180)):
        text = f"joint {joint + 1} has another zero than in the URDF. Add {offset_deg}° to it"
        yield Misreading(text, same, offset_deg * same[joint], is_common=False)


def in_recorded_frames(arm: Arm, joints_deg: Floats, flange2base: Pose, source: str) -> Arm:
    """With the base and the flange of these poses, which need not be the URDF's."""
    some = evenly(len(joints_deg), MOST_KEPT_POSES)
    joints_deg, flange2base = joints_deg[some], flange2base[some]
    placed, misfit_mm = _placed(arm, joints_deg, flange2base)
    if misfit_mm < SAME_ARM_MM:
        return placed
    problem = (
        f"{source}: with this URDF, the joints miss the flange poses by {length_text(misfit_mm)}"
    )
    for each in misreadings(joints_deg):
        if _placed(arm, each.undone(joints_deg), flange2base)[1] < SAME_ARM_MM:
            raise RefusalError(Code.JOINTS, f"{problem}. They fit if {each.text}.")
    raise RefusalError(
        Code.OTHER_ROBOT,
        f"{problem}, wherever the base and the tool are. It may be another robot's URDF. If it is "
        "not, check the poses' units and --rotation, or leave their columns out.",
    )


def joints_give_the_flange(arm: Arm, rows: Recording) -> bool:
    """Raises a RefusalError if a mistake in the joints explains why they do not.

    Without one, the rows may just have another tool centre point, and the images decide.
    """
    if rows.joints_deg is None:
        return False
    rows = rows[np.isfinite(rows.joints_deg.sum(axis=1) + rows.position_mm.sum(axis=1))]
    rows = rows[evenly(len(rows), MOST_KEPT_POSES)]
    assert rows.joints_deg is not None

    def fits(joints_deg: Floats) -> bool:
        return _misfit_mm(arm.flange2base(joints_deg), flange_poses(rows)) < WRONG * SAME_ARM_MM

    if not len(rows) or fits(rows.joints_deg):
        return True
    for each in misreadings(rows.joints_deg):
        if fits(each.undone(rows.joints_deg)):
            text = f"{rows.source}: the joints give the flange poses only if {each.text}."
            raise RefusalError(Code.JOINTS, text)
    return False


def _misfit_mm(poses: Pose, others: Pose) -> float:
    return median(lengths_of(poses.twist_from(others) * np.repeat([LEVER_MM, 1], 3)))


def _placed(arm: Arm, joints_deg: Floats, flange2base: Pose) -> tuple[Arm, float]:
    """A base that is square to the URDF's root is preferred, as a few poses fit many others."""
    last2root = arm.root2base.inverse() @ arm.link2base(joints_deg)[:, -1]

    def bases() -> Iterator[Pose]:
        yield from _QUARTER_TURNS
        if len(joints_deg) >= _FEWEST_FOR_ANY_BASE:
            (solved,) = from_views(last2root[None], flange2base[None][:, :, None][:, :, [0, 0]])
            yield solved.mount2cam

    best = arm, np.inf
    for root2base in bases():
        flanges = (root2base @ last2root).inverse() @ flange2base
        mean = Pose(nearest_rotation(flanges.rotation.sum(axis=0)), flanges.translation_mm.mean(0))
        misfit_mm = _misfit_mm(flanges, mean)
        if misfit_mm < best[1] / 2:
            best = replace(arm, root2base=root2base, flange2link=mean), misfit_mm
        if misfit_mm < SAME_ARM_MM / 4:
            break
    return best


def per_link_twist(link2base: Pose, points_mm: Floats, gradients: Floats) -> Floats:
    """(views, points, links, 6): how a twist of each link, in its own frame, moves points.

    The links' poses are (views, links), and the points (views, points, 3) in the base frame. Their
    motion is measured along `gradients`, of the same shape.
    """
    levers_mm = points_mm[:, None] - link2base.translation_mm[:, :, None]
    turns = np.cross(levers_mm, gradients[:, None]) @ link2base.rotation
    return np.concatenate([turns, gradients[:, None] @ link2base.rotation], -1).swapaxes(1, 2)


def with_joint_zeros(arm: Arm, zeros_deg: Floats) -> Arm:
    """As if these were added to its joints."""
    twists = arm.joint_twists(zeros_deg[None])[0]
    return arm.amended(joint2parent=arm.joint2parent @ Pose(exp(twists[:, :3]), twists[:, 3:]))


def following(arm: Arm, joints_deg: Floats, flange2base: Pose) -> Arm:
    """With the least changes to its joints' origins that take its flange to these poses.

    The flange's own place on the last link changes too.
    """
    sd = np.tile(_LINK_SD, arm.joint_count + 1)
    for _ in range(2):
        link2base, reached = arm.link2base(joints_deg), arm.flange2base(joints_deg)
        origins = Pose.stack([*arm.joint2parent, arm.flange2link])
        levers_mm = reached.translation_mm[:, None] - link2base.apply(origins.translation_mm)
        design = transport(link2base.rotation, levers_mm).swapaxes(1, 2).reshape(-1, 6, len(sd))
        misses = flange2base.twist_from(reached) / _FLANGE_SD
        design = (design * sd / _FLANGE_SD[:, None]).reshape(misses.size, -1)
        origins = origins.stepped((linear_fits(design, misses.ravel()).values * sd).reshape(-1, 6))
        arm = arm.amended(joint2parent=origins[:-1], flange2link=origins[-1])
    return arm
