"""Three joints reach a point in a plane in many ways. A secondary goal picks the posture."""

import matplotlib.pyplot as plt
import numpy as np

from psom import PSOM, Lattice


def joint_positions_mm(joints_deg):
    angles = np.radians(np.cumsum(joints_deg, axis=-1))
    return np.cumsum(300 * np.stack([np.cos(angles), np.sin(angles)], axis=-1), axis=-2)


lattice = Lattice.chebyshev((6, 6, 6)).scaled([-30, 0, 0], [60, 110, 110])
tips_mm = joint_positions_mm(lattice.grid())[..., -1, :]
arm = PSOM(lattice, {"joints": lattice.grid(), "tip": tips_mm})

target_mm = np.array([350.0, 600.0])
postures_deg = {"straight elbow": [30, 0, 90], "even": [10, 50, 50], "straight wrist": [0, 90, 0]}
figure, axes = plt.subplots(figsize=(4.5, 4), layout="constrained")
axes.set_prop_cycle(color=["#0072B2", "#E69F00", "#009E73"])
for name, posture_deg in postures_deg.items():
    hit = arm.complete({"tip": target_mm}, near={"joints": posture_deg})
    reached_mm = joint_positions_mm(hit["joints"])
    miss_mm = np.linalg.norm(reached_mm[-1] - target_mm)
    print(f"near {name}: joints {hit['joints'].round(1)} deg, miss {miss_mm:.2f} mm")
    assert miss_mm < 0.5
    axes.plot(*np.vstack([[0, 0], reached_mm]).T, "o-", label=f"near {name}")
print("Tip motion in mm per degree of each joint:", arm.jacobian(hit.coordinates)["tip"].round(2))

axes.plot(*target_mm, "k*", markersize=14, label="target")
axes.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal", xlim=(-90, 530))
axes.legend(frameon=False, loc="upper left")
figure.savefig("redundant_arm.png")
