"""On a sharp peak, more even nodes make the polynomial worse. Chebyshev and Local PSOMs improve."""

import matplotlib.pyplot as plt
import numpy as np

from psom import PSOM, Lattice


def peak(s):
    return 1 / (1 + 16 * s**2)


points = np.linspace(-1, 1, 400)[:, None]
lattices = {
    "even": Lattice.regular((11,)),
    "Chebyshev": Lattice.chebyshev((11,)),
    "Local, four nodes at a time": Lattice.regular((11,), window=4),
}
figure, panels = plt.subplots(1, 3, figsize=(9, 2.8), sharey=True, layout="constrained")
worst = {}
for panel, (name, lattice) in zip(panels, lattices.items(), strict=True):
    learned = PSOM(lattice, {"height": peak(lattice.grid())}).evaluate(points)["height"]
    worst[name] = np.abs(learned - peak(points)).max()
    print(f"{name}: largest error {worst[name]:.3f}")
    panel.plot(points, peak(points), color="#999999", linestyle="--", label="true")
    panel.plot(points, learned, color="#0072B2", label="PSOM")
    panel.plot(lattice.grid(), peak(lattice.grid()), "k.", label="weights")
    panel.set(title=name, xlabel="s")
assert max(worst, key=worst.get) == "even"
panels[2].legend(frameon=False)
figure.savefig("node_placement.png")
