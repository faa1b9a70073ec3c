"""Sums of square patches of an image of int16, with one vector instruction for each row.

Numba's own loop tests for each short row whether the two arrays overlap, and is far slower.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

SIDE = 16


def add_patch(sums: NDArray[np.int16], image: NDArray[np.int16], first: int, columns: int) -> None:
    """Both are flat, and the patch starts at `first`. Once compiled, `_add_patch` runs."""
    sums += image[first + np.add.outer(columns * np.arange(SIDE), np.arange(SIDE)).ravel()]


def _add_patch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    sums, image = (
        context.make_array(kind)(context, builder, value).data
        for kind, value in zip(signature.args[:2], values, strict=False)
    )
    start, columns = values[2:]
    as_row = ir.VectorType(ir.IntType(16), SIDE).as_pointer()
    for row in range(SIDE):
        source = builder.bitcast(builder.gep(image, [start]), as_row)
        target = builder.bitcast(builder.gep(sums, [start.type(row * SIDE)]), as_row)
        total = builder.add(builder.load(target, align=2), builder.load(source, align=2))
        builder.store(total, target, 2)
        start = builder.add(start, columns)
    return context.get_dummy_value()


type_callable(add_patch)(lambda context: lambda sums, image, first, columns: types.none)
lower_builtin(add_patch, types.Array, types.Array, types.intp, types.intp)(_add_patch)
