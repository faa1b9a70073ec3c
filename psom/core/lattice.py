"""The rectangular lattice of nodes that spans a PSOM's coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psom.arrays import Floats, frozen
from psom.core.arguments import quoted, real_array
from psom.core.batches import Batch
from psom.core.kernel.layout import Grid, make_grid
from psom.core.table import WeightTable
from psom.errors import InputError

MAX_AXES = 16
MAX_NODES = 50_000_000
MAX_POLYNOMIAL_NODES = 64
MAX_PLANES = 200_000  # Of the last two axes, in one window. The kernel keeps factors for each.

Window = int | Sequence[int] | None


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Lattice:
    """Nodes along each axis, and how many of them each interpolating polynomial spans.

    Args:
        nodes_per_axis: for each axis, two or more increasing coordinates, in any unit.
        window: None for the published PSOM, whose polynomials span whole axes. A number, or one
            per axis, gives a Local PSOM, which uses only so many nodes around each query.
        bounds: (low, high) per axis, the box that counts as inside. By default the outer nodes.
    """

    nodes: tuple[Floats, ...]
    window: tuple[int, ...]
    bounds: Floats
    shape: tuple[int, ...]

    def __init__(
        self,
        nodes_per_axis: Sequence[ArrayLike],
        window: Window = None,
        bounds: ArrayLike | None = None,
    ) -> None:
        if not np.iterable(nodes_per_axis):
            raise InputError(f"Give a list of nodes for each axis, not {quoted(nodes_per_axis)}.")
        nodes = tuple(frozen(real_array("The nodes", axis)) for axis in nodes_per_axis)
        for index, axis in enumerate(nodes):
            if axis.ndim != 1 or not np.isfinite(axis).all() or (axis[1:] <= axis[:-1]).any():
                raise InputError(f"The nodes of axis {index} must be finite and increasing: {axis}")
        shape = _checked_shape([len(axis) for axis in nodes])
        outer_nodes = [(axis[0], axis[-1]) for axis in nodes]
        box = frozen(outer_nodes if bounds is None else real_array("The bounds", bounds))
        if box.shape != (len(shape), 2) or not (
            np.isfinite(box).all() and (np.diff(box) > 0).all()
        ):
            raise InputError(f"Bounds must be (low, high) for each axis, with low first: {box}")
        vars(self).update(nodes=nodes, window=_widths(window, shape), bounds=box, shape=shape)

    @classmethod
    def regular(cls, shape: Sequence[int], window: Window = None) -> "Lattice":
        """Evenly spaced nodes from -1 to 1."""
        return cls([np.linspace(-1, 1, count) for count in _checked_shape(shape)], window)

    @classmethod
    def chebyshev(cls, shape: Sequence[int], window: Window = None) -> "Lattice":
        """Nodes at the zeros of the Chebyshev polynomials, which keep the error even on [-1, 1]."""
        nodes = [np.polynomial.chebyshev.chebpts1(count) for count in _checked_shape(shape)]
        return cls(nodes, window, [(-1, 1)] * len(nodes))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def grid(self) -> Floats:
        """The coordinates of all nodes, (*shape, ndim)."""
        return np.stack(np.meshgrid(*self.nodes, indexing="ij"), axis=-1)

    def scaled(self, low: ArrayLike, high: ArrayLike) -> "Lattice":
        """This lattice with its bounds moved onto the box from `low` to `high`."""
        ends = [real_array("The box", end) for end in (low, high)]
        if any(end.shape not in {(), (1,), (self.ndim,)} for end in ends):
            raise InputError(
                f"`low` and `high` are one number, or one for each of {self.ndim} axes."
            )
        box = np.column_stack([np.broadcast_to(end, self.ndim) for end in ends])
        nodes = [
            new[0] + (axis - old[0]) / (old[1] - old[0]) * (new[1] - new[0])
            for axis, old, new in zip(self.nodes, self.bounds, box, strict=True)
        ]
        return Lattice(nodes, self.window, box)

    def basis(self, coordinates: ArrayLike) -> Floats:
        """The basis functions H(s, a): (..., ndim) gives (..., nodes), with nodes in C order."""
        points = Batch.of_coordinates(coordinates, self.ndim).whole()
        product = np.ones((*points.shape[:-1], 1))
        for axis, table in enumerate(self._unit_tables):
            factors = table.evaluate(points[..., axis, None])["factors"]
            size = product.shape[-1] * self.shape[axis]
            product = (product[..., None] * factors[..., None, :]).reshape(*points.shape[:-1], size)
        return product

    @cached_property
    def compiled(self) -> Grid:
        """The lattice as the kernel reads it."""
        return make_grid(self.nodes, self.window, self.bounds)

    @cached_property
    def _unit_tables(self) -> list[WeightTable]:
        return [
            WeightTable(make_grid([axis], [width], box[None]), {"factors": np.eye(len(axis))})
            for axis, width, box in zip(self.nodes, self.window, self.bounds, strict=True)
        ]

    def state(self) -> dict[str, Any]:
        return {"nodes": list(self.nodes), "window": list(self.window), "bounds": self.bounds}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Lattice":
        return cls(state["nodes"], state["window"], state["bounds"])

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return (
            self.window,
            (self.bounds + 0.0).tobytes(),
            *((a + 0.0).tobytes() for a in self.nodes),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lattice) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.nodes, self.window, self.bounds)

    def __repr__(self) -> str:
        local = "" if self.window == self.shape else f", window={self.window}"
        return f"Lattice(shape={self.shape}{local})"


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if real_array("The shape", shape).ndim != 1 or not 1 <= len(shape) <= MAX_AXES:
        raise InputError(
            f"A lattice has 1 to {MAX_AXES} axes, as in (3, 3, 3), not {quoted(shape)}."
        )
    if any(not 2 <= count < math.inf or count % 1 for count in shape):
        raise InputError(
            f"Each axis needs a whole number of nodes, at least 2, not {quoted(shape)}."
        )
    counts = tuple(map(int, shape))
    if math.prod(counts) > MAX_NODES:
        raise InputError(f"A lattice of shape {counts} is past the limit of {MAX_NODES:,} nodes.")
    return counts


def _widths(window: Window, shape: tuple[int, ...]) -> tuple[int, ...]:
    asked = np.atleast_1d(shape if window is None else real_array("The window", window))
    if asked.shape not in {(1,), (len(shape),)} or (asked < 2).any() or (asked % 1).any():
        raise InputError(
            f"A window is 2 or more nodes, for all axes or for each, not {quoted(window)}."
        )
    widths = tuple(map(int, np.minimum(asked, shape)))
    if max(widths) > MAX_POLYNOMIAL_NODES:
        raise InputError(
            f"A polynomial through {max(widths)} nodes is past the limit of "
            f"{MAX_POLYNOMIAL_NODES}. Use a Local PSOM, with window=4 for example."
        )
    if math.prod(widths[:-2]) > MAX_PLANES:
        raise InputError(
            f"Polynomials through {widths} nodes are past the limit of {MAX_PLANES:,} nodes over "
            "all but the last two axes. Use fewer nodes, or a Local PSOM."
        )
    return widths
