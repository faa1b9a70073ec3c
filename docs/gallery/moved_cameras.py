"""Both tripods move. The old calibration is useless, and one observation gives a new one."""

import matplotlib.pyplot as plt
import numpy as np

from psom import rig
from psom.sim.settings import load_cell
from psom.sim.simulation import Simulation

simulation = Simulation(load_cell().with_overrides({"detection.source": "analytic"}))
investment = rig.fit(simulation.investment().recording).model

yesterday, today = simulation.random_setups(2)
old = rig.adapt(
    investment, simulation.observe(yesterday, investment.reference_mm).recording, aimed=True
)
new = rig.adapt(old, simulation.observe(today, investment.reference_mm).recording, aimed=True)

test = simulation.observe(today, simulation.random_points(today, 500)).recording
figure, axes = plt.subplots(figsize=(5, 3.2), layout="constrained")
axes.set_prop_cycle(color=["#D55E00", "#0072B2"])
for name, calibration in {"old calibration": old, "after one observation": new}.items():
    located_mm = rig.locate(calibration, test.pixels).position_mm
    errors_mm = np.linalg.norm(located_mm - test.position_mm, axis=1)
    print(f"{name}: mean error {errors_mm.mean():.1f} mm")
    axes.hist(errors_mm, np.geomspace(0.1, 300, 50), alpha=0.8, label=name)
print(f"predicted without the test points: {new.expected_mm:.1f} mm")
assert errors_mm.mean() < 3 * new.expected_mm

axes.set(xscale="log", xlabel="error of the located point (mm)", ylabel="points")
axes.margins(y=0.25)
axes.legend(frameon=False, loc="upper left")
figure.savefig("moved_cameras.png")
