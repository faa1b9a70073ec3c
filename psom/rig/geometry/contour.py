"""The occluding contour of an arm: where its surface turns away from a camera, and is not hidden.

Visibility comes from the depth buffer of a pinhole that faces the arm, so it holds for any lens.
"""

import math
from typing import NamedTuple

import numpy as np

from psom.arrays import Floats, Integers
from psom.core.kernel.jit import compiled, entry_point
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose, turn_towards, unit

_NEAREST_MM = 50.0
_WIDEST = 2.0  # The tangent of the buffer's half angle.
_MOST_CELLS = 1500  # across the buffer
_LONGEST_CONTOUR = 6000  # points
# What lies just outside a contour is at least this far behind it, and just inside no nearer.
_BEHIND_MM, _BEFORE_MM = 50.0, 25.0
_JUST_OUTSIDE, _WELL_OUTSIDE = 1.2, 4.0  # cells


class Contour(NamedTuple):
    """Points on it, each in the frame of its link.

    Seen from the camera, with u to the right and v down, the outside lies along (-dv, du) of a
    tangent's image.
    """

    links: Integers
    points_mm: Floats
    tangents: Floats


def contour_of(arm: Arm, link2cam: Pose, cell_rad: float, count: int) -> Contour:
    """Up to so many points, evenly spaced. `cell_rad` is the size of the buffer's cells."""
    facing = turn_towards(unit(link2cam.apply(arm.centres_mm).mean(axis=0))).T
    vertices = arm.posed_vertices_mm(Pose(facing, np.zeros(3)) @ link2cam)
    flat = np.divide(vertices.T[:2], np.maximum(vertices[:, 2], _NEAREST_MM), order="C")
    flat = flat.clip(-_WIDEST, _WIDEST)
    low, size = flat.min(axis=1), np.ptp(flat, axis=1)
    cell_rad, margin = max(cell_rad, size.max() / _MOST_CELLS), _WELL_OUTSIDE + 2
    vertices.T[:2] = (flat - low[:, None]) / cell_rad + margin
    depths = np.full((size[::-1] / cell_rad + 2 * margin + 1).astype(int), np.inf, np.float32)
    edges, shares = np.empty(_LONGEST_CONTOUR, np.int64), np.empty((_LONGEST_CONTOUR, 2))
    spacing = max(1.0, size.sum() / cell_rad / _LONGEST_CONTOUR * 8)
    found = _trace(vertices, arm.faces, arm.edges, spacing, depths, edges, shares)
    picked = np.linspace(0, found, min(count, found), endpoint=False).astype(int)
    ends = arm.edges[edges[picked]]
    first_mm = arm.vertices_mm[ends[:, 0]]
    along_mm = arm.vertices_mm[ends[:, 1]] - first_mm
    share, side = shares[picked].T[..., None]
    return Contour(arm.links[ends[:, 0]], first_mm + share * along_mm, side * unit(along_mm))


@compiled
def _area(vertices: Floats, a: int, b: int, u: float, v: float) -> float:
    """Twice the signed area of the triangle of two vertices and a point."""
    au, av = vertices[a, 0], vertices[a, 1]
    return (vertices[b, 0] - au) * (v - av) - (vertices[b, 1] - av) * (u - au)


@compiled
def _draw(vertices: Floats, a: int, b: int, c: int, depths: Floats) -> None:
    au, av, az = vertices[a, 0], vertices[a, 1], vertices[a, 2]
    bu, bv, bz = vertices[b, 0], vertices[b, 1], vertices[b, 2]
    cu, cv, cz = vertices[c, 0], vertices[c, 1], vertices[c, 2]
    whole = _area(vertices, a, b, cu, cv)
    if abs(whole) < 1e-9 or min(az, bz, cz) < _NEAREST_MM:
        return
    # Unsigned, so that no index is tested for counting from the end.
    left, right = np.uint32(math.ceil(min(au, bu, cu))), np.uint32(max(au, bu, cu) + 1)
    top, bottom = np.uint32(math.ceil(min(av, bv, cv))), np.uint32(max(av, bv, cv) + 1)
    per_area = 1 / whole
    for v in range(top, bottom):
        for u in range(left, right):
            of_c = ((bu - au) * (v - av) - (bv - av) * (u - au)) * per_area
            of_a = ((cu - bu) * (v - bv) - (cv - bv) * (u - bu)) * per_area
            of_b = 1 - of_a - of_c
            depth = bz * of_b + (of_a * az + of_c * cz) if min(of_a, of_b, of_c) >= 0 else np.inf
            depths[v, u] = min(depths[v, u], depth)


@entry_point
def _trace(
    vertices: Floats,
    faces: Integers,
    edges: Integers,
    spacing: float,
    depths: Floats,
    found_edges: Integers,
    found_shares: Floats,
) -> int:
    """Vertices are (u, v, depth). Fills each point's edge, and its share of that edge and side."""
    for face in range(len(faces)):
        _draw(vertices, faces[face, 0], faces[face, 1], faces[face, 2], depths)
    found, ahead = 0, 0.0
    for edge in range(len(edges)):
        a, b, c, d = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
        # Both faces lie to one side, whichever way round the file lists their vertices.
        side = _area(vertices, a, b, vertices[c, 0], vertices[c, 1])
        if side * _area(vertices, a, b, vertices[d, 0], vertices[d, 1]) <= 0:
            continue
        du, dv = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1]
        length, side = math.sqrt(du * du + dv * dv), -1.0 if side > 0 else 1.0
        out_u, out_v = -side * dv / length, side * du / length
        while ahead < length and found < len(found_edges):
            share = ahead / length
            u, v = vertices[a, 0] + share * du + 0.5, vertices[a, 1] + share * dv + 0.5
            depth = vertices[a, 2] + share * (vertices[b, 2] - vertices[a, 2])
            near = depths[int(v + _JUST_OUTSIDE * out_v), int(u + _JUST_OUTSIDE * out_u)]
            far = depths[int(v + _WELL_OUTSIDE * out_v), int(u + _WELL_OUTSIDE * out_u)]
            inside = depths[int(v - _JUST_OUTSIDE * out_v), int(u - _JUST_OUTSIDE * out_u)]
            is_edge = min(near, far) > depth + _BEHIND_MM and depth > _NEAREST_MM
            if is_edge and abs(inside - depth) < _BEFORE_MM:
                found_edges[found], found_shares[found, 0] = edge, share
                found_shares[found, 1], found = side, found + 1
            ahead += spacing
        ahead -= length
    return found
