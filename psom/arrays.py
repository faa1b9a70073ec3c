"""Array types, and the read-only copies that keep objects immutable."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def frozen(values: ArrayLike) -> Floats:
    """A read-only float64 copy in C order."""
    copy = np.array(values, dtype=np.float64, order="C")
    copy.flags.writeable = False
    return copy
