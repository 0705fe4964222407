"""Which type an operation gives."""

import math
from collections.abc import Iterable
from functools import cache, reduce
from typing import Protocol

from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error

_CATEGORIES = {"bool": 0, "int": 1, "uint": 1, "float": 2}
_DEFAULTS = (dtypes.bool_, dtypes.int64, dtypes.float32)
"""For each category, what a weak scalar becomes in a tile when nothing else decides."""


class Typed(Protocol):
    @property
    def dtype(self) -> DType: ...

    @property
    def is_weak(self) -> bool: ...


def promote(operands: Iterable[Typed], *, is_tile: bool = False) -> tuple[DType, bool]:
    """The type of a result, and whether it is weak. A weak operand can only raise the category."""
    operands = list(operands)
    category = max(_CATEGORIES[operand.dtype.kind] for operand in operands)
    if strong := [operand.dtype for operand in operands if not operand.is_weak]:
        dtype = reduce(promote_dtypes, strong)
        return dtype if _CATEGORIES[dtype.kind] == category else _DEFAULTS[category], False
    dtype = _DEFAULTS[category]
    if dtype.is_float and not is_tile:
        dtype = dtypes.float64
    elif dtype.is_integer and any(operand.dtype == dtypes.uint64 for operand in operands):
        dtype = dtypes.uint64
    return dtype, not is_tile


@cache
def promote_dtypes(lhs: DType, rhs: DType) -> DType:
    """The higher category wins. Within one, the result holds every value of both."""
    low, high = sorted((lhs, rhs), key=lambda dtype: (_CATEGORIES[dtype.kind], dtype.bits))
    if low == high or _CATEGORIES[low.kind] < _CATEGORIES[high.kind]:
        return high
    if low.bits < high.bits and (low.kind, high.kind) != ("int", "uint"):
        return high
    if high.bits == 64:
        raise Error(f"no type holds both {lhs} and {rhs}", remedy="cast one of them with `.to`")
    return dtypes.BY_NAME[f"{'float' if high.is_float else 'int'}{2 * high.bits}"]


def widened(dtype: DType) -> DType:
    """The type of at least 32 bits in which to add up `dtype`."""
    if dtype.bits >= 32:
        return dtype
    return {"float": dtypes.float32, "uint": dtypes.uint32}.get(dtype.kind, dtypes.int32)


def integer_range(dtype: DType) -> tuple[int, int]:
    return dtype.get_int_min_value(), dtype.get_int_max_value()


def fits(number: float, dtype: DType) -> bool:
    """Whether `dtype` holds exactly `number`."""
    if not dtype.is_float:
        low, high = integer_range(dtype)
        return low <= number <= high
    if number == 0 or (isinstance(number, float) and not math.isfinite(number)):
        return True
    # Both 16-bit types hold eight significant bits over this range. It may miss some that fit.
    return 2**-14 <= abs(number) < 2**15 and (math.frexp(number)[0] * 2**8).is_integer()


def check_fits(number: float, dtype: DType) -> None:
    if dtype.is_integer and not fits(number, dtype):
        shown = number if abs(number) < 10**40 else "this integer"
        remedy = "cast the other operand to a wider type" if dtype.bits < 64 else None
        raise Error(f"{shown} is out of range for {dtype}", remedy=remedy)
