"""The machine code of `lanes`. Importing this teaches it to numba."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, overload, register_model, type_callable

from psom.core.kernel.lanes import (
    LANES,
    after,
    any_lane,
    as_rows,
    count_lanes,
    gather,
    get,
    independent,
    larger,
    load,
    load_column,
    nearest_whole,
    put,
    skip,
    smaller,
    splat,
    sqrt,
    store,
    store_column,
    where,
)

_NUMBERS, _BITS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(1), LANES)
_INT32 = ir.IntType(32)


class _Vector(types.Type):
    """The numba type of lanes and of masks."""


class _Pointer(types.Type):
    """The numba type of rows."""


_lanes, _mask, _rows = _Vector("Lanes"), _Vector("Mask"), _Pointer("Rows")
_MACHINE_TYPES = {_lanes: _NUMBERS, _mask: _BITS, _rows: ir.DoubleType().as_pointer()}
for _kind in _Vector, _Pointer:
    register_model(_kind)(
        lambda manager, kind: models.PrimitiveModel(manager, kind, _MACHINE_TYPES[kind])
    )


def _define(
    function: Callable[..., Any], typer: Callable[..., Any], emit: Callable[..., Any], *accepts: Any
) -> None:
    """Teach numba a function: `typer` gives its result type and `emit` its instructions.

    Numbers reach `emit` spread over all lanes, unless `accepts` says Integer or Number.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Most loops make a few trips only: unrolling them gains little and compiles slowly.
        builder.function.attributes.add("optsize")
        # Otherwise LLVM spills registers to addresses that straddle two cache lines.
        builder.function.attributes.alignstack = 64
        operands = []
        for accepted, kind, value in zip(accepts, signature.args, values, strict=True):
            if accepted is types.Array:
                value = context.make_array(kind)(context, builder, value)
            elif accepted is types.Integer:
                value = context.cast(builder, value, kind, types.intp)
            elif isinstance(kind, types.Number | types.Boolean):
                value = context.cast(builder, value, kind, types.float64)
                value = value if accepted is types.Number else _spread(builder, value)
            operands.append(value)
        return emit(builder, *operands)

    type_callable(function)(lambda context: typer)
    lower_builtin(function, *accepts)(lower)


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_NUMBERS(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _as_rows(builder: Any, memory: Any, first: Any) -> Any:
    return builder.gep(memory.data, [first])


def _skip(builder: Any, rows: Any, floats: Any) -> Any:
    return builder.gep(rows, [floats])


def _after(builder: Any, rows: Any, count: Any) -> Any:
    return builder.gep(rows, [builder.mul(count, count.type(LANES))])


def _load(builder: Any, rows: Any, row: Any) -> Any:
    return builder.load(builder.bitcast(_after(builder, rows, row), _NUMBERS.as_pointer()), align=8)


def _store(builder: Any, rows: Any, row: Any, value: Any) -> Any:
    builder.store(value, builder.bitcast(_after(builder, rows, row), _NUMBERS.as_pointer()), 8)
    return cgutils.voidptr_t(None)


def _get(builder: Any, rows: Any, row: Any, lane: Any) -> Any:
    return builder.load(builder.gep(_after(builder, rows, row), [lane]))


def _put(builder: Any, rows: Any, row: Any, lane: Any, value: Any) -> Any:
    builder.store(value, builder.gep(_after(builder, rows, row), [lane]))
    return cgutils.voidptr_t(None)


def _gather(builder: Any, table: Any, row: Any, column: Any, shift: Any) -> Any:
    width = builder.extract_value(table.shape, 1)
    start = builder.gep(table.data, [builder.add(builder.mul(row, width), column)])
    shifts = builder.fptosi(shift, ir.VectorType(_INT32, LANES))
    own = (builder.extract_element(shifts, _INT32(lane)) for lane in range(LANES))
    return _loaded(builder, [builder.gep(start, [each]) for each in own])


def _column(builder: Any, table: Any, first: Any, column: Any) -> list[Any]:
    """Each lane's address. Those past the table's end share that of its last row."""
    height, width = cgutils.unpack_tuple(builder, table.shape)
    last, addresses = builder.sub(height, height.type(1)), []
    for lane in range(LANES):
        row = builder.add(first, first.type(lane))
        row = builder.select(builder.icmp_signed("<", row, last), row, last)
        addresses.append(builder.gep(table.data, [builder.add(builder.mul(row, width), column)]))
    return addresses


def _load_column(builder: Any, table: Any, first: Any, column: Any) -> Any:
    return _loaded(builder, _column(builder, table, first, column))


def _store_column(builder: Any, table: Any, first: Any, column: Any, value: Any) -> Any:
    # Backwards, so that the last row's own lane is written last.
    for lane, address in reversed(list(enumerate(_column(builder, table, first, column)))):
        builder.store(builder.extract_element(value, _INT32(lane)), address)
    return cgutils.voidptr_t(None)


def _loaded(builder: Any, addresses: list[Any]) -> Any:
    result = _NUMBERS(ir.Undefined)
    for lane, address in enumerate(addresses):
        result = builder.insert_element(result, builder.load(address), _INT32(lane))
    return result


def _first_if(comparison: str) -> Callable[..., Any]:
    return lambda builder, first, second: builder.select(
        builder.fcmp_ordered(comparison, first, second), first, second
    )


def _define_intrinsic(function: Callable[..., Any], name: str) -> None:
    """One of LLVM's functions of one value, for a number and for lanes."""

    def emit(builder: Any, value: Any) -> Any:
        suffix = f"v{LANES}f64" if value.type == _NUMBERS else "f64"
        kind = ir.FunctionType(value.type, [value.type])
        declared = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
        return builder.call(declared, [value])

    for accepted in _Vector, types.Number:
        _define(function, lambda value: value, emit, accepted)


def _any_lane(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _count_lanes(builder: Any, mask: Any) -> Any:
    return builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64)))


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
_define_binary(larger, _lanes, _first_if(">"))
_define_binary(smaller, _lanes, _first_if("<"))
_define_intrinsic(sqrt, "sqrt")
_define_intrinsic(nearest_whole, "rint")
_define(operator.invert, lambda m: _mask if m == _mask else None, _instruction("not_"), _Vector)
_define(splat, lambda value: _lanes, lambda builder, value: value, types.Any)
_define(where, lambda m, a, b: _lanes, _instruction("select"), _Vector, types.Any, types.Any)
_define(any_lane, lambda mask: types.boolean, _any_lane, _Vector)
_define(count_lanes, lambda mask: types.int64, _count_lanes, _Vector)

overload(independent, strict=False)(lambda *_: lambda count, loops_within=0: range(count))

_Index = types.Integer
_define(as_rows, lambda memory, first: _rows, _as_rows, types.Array, _Index)
_define(skip, lambda rows, floats: _rows, _skip, _Pointer, _Index)
_define(after, lambda rows, count: _rows, _after, _Pointer, _Index)
_define(load, lambda rows, row: _lanes, _load, _Pointer, _Index)
_define(store, lambda rows, row, value: types.none, _store, _Pointer, _Index, types.Any)
_define(get, lambda rows, row, lane: types.float64, _get, _Pointer, _Index, _Index)
_define(put, lambda rows, row, lane, x: types.none, _put, _Pointer, _Index, _Index, types.Number)
_define(gather, lambda table, row, column, x: _lanes, _gather, types.Array, _Index, _Index, _Vector)
_Column = types.Array, _Index, _Index
_define(load_column, lambda table, first, column: _lanes, _load_column, *_Column)
_define(store_column, lambda table, first, column, x: types.none, _store_column, *_Column, _Vector)
