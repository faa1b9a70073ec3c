"""A hierarchy with no cameras: one measured point gives the Puma's kinematics with a new tool."""

import matplotlib.pyplot as plt
import numpy as np

from psom import PSOM, Factor, Hierarchy, Lattice
from psom.sim.kinematics import PUMA

random = np.random.default_rng(0)
ranges_deg = np.array([[-30, 30], [15, 75], [-205, -145], [-30, 30], [20, 80], [-30, 30]])
lattice = Lattice.chebyshev((4,) * 6).scaled(*ranges_deg.T)


def poses(joints_deg, tool_mm):
    tool2world = PUMA.pose(joints_deg, tool_mm)
    turn = tool2world[..., :3, :3].reshape(*tool2world.shape[:-2], 9)
    return {"joints": joints_deg, "tip": tool2world[..., :3, 3], "turn": turn}


def misses_mm(skill, tool_mm):
    asked = poses(random.uniform(*ranges_deg.T, (200, 6)), tool_mm)
    hit = skill.complete({"tip": asked["tip"], "turn": asked["turn"]}, sigma={"tip": 500})
    return np.linalg.norm(poses(hit["joints"], tool_mm)["tip"] - asked["tip"], axis=-1)


# Investment: learn the kinematics with a short and with a long tool.
tools = Lattice([[50.0, 300.0]])
skills = [PSOM(lattice, poses(lattice.grid(), tool_mm)) for tool_mm in tools.nodes[0]]
hierarchy = Hierarchy(skills[0], {"tool": Factor.invest(tools, skills, owns=["tip"])})

# Adaptation: pick up another tool, and measure its tip once, to within about 0.3 mm.
lengths_mm, before_mm, after_mm = [80, 137, 191, 264], [], []
for tool_mm in lengths_mm:
    seen = poses(ranges_deg.mean(axis=1), tool_mm)
    observation = {"joints": seen["joints"], "tip": random.normal(seen["tip"], 0.3)}
    estimate_mm = hierarchy.contexts(observation)["tool"].coordinates[0]
    before_mm.append(misses_mm(hierarchy.base, tool_mm).mean())
    after_mm.append(misses_mm(hierarchy.adapt(observation), tool_mm).mean())
    print(f"Tool of {tool_mm} mm, found {estimate_mm:.1f} mm: ", end="")
    print(f"the arm misses by {before_mm[-1]:.1f} mm before and {after_mm[-1]:.2f} mm after")
assert max(after_mm) < 1.5

figure, axes = plt.subplots(figsize=(5, 3.2), layout="constrained")
axes.semilogy(lengths_mm, before_mm, "s-", color="#D55E00", label="kinematics of the 50 mm tool")
axes.semilogy(lengths_mm, after_mm, "o-", color="#0072B2", label="after one observation")
axes.set(xlabel="length of the unknown tool (mm)", ylabel="mean miss (mm)")
axes.legend(frameon=False)
figure.savefig("unknown_tool.png")
