"""Functions that treat each element alone."""

import enum
from collections.abc import Callable
from typing import Any

import tilewright.builder as build
from tilewright.builder import Value, as_value, operators, shapes
from tilewright.builder.promotion import promote, widened
from tilewright.builder.values import ValueLike, apply
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.core.functions import FUNCTIONS
from tilewright.core.mlir import arith, ir
from tilewright.ir.derivatives import CLAMPS
from tilewright.language._methods import method


def _function(name: str) -> Callable[..., Value]:
    def function(*operands: ValueLike) -> Value:
        return operators.function(name, *operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element, as in CUDA's math library."
    return method(function)


MATH = {name: _function(name) for name in FUNCTIONS}


class PropagateNan(enum.Enum):
    """What `minimum`, `maximum` and `clamp` give when one operand is NaN."""

    ALL = "NaN"
    NONE = "the other operand"


@method
def cast(
    input: ValueLike, dtype: object, fp_downcast_rounding: str | None = None, bitcast: bool = False
) -> Value:
    """Convert to `dtype`, or with `bitcast`, read the same bits as `dtype`.

    Floats round to nearest even ("rtne"), or toward zero ("rtz"). Casts from a float to an integer
    or an fp8 type saturate, and casts between integers wrap.
    """
    return as_value(input).to(dtype, fp_downcast_rounding, bitcast)


def where(condition: ValueLike, x: ValueLike, y: ValueLike) -> Value:
    """`x` in the elements where `condition` holds, and `y` in the others."""
    return build.where(condition, x, y)


@method
def fill(x: ValueLike, value: ValueLike) -> Value:
    """`x`, with its out-of-bounds elements turned into data that holds `value`."""
    return operators.fill(x, value)


def stop_gradient(x: ValueLike) -> Value:
    """`x`, with no gradient."""
    return apply("tile.stop_gradient", [build.as_value(x)])


@method
def abs(x: ValueLike) -> Value:
    return build.absolute(x)


def add(x: ValueLike, y: ValueLike, sanitize_overflow: bool = True) -> Value:
    return build.binary("+", x, y)


def sub(x: ValueLike, y: ValueLike, sanitize_overflow: bool = True) -> Value:
    return build.binary("-", x, y)


def mul(x: ValueLike, y: ValueLike, sanitize_overflow: bool = True) -> Value:
    return build.binary("*", x, y)


def fdiv(x: ValueLike, y: ValueLike, ieee_rounding: bool = False) -> Value:
    return build.binary("/", x, y)


def pow(x: ValueLike, y: ValueLike) -> Value:
    """`x ** y`. Integers give an integer."""
    return build.binary("**", x, y)


@method
def cdiv(x: Any, div: Any) -> Any:
    """`x / div` for a positive `div`, rounded up. Python integers give a Python integer."""
    top, bottom = as_value(x), as_value(div)
    if top.is_weak and bottom.is_weak:
        result = (top + (bottom - 1)) // bottom
        return result.number if result.number is not None else result
    return top // bottom + (top % bottom != 0)  # The type may be too narrow for the sum above.


def _extremum(
    symbol: str, x: ValueLike, y: ValueLike, propagate_nan: PropagateNan, clamps: bool = False
) -> Value:
    if not isinstance(propagate_nan, PropagateNan):
        raise Error(f"propagate_nan must be a tl.PropagateNan, not {propagate_nan!r}")
    lhs, rhs = as_value(x), as_value(y)
    result = build.binary(symbol, lhs, rhs)
    if clamps and result.dtype.is_float and not result.is_weak:
        op = result.handle.owner
        op = op.operands[0].owner if isinstance(op, arith.TruncFOp) else op
        op.attributes[CLAMPS] = ir.UnitAttr.get()
    if propagate_nan is PropagateNan.ALL or not result.dtype.is_float:
        return result
    return where(isnan(lhs), rhs, where(isnan(rhs), lhs, result))


def maximum(x: ValueLike, y: ValueLike, propagate_nan: PropagateNan = PropagateNan.ALL) -> Value:
    return _extremum("max", x, y, propagate_nan)


def minimum(x: ValueLike, y: ValueLike, propagate_nan: PropagateNan = PropagateNan.ALL) -> Value:
    return _extremum("min", x, y, propagate_nan)


@method
def clamp(
    x: ValueLike,
    min: ValueLike | None = None,
    max: ValueLike | None = None,
    propagate_nan: PropagateNan = PropagateNan.ALL,
) -> Value:
    raised = as_value(x) if min is None else _extremum("max", x, min, propagate_nan, clamps=True)
    return raised if max is None else _extremum("min", raised, max, propagate_nan, clamps=True)


def isnan(x: ValueLike) -> Value:
    value = as_value(x)
    return value != value


def isinf(x: ValueLike) -> Value:
    return abs(x) == float("inf")


def isfinite(x: ValueLike) -> Value:
    return abs(x) < float("inf")


def signbit(x: ValueLike) -> Value:
    """Whether `x` is negative, counting -0.0."""
    value = as_value(x)
    if value.dtype.is_float:
        value = value.to(f"int{value.dtype.bits}", bitcast=True)
    return value < 0


def sign(x: ValueLike) -> Value:
    """-1, 0 or 1, in the type of `x`. NaN stays NaN."""
    value = as_value(x)
    signs = where(value > 0, 1, value)
    return where(value < 0, -1, signs) if value.dtype.kind in ("int", "float") else signs


@method
def sigmoid(x: ValueLike) -> Value:
    value = as_value(x)
    dtype = operators.computable(promote([value, as_value(0.0)])[0])
    return (1 / (1 + MATH["exp"](-value.to(widened(dtype))))).to(dtype)


def umulhi(x: ValueLike, y: ValueLike) -> Value:
    """The upper half of the product of two 32-bit or 64-bit integers, read as unsigned."""
    values = as_value(x), as_value(y)
    dtype, _ = promote(values)
    if not dtype.is_integer or dtype.bits < 32:
        raise Error(f"umulhi needs integers of 32 or 64 bits, not {dtype}")
    lhs, rhs = (value.to(f"uint{dtype.bits}").to(dtypes.uint64) for value in values)
    if dtype.bits == 32:
        return (lhs * rhs >> 32).to(dtype)
    (a, b), (c, d) = ((half >> 32, half & 0xFFFFFFFF) for half in (lhs, rhs))
    middle = a * d + (b * d >> 32)
    return (a * c + (middle >> 32) + ((middle & 0xFFFFFFFF) + b * c >> 32)).to(dtype)


def nextafter(x: ValueLike, y: ValueLike) -> Value:
    """The float that follows `x` in the direction of `y`."""
    values = as_value(x), as_value(y)
    dtype, _ = promote([*values, as_value(0.0)])
    start, goal = shapes.broadcast(*(value.to(dtype) for value in values))
    bits, goal_bits = (value.to(f"int{dtype.bits}", bitcast=True) for value in (start, goal))
    moved = where((start < goal) == (start > 0), bits + 1, bits - 1)
    moved = where(start == 0, goal_bits & -(2 ** (dtype.bits - 1)) | 1, moved)
    result = where(start == goal, goal, moved.to(dtype, bitcast=True))
    return where(isnan(start), start, where(isnan(goal), goal, result))
