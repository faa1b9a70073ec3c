"""A room around the cell. Its clutter stands along the walls, beyond the arm and the tripods."""

import numpy as np

from psom.arrays import Floats
from psom.sim.bullet import Client
from psom.sim.photo import textures
from psom.sim.shapes import Prop, block, pedestal, rod
from psom.sim.simulation import Simulation

# In the default cell; they scale with it.
_STRIP_MM, _TEXEL_MM = 600.0, 4.0
_THINGS_PER_WALL = 22
_LAMPS = 2
_FINISHES = (textures.planks, textures.bricks, textures.labels, textures.plaster)
_PLANKS, _BRICKS, _LABELS, _PLASTER = range(len(_FINISHES))


class Workshop:
    """Adds its bodies to a PyBullet world. `images.room_seed` draws another.

    Attributes:
        middle_mm: of the floor.
        lamps_mm: (lamps, 3), as high as the walls.
        finishes: by body, its index in `textures`, whose texels are `texel_mm` wide.
    """

    def __init__(self, simulation: Simulation, client: Client) -> None:
        cell, self._client = simulation.cell, client
        self._random = random = np.random.default_rng(cell.images.room_seed)
        self.textures = np.array([finish(random) for finish in _FINISHES], dtype=np.float32)
        self.texel_mm, strip_mm = _TEXEL_MM * cell.scale, _STRIP_MM * cell.scale
        self.finishes: dict[int, int] = {}

        reach_mm = simulation.arm.reach_mm * np.array([[-1, -1, 0], [1, 1, 0]])
        used_mm = np.vstack([reach_mm, *(grid.outline_mm() for grid in simulation.grids.values())])
        low_mm, high_mm = used_mm.min(axis=0) - strip_mm, used_mm.max(axis=0) + strip_mm
        low_mm[2] = min(0, cell.robot.base_mm[2])
        high_mm[2] = max(high_mm[2], (high_mm - low_mm)[:2].max())
        self.middle_mm = np.append((low_mm + high_mm)[:2] / 2, low_mm[2])
        places = np.insert(random.uniform(0.2, 0.8, (_LAMPS, 2)), 2, 1, axis=1)
        self.lamps_mm = low_mm + places * (high_mm - low_mm)

        self._add(block(low_mm - strip_mm, (*high_mm[:2], low_mm[2])), _PLANKS)
        for stand in pedestal(cell.robot.base_mm, cell.scale):
            self._add(stand, _PLASTER)
        for axis in (0, 1):
            for wall_mm, inward in (low_mm[axis], 1), (high_mm[axis], -1):
                near_mm, far_mm = low_mm.copy(), high_mm.copy()
                near_mm[axis], far_mm[axis] = wall_mm, wall_mm - inward * strip_mm
                self._add(block(near_mm, far_mm), random.choice([_BRICKS, _LABELS]))
                far_mm[axis] = wall_mm + inward * strip_mm
                self._clutter(np.sort([near_mm, far_mm], axis=0), strip_mm)

    def _clutter(self, strip_box_mm: Floats, strip_mm: float) -> None:
        """Crates and cabinets, and drums and leaning pipes, whose outlines resemble an arm's."""
        random, (low_mm, high_mm) = self._random, strip_box_mm
        for _ in range(_THINGS_PER_WALL):
            half_mm = strip_mm * random.uniform(0.1, 0.45)
            foot_mm, head_mm = np.tile(random.uniform(low_mm + half_mm, high_mm - half_mm), (2, 1))
            foot_mm[2], head_mm[2] = low_mm[2], low_mm[2] + strip_mm * random.uniform(0.3, 2.5)
            match random.integers(3):
                case 0:
                    half = np.array([half_mm, half_mm, 0])
                    self._add(
                        block(foot_mm - half, head_mm + half), random.choice([_PLANKS, _LABELS])
                    )
                case 1:
                    self._add(rod(foot_mm, head_mm, half_mm / 2, 24), _PLASTER)
                case _:
                    head_mm[:2] += random.uniform(-strip_mm, strip_mm, 2)
                    self._add(
                        rod(foot_mm, head_mm.clip(low_mm, high_mm), half_mm / 6, 12), _PLASTER
                    )

    def _add(self, triangles: Floats, finish: int) -> None:
        brightness, coolness = self._random.uniform((100, -0.25), (205, 0.15))
        shades = brightness * (1 + coolness * np.array([-0.7, 0, 1]))
        red, green, blue = shades.astype(int).tolist()
        self.finishes[Prop(self._client, [triangles], (red, green, blue)).body] = finish
