"""What a fit of flange poses expects of the robot, the target and the cameras' drift."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.geometry.workspace import RobotGrid, find_grid
from psom.rig.model.robot_errors import TURN_DEGREE, RobotErrors
from psom.rig.solver.blocks import Block, Scale
from psom.rig.solver.frames import Frames
from psom.rig.solver.measurement import SHAPE_SIZE
from psom.rig.solver.priors import MOVES_SD, WIDE_START, decaying

LAG_SD_S = 0.5

# What industrial arms usually have: the size in mm or rad, and the spread of its log.
_USUAL = {
    "own shift": (0.1, 2.0),
    "own turn": (2e-4, 2.0),
    "view turn": (2e-4, 2.0),
    "linear shift": (0.3, 1.5),
    "curved shift": (0.2, 1.5),
    "smooth turn": (3e-4, 1.5),
    "shift by orientation": (0.5, 1.5),
    "turn by orientation": (1e-3, 1.5),
    "link shift": (0.3, 1.5),
    "link turn": (5e-4, 1.5),
    "target scale": (3e-3, 2.5),
    "target stretch": (5e-4, 1.5),
    "target bend": (1e-3, 1.5),
    "drift turn": (2e-4, 2.0),
    "drift slide": (0.1, 0.5),
}
_LINK_RIDGE = 0.1


def usual_scale(kind: str) -> Scale:
    usual, log_sd = _USUAL[kind]
    return Scale(WIDE_START ** min(log_sd, 1) * usual, usual, log_sd)


def box_around(position_mm: Floats) -> RobotGrid:
    """Not a regular grid, even if the positions lie on one: the target is held at many angles."""
    if not np.ptp(position_mm, axis=0).any():
        position_mm = position_mm[0] + np.eye(3)
    return replace(find_grid(position_mm).covering(position_mm), regular=False)


def with_links(robot: RobotErrors, frames: Frames) -> RobotErrors:
    basis = robot.basis(frames.flange2base, frames.joints_deg)
    assert frames.joints_deg is not None
    smooth, links = np.split(basis, [-6 * (frames.joints_deg.shape[1] + 1)], axis=2)
    rows = np.concatenate([np.broadcast_to(np.eye(6), (len(frames), 6, 6)), smooth], axis=2)
    rows, links = rows.reshape(6 * len(frames), -1), links.reshape(6 * len(frames), -1)
    ridge = np.diag(np.where(np.arange(rows.shape[1]) < 6, 0, _LINK_RIDGE))
    return replace(
        robot, links_without_joints=np.linalg.solve(rows.T @ rows + ridge, rows.T @ links)
    )


def robot_prior(robot: RobotErrors, oriented: bool) -> tuple[Block, dict[str, Scale]]:
    degrees = robot.terms.degrees
    shifts, turns = np.tile(degrees, 3), np.tile(degrees[degrees <= TURN_DEGREE], 3)
    links = 0 if robot.links_without_joints is None else robot.links_without_joints.shape[1] // 6
    kinds = [
        *np.where(shifts == 1, "linear shift", "curved shift").tolist(),
        *["smooth turn"] * len(turns),
        *["shift by orientation"] * 9,
        *["turn by orientation"] * 9,
        *(["link turn"] * 3 + ["link shift"] * 3) * links,
    ]
    powers, scales = decaying("shift", np.pad(shifts, (0, len(kinds) - len(shifts))))
    sd = np.ones(len(kinds)) if oriented else np.where(np.arange(len(kinds)) < len(shifts), 1.0, 0)
    sd[len(shifts) : len(shifts) + len(turns)] /= turns
    if links:  # The first and the last are the poses of the camera and the target.
        sd[-6 * links :][:6] = sd[-6:] = 0
        sd[[-10, -7]] = 0  # So is whatever the last joint's turn does not change.
    own_powers, own_scales = sized_by_kind(kinds)
    return Block.zero(sd, powers | own_powers), scales | own_scales


def sized_by_kind(
    kinds: Sequence[str], owner: str = ""
) -> tuple[dict[str, Flags], dict[str, Scale]]:
    """For values of these kinds, the powers and the scales by which the data size each kind."""
    known = [kind for kind in dict.fromkeys(kinds) if kind in _USUAL]
    powers = {owner + kind: np.array(kinds) == kind for kind in known}
    return powers, {owner + kind: usual_scale(kind) for kind in known}


def shape_prior(scale: float, flat: bool) -> tuple[Block, dict[str, Scale]]:
    """For a target of about this scale. A pose sensor's has a size and no `flat` shape."""
    powers, scales = sized_by_kind(["target scale", *["target stretch"] * 2, *["target bend"] * 3])
    scales["target scale"] = scales["target scale"]._replace(value=0.1)
    size = np.eye(SHAPE_SIZE)[0]
    return Block(size * np.log(scale), np.maximum(size, flat), powers), scales


def drift_prior(
    name: str, clock: Floats, knots: Floats, knock: int | None, distance_mm: float
) -> tuple[Floats, Block, dict[str, Scale]]:
    """A turn that walks at random, a steady slide, and last any knock: (frames, 6, terms) of them.

    Each is undone going back in time, so that at the end the camera has its pose.
    """
    count = len(knots) - 1
    steps = np.clip((knots[1:] - clock[:, None]) / np.diff(knots), 0, 1) / np.sqrt(count)
    turns = (np.eye(6)[:, :3, None] * steps[:, None, None]).reshape(len(steps), 6, -1)
    parts = [turns, np.eye(6)[:, 3:] * steps.sum(axis=1)[:, None, None] / np.sqrt(count)]
    kinds = ["drift turn"] * 3 * count + ["drift slide"] * 3
    sd = np.ones(len(kinds))
    if knock is not None:
        parts.append(np.eye(6) * (np.arange(len(clock)) < knock)[:, None, None])
        sd = np.append(sd, MOVES_SD[1] * np.repeat([1, distance_mm], 3))
        kinds += ["knock"] * 6
    powers, scales = sized_by_kind(kinds, f"{name}.")
    return np.concatenate(parts, axis=2), Block.zero(sd, powers), scales
