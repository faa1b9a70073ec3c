"""Vectors and 3 x 3 matrices of lanes, as tuples, for the compiled `locate` and `project`."""

from typing import Any

from psom.arrays import Floats
from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import (
    LANES,
    Lanes,
    Mask,
    Rows,
    as_rows,
    load,
    load_column,
    splat,
    store,
    store_column,
    where,
)

Vector = tuple[Lanes, Lanes, Lanes]
Matrix = tuple[Vector, Vector, Vector]  # its rows


@compiled
def aligned_rows(memory: Floats) -> Rows:
    """From the first cache line on, as a value that straddles two takes twice as long to load."""
    return as_rows(memory, -(memory.ctypes.data // 8) & 7)


@compiled
def read_block(table: Floats, first: int, out: Rows) -> int:
    """A table's rows from `first` on as lanes, with the last repeated. Returns how many."""
    for index in range(table.shape[1]):
        store(out, index, load_column(table, first, index))
    return min(LANES, len(table) - first)


@compiled
def load_columns(table: Floats, first: int, column: int) -> Vector:
    """Three in a row, each as `load_column`."""
    x, y = load_column(table, first, column), load_column(table, first, column + 1)
    return x, y, load_column(table, first, column + 2)


@compiled
def write_block(rows: Rows, first: int, table: Floats) -> None:
    """The reverse of `read_block`."""
    for index in range(table.shape[1]):
        store_column(table, first, index, load(rows, index))


@compiled
def vector(values: Any) -> Vector:
    return splat(values[0]), splat(values[1]), splat(values[2])


@compiled
def matrix(values: Any) -> Matrix:
    return (
        (splat(values[0, 0]), splat(values[0, 1]), splat(values[0, 2])),
        (splat(values[1, 0]), splat(values[1, 1]), splat(values[1, 2])),
        (splat(values[2, 0]), splat(values[2, 1]), splat(values[2, 2])),
    )


@compiled
def zeros() -> Vector:
    return splat(0.0), splat(0.0), splat(0.0)


@compiled
def load_vector(rows: Rows) -> Vector:
    return load(rows, 0), load(rows, 1), load(rows, 2)


@compiled
def store_vector(rows: Rows, a: Vector) -> None:
    store(rows, 0, a[0])
    store(rows, 1, a[1])
    store(rows, 2, a[2])


@compiled
def is_finite(value: Lanes) -> Mask:
    return 0.0 * value <= 0.0


@compiled
def either(mask: Mask, a: Vector, b: Vector) -> Vector:
    return where(mask, a[0], b[0]), where(mask, a[1], b[1]), where(mask, a[2], b[2])


@compiled
def plus(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@compiled
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@compiled
def times(factor: Lanes, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@compiled
def plus_times(a: Vector, factor: Lanes, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@compiled
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compiled
def product(m: Matrix, a: Vector) -> Vector:
    """m @ a"""
    return dot(m[0], a), dot(m[1], a), dot(m[2], a)


@compiled
def combination(a: Vector, m: Matrix) -> Vector:
    """a @ m, which for a rotation is its inverse applied to a."""
    return plus_times(plus_times(times(a[0], m[0]), a[1], m[1]), a[2], m[2])


@compiled
def plus_square(m: Matrix, a: Vector) -> Matrix:
    """A symmetric matrix plus the outer product of a with itself."""
    xy, xz, yz = m[0][1] + a[0] * a[1], m[0][2] + a[0] * a[2], m[1][2] + a[1] * a[2]
    return (
        (m[0][0] + a[0] * a[0], xy, xz),
        (xy, m[1][1] + a[1] * a[1], yz),
        (xz, yz, m[2][2] + a[2] * a[2]),
    )


@compiled
def trace(m: Matrix) -> Lanes:
    return m[0][0] + m[1][1] + m[2][2]


@compiled
def inverse(m: Matrix) -> Matrix:
    """Of a symmetric matrix, by its cofactors."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = m
    first = cross(m[1], m[2])
    scale = 1.0 / dot(m[0], first)
    a, b, c = times(scale, first)
    d, e, f = times(scale, (xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy))
    return (a, b, c), (b, d, e), (c, e, f)


@compiled
def inverse_across(m: Matrix, normal: Vector) -> Matrix:
    """Of a symmetric matrix, within the plane that has this unit normal.

    As for any 2 x 2 matrix, that is the matrix turned by 90 degrees, over its determinant.
    """
    x, y, z = cross(normal, m[0]), cross(normal, m[1]), cross(normal, m[2])
    xx, xy, xz = cross(normal, (x[0], y[0], z[0]))
    _, yy, yz = cross(normal, (x[1], y[1], z[1]))
    zz = cross(normal, (x[2], y[2], z[2]))[2]
    scale = 1.0 / ((xx * yy - xy * xy) + (xx * zz - xz * xz) + (yy * zz - yz * yz))
    a, b, c = times(scale, (xx, xy, xz))
    d, e, f = times(scale, (yy, yz, zz))
    return (a, b, c), (b, d, e), (c, e, f)
