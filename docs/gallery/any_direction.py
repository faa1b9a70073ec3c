"""Nine weights span a surface, and any two of its three coordinates give the third."""

import matplotlib.pyplot as plt
import numpy as np

from psom import PSOM, Lattice

lattice = Lattice.regular((3, 3))
a, b = np.split(lattice.grid(), 2, axis=-1)
surface = PSOM(lattice, {"x": a + 0.2 * b**2, "y": b - 0.1 * a, "z": 0.8 * b - 0.5 * a**2})

height = surface.complete({"x": [0.5], "y": [-0.4]})
back = surface.complete({"x": [0.5], "z": height["z"]})
print(f"z = {height['z'][0]:.3f} at y = -0.4, and that z gives y = {back['y'][0]:.3f}")
assert np.allclose(back["y"], -0.4)

axes = plt.figure(figsize=(5, 3.8), layout="constrained").add_subplot(projection="3d")
mesh = surface.evaluate(Lattice.regular((13, 13)).grid())
axes.plot_wireframe(*(mesh[name][..., 0] for name in "xyz"), color="#0072B2", linewidth=0.6)
axes.scatter(*(surface.weights[name] for name in "xyz"), color="black", label="weights")
axes.scatter(*(height[name] for name in "xyz"), color="#D55E00", s=70, label="completed point")
axes.set(xlabel="x", ylabel="y", zlabel="z", xticks=[-1, 0, 1], yticks=[-1, 0, 1], zticks=[-1, 0])
axes.legend(frameon=False, loc="upper left")
plt.savefig("any_direction.png")
