"""Conversions. Each rounds once, to nearest even, and those to integers and fp8 saturate."""

import math
from dataclasses import dataclass

from tilewright.backends.cuda.triton.convert.lowering import Lowering, rule
from tilewright.backends.cuda.triton.convert.ops import (
    apply,
    bitcast,
    bits_of,
    cast,
    compare,
    is_nan,
    resize,
    select,
    width_of,
)
from tilewright.core import dtypes
from tilewright.core.dtypes import DType, float16, float32, float64
from tilewright.core.mlir import arith, ir, scf
from tilewright.core.targets import Target
from tilewright.ir import tile, tt
from tilewright.ir.rewriting import walk
from tilewright.ir.types import dtype_of, element_of, scalar_type, shape_of

_F32_FRACTION_BITS = 23
_F32_BIAS = 127
_FP8_NAN = 0x7F


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int


_FP8 = {dtypes.float8_e4m3fn: _Format(3, 7), dtypes.float8_e5m2: _Format(2, 15)}


def has_fp8(target: Target) -> bool:
    """Whether the hardware converts and multiplies 8-bit floats."""
    return target.capability >= 89


def widen(value: ir.Value, target: Target) -> ir.Value:
    """A float of at least 32 bits."""
    return value if width_of(value) >= 32 else convert_float(value, float32, target)


def convert_float(value: ir.Value, dtype: DType, target: Target) -> ir.Value:
    source, element = dtype_of(value.type), scalar_type(dtype)
    if source == dtype:
        return value
    if source.bits == 8:
        return convert_float(_from_fp8(value, target), dtype, target)
    if source.bits < dtype.bits:
        return cast("arith.extf", widen(value, target) if dtype == float64 else value, element)
    if dtype != float32:
        value = _round_to_odd(value) if source == float64 else widen(value, target)
    return (
        _to_fp8(value, dtype, target) if dtype.bits == 8 else cast("arith.truncf", value, element)
    )


def _round_to_odd(value: ir.Value) -> ir.Value:
    """An f64 as an f32 whose last bit is set if it is inexact, so that it can be rounded again."""
    nearest = cast("arith.truncf", value, scalar_type(float32))
    back, bits = cast("arith.extf", nearest, element_of(value.type)), bits_of(nearest)
    has_grown = compare("ogt", apply("math.absf", back), apply("math.absf", value))
    odd = apply("arith.ori", select(has_grown, apply("arith.subi", bits, 1), bits), 1)
    return select(compare("one", back, value), bitcast(odd, scalar_type(float32)), nearest)


def _from_fp8(value: ir.Value, target: Target) -> ir.Value:
    """The f16 of the same value."""
    half = scalar_type(float16)
    if has_fp8(target):
        return cast(tt.FpToFpOp, value, half)
    bits = apply("arith.shli", resize(bits_of(value), 16), 8)
    if dtype_of(value.type) == dtypes.float8_e5m2:
        return bitcast(bits, half)
    # Shifting copies the sign into the exponent's top bit, which is then cleared.
    moved = apply("arith.andi", apply("arith.shrsi", bits, 1), ~0x4000)
    scaled = apply("arith.mulf", bitcast(moved, half), 2.0**8)
    largest = dtypes.LARGEST[dtypes.float8_e4m3fn]
    return select(compare("ogt", apply("math.absf", scaled), largest), math.nan, scaled)


def _to_fp8(value: ir.Value, dtype: DType, target: Target) -> ir.Value:
    element, format = scalar_type(dtype), _FP8[dtype]
    if has_fp8(target):
        rounding = tt.i32_attribute(tt.ROUND_TO_NEAREST_EVEN)
        return cast(tt.FpToFpOp, value, element, rounding=rounding)
    dropped = _F32_FRACTION_BITS - format.fraction_bits
    magnitude = apply("arith.minimumf", apply("math.absf", value), dtypes.LARGEST[dtype])

    # Adding a number whose last bit is worth one fp8 step makes the adder do the rounding.
    lowest = _F32_BIAS + 1 - format.bias
    exponent = apply("arith.shrui", bits_of(magnitude), _F32_FRACTION_BITS)
    exponent = apply("arith.maxsi", exponent, lowest)
    anchor = apply("arith.shli", apply("arith.addi", exponent, dropped), _F32_FRACTION_BITS)
    total = apply("arith.addf", magnitude, bitcast(anchor, scalar_type(float32)))
    steps = apply("arith.subi", bits_of(total), anchor)
    binade = apply("arith.shli", apply("arith.subi", exponent, lowest), format.fraction_bits)

    code = select(is_nan(value), _FP8_NAN, apply("arith.addi", binade, steps))
    sign = apply("arith.andi", apply("arith.shrui", bits_of(value), 24), 0x80)
    return bitcast(resize(apply("arith.ori", code, sign), 8), element)


@rule("arith.extf", "arith.truncf")
def _float_to_float(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    source, dtype = dtype_of(value.type), dtype_of(op.result.type)
    result = convert_float(value, dtype, lowering.target)
    if source.bits == 16 and dtype == float32 and _widens_in_pairs(op):
        result.owner.attributes[tt.PACKED] = ir.UnitAttr.get()
    is_native = (source, dtype) == (float32, dtypes.bfloat16) and lowering.target.capability >= 80
    if is_native and any(isinstance(use.owner, arith.ExtFOp) for use in op.result.uses):
        result.owner.attributes[tt.PACKED] = ir.UnitAttr.get()
    return result


def _widens_in_pairs(op: ir.OpView) -> bool:
    """Whether it is worth our own instructions, in a loop that has no dot to hide it.

    `ptxas` takes three for two bf16s. And in a recurrence, Triton would share the narrow elements
    among the threads of a matrix, each of which would widen them again.
    """
    loop, size = op.parent.opview, math.prod(shape_of(op.result.type))
    if size == 1 or not isinstance(loop, scf.ForOp) or walk(loop, tile.DotOp):
        return False
    is_shared = _widest(op.result) >= 4 * size and bool(walk(loop, tile.StoreOp))
    return is_shared or dtype_of(op.operands[0].type) == dtypes.bfloat16


def _widest(value: ir.Value) -> int:
    """The elements of the largest tile that is only a broadcast of `value`."""
    moved = (use.owner.result for use in value.uses if isinstance(use.owner, tile.ShapeOp))
    return max(map(_widest, moved), default=math.prod(shape_of(value.type)))


@rule("arith.sitofp", "arith.uitofp")
def _integer_to_float(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    dtype, is_wide = dtype_of(op.result.type), width_of(value) >= 32
    value = value if is_wide else resize(value, 32, signed=op.name == "arith.sitofp")
    # f32 holds each integer that f16 and fp8 can tell apart, but not each one that bf16 can.
    needs_f64 = dtype == float64 or (dtype == dtypes.bfloat16 and is_wide)
    exact = cast(op.name, value, scalar_type(float64 if needs_f64 else float32))
    return convert_float(exact, dtype, lowering.target)


@rule("arith.fptosi", "arith.fptoui")
def _float_to_integer(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    element, value = element_of(op.result.type), widen(value, lowering.target)
    low = -(2 ** (element.width - 1)) if op.name == "arith.fptosi" else 0
    end = low + 2**element.width
    inside = cast(op.name, apply("arith.maxnumf", value, low), element)
    return select(is_nan(value), 0, select(compare("oge", value, end), end - 1, inside))


@rule("arith.bitcast")
def _bitcast(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    return bitcast(value, element_of(op.result.type))
