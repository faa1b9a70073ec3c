"""The same polynomial and the same best match from SciPy, and maps of any shape to try them on."""

from typing import Any

import numpy as np
from scipy.interpolate import NdBSpline, make_interp_spline
from scipy.optimize import least_squares

from psom.arrays import Floats
from psom.core.lattice import Lattice


def spline_through(lattice: Lattice, weights: Floats) -> NdBSpline:
    """A spline of degree n - 1 through n nodes has one piece, which is the PSOM's polynomial."""
    knots = []
    for axis, nodes in enumerate(lattice.nodes):
        spline = make_interp_spline(nodes, weights, k=len(nodes) - 1, axis=axis)
        weights = np.moveaxis(spline.c, 0, axis)
        knots.append(spline.t)
    degrees = tuple(count - 1 for count in lattice.shape)
    return NdBSpline(tuple(knots), np.ascontiguousarray(weights), degrees)


def least_squares_match(
    spline: NdBSpline, lattice: Lattice, weights: Floats, query: Floats, **options: Any
) -> Floats:
    """The minimum below the nearest node, which is the search that the paper describes."""
    nearest = np.unravel_index(((weights - query) ** 2).sum(axis=-1).argmin(), lattice.shape)
    start = np.array([nodes[index] for nodes, index in zip(lattice.nodes, nearest, strict=True)])
    # SciPy's first trust region is as large as the start, which stalls a start near the origin.
    origin = start - 1
    match = least_squares(lambda s: spline(s + origin) - query, start - origin, **options)
    return match.x + origin


def curved_map(
    coordinates: Floats, components: int, random: np.random.Generator, bend: float = 0.15
) -> Floats:
    """A random rotation of the coordinates into `components` dimensions, plus smooth waves."""
    ndim = coordinates.shape[-1]
    rotation = np.linalg.qr(random.normal(size=(max(components, ndim), ndim)))[0][:components]
    waves = random.normal(size=(ndim, components)) * 1.5 / np.sqrt(ndim)
    phases = random.uniform(0, 2 * np.pi, components)
    ripple = np.sin(coordinates @ waves + phases) * np.sqrt(ndim / components)
    return coordinates @ rotation.T + bend * ripple
