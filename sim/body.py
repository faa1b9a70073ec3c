"""The solid arm with its tool: what it hides and what it hits."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from psom.arrays import Flags, Floats
from psom.rig.geometry.poses import Pose
from psom.sim.chain import broadcast, flattened
from psom.sim.convex import Convex
from psom.sim.meshes import CYLINDER, SPHERE, outermost
from psom.sim.obstacles import Obstacle
from psom.sim.urdf import Part, Urdf

STEM_MM = 30.0  # The light sits on a wire this long, too thin to hide it.
HOLDER_RADIUS_MM = 6.0

_NEIGHBOURS = 2  # Links this few joints apart share a shoulder or a wrist, where hulls overlap.
_TRIAL_POSTURES = 12
_HALO_MM = 3.0  # About a pixel: an edge this near to the light spoils its centroid.


class Body:
    """Each shape of the URDF counts as its convex hull, as in PyBullet's collisions."""

    def __init__(
        self, urdf: Urdf, tool_mm: float, light_radius_mm: float, hits_itself: bool
    ) -> None:
        self._chain, self._hits_itself = urdf.chain, hits_itself

        def on_flange(name: str, points_mm: Floats, at_mm: float) -> Part:
            points_mm = urdf.chain.flange2last.apply(points_mm + np.array([0, 0, at_mm]))
            return Part(name, len(urdf.joint_names), Convex(points_mm))

        length_mm = tool_mm - STEM_MM
        size_mm = np.array([HOLDER_RADIUS_MM, HOLDER_RADIUS_MM, length_mm])
        opaque = (*urdf.parts, on_flange("tool", CYLINDER * size_mm, length_mm / 2))
        light = on_flange("light", SPHERE * light_radius_mm, tool_mm)
        self._parts = sorted((light, *opaque), key=lambda part: -part.link)
        self.sight_margin_mm = light_radius_mm + _HALO_MM
        self._links = []
        for link in sorted({part.link for part in opaque}):
            solids = [
                part.solid.grown(self.sight_margin_mm) for part in opaque if part.link == link
            ]
            corners_mm = np.vstack([solid.bounds_mm for solid in solids])
            low_mm, high_mm = corners_mm.min(axis=0), corners_mm.max(axis=0)
            self._links.append(
                (link, solids, (low_mm + high_mm) / 2, math.dist(low_mm, high_mm) / 2)
            )

    def hides(self, frames: Pose, point_mm: Floats, to_eye_mm: Floats) -> Flags:
        """Whether the links cover any of a light at (..., 3), seen from `to_eye_mm` away.

        `to_eye_mm` is (..., 3), and may have more leading axes than the frames.
        """
        hidden = np.zeros(to_eye_mm.shape[:-1], dtype=bool)
        distance_mm = np.sqrt(_dot(to_eye_mm, to_eye_mm))
        for link, solids, middle_mm, radius_mm in self._links:
            # Mostly the camera lies outside the cone that the link's bounding sphere fills.
            link2base = frames[link]
            to_link_mm = link2base.apply(middle_mm) - point_mm
            tangent_mm2 = _dot(to_link_mm, to_link_mm) - radius_mm**2
            least_mm = np.where(tangent_mm2 > 0, np.sqrt(np.abs(tangent_mm2)), -radius_mm)
            near = _dot(to_link_mm, to_eye_mm) >= least_mm * distance_mm
            if near.any():
                base2link = broadcast(link2base, near.shape)[near].inverse()
                lights_mm = np.broadcast_to(point_mm, to_eye_mm.shape)[near]
                lines_mm = base2link.apply(np.array([lights_mm, lights_mm + to_eye_mm[near]]))
                for solid in solids:
                    hidden[near] |= solid.is_crossed(*lines_mm)
        return hidden

    def hits(self, frames: Pose, obstacles: Sequence[Obstacle]) -> Iterator[tuple[str, Flags]]:
        """Each kind of collision in words, and at which poses it happens.

        The base may touch an obstacle, as it may stand on one.
        """
        poses = [flattened(frames[link]) for link in range(len(frames))]
        shape = frames.rotation.shape[1:-2]
        if self._hits_itself:
            for outer, inner in self._pairs:
                outer2inner = poses[inner.link].inverse() @ poses[outer.link]
                if (touching := outer.solid.touches(inner.solid, outer2inner)).any():
                    cause = f"makes the arm's {outer.name} hit its {inner.name}"
                    yield cause, touching.reshape(shape)
        for obstacle in obstacles:
            for name, link, solid in self._parts:
                if link and (touching := solid.touches(obstacle.solid, poses[link])).any():
                    cause = f"makes the arm's {name} hit {obstacle.name}"
                    yield cause, touching.reshape(shape)

    def collides(self, frames: Pose, obstacles: Sequence[Obstacle]) -> Flags:
        colliding = np.zeros(frames.rotation.shape[1:-2], dtype=bool)
        for _, poses in self.hits(frames, obstacles):
            colliding |= poses
        return colliding

    @cached_property
    def _pairs(self) -> list[tuple[Part, Part]]:
        """Parts that could collide, coarsened. Those that always overlap are drawn that way."""
        coarse = [p._replace(solid=Convex(outermost(p.solid.vertices_mm))) for p in self._parts]
        low, high = self._chain.limits_deg.T
        trials_deg = np.random.default_rng(0).uniform(low, high, (_TRIAL_POSTURES, len(low)))
        frames = self._chain.frames(trials_deg)
        return [
            (outer, inner)
            for outer, inner in combinations(coarse, 2)
            if outer.link - inner.link > _NEIGHBOURS
            and not outer.solid.touches(
                inner.solid, frames[inner.link].inverse() @ frames[outer.link]
            ).all()
        ]


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("...i,...i->...", first, second)
