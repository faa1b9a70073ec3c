"""The point that the arm should reach, and what the cameras report of it."""

from collections.abc import Mapping

import numpy as np

from psom.arrays import Floats
from psom.sim.kinematics import UnreachableError
from psom.sim.simulation import Simulation
from psom.sim.tripods import Setup
from psom.wording import point_text


class Target:
    """Its detection noise is drawn once, so that the arm does not tremble during a drag."""

    def __init__(
        self, simulation: Simulation, position_mm: Floats, draws: np.random.Generator
    ) -> None:
        self._simulation, self.position_mm = simulation, position_mm
        bound_px = simulation.cell.detection.noise_px
        self._noise_px = {name: draws.uniform(-bound_px, bound_px, 2) for name in simulation.grids}

    def pixels(self, setup: Setup) -> Mapping[str, Floats]:
        """NaN for a camera that does not have it in frame, or has an obstacle in the way."""
        pixels = {}
        for name, camera in self._simulation.cameras(setup).items():
            in_frame = self._simulation.grids[name].in_frame(
                camera.to_camera_frame(self.position_mm)
            )
            sight_mm = self.position_mm[None], camera.centre_mm[None]
            obstacles = self._simulation.arm.obstacles
            hidden = any(obstacle.solid.is_crossed(*sight_mm)[0] for obstacle in obstacles)
            seen = camera.project(self.position_mm) + self._noise_px[name]
            pixels[name] = np.where(in_frame and not hidden, seen, np.nan)
        return pixels


def refusal_of(simulation: Simulation, position_mm: Floats) -> str:
    """Why this is no target for the arm, or nothing."""
    try:
        simulation.arm.joints_deg(position_mm)
    except UnreachableError:
        blocked = ", or an obstacle is in the way" if simulation.arm.obstacles else ""
        return f"Refused: {point_text(position_mm, decimals=0)} is out of the arm's reach{blocked}."
    low_mm, high_mm = simulation.workspace_mm
    if not ((low_mm <= position_mm) & (position_mm <= high_mm)).all():
        return f"Refused: {point_text(position_mm, decimals=0)} is outside the workspace."
    return ""
