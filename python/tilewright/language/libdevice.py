"""The functions of CUDA's math library, under the names that Triton gives them.

The `fast_` and `_rn` ones are the plain functions: the compiler picks the instructions.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tilewright.language._elementwise as _functions
from tilewright.builder import Value, as_value, binary
from tilewright.builder.values import ValueLike
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.language._elementwise import MATH


def _bits(x: ValueLike) -> Value:
    value = as_value(x)
    if not value.dtype.is_integer:
        raise Error(f"expected integers, not {value.dtype}")
    return value.to(f"uint{value.dtype.bits}")


def _popc(x: ValueLike) -> Value:
    """How many bits are set."""
    bits = _bits(x)
    ones: int = 2**bits.dtype.bits - 1
    bits = bits - (bits >> 1 & ones // 3)
    bits = (bits & ones // 5) + (bits >> 2 & ones // 5)
    per_byte = bits + (bits >> 4) & ones // 17
    return (per_byte * (ones // 255) >> bits.dtype.bits - 8).to(dtypes.int32)


def _clz(x: ValueLike) -> Value:
    """How many zeros come before the highest set bit."""
    bits = _bits(x)
    for doubling in range(bits.dtype.bits.bit_length() - 1):
        bits = bits | bits >> 2**doubling
    return _popc(~bits)


def _ffs(x: ValueLike) -> Value:
    """The position of the lowest set bit, counted from 1, or 0 if there is none."""
    bits = _bits(x)
    return _functions.where(bits == 0, 0, _popc(bits ^ bits - 1))


def _ldexp(x: ValueLike, exponent: ValueLike) -> Value:
    """`x * 2 ** exponent`, for an integer exponent."""
    value = as_value(x)
    # In three parts, so that no factor overflows where the product does not.
    whole = _functions.clamp(as_value(exponent).to(dtypes.int64), -3000, 3000)
    scaled = value.to(dtypes.float64)
    for part in (whole // 3, (whole + 1) // 3, (whole + 2) // 3):
        scaled = scaled * (part + 1023 << 52).to(dtypes.float64, bitcast=True)
    return scaled.to(value.dtype if value.dtype.is_float else dtypes.float32)


def _ignoring_nan(pick: Callable[..., Value]) -> Callable[[ValueLike, ValueLike], Value]:
    return lambda x, y: pick(x, y, _functions.PropagateNan.NONE)


def _operator(symbol: str) -> Callable[[ValueLike, ValueLike], Value]:
    return lambda x, y: binary(symbol, x, y)


def _to_integer(rounding: str, dtype: dtypes.DType = dtypes.int64) -> Callable[[ValueLike], Value]:
    return lambda x: MATH[rounding](x).to(dtype)


def _reread(source: dtypes.DType, target: dtypes.DType) -> Callable[[ValueLike], Value]:
    return lambda x: as_value(x).to(source).to(target, bitcast=True)


_SAME_BITS = {
    "double_as_longlong": (dtypes.float64, dtypes.int64),
    "float_as_int": (dtypes.float32, dtypes.int32),
    "float_as_uint": (dtypes.float32, dtypes.uint32),
    "int_as_float": (dtypes.int32, dtypes.float32),
    "longlong_as_double": (dtypes.int64, dtypes.float64),
    "uint_as_float": (dtypes.uint32, dtypes.float32),
}
_ROUNDINGS = {"rd": "floor", "rn": "rint", "ru": "ceil", "rz": "trunc"}
_FAST = ("cos", "exp", "exp10", "log", "log10", "log2", "pow", "sin", "tan", "tanh")

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **MATH,
    **{f"fast_{name}f": MATH[name] for name in _FAST},
    **{f"{name}_rn": MATH[name] for name in ("fma", "rsqrt", "sqrt")},
    **{f"float2int_{mode}": _to_integer(name, dtypes.int32) for mode, name in _ROUNDINGS.items()},
    **{name: _reread(*types) for name, types in _SAME_BITS.items()},
    "abs": _functions.abs,
    "add_rn": _operator("+"),
    "clz": _clz,
    "div_rn": _operator("/"),
    "fast_dividef": _operator("/"),
    "fdiv": _functions.fdiv,
    "ffs": _ffs,
    "finitef": _functions.isfinite,
    "fmax": _ignoring_nan(_functions.maximum),
    "fmin": _ignoring_nan(_functions.minimum),
    "isfinited": _functions.isfinite,
    "isinf": _functions.isinf,
    "isnan": _functions.isnan,
    "ldexp": _ldexp,
    "llrint": _to_integer("rint"),
    "llround": _to_integer("round"),
    "mul_rn": _operator("*"),
    "nearbyint": MATH["rint"],
    "nextafter": _functions.nextafter,
    "popc": _popc,
    "rcp_rn": lambda x: binary("/", 1, x),
    "saturatef": lambda x: _functions.clamp(x, 0, 1, _functions.PropagateNan.NONE),
    "scalbn": _ldexp,
    "signbit": _functions.signbit,
    "sub_rn": _operator("-"),
    "umulhi": _functions.umulhi,
}

globals().update(_FUNCTIONS)
__all__ = sorted(_FUNCTIONS)  # noqa: PLE0605

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
