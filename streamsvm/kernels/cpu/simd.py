"""Explicit SIMD arithmetic for compiled code.

The compiler will not keep a tile in registers or vectorise an arg-max by itself, so the inner loops use these
operations. A *pack* is two machine registers and a *wide* vector eight; LLVM splits them for whatever
processor is there. Offsets count elements from an array's start, and nothing is bounds-checked.
Scalar operands are broadcast.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

from streamsvm.compiling.jit import call_llvm, target_has

PACK_BYTES = 128 if target_has("avx512f") else 64
WIDE_BYTES = 4 * PACK_BYTES
TAG_BITS = 12
_INT = ir.IntType(32)
intrinsic: Callable[..., Any] = extending.intrinsic  # callers leave out the first argument, the typing context


class Vector(types.Type):
    def __init__(self, dtype: types.Float, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def aligned(size: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + n_bytes].view(dtype)


def padded(size: int, dtype: Any) -> int:
    """`size` rounded up to whole wide vectors."""
    lanes = WIDE_BYTES // np.dtype(dtype).itemsize
    return -(-size // lanes) * lanes


def _bits(value: ir.Value) -> int:
    return 32 if isinstance(value.type.element, ir.FloatType) else 64


def _constant(kind: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(kind, [value] * kind.count)


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, count), None), scalar, _INT(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_INT, count), None))


def _data(context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value) -> ir.Value:
    """The address of an array's first element."""
    return context.data_model_manager[kind].get(builder, array, "data")


def element_pointer(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any, kind: ir.Type) -> ir.Value:
    """A pointer to `kind`, for an intrinsic whose first arguments are an array and an offset into it."""
    data = _data(context, builder, signature.args[0], arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _loader(n_bytes: int) -> Any:
    def typer(_: Any, array: Any, offset: Any) -> Any:
        result = Vector(array.dtype, 8 * n_bytes // array.dtype.bitwidth)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            kind = context.get_value_type(result)
            return builder.load(element_pointer(context, builder, signature, arguments, kind), align=1)

        return result(array, offset), emit

    return intrinsic(typer)


load = _loader(PACK_BYTES)
load_wide = _loader(WIDE_BYTES)


@intrinsic
def load_as_double(_: Any, array: Any, offset: Any) -> Any:
    """A pack of float64, from float32 memory."""
    result = Vector(types.float64, PACK_BYTES // 8)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pointer = element_pointer(context, builder, signature, arguments, ir.VectorType(ir.FloatType(), result.count))
        return builder.fpext(builder.load(pointer, align=1), context.get_value_type(result))

    return (result(array, offset), emit) if array.dtype == types.float32 else None


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """array[offset], without the test for a negative offset."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        kind = context.get_value_type(array.dtype)
        return builder.load(element_pointer(context, builder, signature, arguments, kind))

    return array.dtype(array, offset), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], element_pointer(context, builder, signature, arguments, arguments[2].type), 1)

    return (types.none(array, offset, vector), emit) if array.dtype == vector.dtype else None


def _transposed(builder: ir.IRBuilder, lines: list[ir.Value]) -> list[ir.Value]:
    """Eight vectors of eight."""
    for bit in (1, 2, 4):  # exchange one bit of the line's number with the same bit of the position
        masks = [[j ^ bit | 8 if j & bit else j for j in range(8)], [j | 8 if j & bit else j ^ bit for j in range(8)]]
        low, high = (ir.Constant(ir.VectorType(_INT, 8), mask) for mask in masks)
        lines = [builder.shuffle_vector(lines[i & ~bit], lines[i | bit], high if i & bit else low) for i in range(8)]
    return lines


@intrinsic
def reflect(_: Any, array: Any, source: Any, target: Any, line: Any) -> Any:
    """array[target + j × line + i] = array[source + i × line + j], for i and j from 0 to 7."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        def eight(start: ir.Value, i: int) -> ir.Value:
            offset = builder.add(start, builder.mul(arguments[3], start.type(i)))
            kind = ir.VectorType(context.get_value_type(array.dtype), 8)
            return element_pointer(context, builder, signature, (arguments[0], offset), kind)

        lines = [builder.load(eight(arguments[1], i), align=1) for i in range(8)]
        for j, values in enumerate(_transposed(builder, lines)):
            builder.store(values, eight(arguments[2], j), 1)

    return types.none(array, types.intp, types.intp, types.intp), emit


@intrinsic
def transpose(_: Any, source: Any, rows: Any, width: Any, column: Any, target: Any, offset: Any) -> Any:
    """target[offset + j × pack + i] = source[rows[i] × width + column + j], for i and j from 0 to 7."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        def data(at: int) -> ir.Value:
            return _data(context, builder, signature.args[at], arguments[at])

        def eight(pointer: ir.Value, start: ir.Value) -> ir.Value:
            kind = ir.VectorType(context.get_value_type(source.dtype), 8)
            return builder.bitcast(builder.gep(pointer, [start]), kind.as_pointer())

        origin, destination = builder.gep(data(0), [arguments[3]]), builder.gep(data(4), [arguments[5]])
        starts = [builder.mul(builder.load(builder.gep(data(1), [_INT(i)])), arguments[2]) for i in range(8)]
        lines = [builder.load(eight(origin, start), align=1) for start in starts]
        for j, line in enumerate(_transposed(builder, lines)):
            builder.store(line, eight(destination, _INT(j * 8 * PACK_BYTES // source.dtype.bitwidth)), 1)

    return types.none(source, rows, types.intp, types.intp, target, types.intp), emit


@intrinsic
def accumulate(_: Any, array: Any, offset: Any, vector: Any, factor: Any) -> Any:
    """Add factor × vector to float64 memory, whatever the vector's precision."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), vector.count)
        pointer = element_pointer(context, builder, signature, arguments, kind)
        value = arguments[2] if vector.dtype == types.float64 else builder.fpext(arguments[2], kind)
        scale = _broadcast(builder, arguments[3], vector.count)
        builder.store(_fma(builder, value, scale, builder.load(pointer, align=1)), pointer, 1)

    return types.none(array, offset, vector, types.float64), emit


@intrinsic
def pack_lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements make a pack: a constant to the compiler."""
    count = 8 * PACK_BYTES // array.dtype.bitwidth
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """counter[0], which is then one more. Atomic, so that threads can share out work."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pointer = _data(context, builder, counter, arguments[0])
        return builder.atomic_rmw("add", pointer, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


def lanewise(build: Callable[..., ir.Value], *operands: Any) -> Any:
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        def as_vector(value: ir.Value, kind: Any) -> ir.Value:
            if kind == vector:
                return value
            return _broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.count)

        return build(builder, *map(as_vector, arguments, signature.args))

    return vector(*operands), emit


def _unary(build: Callable[..., ir.Value]) -> Any:
    return intrinsic(lambda _, a: lanewise(build, a))


def _binary(build: Callable[..., ir.Value]) -> Any:
    return intrinsic(lambda _, a, b: lanewise(build, a, b))


def _call(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    kind = operands[0].type
    return call_llvm(builder, f"llvm.{name}.v{kind.count}f{_bits(operands[0])}", kind, operands)


def _fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return _call(builder, "fmuladd", a, b, c)


def _larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _as_integers(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.bitcast(value, ir.VectorType(ir.IntType(_bits(value)), value.type.count))


def _within_floor(builder: ir.IRBuilder, x: ir.Value, floor: ir.Value) -> ir.Value:
    """x kept between a negative floor and 0. In float32 by its bits, which leaves the multipliers free."""
    if _bits(x) == 64:
        return _smaller(builder, _larger(builder, x, floor), _constant(x.type, 0.0))
    bits, lowest = _as_integers(builder, x), _as_integers(builder, floor)
    minus_zero = _constant(bits.type, -(2**31))
    bits = builder.select(builder.icmp_unsigned("<", bits, lowest), bits, lowest)
    return builder.bitcast(builder.select(builder.icmp_unsigned(">", bits, minus_zero), bits, minus_zero), x.type)


def _within_one(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """x kept between -1 and 1, also by its bits."""
    bits = _as_integers(builder, x)
    for compare, bound in ((builder.icmp_signed, 1.0), (builder.icmp_unsigned, -1.0)):
        limit = _as_integers(builder, _constant(x.type, bound))
        bits = builder.select(compare("<", bits, limit), bits, limit)
    return builder.bitcast(bits, x.type)


def _exp2_series(bits: int) -> list[float]:
    """Coefficients of a polynomial for 2^r on [-1/2, 1/2] that is as exact as the type, and 1 at 0."""
    taylor = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    chebyshev = taylor.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev)
    short = chebyshev.truncate(5 if bits == 32 else 11).convert(kind=np.polynomial.Polynomial)
    return [1.0, *map(float, short.coef)]


def _exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2^x = 2^round(x) × polynomial(x - round(x)). The caller keeps x inside the normal range."""
    mantissa = 23 if _bits(x) == 32 else 52
    magic = _constant(x.type, 1.5 * 2.0**mantissa)  # adding it leaves round(x) in the lowest bits
    shifted = builder.fadd(x, magic)
    rest = builder.fsub(x, builder.fsub(shifted, magic))
    *lower, value = (_constant(x.type, coefficient) for coefficient in _exp2_series(_bits(x)))
    for coefficient in reversed(lower):
        value = _fma(builder, value, rest, coefficient)
    whole = _as_integers(builder, shifted)
    exponent = builder.shl(whole, _constant(whole.type, mantissa))
    return builder.bitcast(builder.add(_as_integers(builder, value), exponent), x.type)


add = _binary(ir.IRBuilder.fadd)
sub = _binary(ir.IRBuilder.fsub)
mul = _binary(ir.IRBuilder.fmul)
div = _binary(ir.IRBuilder.fdiv)
larger = _binary(_larger)
smaller = _binary(_smaller)
within_floor = _binary(_within_floor)
within_one = _unary(_within_one)
filled = _binary(lambda builder, like, value: value)
absolute = _unary(lambda builder, a: _call(builder, "fabs", a))
square_root = _unary(lambda builder, a: _call(builder, "sqrt", a))
exp2 = _unary(_exp2)
fma = intrinsic(lambda _, a, b, c: lanewise(_fma, a, b, c))


class _Lanes:
    """A vector in code that is being generated: arithmetic on it emits the instructions."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def _with(self, build: Callable[..., ir.Value], other: "_Lanes | float") -> "_Lanes":
        value = other.value if isinstance(other, _Lanes) else _constant(self.value.type, float(other))
        return _Lanes(self.builder, build(self.value, value))

    def __add__(self, other: "_Lanes | float") -> "_Lanes":
        return self._with(self.builder.fadd, other)

    def __sub__(self, other: "_Lanes | float") -> "_Lanes":
        return self._with(self.builder.fsub, other)

    def __mul__(self, other: "_Lanes | float") -> "_Lanes":
        return self._with(self.builder.fmul, other)

    def __truediv__(self, other: "_Lanes | float") -> "_Lanes":
        return self._with(self.builder.fdiv, other)

    def __abs__(self) -> "_Lanes":
        return _Lanes(self.builder, _call(self.builder, "fabs", self.value))


def traced(formula: Callable[[Any, Any], Any]) -> Any:
    """A Python function of two numbers, written with +, -, *, / and abs, as an operation on vectors."""
    return _binary(lambda builder, a, b: formula(_Lanes(builder, a), _Lanes(builder, b)).value)


def _reducer(build: Callable[..., ir.Value]) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        value = arguments[0]
        while (half := value.type.count // 2) > 0:
            masks = (ir.Constant(ir.VectorType(_INT, half), list(range(at, at + half))) for at in (0, half))
            value = build(builder, *[builder.shuffle_vector(value, value, mask) for mask in masks])
        return builder.extract_element(value, _INT(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


largest = _reducer(_larger)
smallest = _reducer(_smaller)
total = _reducer(ir.IRBuilder.fadd)


@intrinsic
def tagged(_: Any, vector: Any, offset: Any) -> Any:
    """The values with their positions written into the lowest bits, which turns max into arg-max."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        bits = _as_integers(builder, arguments[0])
        start = arguments[1] if vector.dtype == types.float64 else builder.trunc(arguments[1], _INT)
        lanes = ir.Constant(bits.type, list(range(vector.count)))
        positions = builder.add(_broadcast(builder, start, vector.count), lanes)
        cleared = builder.and_(bits, _constant(bits.type, -(1 << TAG_BITS)))
        return builder.bitcast(builder.or_(cleared, positions), arguments[0].type)

    return vector(vector, types.int64), emit


@intrinsic
def tag_of(_: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        bits = builder.bitcast(arguments[0], ir.IntType(scalar.bitwidth))
        return builder.zext(builder.trunc(bits, ir.IntType(TAG_BITS)), ir.IntType(64))

    return types.int64(scalar), emit
