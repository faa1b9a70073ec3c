"""The robot's log, from a bag's transforms and joint states."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from psom.arrays import Floats
from psom.errors import InputError, unknown_name
from psom.rig.geometry.poses import Pose
from psom.rig.geometry.trajectory import LONGEST_STEP_S, Trajectory
from psom.rig.io.file_names import by_number
from psom.rig.io.tables.options import MM_PER_UNIT
from psom.rig.io.tables.recordings import MAX_RECORDING_ROWS
from psom.rig.io.tf_files import Link, driver_roots, lineage
from psom.rig.recording import Recording

if TYPE_CHECKING:
    from psom.rig.io.urdf import Joint

_USUAL_FLANGE = "tool0"  # ROS-Industrial's name for it
_FINGER_JOINTS = 2  # A branch with more is another arm.


class Series:
    """Stamped rows of numbers. Past a recording's limit, every other one is dropped."""

    def __init__(self) -> None:
        self._numbers, self._width, self._count, self.stride = array("d"), 1, 0, 1

    def add(self, *row: float) -> None:
        self._width = len(row)
        if self._count % self.stride == 0:
            self._numbers.extend(row)
        self._count += 1
        if len(self._numbers) > MAX_RECORDING_ROWS * self._width:
            kept = np.reshape(self._numbers, (-1, self._width))[::2]
            self._numbers, self.stride = array("d", kept.tobytes()), 2 * self.stride

    def rows(self) -> Floats:
        """With strictly increasing stamps, which are the first column."""
        rows = np.reshape(self._numbers, (-1, self._width))
        rows = rows[np.isfinite(rows).all(axis=1)]
        return rows[np.unique(rows[:, 0], return_index=True)[1]]


class _Edge(NamedTuple):
    """How a frame hangs on its parent: by a transform on /tf, by a joint, or rigidly by `pose`."""

    parent: str
    pose: Pose
    transforms: Floats | None = None
    joint: "Joint | None" = None

    @property
    def moves(self) -> bool:
        return self.transforms is not None or self.joint is not None


class Log(NamedTuple):
    """The flange's poses, with the frames that they are between, and those fixed to the flange."""

    rows: Recording
    robot_frame: str
    flange_frame: str
    joint_names: list[str]
    on_flange: set[str]


class Motion:
    """Takes a bag's messages, and then gives its robot's log."""

    def __init__(self) -> None:
        self._static: dict[str, Link] = {}
        self._parents: dict[str, str] = {}
        self._transforms: dict[str, Series] = defaultdict(Series)
        self._joints: dict[str, Series] = defaultdict(Series)

    def add_transform(self, message: Any, time_s: float | None) -> None:
        """A static one has no time."""
        names = message.header.frame_id, message.child_frame_id
        parent, child = (name.removeprefix("/") for name in names)
        shift, turn = message.transform.translation, message.transform.rotation
        row = shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w
        if time_s is None:
            self._static[child] = Link(parent, child, _pose(np.array(row)))
        elif self._parents.setdefault(child, parent) == parent:
            self._transforms[child].add(time_s, *row)

    def add_joints(self, message: Any, time_s: float) -> None:
        for name, position in zip(message.name, message.position.tolist(), strict=False):
            if math.isfinite(position):
                self._joints[name].add(time_s, position)

    def fixed_links(self, urdf: Mapping[str, "Joint"]) -> dict[str, Link]:
        """Those on /tf_static, and those that /tf only repeats, as ROS 1's old publisher does."""
        links = {}
        for child, series in self._transforms.items():
            is_joint = child in urdf and urdf[child].kind != "fixed"
            if len(rows := series.rows()) and not is_joint and _is_constant(rows):
                links[child] = Link(self._parents[child], child, _pose(rows[0, 1:]))
        return links | self._static

    def log(
        self,
        urdf: Mapping[str, "Joint"],
        optical_frames: Collection[str],
        robot_frame: str | None,
        flange_frame: str | None,
    ) -> Log | None:
        """None if nothing is known to move. /tf counts first, as it has the robot's own lengths."""
        edges = self._edges(urdf)
        known = sorted({*edges, *(edge.parent for edge in edges.values())})
        for frame in {robot_frame, flange_frame} - {None, *known}:
            raise unknown_name("frame", frame, known)
        if not self._joints and not self._transforms:
            return None
        if not (
            flange := flange_frame or _flange(_without_cameras(edges, optical_frames), robot_frame)
        ):
            return None
        above = lineage(flange, edges)
        base = robot_frame or next((at for at in above if at in _roots(urdf)), above[-1])
        beside = lineage(base, edges)
        if beside[-1] != above[-1]:
            raise InputError(f"No transform or joint in the bag leads from {base!r} to {flange!r}.")
        down = [at for at in above if at not in beside]
        up = [at for at in beside if at not in above]
        time_s = self._stamps([edges[at] for at in (*down, *up)], base, flange)
        base2fork = self._composed(edges, up, time_s).inverse()
        poses = base2fork @ self._composed(edges, down, time_s)
        names = self._joint_names(urdf, down[::-1])
        joints_rad = [self._position(name, time_s) for name in names]
        joints_deg = np.degrees(joints_rad).T if names else None
        rows = Recording(
            poses.translation_mm, {}, joints_deg, orientation=poses.quaternion, time_s=time_s
        )
        last = _last_moved(flange, edges)
        rigid = {at for at in edges if _last_moved(at, edges) == last}
        return Log(rows[np.isfinite(rows.position_mm[:, 0])], base, flange, names, rigid)

    @property
    def has_joints(self) -> bool:
        return bool(self._joints)

    @property
    def is_thinned(self) -> bool:
        return any(each.stride > 1 for each in (*self._joints.values(), *self._transforms.values()))

    def _edges(self, urdf: Mapping[str, "Joint"]) -> dict[str, _Edge]:
        edges = {
            child: _Edge(joint.parent, joint.origin, joint=None if joint.kind == "fixed" else joint)
            for child, joint in urdf.items()
        }
        for child, series in self._transforms.items():
            if len(rows := series.rows()):
                edges[child] = _Edge(self._parents[child], _pose(rows[0, 1:]), rows)
        for child, (parent, _, pose) in self.fixed_links(urdf).items():
            edges[child] = _Edge(parent, pose)
        return edges

    def _joint_names(self, urdf: Mapping[str, "Joint"], links: list[str]) -> list[str]:
        """From the base on, or none unless all turn. Without a URDF, their numbers order them."""
        if urdf:
            joints = [urdf[at] for at in links if at in urdf and urdf[at].kind != "fixed"]
            are_known = all(at.kind != "prismatic" and at.name in self._joints for at in joints)
            return [joint.name for joint in joints if are_known]
        series = defaultdict(list)
        for name in self._joints:
            series[re.sub(r"\d+", "#", name)].append(name)
        numbered = max(series.values(), key=len, default=[])
        is_most = 2 * len(numbered) > len(self._joints) and len(numbered) > 1
        return sorted(numbered, key=by_number) if is_most else []

    def _stamps(self, chain: Sequence[_Edge], base: str, flange: str) -> Floats:
        """Those of the link that reports most often."""
        needed = [edge.joint.name for edge in chain if edge.joint]
        for name in (name for name in needed if name not in self._joints):
            raise InputError(
                f"The bag has no state of the joint {name!r} between {base!r} and {flange!r}. It "
                f"has those of: {', '.join(self._joints) or 'none'}. Record /joint_states, and "
                "give this robot's URDF."
            )
        series = [edge.transforms for edge in chain if edge.transforms is not None]
        series += [self._joints[name].rows() for name in needed]
        if not series:
            raise InputError(f"Nothing in the bag moves {flange!r} in {base!r}.")
        return max(series, key=len)[:, 0]

    def _composed(self, edges: Mapping[str, _Edge], frames: list[str], time_s: Floats) -> Pose:
        """From the first of a lineage to the parent of the last."""
        poses = (self._at(edges[frame], time_s) for frame in frames[::-1])
        return reduce(Pose.__matmul__, poses, Pose.shift(np.zeros((len(time_s), 3))))

    def _at(self, edge: _Edge, time_s: Floats) -> Pose:
        if edge.joint:
            return edge.joint.child2parent(self._position(edge.joint.name, time_s))
        if edge.transforms is None or _is_constant(edge.transforms):
            return edge.pose
        stamps_s = edge.transforms[:, 0]
        path = Trajectory.through(stamps_s, _pose(edge.transforms[:, 1:]), None)
        return path.at(_if_covered(time_s, stamps_s))[0]

    def _position(self, name: str, time_s: Floats) -> Floats:
        stamps_s, values = self._joints[name].rows().T
        if not np.ptp(values):
            return np.full(len(time_s), values[0])
        # Between two stamps a joint may wrap round, but at each it has the value that it reported.
        steps = np.unwrap(values) - values
        before = (np.searchsorted(stamps_s, time_s, "right") - 1).clip(0)
        return np.interp(_if_covered(time_s, stamps_s), stamps_s, values + steps) - steps[before]


def _pose(rows: Floats) -> Pose:
    return Pose.from_quaternion(rows[..., 3:], MM_PER_UNIT["m"] * rows[..., :3])


def _is_constant(rows: Floats) -> bool:
    return not np.ptp(rows[:, 1:], axis=0).any()


def _if_covered(time_s: Floats, stamps_s: Floats) -> Floats:
    """NaN for a time that no stamps lie closely around."""
    padded = np.r_[-np.inf, stamps_s, np.inf]
    before, after = (np.searchsorted(padded, time_s, side) for side in ("right", "left"))
    return np.where(padded[after] - padded[before - 1] <= LONGEST_STEP_S, time_s, np.nan)


def _roots(urdf: Mapping[str, "Joint"]) -> set[str]:
    return {joint.parent for joint in urdf.values()} - urdf.keys()


def _last_moved(frame: str, edges: Mapping[str, _Edge]) -> str:
    """The top of the frames that are rigid with this one."""
    return next(at for at in lineage(frame, edges) if at not in edges or edges[at].moves)


def _without_cameras(
    edges: Mapping[str, _Edge], optical_frames: Collection[str]
) -> dict[str, _Edge]:
    """What hangs on a camera is its driver's, or a tag that it tracks, and so is no flange."""
    lineages = {frame: lineage(frame, edges) for frame in edges}
    # Some drivers name a link of the robot as the frame of their images.
    robot = {frame for frame, edge in edges.items() if edge.moves}
    for above in lineages.values():
        moving = [at for at, frame in enumerate(above[:-1]) if edges[frame].moves]
        robot.update(above[moving[1] :] if len(moving) > 1 else ())
    cameras = {[*driver_roots(lineage(at, edges)), at][0] for at in optical_frames} - robot
    return {frame: edge for frame, edge in edges.items() if not cameras & {*lineages[frame]}}


def _flange(edges: Mapping[str, _Edge], robot_frame: str | None) -> str | None:
    """The end of the longest chain of moving frames, short of any fingers."""
    top = robot_frame and lineage(robot_frame, edges)[-1]
    chains = [
        [at for at in above[-2::-1] if edges[at].moves]
        for above in (lineage(frame, edges) for frame in edges if edges[frame].moves)
        if top in (None, above[-1])
    ]
    if not chains:
        return None
    longest = max(chains, key=len)
    shared = len(longest)
    for chain in chains:
        common = sum(a == b for a, b in zip(chain, longest, strict=False))
        if len(chain) == len(longest) or len(chain) - common > _FINGER_JOINTS:
            shared = min(shared, common)
    if not shared or len(longest) - shared > _FINGER_JOINTS:
        ends = sorted({chain[-1] for chain in chains} - {at for c in chains for at in c[:-1]})
        raise InputError(
            f"Several things move in the bag, such as {', '.join(ends[:8])}. Name the robot's "
            "with --flange-frame."
        )
    end = longest[shared - 1]
    if _USUAL_FLANGE in edges and _last_moved(_USUAL_FLANGE, edges) == end:
        return _USUAL_FLANGE
    while len(on := [at for at in edges if edges[at].parent == end and not edges[at].moves]) == 1:
        end = on[0]
    return end
