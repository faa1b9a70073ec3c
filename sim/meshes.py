"""Points on the surfaces of shapes, from which their convex hulls are taken."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

from psom.arrays import Floats, frozen
from psom.rig.io.meshes import read_mesh

_RING = [(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 16, endpoint=False)]

# Of radius 1; the cylinder runs from z = -0.5 to 0.5.
CYLINDER = frozen([(x, y, z) for x, y in _RING for z in (-0.5, 0.5)])
SPHERE = frozen([(x * across, y * across, z) for x, y in _RING for z, across in _RING[:9]])


def mesh_points(path: Path) -> Floats:
    """Vertices (n, 3) in the file's units. The Puma's OBJ files spare each process an import."""
    if path.suffix.lower() == ".obj":
        lines = (line.split() for line in path.read_bytes().splitlines())
        with suppress(ValueError):
            if rows := [words[1:4] for words in lines if words[:1] == [b"v"]]:
                return np.asarray_chkfinite(rows, dtype=float).reshape(len(rows), 3)
    return read_mesh(path)[0]


def outermost(points: Floats) -> Floats:
    """About a hundred of the points (n, 3) at most, with nearly the same hull."""
    return points[np.unique((points / np.ptp(points, axis=0) @ SPHERE.T).argmax(axis=0))]


def write_coarse_hulls(path: Path, clouds: Sequence[Floats]) -> None:
    """An OBJ file with the hull of the outermost points of each cloud (n, 3), shaded smoothly."""
    lines, first = [], 1
    for cloud in clouds:
        points = outermost(cloud)
        hull = ConvexHull(points, qhull_options="QJ")
        faces, outward = hull.simplices, hull.equations[:, :3]
        a, b, c = points[faces.T]
        areas = np.einsum("ij,ij->i", np.cross(b - a, c - a), outward)
        normals = np.zeros_like(points)
        np.add.at(normals, faces.T, outward * np.abs(areas)[:, None])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
        lines += [f"v {x} {y} {z}" for x, y, z in points]
        lines += [f"vn {x} {y} {z}" for x, y, z in normals]
        anticlockwise = np.where(areas[:, None] > 0, faces, faces[:, ::-1]) + first
        lines += [f"f {i}//{i} {j}//{j} {k}//{k}" for i, j, k in anticlockwise]
        first += len(points)
    path.write_text("\n".join([*lines, ""]), encoding="ascii")
