"""Casts as eager makes them. Those of the language saturate, and round only once."""

import math
from typing import Any

import tilewright.builder as build
import tilewright.language as tl
from tilewright.builder import Value
from tilewright.builder.promotion import integer_range
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.pytorch.fx import eager

_CARRIERS = {
    **dict.fromkeys((dtypes.int8, dtypes.int16, dtypes.int32), dtypes.int32),
    **dict.fromkeys((dtypes.uint8, dtypes.int64), dtypes.int64),
}
"""A float is truncated to these, and then wraps around."""
_OVERFLOWS = {dtypes.float8_e5m2: 61440.0, dtypes.float8_e4m3fn: 464 + 2**-15}
"""The least f32 that rounds to more than the largest number."""


def cast(value: Value, dtype: DType, device: Any) -> Value:
    source = value.dtype
    if source == dtype:
        return value.to(dtype)
    if source.is_float and dtype.is_integer:
        return _to_integer(value, dtype, device)
    if dtype.is_float and dtype.bits < 32 <= source.bits:
        value = value.to(dtypes.float32)
    return _to_fp8(value, dtype, device) if dtype in _OVERFLOWS else value.to(dtype)


def _to_integer(value: Value, dtype: DType, device: Any) -> Value:
    if value.is_weak:
        return value.to(dtype)
    if (carrier := _CARRIERS.get(dtype)) is None:
        raise Error(f"it casts floats to {dtype}")
    value = value if value.dtype == dtypes.float64 else value.to(dtypes.float32)
    result, (least, most) = value.to(carrier), integer_range(carrier)
    # What the carrier cannot hold is up to the hardware: a GPU saturates, and x86 gives `least`.
    if_nan, if_large = eager.cast((math.nan, math.inf), value.dtype.name, carrier.name, device)
    if if_nan != 0:
        result = tl.where(tl.isnan(value), if_nan, result)
    if if_large != most:
        result = tl.where(value >= -float(least), if_large, result)
    return result.to(dtype)


def _to_fp8(value: Value, dtype: DType, device: Any) -> Value:
    value = value.to(dtypes.float32)
    result = value.to(dtype)
    if math.isfinite(*eager.cast((math.inf,), "float32", dtype.name, device)):
        return result
    # After the largest number comes infinity, or NaN in a type that has none.
    overflows = (abs(value) >= _OVERFLOWS[dtype]).to(dtypes.uint8)
    return build.bitcast(build.bitcast(result, dtypes.uint8) + overflows, dtype)
