"""Trigonometry from arithmetic alone, since the C library takes one lane at a time.

Each function takes a number or lanes, and is right to about 1e-14.
"""

import math
from typing import Any

import numpy as np

from psom.core.kernel.jit import compiled
from psom.core.kernel.lanes import nearest_whole, sqrt

# Highest power first. Up to 45°, the next term is below 1e-16.
_SINE_SERIES = np.array([(-1) ** n / math.factorial(2 * n + 1) for n in range(7, -1, -1)])


@compiled
def atan(tangent: Any) -> Any:
    """Halves the angle three times, after which its series is short."""
    for _ in range(3):
        tangent = tangent / (1.0 + sqrt(1.0 + tangent * tangent))
    square, series = tangent * tangent, 0.0 * tangent
    for power in range(19, 0, -2):
        series = 1 / power - square * series
    return 8.0 * tangent * series


@compiled
def sin_cos(angle_rad: Any) -> tuple[Any, Any]:
    """From the series for a quarter of the angle, which is then doubled twice."""
    turns = angle_rad * (1 / math.tau)
    quarter = (turns - nearest_whole(turns)) * (math.tau / 4)
    square, series = quarter * quarter, 0.0 * quarter
    for coefficient in _SINE_SERIES:
        series = series * square + coefficient
    sine = series * quarter
    cosine = sqrt(1.0 - sine * sine)
    for _ in range(2):
        sine, cosine = 2.0 * sine * cosine, cosine * cosine - sine * sine
    return sine, cosine
