"""A SIMD value for numba: one float64 for each of `LANES` queries, held in registers.

The kernel reads like scalar code and is vectorised by construction, on any processor that LLVM
knows. Each function's Python body states what its machine code does, and runs in its place under
NUMBA_DISABLE_JIT=1. Lanes are stored in the rows of C-ordered (rows, LANES) arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from psom.arrays import Flags, Floats

LANES = 16
Lanes = Floats
Mask = Flags


def splat(value: float) -> Lanes:
    return np.full(LANES, value, dtype=np.float64)


def load(rows: Floats, row: int) -> Lanes:
    return rows[row].copy()


def store(rows: Floats, row: int, value: Lanes) -> None:
    rows[row] = value


def gather(table: Floats, row: int, column: int, shift: Lanes) -> Lanes:
    """Each lane reads its own column of a C-ordered table. Shifts are whole numbers."""
    return table[row, column + shift.astype(np.int64)]


def where(mask: Mask, chosen: Lanes | float, otherwise: Lanes | float) -> Lanes:
    return np.where(mask, chosen, otherwise)


def larger(first: Lanes, second: Lanes | float) -> Lanes:
    """The larger of two values, or the second if either is NaN."""
    return np.where(first > second, first, second)


def any_lane(mask: Mask) -> bool:
    return bool(mask.any())


_NUMBERS, _BITS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(1), LANES)
_INT32 = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    """The numba type of lanes and of masks."""


_lanes, _mask = _Vector("Lanes"), _Vector("Mask")
register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS if kind == _mask else _NUMBERS)
)


def _define(
    function: Callable[..., Any], typer: Callable[..., Any], emit: Callable[..., Any], *accepts: Any
) -> None:
    """Teach numba a function: `typer` gives its result type and `emit` its instructions.

    Numbers that `accepts` does not declare as integers reach `emit` spread over all lanes.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = []
        for accepted, kind, value in zip(accepts, signature.args, values, strict=True):
            if accepted is types.Array:
                value = context.make_array(kind)(context, builder, value)
            elif accepted is types.Integer:
                value = context.cast(builder, value, kind, types.intp)
            elif not isinstance(kind, _Vector):
                value = _spread(builder, context.cast(builder, value, kind, types.float64))
            operands.append(value)
        return emit(builder, *operands)

    type_callable(function)(lambda context: typer)
    lower_builtin(function, *accepts)(lower)


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_NUMBERS(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _row(builder: Any, rows: Any, row: Any) -> Any:
    start = builder.gep(rows.data, [builder.mul(row, row.type(LANES))])
    return builder.bitcast(start, _NUMBERS.as_pointer())


def _store(builder: Any, rows: Any, row: Any, value: Any) -> Any:
    builder.store(value, _row(builder, rows, row), align=8)
    return cgutils.voidptr_t(None)


def _gather(builder: Any, table: Any, row: Any, column: Any, shift: Any) -> Any:
    width = builder.extract_value(table.shape, 1)
    start = builder.gep(table.data, [builder.add(builder.mul(row, width), column)])
    shifts = builder.fptosi(shift, ir.VectorType(_INT32, LANES))
    result = _NUMBERS(ir.Undefined)
    for lane in map(_INT32, range(LANES)):
        address = builder.gep(start, [builder.extract_element(shifts, lane)])
        result = builder.insert_element(result, builder.load(address), lane)
    return result


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _any_lane(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _define_binary(function: Callable[..., Any], result: Any, emit: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        return result if isinstance(left, _Vector) or isinstance(right, _Vector) else None

    for accepts in (_Vector, _Vector), (_Vector, types.Float), (types.Float, _Vector):
        _define(function, typer, emit, *accepts)


def _instruction(name: str, *leading: str, **options: Any) -> Callable[..., Any]:
    return lambda builder, *operands: getattr(builder, name)(*leading, *operands, **options)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in "", "i":
        _emit = _instruction(_code, flags=["contract"])  # Allows fused multiply-add, no more.
        _define_binary(getattr(operator, _prefix + _name), _lanes, _emit)
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_binary(getattr(operator, _name), _mask, _instruction("fcmp_ordered", _code))
_define_binary(operator.and_, _mask, _instruction("and_"))
_define_binary(operator.or_, _mask, _instruction("or_"))
_define_binary(larger, _lanes, _larger)
_define(operator.invert, lambda m: _mask if m == _mask else None, _instruction("not_"), _Vector)
_define(splat, lambda value: _lanes, lambda builder, value: value, types.Number)
_define(where, lambda m, a, b: _lanes, _instruction("select"), _Vector, types.Any, types.Any)
_define(any_lane, lambda mask: types.boolean, _any_lane, _Vector)
_define(
    load,
    lambda rows, row: _lanes,
    lambda builder, rows, row: builder.load(_row(builder, rows, row), align=8),
    *(types.Array, types.Integer),
)
_define(store, lambda rows, row, value: types.none, _store, types.Array, types.Integer, _Vector)
_define(
    gather,
    lambda table, row, column, shift: _lanes,
    _gather,
    *(types.Array, types.Integer, types.Integer, _Vector),
)
