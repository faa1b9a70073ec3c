"""Lamps, highlights and shadows, from the depth of each sample of an image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.geometry.camera import Camera, Lens
from psom.rig.geometry.poses import unit
from psom.sim.bullet import Client
from psom.sim.imaging import Lighting, Viewpoint
from psom.sim.tripods import level_aim

UNLIT = Lighting(1.0, 0.0, (200, 200, 200))  # The renderer then gives each surface's own colour.

_AMBIENT, _DIFFUSE, _SPECULAR, _SHININESS = 0.3, 1.0, 0.25, 40
_MAP_PX, _MAP_FOCAL_PX = 900, 600.0
_SHADOW_LENS = Lens(_MAP_FOCAL_PX, _MAP_FOCAL_PX, _MAP_PX / 2, _MAP_PX / 2)
_PENUMBRA_PX, _BIAS_PX = 1.0, 3.0


class Lamp(NamedTuple):
    """Its view of the scene, and its shadow map: the depth of the nearest surface at each pixel."""

    view: Camera
    nearest_mm: Floats


def normals(points_mm: Floats) -> Floats:
    """Towards the camera, from an image of points. The nearer neighbour is on the same surface."""
    tangents = []
    for axis in (0, 1):
        steps = np.diff(points_mm, axis=axis)
        ahead = np.concatenate([steps, steps.take([-1], axis)], axis)
        behind = np.roll(ahead, 1, axis)
        is_nearer = _dot(ahead, ahead) < _dot(behind, behind)
        tangents.append(np.where(is_nearer[..., None], ahead, behind))
    return unit(np.cross(tangents[0], tangents[1]))


def lamp_at(client: Client, centre_mm: Floats, aim_mm: Floats) -> Lamp:
    """In the scene as it is now."""
    view = Camera(_SHADOW_LENS, level_aim(aim_mm - centre_mm, np.array([0.0, 0, 1])), centre_mm)
    return Lamp(view, Viewpoint(client, view, UNLIT).frame((_MAP_PX, _MAP_PX)).depth_mm())


def shade(
    lamps: Sequence[Lamp],
    eye_mm: Floats,
    points_mm: Floats,
    outward: Floats,
    random: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The light that falls on each point, and the highlight there, by Blinn and Phong."""
    to_eye = unit(eye_mm.astype(np.float32) - points_mm)
    # Light from the walls comes from all sides, and a little more from above.
    falling = _AMBIENT * (1 + 0.3 * outward[..., 2] + 0.6 * _dot(outward, to_eye))
    highlight = np.zeros_like(falling)
    for lamp in lamps:
        to_lamp = unit(lamp.view.centre_mm.astype(np.float32) - points_mm)
        share = _is_lit(lamp, points_mm, outward, random) / np.float32(len(lamps))
        falling += _DIFFUSE * share * _dot(outward, to_lamp).clip(0)
        highlight += (
            _SPECULAR * share * _dot(outward, unit(to_lamp + to_eye)).clip(0.5) ** _SHININESS
        )
    return falling, highlight


def _is_lit(lamp: Lamp, points_mm: Floats, outward: Floats, random: np.random.Generator) -> Flags:
    """By a shadow map. Each sample looks it up a little off, which the lens blurs to a penumbra."""
    to_lamp = lamp.view.world2cam.T.astype(np.float32)
    local_mm = (points_mm - lamp.view.centre_mm.astype(np.float32)) @ to_lamp
    local_mm += (outward @ to_lamp) * (local_mm[..., 2:] * (_BIAS_PX / _MAP_FOCAL_PX))
    pixels = local_mm[..., :2] * (_MAP_FOCAL_PX / local_mm[..., 2:].clip(1)) + _MAP_PX / 2
    pixels += _PENUMBRA_PX * (2 * random.random(pixels.shape, np.float32) - 1)
    column, row = np.moveaxis(np.rint(pixels.clip(0, _MAP_PX - 1)).astype(np.int32), -1, 0)
    is_beyond = (np.minimum(column, row) == 0) | (np.maximum(column, row) == _MAP_PX - 1)
    return is_beyond | (local_mm[..., 2] < lamp.nearest_mm[row, column])


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("...i,...i->...", first, second)
