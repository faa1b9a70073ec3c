"""Weights from samples that do not sit on the nodes, by linear least squares."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats
from psom.core.arguments import quoted, real_array, require, require_mapping
from psom.core.batches import Batch
from psom.core.lattice import Lattice
from psom.errors import InputError

MAX_FITTED_NODES = 5000
_CHUNK_ENTRIES = 4_000_000
_RANK_TOLERANCE = 1e-11


def fit_weights(
    lattice: Lattice, coordinates: ArrayLike, samples: Mapping[str, ArrayLike], smoothing: float
) -> dict[str, Floats]:
    """Minimise sum |w(s_i) - x_i|^2 + smoothing * sum over nodes |second differences of w|^2."""
    require("The lattice", lattice, Lattice)
    require_mapping("The samples", samples)
    if math.prod(lattice.shape) > MAX_FITTED_NODES:
        raise InputError(f"Fitting {lattice} is past the limit of {MAX_FITTED_NODES:,} nodes.")
    if real_array("Smoothing", smoothing).ndim or not 0 <= smoothing < math.inf:
        raise InputError(f"Smoothing must be zero or a positive number, not {quoted(smoothing)}.")
    batch = Batch.of_coordinates(coordinates, lattice.ndim)
    points = batch.rows(0, batch.count)
    if not np.isfinite(points).all():
        raise InputError("The coordinates of the samples must be finite.")
    penalty = math.sqrt(smoothing) * _bending(lattice) if smoothing else None

    weights = {}
    for name, given in samples.items():
        values = real_array(f"The samples of {name!r}", given).astype(np.float64, copy=False)
        if batch.shape not in (values.shape, values.shape[:-1]):
            expected = ", ".join([*map(str, batch.shape), "size"])
            raise InputError(
                f"The samples of {name!r} have shape {values.shape}, not ({expected})."
            )
        if np.isinf(values).any():
            raise InputError(f"The samples of {name!r} hold an infinite value.")
        own_shape = values.shape[len(batch.shape) :]
        values = values.reshape(batch.count, math.prod(own_shape))
        by_pattern: dict[bytes, list[int]] = {}
        for component, missing in enumerate(np.isnan(values.T)):
            by_pattern.setdefault(missing.tobytes(), []).append(component)
        weights[name] = np.empty((*lattice.shape, values.shape[1]))
        for components in by_pattern.values():
            rows = ~np.isnan(values[:, components[0]])
            solved = _solve(lattice, points[rows], values[rows][:, components], penalty, name)
            weights[name][..., components] = solved.reshape(*lattice.shape, -1)
        weights[name] = weights[name].reshape(*lattice.shape, *own_shape)
    return weights


def _solve(
    lattice: Lattice, points: Floats, values: Floats, penalty: Floats | None, name: str
) -> Floats:
    nodes = math.prod(lattice.shape)
    system = np.empty((0, nodes + values.shape[1]))
    if penalty is not None:
        system = np.pad(penalty, [(0, 0), (0, values.shape[1])])
    chunk = max(nodes, _CHUNK_ENTRIES // nodes)
    for first in range(0, len(points), chunk):
        if first:  # The triangular factor stands for all rows so far, in bounded memory.
            system = np.asarray(np.linalg.qr(system, mode="r"))
        rows = slice(first, first + chunk)
        system = np.vstack([system, np.hstack([lattice.basis(points[rows]), values[rows]])])
    solution, _, rank, _ = np.linalg.lstsq(system[:, :nodes], system[:, nodes:], _RANK_TOLERANCE)
    if rank < nodes:
        raise InputError(
            f"The {len(points)} samples of {name!r} determine only {rank} of the {nodes} nodes. "
            "Add samples that spread along every axis, use fewer nodes, or set smoothing."
        )
    return solution


def _bending(lattice: Lattice) -> Floats:
    """Rows that give the second differences along each axis, allowing for uneven nodes."""
    blocks = []
    for axis, nodes in enumerate(lattice.nodes):
        gaps = np.diff(nodes)
        slopes = np.diff(np.eye(len(nodes)), axis=0) * (gaps.mean() / gaps)[:, None]
        factors: list[Any] = [np.eye(count) for count in lattice.shape]
        factors[axis] = np.diff(slopes, axis=0)
        blocks.append(reduce(np.kron, factors))
    return np.vstack(blocks)
