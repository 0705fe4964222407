"""NumPy's arithmetic, with conversions and rounding as on the GPU."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tilewright.core.functions import Function
from tilewright.core.mlir import ir
from tilewright.ir.types import dtype_of

NumpyType: TypeAlias = np.dtype[Any]

TF32_DROPPED_BITS = 13

_LARGEST_FLOAT8 = {"float8_e4m3fn": np.float32(448), "float8_e5m2": np.float32(57344)}


def numpy_type(type: ir.Type) -> NumpyType:
    """The NumPy type of a scalar's or a tile's elements."""
    return dtype_of(type).numpy


@cache
def bits_type(dtype: NumpyType) -> NumpyType:
    return np.dtype(f"i{dtype.itemsize}")


@cache
def _unsigned_type(dtype: NumpyType) -> NumpyType:
    return np.dtype(f"u{dtype.itemsize}")


def unsigned(value: Any) -> Any:
    return value.view(_unsigned_type(value.dtype))


def signed(value: Any) -> Any:
    """An integer read as signed, so that true is -1."""
    return -value.astype(np.int8) if value.dtype == np.bool_ else value


def wrap(value: Any, dtype: NumpyType) -> Any:
    """The low bits of an integer."""
    return (value & 1).astype(dtype) if dtype == np.bool_ else value.astype(dtype, copy=False)


def widen(value: Any) -> Any:
    """A float as one that NumPy computes with natively."""
    return value.astype(np.float32) if value.dtype.itemsize < 4 else value


def to_float(value: Any, dtype: NumpyType) -> Any:
    """Round to nearest even, once. Values beyond an 8-bit float's range saturate."""
    if dtype.itemsize >= 4 or value.dtype == dtype:
        return value.astype(dtype, copy=False)
    if value.dtype != np.float32:
        value = _round_to_odd(value.astype(np.float64))
    if dtype.itemsize == 1:
        largest = _LARGEST_FLOAT8[dtype.name]
        value = np.clip(value, -largest, largest)
    return value.astype(dtype)


def _round_to_odd(value: Any) -> Any:
    """An f64 as an f32 whose last bit shows that it is inexact, so that it may be rounded again."""
    nearest = value.astype(np.float32)
    truncated = nearest.view(np.int32) - (np.abs(nearest) > np.abs(value))
    return (truncated | (nearest != value)).view(np.float32)


def to_integer(value: Any, kind: str, like: NumpyType) -> Any:
    """Truncate a float, to kind "i" or "u" and the width of `like`. It saturates, NaN to 0."""
    dtype = np.dtype(f"{kind}{like.itemsize}")
    limits, value = np.iinfo(dtype), value.astype(np.float64)
    too_high = value >= float(limits.max + 1)
    inside = np.where(too_high | np.isnan(value), 0, np.maximum(value, float(limits.min)))
    return np.where(too_high, dtype.type(limits.max), inside.astype(dtype))[()]


def round_to_tf32(value: Any) -> Any:
    bits = (value.view(np.int32) + (1 << TF32_DROPPED_BITS - 1)) & -(1 << TF32_DROPPED_BITS)
    return np.where(np.isfinite(value), bits.view(np.float32), value)


def scalar(number: Any, dtype: NumpyType) -> Any:
    """A Python or NumPy number as a scalar of `dtype`. Integers wrap."""
    if dtype == np.bool_:
        return np.bool_(number)
    if dtype.kind == "i":
        return np.uint64(int(number) % 2**64).astype(dtype)
    exact = np.float64(number)
    rounded = to_float(exact, dtype)
    # Only a cast saturates: a constant may be an infinity, if its type has one.
    return exact.astype(dtype) if np.isinf(exact) and np.isinf(exact.astype(dtype)) else rounded


def float_function(function: Function, dtype: NumpyType) -> Callable[..., Any]:
    def compute(*operands: Any) -> Any:
        exact = function.reference(*(operand.astype(np.float64) for operand in operands))
        return to_float(np.asarray(exact)[()], dtype)

    return compute


def high_product(read: Callable[..., Any], lhs: Any, rhs: Any) -> Any:
    """The upper half of the product of two integers, which `read` makes signed or unsigned."""
    bits = 8 * lhs.dtype.itemsize
    wide = object if bits == 64 else np.int64
    product = np.asarray(read(lhs), wide) * np.asarray(read(rhs), wide)
    return np.asarray(product >> bits & 2**bits - 1).astype(np.uint64).astype(lhs.dtype)[()]


def matrix_product(
    operand: NumpyType, result: NumpyType, *, uses_tf32: bool
) -> Callable[[Any, Any, Any], Any]:
    """`lhs @ rhs + accumulator`, in a type in which it is right and, if possible, left to BLAS."""
    if result.kind == "i":
        working: Any = np.float64 if operand.itemsize == 1 else result
    else:
        working = np.float64 if result == np.float64 else np.float32

    def prepare(factor: Any) -> Any:
        factor = factor.astype(working, copy=False)
        rounds = uses_tf32 and operand == np.float32
        return np.ascontiguousarray(round_to_tf32(factor) if rounds else factor)

    def compute(lhs: Any, rhs: Any, accumulator: Any) -> Any:
        product = prepare(lhs) @ prepare(rhs)
        if result.kind == "i":
            product = product.astype(np.int64)
        return (product + accumulator).astype(result, copy=False)

    return compute
