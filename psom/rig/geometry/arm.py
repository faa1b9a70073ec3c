"""A robot arm's joints and the surfaces of its links."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from psom.arrays import Flags, Floats, Integers
from psom.rig.geometry.poses import Pose, exp

Mesh = tuple[Floats, Integers]  # vertices (n, 3), and triangles (m, 3) of those

_COARSE_FACES = 400  # of a link
_SAME = Pose(np.eye(3), np.zeros(3))


@dataclass(frozen=True, eq=False)
class Arm:
    """A serial chain. Link 0 is its root, and link n is what joint n moves.

    Attributes:
        joint2parent: (joints,), each joint at zero in the link before it.
        axes: (joints, 3), about which each turns or along which it slides.
        slides: (joints,), which are prismatic. Their values are in mm, and the others' in degrees.
        flange2link: in the last link.
        vertices_mm: (n, 3), each in the frame of its link, and sorted by link.
        links: (n,), each vertex's.
        faces: (m, 3), triangles of vertices.
        thickness_mm: (joints + 1,), by how much each link's contour lies outside its mesh's.
        root2base: from link 0 to the frame in which the robot records its flange.
        urdf: the text of the file that it was read from.
    """

    joint2parent: Pose
    axes: Floats
    slides: Flags
    flange2link: Pose
    vertices_mm: Floats
    links: Integers
    faces: Integers
    thickness_mm: Floats
    root2base: Pose = _SAME
    urdf: str = ""

    @property
    def joint_count(self) -> int:
        return len(self.axes)

    @property
    def has_its_root_for_base(self) -> bool:
        return not self.root2base.twist_from(_SAME).round(9).any()

    @property
    def reach_mm(self) -> float:
        return float(np.linalg.norm(self.joint2parent.translation_mm, axis=1).sum())

    def joint_twists(self, joints_deg: Floats) -> Floats:
        """(n, joints, 6): each joint's turn in rad and shift in mm, in its link's frame."""
        motions, slides = joints_deg[..., None] * self.axes, self.slides[:, None]
        return np.concatenate([np.radians(motions) * ~slides, motions * slides], axis=-1)

    def link2base(self, joints_deg: Floats) -> Pose:
        """(n, joints + 1), at joints (n, joints)."""
        twists = self.joint_twists(joints_deg)
        moved = self.joint2parent @ Pose(exp(twists[..., :3]), twists[..., 3:])
        poses = [self.root2base @ Pose.shift(np.zeros((len(joints_deg), 3)))]
        for joint in range(self.joint_count):
            poses.append(poses[-1] @ moved[:, joint])
        stacked = Pose.stack(poses)
        return Pose(stacked.rotation.swapaxes(0, 1), stacked.translation_mm.swapaxes(0, 1))

    def flange2base(self, joints_deg: Floats) -> Pose:
        return self.link2base(joints_deg)[:, -1] @ self.flange2link

    def posed_vertices_mm(self, link2world: Pose) -> Floats:
        """(n, 3), for a pose (joints + 1,) of each link."""
        parts = np.split(self.vertices_mm, self._link_starts)
        poses = zip(parts, link2world.rotation, link2world.translation_mm, strict=True)
        return np.concatenate([part @ rotation.T + shift_mm for part, rotation, shift_mm in poses])

    def surface_points(self, count: int) -> tuple[Floats, Integers, float]:
        """Points spread evenly over the surface in random order, their links, and its area."""
        corners_mm = self.vertices_mm[self.faces]
        sides_mm = corners_mm[:, 1:] - corners_mm[:, :1]
        areas_mm2 = np.cumsum(np.linalg.norm(np.cross(sides_mm[:, 0], sides_mm[:, 1]), axis=1)) / 2
        # Steps of the golden ratio keep any first few spread over the links too.
        faces = areas_mm2.searchsorted(np.arange(count) * (5**0.5 - 1) / 2 % 1 * areas_mm2[-1])
        shares = np.random.default_rng(0).dirichlet(np.ones(3), count)
        points_mm = np.einsum("nc,nca->na", shares, corners_mm[faces])
        return points_mm, self.links[self.faces[faces, 0]], float(areas_mm2[-1])

    @cached_property
    def coarse(self) -> "Arm":
        """With few faces, for images that are much reduced."""
        links = self.links[self.faces[:, 0]]
        return self.with_meshes(
            {
                link: thinned(self.vertices_mm, self.faces[links == link], _COARSE_FACES)
                for link in np.unique(links).tolist()
            }
        )

    @cached_property
    def ends(self) -> "Arm":
        """With only the surfaces of the base and the last link."""
        return replace(self, faces=self.faces[self.links[self.faces[:, 0]] % self.joint_count == 0])

    def with_vertices(self, vertices_mm: Floats, thicker_mm: Floats | float = 0.0) -> "Arm":
        return self.amended(vertices_mm=vertices_mm, thickness_mm=self.thickness_mm + thicker_mm)

    def moved_in_its_base(self, step: Pose) -> "Arm":
        """With its first joint and its base's surface moved, so that `root2base` stays."""
        own = self.root2base.inverse() @ step @ self.root2base
        joint2parent = Pose.stack([own @ self.joint2parent[0], *self.joint2parent[1:]])
        is_base = (self.links == 0)[:, None]
        vertices_mm = np.where(is_base, own.apply(self.vertices_mm), self.vertices_mm)
        return self.amended(joint2parent=joint2parent, vertices_mm=vertices_mm)

    def amended(self, **changes: Any) -> "Arm":
        """As `replace`, but with the same faces, whose edges need not be found again."""
        changed = replace(self, **changes)
        vars(changed)["edges"] = self.edges
        return changed

    def with_meshes(self, meshes: Mapping[int, Mesh]) -> "Arm":
        """By link, in their order."""
        vertices_mm, faces = joined([*meshes.values()])
        links = np.repeat([*meshes], [len(vertices) for vertices, _ in meshes.values()])
        return replace(self, vertices_mm=vertices_mm, links=links, faces=faces)

    @cached_property
    def centres_mm(self) -> Floats:
        """(joints + 1, 3): the middle of each link's vertices, or its origin if it has none."""
        parts = np.split(self.vertices_mm, self._link_starts)
        return np.array([part.mean(axis=0) if len(part) else np.zeros(3) for part in parts])

    @cached_property
    def edges(self) -> Integers:
        """(edges, 4): two ends, and the third vertex of the face on each side.

        An edge with one face has that vertex twice.
        """
        sides = np.concatenate([np.roll(self.faces, turn, axis=1) for turn in range(3)])
        sides[:, :2].sort(axis=1)
        keys = sides[:, 0] * len(self.vertices_mm) + sides[:, 1]
        order = np.argsort(keys, kind="stable")
        _, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        return np.column_stack([sides[order[firsts]], sides[order[firsts + counts - 1], 2]])

    @cached_property
    def _link_starts(self) -> Integers:
        return self.links.searchsorted(np.arange(1, self.joint_count + 1))


def joined(meshes: Sequence[Mesh]) -> Mesh:
    firsts = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    faces = [own + first for (_, own), first in zip(meshes, firsts, strict=False)]
    return np.vstack([vertices for vertices, _ in meshes]), np.vstack(faces)


def thinned(vertices_mm: Floats, faces: Integers, most_faces: int) -> Mesh:
    """A mesh whose vertices are merged within ever larger cells (Rossignac and Borrel, 1993)."""
    used, faces = np.unique(faces, return_inverse=True)
    vertices_mm, cell_mm = vertices_mm[used], 0.01
    while True:
        cells = _numbered(np.rint(vertices_mm / cell_mm).astype(np.int64))[1]
        merged = cells[faces]
        merged = merged[(merged != np.roll(merged, 1, axis=1)).all(axis=1)]
        merged = merged[np.sort(_numbered(np.sort(merged))[0])]
        if len(merged) <= most_faces:
            sums = [np.bincount(cells, each) for each in vertices_mm.T]
            return np.column_stack(sums) / np.bincount(cells)[:, None], merged
        cell_mm = max(0.5, cell_mm * max(1.2, (len(merged) / most_faces) ** 0.5))


def _numbered(triples: Integers) -> tuple[Integers, Integers]:
    """The first of each distinct row, and each row's number. `np.unique` of rows is far slower."""
    order = np.lexsort(triples.T)
    is_new = np.append(True, np.diff(triples[order], axis=0).any(axis=1))[: len(order)]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_new) - 1
    return order[is_new], numbers
