"""Triangle meshes from STL, OBJ and DAE files, through trimesh."""

from pathlib import Path

import numpy as np

from psom.arrays import Floats, Integers
from psom.errors import InputError

MAX_MESH_BYTES = 500_000_000


def read_mesh(path: Path) -> tuple[Floats, Integers]:
    """Vertices (n, 3) and faces (m, 3). As in ROS, a DAE's unit counts and its up axis does not."""
    import trimesh  # It takes a quarter of a second to import.

    if path.stat().st_size > MAX_MESH_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_MESH_BYTES:,} bytes for a mesh.")
    vertices, faces, count = [], [], 0
    try:
        scene = trimesh.load_scene(path, process=False, skip_materials=True)
        for node in scene.graph.nodes_geometry:
            matrix, name = scene.graph[node]
            if isinstance(part := scene.geometry[name], trimesh.Trimesh):
                unit = float((part.units or "").rpartition(" * ")[0] or 1)
                vertices.append(unit * trimesh.transform_points(part.vertices, matrix))
                faces.append(part.faces + count)
                count += len(part.vertices)
        return np.asarray_chkfinite(np.vstack(vertices)), np.vstack(faces).astype(np.int64)
    except Exception as error:  # Each of trimesh's parsers raises errors of its own.
        raise InputError(f"{path} holds no mesh that can be read. STL, OBJ and DAE can.") from error
