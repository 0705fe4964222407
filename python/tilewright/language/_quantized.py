"""Dots whose operands have scales for blocks of elements, as in the microscaling formats."""

from typing import TypeAlias

import tilewright.builder as build
from tilewright.builder import Value, as_value, from_size, shapes
from tilewright.builder.casts import bitcast
from tilewright.builder.checks import require
from tilewright.builder.values import ValueLike
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.symbolic import Size

Block: TypeAlias = int | tuple[int, int] | None

_FORMATS = {
    "e2m1": dtypes.uint8,
    "e4m3": dtypes.float8_e4m3fn,
    "e5m2": dtypes.float8_e5m2,
    "bf16": dtypes.bfloat16,
    "fp16": dtypes.float16,
}
_MICROSCALING_BLOCK = 32


def dot_scaled(
    lhs: ValueLike,
    lhs_scale: ValueLike | None,
    lhs_format: str,
    rhs: ValueLike,
    rhs_scale: ValueLike | None,
    rhs_format: str,
    acc: ValueLike | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: object = None,
    *,
    lhs_block: Block = None,
    rhs_block: Block = None,
) -> Value:
    """`dot` of `lhs` [M, K] and `rhs` [K, N], with scales [M, K / block] and [N, K / block].

    A block is a length along K, or a pair of the rows of M or N that share a scale and that length.
    It is 32 by default, unless static shapes say otherwise. A scale of `uint8` is an e8m0.
    """
    rows, columns = _stored("lhs", lhs, lhs_format), _stored("rhs", rhs, rhs_format)
    dtype = dtypes.float16 if "fp16" in (lhs_format, rhs_format) else dtypes.bfloat16
    if {lhs_format, rhs_format} == {"fp16", "bf16"}:
        raise Error("dot_scaled cannot multiply fp16 by bf16", remedy="convert one of them")
    is_packed = lhs_format == "e2m1" and lhs_k_pack, rhs_format == "e2m1" and rhs_k_pack
    depths = rows.sizes[-1] * (1 + is_packed[0]), columns.sizes[-2] * (1 + is_packed[1])
    message = "the operands of dot_scaled must have one K, and a byte of e2m1 holds two elements"
    require(from_size(depths[0]) == from_size(depths[1]), message)
    depth = depths[is_packed[0]]
    if lhs_format == "e2m1":
        rows = _from_e2m1(rows, *((-1, depth) if lhs_k_pack else (-2, 2 * rows.sizes[-2])))
    if rhs_format == "e2m1":
        columns = _from_e2m1(columns, *((-2, depth) if rhs_k_pack else (-1, 2 * columns.sizes[-1])))
    left = _scaled("lhs", rows, lhs_scale, lhs_block, dtype)
    right = _scaled("rhs", columns, rhs_scale, rhs_block, dtype)
    result = build.dot(left, right, acc)
    return result if out_dtype is None else result.to(out_dtype)


def _stored(side: str, operand: ValueLike, format: str) -> Value:
    value = as_value(operand)
    if not isinstance(format, str) or format not in _FORMATS:
        raise Error(
            f"{side}_format cannot be {format!r}", remedy=f"use one of {', '.join(_FORMATS)}"
        )
    if value.ndim < 2:
        raise Error(f"{side} must be a matrix, and has the shape {list(value.sizes)}")
    dtype = _FORMATS[format]
    if value.dtype != dtype and (value.dtype.kind, value.dtype.bits) != ("uint", dtype.bits):
        raise Error(f"{side} holds {value.dtype}, but the format {format} is stored as {dtype}")
    return bitcast(value, dtype)


def _from_e2m1(packed: Value, axis: int, size: Size) -> Value:
    """Of each byte, the low half comes first."""
    shift = (shapes.iota(size) % 2 * 4).to(dtypes.uint8)[(..., *[None] * (-axis - 1))]
    code = (_repeated(packed, axis, 2, size) >> shift).to(dtypes.uint16)
    # One copy gives the sign. The other puts the exponent at the low end of a bf16's, where a
    # subnormal stays one.
    tiny = bitcast((code & 15) * (1 << 12 | 1 << 6) & 0x81C0, dtypes.bfloat16)
    return tiny * as_value(2.0**126).to(dtypes.bfloat16)


def _repeated(value: Value, axis: int, count: int, size: Size) -> Value:
    at = (shapes.iota(size) // count)[(..., *[None] * (-axis - 1))]
    return shapes.gather(value, at, value.ndim + axis)


def _from_e8m0(code: Value) -> Value:
    """The top bit of the fraction turns 0 into 2^-127, and an infinity into NaN."""
    is_special = (code + 1 < 2).to(dtypes.uint16)
    return bitcast(code.to(dtypes.uint16) * 128 + is_special * 64, dtypes.bfloat16)


def _scaled(side: str, value: Value, given: ValueLike | None, block: Block, dtype: DType) -> Value:
    if given is None:
        return value.to(dtype)
    scale, name = as_value(given), f"{side}_scale"
    if scale.ndim < 2 or not (scale.dtype.is_float or scale.dtype == dtypes.uint8):
        shown = f"{scale.dtype}{list(scale.sizes)}"
        raise Error(f"{name} must be a matrix of floats or of uint8 exponents, not {shown}")
    sizes = value.sizes[-2:] if side == "lhs" else value.sizes[:-3:-1]
    blocks = _blocks(side, block, sizes[1], scale.sizes[-1])
    for axis, size, step in zip((-2, -1), sizes, blocks, strict=True):
        what = "row" if axis == -2 else "column"
        message = f"{name} needs a {what} for each block of {step}, which {side}_block sets"
        require(from_size(scale.sizes[axis]) == from_size(symbolic.ceil_div(size, step)), message)
        if scale.sizes[axis] != size:
            scale = _repeated(scale, axis, step, size)
    scale = scale if side == "lhs" else shapes.transpose(scale)
    scale = scale if scale.dtype.is_float else _from_e8m0(scale)
    # A product of two 16-bit floats is rounded once either way.
    common = dtype if scale.dtype.bits == 8 or scale.dtype == dtype else dtypes.float32
    return (value.to(common) * scale.to(common)).to(dtype)


def _blocks(side: str, block: Block, depth: Size, count: Size) -> tuple[int, int]:
    if block is None:
        if isinstance(depth, int) and isinstance(count, int) and count and depth % count == 0:
            return 1, max(depth // count, 1)
        return 1, _MICROSCALING_BLOCK
    pair = tuple(block) if isinstance(block, tuple | list) else (1, block)
    if len(pair) != 2 or not all(isinstance(n, int) and n > 0 for n in pair):
        remedy = "if it is a parameter, annotate that with tl.constexpr"
        raise Error(f"{side}_block must be a positive int or two, not {block!r}", remedy=remedy)
    return pair[0], pair[1]
