"""One line of a further table."""

from typing import NamedTuple


class Row(NamedTuple):
    """Our mean error with its 95% interval, beside the published one, which is NaN if none is."""

    method: str
    case: str
    published: float
    mean: float
    unit: str
    ci_low: float
    ci_high: float
    points: int
    dropped: int
