"""Inverses of sums of squares, in which rounding must not swallow the prior or the noise.

Beside 1e16, adding 1 changes nothing. So a sum that is regular on paper becomes singular with exact
data, or with a point right before a lens.
"""

import numpy as np

from psom.arrays import Floats

_LARGE = 32
RIDGE = 1e-9  # keeps a closed form finite along what the data leave open
JITTER = 1e-13  # of a normal matrix's diagonal, against rounding
_SAFE_SQUARES = 1e10  # Beside these, a unit prior keeps six digits.
_ROUNDING = 1e-15  # of a diagonal, for each row of its matrix


def covariance_factor(precision: Floats) -> Floats:
    """Triangular F with F F' the inverse of each precision (..., n, n)."""
    return whitening(precision).mT


def whitening(covariance: Floats) -> Floats:
    """Lower triangular W with W C W' the identity, for each covariance C (..., n, n)."""
    return _inverse_of_lower(np.asarray(np.linalg.cholesky(covariance)))


def _inverse_of_lower(lower: Floats) -> Floats:
    """Of triangular matrices, by recursion on their diagonal blocks.

    SciPy's `dtrtri` does this too, but it wakes a second BLAS, whose threads stall NumPy's.
    """
    if lower.shape[-1] < _LARGE:
        return np.asarray(np.linalg.inv(lower))
    first, second = slice(half := lower.shape[-1] // 2), slice(half, None)
    inverse = np.zeros_like(lower)
    top = inverse[..., first, first] = _inverse_of_lower(lower[..., first, first])
    bottom = inverse[..., second, second] = _inverse_of_lower(lower[..., second, second])
    inverse[..., second, first] = -bottom @ (lower[..., second, first] @ top)
    return inverse


def posterior_factor(rows: Floats) -> Floats:
    """The `covariance_factor` of I + A'A, for rows A (..., m, n) in units of noise and prior."""
    return _inverse_of_lower(posterior_root(rows)).mT


def posterior_root(rows: Floats) -> Floats:
    """The lower Cholesky factor of I + A'A.

    Large rows are never squared. The QR of [A; I] leaves a diagonal of at least 1, whatever A is.
    """
    squares, prior = rows.mT @ rows, np.eye(rows.shape[-1])
    if squares.max(initial=0) < _SAFE_SQUARES:
        return np.asarray(np.linalg.cholesky(squares + prior))
    stacked = np.concatenate([rows, np.broadcast_to(prior, squares.shape)], axis=-2)
    upper = np.asarray(np.linalg.qr(stacked, mode="r"))
    return (upper * np.sign(np.diagonal(upper, 0, -2, -1))[..., None]).mT


def plus_diagonal(squares: Floats, diagonal: Floats | float) -> Floats:
    """For squares (..., n, n) whose rows are not at hand: adds no less than their own rounding."""
    size = squares.shape[-1]
    least = size * _ROUNDING * np.abs(np.diagonal(squares, 0, -2, -1))
    return squares + np.maximum(diagonal, least)[..., None] * np.eye(size)


def square_root_rows(rows: Floats) -> Floats:
    """Triangular rows (..., n, n) with the sums of squares and products of rows (..., m, n)."""
    squares = rows.mT @ rows
    diagonal = squares.reshape(*squares.shape[:-2], -1)[..., :: squares.shape[-1] + 1]
    diagonal += 100 * _ROUNDING * rows.shape[-2] * diagonal + 1e-100
    return np.asarray(np.linalg.cholesky(squares)).mT


def without_own_errors(rows: Floats, own: Floats) -> Floats:
    """Rows (groups, m, k) whitened again for noise that each group's rows share, (groups, m, j).

    With L L' = I + A'A, that is (I - A (L (L + I)')⁻¹ A') times the rows (Andrews, 1968).
    """
    lower = np.linalg.cholesky(plus_diagonal(own.mT @ own, 1.0))
    return rows - own @ np.linalg.inv(lower @ lower.mT + lower) @ (own.mT @ rows)
