"""A vector of 16 fp32 lanes for Numba, which LLVM maps to whatever registers the CPU has.

Explicit vectors need no fast-math, so NaN is passed on and the order of each sum is fixed. They
also give masked tails and half-precision loads, which Numba's arrays lack.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

# Its declared type would have callers pass the typing context.
intrinsic: Any = extending.intrinsic

LANES = 16
# Numba has no half types. The type of one of these tells `load` and `store` what memory holds.
FLOAT32, FLOAT16, BFLOAT16 = np.float32(0), np.int16(0), np.uint16(0)

_I32 = ir.IntType(32)
_FLOATS, _INTS, _SHORTS, _HALVES = (
    ir.VectorType(element, LANES)
    for element in (ir.FloatType(), _I32, ir.IntType(16), ir.HalfType())
)


class _VectorType(types.Type):
    def can_convert_from(self, typing: Any, other: Any) -> Any:
        """A number stands for the same value in every lane."""
        return Conversion.unsafe if isinstance(other, types.Number) else None


vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _ints(values: Any) -> ir.Constant:
    values = [values] * LANES if isinstance(values, int) else list(values)
    return ir.Constant(ir.VectorType(_I32, len(values)), values)


def _repeat(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _I32(0))
    return builder.shuffle_vector(single, single, _ints(0))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@lower_cast(types.Number, _VectorType)
def _from_number(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return _repeat(builder, context.cast(builder, value, source, types.float32))


def _define_operator(instruction: str, *functions: Any) -> None:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, instruction)(*operands, flags=("contract",))

    def typer(context: Any) -> Any:
        return lambda a, b: vector(vector, vector) if vector in (a, b) else None

    for function in functions:
        type_callable(function)(typer)
        lower_builtin(function, _VectorType, _VectorType)(lower)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _lowered(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, _, operands: emit(builder, *operands)


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    return _lowered(vector(vector), lambda builder, value: value)


@intrinsic
def where_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b. A lane with NaN takes `otherwise`."""
    return _lowered(
        vector(vector, vector, vector, vector),
        lambda builder, a, b, *choices: builder.select(builder.fcmp_ordered("<", a, b), *choices),
    )


@intrinsic
def any_less(typing: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _lowered(types.boolean(vector, vector), emit)


@intrinsic
def floor(typing: Any, x: Any) -> Any:
    return _lowered(vector(vector), lambda b, x: _call(b, "llvm.floor.v16f32", _FLOATS, x))


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return _lowered(vector(vector), lambda b, x: _call(b, "llvm.sqrt.v16f32", _FLOATS, x))


@intrinsic
def total(typing: Any, x: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        for half in (8, 4, 2, 1):
            low, high = (_ints(range(start, start + half)) for start in (0, half))
            x = builder.fadd(builder.shuffle_vector(x, x, low), builder.shuffle_vector(x, x, high))
        return builder.extract_element(x, _I32(0))

    return _lowered(types.float32(vector), emit)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return _lowered(vector(), lambda builder: _FLOATS([float(lane) for lane in range(LANES)]))


@intrinsic
def two_to_last_byte(typing: Any, x: Any) -> Any:
    """2 to the power of n - 127, where n is the last byte of x's mantissa."""
    return _lowered(
        vector(vector), lambda b, x: b.bitcast(b.shl(b.bitcast(x, _INTS), _ints(23)), _FLOATS)
    )


@intrinsic
def split_exponent(typing: Any, x: Any) -> Any:
    """For a positive x, return m between √½ and √2, and n, such that x = m 2ⁿ."""
    pair = types.UniTuple(vector, 2)

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        bits = builder.bitcast(operands[0], _INTS)
        root_half = int(np.float32(0.5**0.5).view(np.int32))
        exponent = builder.ashr(builder.sub(bits, _ints(root_half)), _ints(23))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _ints(23))), _FLOATS)
        return context.make_tuple(builder, pair, [mantissa, builder.sitofp(exponent, _FLOATS)])

    return pair(vector), emit


def _pointer(builder: Any, address: Any, index: Any, element: Any, pointee: Any) -> Any:
    first = builder.inttoptr(address, element.as_pointer())
    return builder.bitcast(builder.gep(first, [index]), pointee.as_pointer())


def _access(builder: Any, pointer: Any, stored: Any, lanes: Any, value: Any = None) -> Any:
    """Load, or store `value`. Masks are slow without AVX-512, so only a short vector has one."""
    size, name = (4, "v16f32") if stored is _FLOATS else (2, "v16i16")
    loaded = cgutils.alloca_once(builder, stored)
    with builder.if_else(builder.icmp_signed(">=", lanes, lanes.type(LANES)), True) as cases:
        with cases[0]:
            if value is None:
                builder.store(builder.load(pointer, align=size), loaded)
            else:
                builder.store(value, pointer, align=size)
        with cases[1]:
            limit = _repeat(builder, builder.trunc(lanes, _I32))
            place = (pointer, _I32(size), builder.icmp_signed("<", _ints(range(LANES)), limit))
            if value is None:
                masked = _call(builder, f"llvm.masked.load.{name}.p0", stored, *place, stored(None))
                builder.store(masked, loaded)
            else:
                _call(builder, f"llvm.masked.store.{name}.p0", ir.VoidType(), value, *place)
    return builder.load(loaded)


@intrinsic
def load(typing: Any, address: Any, index: Any, lanes: Any, kind: Any) -> Any:
    """Read up to `lanes` values from element `index` on. The other lanes are 0."""

    def emit(builder: Any, address: Any, index: Any, lanes: Any, _: Any) -> Any:
        stored = _FLOATS if kind == types.float32 else _SHORTS
        pointer = _pointer(builder, address, index, stored.element, stored)
        raw = _access(builder, pointer, stored, lanes)
        if kind == types.int16:
            return builder.fpext(builder.bitcast(raw, _HALVES), _FLOATS)
        if kind == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(raw, _INTS), _ints(16)), _FLOATS)
        return raw

    return _lowered(vector(types.int64, types.int64, types.int64, kind), emit)


@intrinsic
def store(typing: Any, address: Any, index: Any, lanes: Any, kind: Any, x: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, lanes: Any, _: Any, x: Any) -> Any:
        if kind == types.int16:
            x = builder.bitcast(builder.fptrunc(x, _HALVES), _SHORTS)
        elif kind == types.uint16:
            x = _round_to_bfloat16(builder, x)
        stored = _FLOATS if kind == types.float32 else _SHORTS
        _access(
            builder, _pointer(builder, address, index, stored.element, stored), stored, lanes, x
        )

    return _lowered(types.void(types.int64, types.int64, types.int64, kind, vector), emit)


@intrinsic
def prefetch(typing: Any, address: Any, index: Any, kind: Any) -> Any:
    """Ask for an element's cache line. Any address is safe."""

    def emit(builder: Any, address: Any, index: Any, _: Any) -> None:
        pointer = _pointer(builder, address, index, ir.IntType(kind.bitwidth), ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))

    return _lowered(types.void(types.int64, types.int64, kind), emit)


def _round_to_bfloat16(builder: Any, x: Any) -> Any:
    bits = builder.bitcast(x, _INTS)
    is_odd = builder.and_(builder.lshr(bits, _ints(16)), _ints(1))
    nearest_even = builder.lshr(builder.add(bits, builder.add(is_odd, _ints(0x7FFF))), _ints(16))
    is_nan = builder.fcmp_unordered("uno", x, x)
    return builder.trunc(builder.select(is_nan, _ints(0x7FC0), nearest_even), _SHORTS)


@intrinsic
def floats(typing: Any, address: Any) -> Any:
    """An address as a pointer to fp32, to index one value at a time."""
    return _lowered(
        types.CPointer(types.float32)(types.int64),
        lambda builder, address: builder.inttoptr(address, ir.FloatType().as_pointer()),
    )


@intrinsic
def load_rows(typing: Any, address: Any, rows: Any) -> Any:
    """From an fp32 table of four columns, read one row per lane. Returns the columns."""
    columns = types.UniTuple(vector, 4)

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        row_type = ir.VectorType(ir.FloatType(), 4)
        indices = builder.fptosi(operands[1], _INTS)
        parts = []
        for lane in range(LANES):
            index = builder.zext(builder.extract_element(indices, _I32(lane)), ir.IntType(64))
            parts.append(
                builder.load(_pointer(builder, operands[0], index, row_type, row_type), align=4)
            )
        while len(parts) > 1:
            joined = _ints(range(2 * parts[0].type.count))
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(low, high, joined) for low, high in pairs]
        picks = (_ints(range(column, 4 * LANES, 4)) for column in range(4))
        vectors = [builder.shuffle_vector(parts[0], parts[0], pick) for pick in picks]
        return context.make_tuple(builder, columns, vectors)

    return columns(types.int64, vector), emit


@intrinsic
def transpose_block(typing: Any, source: Any, source_row: Any, target: Any, target_row: Any) -> Any:
    """Transpose 16 by 16 fp32 values, given each side's address and the length of its rows."""

    def emit(builder: Any, source: Any, source_row: Any, target: Any, target_row: Any) -> None:
        def row(address: Any, length: Any, number: int) -> Any:
            index = builder.mul(length, length.type(number))
            return _pointer(builder, address, index, _FLOATS.element, _FLOATS)

        rows = [builder.load(row(source, source_row, i), align=4) for i in range(LANES)]
        half = LANES // 2
        zips = [
            _ints(j + h + side * LANES for j in range(half) for side in (0, 1)) for h in (0, half)
        ]
        # Four perfect shuffles swap the four bits of the row number with those of the lane.
        for _ in range(4):
            rows = [
                builder.shuffle_vector(rows[i], rows[i + half], z)
                for i in range(half)
                for z in zips
            ]
        for number, values in enumerate(rows):
            builder.store(values, row(target, target_row, number), align=4)

    return _lowered(types.void(*[types.int64] * 4), emit)
