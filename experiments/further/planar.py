"""Table 9.2: one camera that looks down on a table."""

from collections.abc import Iterator

import numpy as np

from psom.arrays import Floats
from psom.core.psom import PSOM
from psom.experiments.further.row import Row
from psom.experiments.trials.scoring import TO_PIXELS, TO_POSITION, UNITS, score, summarise
from psom.rig.recording import Recording
from psom.rig.tripods.direct import direct
from psom.rig.tripods.investment import invest
from psom.rig.updating.adapting import adapt
from psom.sim.observed import Observed
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

# The book gives the camera's distances and height. All else is assumed to be as in Table 1.
_CELL = {
    "cameras.left.bearing_deg": 0.0,
    "cameras.distance_mm": 1150.0,
    "cameras.height_mm": 800.0,
    "detection.source": "analytic",
    "experiment.setups": 40,
}
_PUBLISHED = {"direct": (2.2, 1.2), "meta": (3.8, 2.2), "geometric": (np.nan, np.nan)}


def one_camera(seed: int) -> Iterator[Row]:
    simulation = Simulation(load_cell().with_overrides(_CELL), seed)
    setups, grid_mm = simulation.random_setups(), simulation.grid_mm[:, :, 1].reshape(-1, 3)
    training = _one_view(simulation.observe(simulation.training_setups(), grid_mm, "investment"))

    def seen(position_mm: Floats, purpose: str) -> list[Recording]:
        by_label = _one_view(simulation.observe(setups, position_mm, purpose)).by_setup()
        return [by_label[setup.label] for setup in setups]

    points_mm = np.array([simulation.random_points(setup) for setup in setups])
    points_mm[..., 2] = grid_mm[0, 2]
    tests = seen(points_mm, "test")
    for method, published in _PUBLISHED.items():
        models: list[PSOM]
        if method == "direct":
            models = [direct(rows) for rows in seen(grid_mm, "scan")]
        else:
            investment = invest(training, method, held_out=False)
            models = [
                adapt(investment, row, aimed=True)
                for row in seen(investment.reference_mm, "adaptation")
            ]
        for direction, figure in zip((TO_POSITION, TO_PIXELS), published, strict=True):
            pairs = zip(models, tests, strict=True)
            ours = summarise([score(*pair, simulation.arm, direction) for pair in pairs])
            counts = ours.points, ours.dropped
            unit, interval = UNITS[direction], (ours.ci_low, ours.ci_high)
            yield Row(method, direction, figure, ours.mean, unit, *interval, *counts)


def _one_view(observed: Observed) -> Recording:
    rows = observed.recording
    return Recording(rows.position_mm, {"left": rows.pixels["left"]}, setup=rows.setup)
