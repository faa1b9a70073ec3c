"""The hierarchy as a diagram. Every mesh and share in it comes from a real one."""

import matplotlib.pyplot as plt
import numpy as np

from psom import PSOM, Factor, Hierarchy, Lattice

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8A93A0"
skill, places = Lattice.regular((3, 3)), Lattice.regular((3, 3))


def pixels(position, place):
    """An upright square, seen from a place on the floor by a camera that is aimed at its middle."""
    turn, distance = 0.6 * place[0], 3.9 - 0.9 * place[1]
    x, height = np.moveaxis(position, -1, 0)
    depth = distance - x * np.sin(turn)
    return np.stack([x * np.cos(turn), height], axis=-1) / depth[..., None]


def learned_at(place):
    return PSOM(skill, {"position": skill.grid(), "pixel": pixels(skill.grid(), place)})


prototypes = [[learned_at(place) for place in row] for row in places.grid()]
hierarchy = Hierarchy(prototypes[1][1], {"camera": Factor.invest(places, prototypes, ["pixel"])})

true_place, corner = np.array([0.55, 0.4]), np.ones(2)
observation = {"position": corner, "pixel": pixels(corner, true_place)}
context = hierarchy.contexts(observation)["camera"].coordinates
adapted, shares = hierarchy.adapt(observation), places.basis(context)
truth = pixels(skill.grid(), true_place)
before, after = (np.abs(each.weights["pixel"] - truth).max() for each in (hierarchy.base, adapted))
print(f"Place {true_place}, found {context.round(2)}. Error {before:.3f} before, {after:.3f} after")
assert after < before / 4

figure, axes = plt.subplots(figsize=(10, 4.1), layout="constrained")
axes.set(xlim=(-1.6, 10.2), ylim=(-2.45, 2.15), aspect="equal")
axes.axis("off")


def mesh(learned, middle, scale, colour):
    nodes = learned.weights["pixel"] * scale + middle
    for line in (*nodes, *nodes.swapaxes(0, 1)):
        axes.plot(*line.T, "o-", color=colour, linewidth=1.2, markersize=2.5 * scale)


def write(x, y, words, **style):
    axes.text(x, y, words, **{"ha": "center", "va": "top", "fontsize": 10.5} | style)


def arrow(start, end, colour="black", bend=0):
    style = {"arrowstyle": "-|>", "color": colour, "lw": 1.6, "connectionstyle": f"arc3,rad={bend}"}
    axes.annotate("", end, start, arrowprops=style)


meta_at, new_at = np.array([4.2, 0]), np.array([8.4, 0])
for place, prototype, share in zip(
    places.grid().reshape(-1, 2), np.ravel(prototypes), shares, strict=True
):
    mesh(prototype, place, 1.0, BLUE)
    fill = BLUE if share > 0 else "white"
    axes.scatter(*(place + meta_at), 1100 * abs(share), fill, edgecolors=BLUE, zorder=3)
    write(
        *(place + meta_at - (0, 0.1 + 0.3 * abs(share) ** 0.5)),
        f"{share:.0%}",
        fontsize=9,
        backgroundcolor="white",
        zorder=2.5,
    )
for line in (*places.grid(), *places.grid().swapaxes(0, 1)):
    axes.plot(*(line + meta_at).T, color=GREY, linewidth=0.8)
axes.plot(*(context + meta_at), "X", color=ORANGE, markersize=12, zorder=4)
write(*(context + meta_at + (0, 0.38)), "$t^*$", color=ORANGE, fontsize=12)
mesh(adapted, new_at, 3.2, ORANGE)
seen = observation["pixel"] * 3.2 + new_at
axes.plot(*seen, "o", markersize=18, markerfacecolor="none", color="black")
write(seen[0] + 0.05, seen[1] + 0.45, "observed", fontsize=9, ha="left")

arrow((1.65, 0), (2.65, 0))
write(2.15, 0.35, "invest")
arrow((5.75, 0), (7.3, 0), ORANGE)
write(6.5, 0.35, "blend", color=ORANGE)
arrow(seen + np.array([-0.15, 0.1]), (5.6, 1.05), bend=0.13)
write(6.5, 1.65, "best match")
for x, title, words in (
    (
        0,
        "Nine prototypes",
        "a T-PSOM, $\\omega_c$, learned in full\nat each place $c$ of the camera",
    ),
    (
        meta_at[0],
        "The Meta-PSOM",
        "one observation gives the place $t^*$,\nand each prototype's share $H(t^*, c)$",
    ),
    (
        new_at[0],
        "The new T-PSOM",
        "$\\omega = \\Sigma_c\\, H(t^*, c)\\, \\omega_c$ has all nodes,\nthough only one was seen",
    ),
):
    write(x, 2.05, title, fontsize=13, fontweight="bold")
    write(x, -1.7, words)
figure.savefig("hierarchy.png")
