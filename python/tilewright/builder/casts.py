"""Conversions between element types."""

import math
from dataclasses import replace

import tilewright.builder as build
from tilewright.builder.promotion import check_fits, integer_range
from tilewright.builder.values import Number, Value, apply, as_value
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType, as_dtype
from tilewright.core.errors import Error

_FORMATS = {
    dtypes.float32: (24, -149, 128),
    dtypes.bfloat16: (8, -133, 128),
    dtypes.float16: (11, -24, 16),
}
"""Significant bits, and the exponents of the smallest number and of the first that overflows."""


def cast(operand: object, dtype: object, rounding: str | None = None) -> Value:
    """Floats round to nearest even. To an integer or an fp8 type they saturate; integers wrap."""
    value, target = as_value(operand), as_dtype(dtype)
    source = value.dtype
    if rounding not in (None, "rtne"):
        return _cast_toward_zero(value, target, rounding)
    if source == target:
        return replace(value, is_weak=False) if value.is_weak else value
    is_fp8 = [dtype.is_float and dtype.bits == 8 for dtype in (source, target)]
    if value.is_weak and value.number is not None and not is_fp8[1]:
        return Value(target, number=_convert(value.number, target))
    if (is_fp8[0] and not _is_short_float(target)) or (is_fp8[1] and not _is_short_float(source)):
        return cast(cast(value, dtypes.float32), target)
    if target == dtypes.bool_:
        return replace(build.compare("ne", value, 0), is_weak=False)
    if source.bits == target.bits and source.is_float and target.is_float:
        return cast(cast(value, dtypes.float32), target)
    if source.bits == target.bits and source.is_integer and target.is_integer:
        return bitcast(value, target)
    if target == dtypes.float8_e5m2:  # Upstream would fold a constant infinity, and not saturate.
        largest = dtypes.LARGEST[target]
        capped = build.binary("min", cast(value, source), largest)
        value = build.binary("max", capped, -largest)
    return apply(f"arith.{_conversion(source, target)}", [value], target)


def _cast_toward_zero(value: Value, target: DType, rounding: object) -> Value:
    if rounding != "rtz":
        raise Error(f"fp_downcast_rounding is 'rtne' or 'rtz', not {rounding!r}")
    if not (value.dtype.is_float and target.is_float):
        raise Error("fp_downcast_rounding applies only to a cast between floats")
    nearest = cast(value, target)
    bits = bitcast(nearest, f"uint{target.bits}")
    has_grown = abs(cast(nearest, value.dtype)) > abs(value)
    return bitcast(build.where(has_grown, bits - 1, bits), target)


def coerce(operand: object, dtype: DType) -> Value:
    """A cast that the user did not write. It refuses a Python integer that would wrap."""
    value = as_value(operand)
    expect_fit(value, dtype)
    return cast(value, dtype)


def expect_fit(value: Value, dtype: DType, *, below: bool = True, above: bool = True) -> None:
    """Refuse a Python integer that `dtype` cannot hold: now, or else when its value is known.

    `below` and `above` say on which sides a run-time one would show in the result.
    """
    if not (value.is_weak and value.dtype.is_integer and dtype.is_integer):
        return
    if value.number is not None:
        check_fits(value.number, dtype)
        return
    (low, high), (least, most) = integer_range(dtype), integer_range(value.dtype)
    if value.symbolic is not None:
        known = symbolic.interval(value.symbolic)
        least, most = max(least, known[0]), min(most, known[1])
    bounds = [("ge", low)] * (below and least < low) + [("le", high)] * (above and most > high)
    # What the device counts, such as a loop's iterations, is not worth a test against 32 bits.
    if bounds and (dtype.bits < 32 or build.current().hoist(value.handle)):
        message = f"an integer is out of range for {dtype}: cast the other operand to a wider type"
        for relation, bound in bounds:
            build.require(build.compare(relation, value, bound), message)


def bitcast(operand: object, dtype: object) -> Value:
    value, target = as_value(operand), as_dtype(dtype)
    if value.is_weak and value.number is not None and target.bits == 32:
        value = coerce(value, dtypes.float32 if value.dtype.is_float else _holder(value.number))
    if value.dtype.bits != target.bits:
        raise Error(f"cannot bitcast {value.dtype} to {target}: their sizes differ")
    if value.dtype == target:
        return cast(value, target)
    if value.dtype.is_float or target.is_float:
        return apply("arith.bitcast", [value], target)
    scope = value.definition[1] if value.definition else build.current().scope
    return Value(
        target, value.sizes, partial_sizes=value.partial_sizes, definition=(value.handle, scope)
    )


def _holder(number: Number) -> DType:
    return dtypes.int32 if number < 0 else dtypes.uint32


def _is_short_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits in (16, 32)


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "extf" if source.bits < target.bits else "truncf"
    if source.is_float:
        return "fptosi" if target.kind == "int" else "fptoui"
    sign = "si" if source.kind == "int" else "ui"
    if target.is_float:
        return f"{sign}tofp"
    return f"ext{sign}" if source.bits < target.bits else "trunci"


def _convert(number: Number, dtype: DType) -> Number:
    if dtype == dtypes.bool_:
        return bool(number)
    if dtype.is_float:
        if abs(number) >= 2**1024:
            return math.inf if number > 0 else -math.inf
        return float(number) if dtype.bits == 64 else _rounded(float(number), dtype)
    low, high = integer_range(dtype)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(min(max(number, low), high))
    return (number - low) % (high - low + 1) + low


def _rounded(number: float, dtype: DType) -> float:
    """To nearest even, in one step."""
    digits, least, most = _FORMATS[dtype]
    if abs(number) < 2**most:
        unit = 2.0 ** max(math.frexp(number)[1] - digits, least)
        number = math.copysign(round(number / unit) * unit, number)
    return math.copysign(math.inf, number) if abs(number) >= 2**most else number
