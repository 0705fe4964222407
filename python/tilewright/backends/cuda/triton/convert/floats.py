"""Float functions. Triton's own are approximations, so most go to libdevice."""

import math
from collections.abc import Sequence
from functools import reduce

from tilewright.backends.cuda.triton.convert.casts import convert_float, widen
from tilewright.backends.cuda.triton.convert.lowering import Lowering, rule
from tilewright.backends.cuda.triton.convert.ops import apply, compare, is_nan, select
from tilewright.backends.cuda.triton.convert.precision import may_approximate, may_flush
from tilewright.core import dtypes
from tilewright.core.functions import FUNCTIONS
from tilewright.core.mlir import ir
from tilewright.ir import fastmath, tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.types import dtype_of

_SYMBOLS = {(function.name, dtype): symbol for symbol, (function, dtype) in tt.LIBDEVICE.items()}
_NAMES = {function.op: function.name for function in FUNCTIONS.values() if function.op}
_NATIVE = {
    ("fma", dtypes.float32): "math.fma",
    ("fma", dtypes.float64): "math.fma",
    ("sqrt", dtypes.float32): tt.PreciseSqrtOp,
}
_TANH_NEAR = 0.6
_TANH_TERMS = 0.01564177871, -0.05223192275, 0.1331353635, -0.3333262205, 1.0
"""Of tanh(x) / x in x^2, highest first, fitted for the least greatest error where x is near 0."""
_ERFC_TERMS = (
    *(-1.92835958e-05, 0.000230782824, -0.000806696005, -0.0018474016),
    *(0.0291363, -0.148851077, -0.918346799, -1.62791279),
)
"""Of log2(erfc(x)) / x in x, fitted so that erf is off by at most 1.4e-7. It falls without end."""
_NEARLY_LINEAR = 2**-7
"""Below this, a line is closer to erf and to tanh than a difference from 1 is: within 3e-5."""


@rule(*_NAMES, "tile.libdevice")
def _function(lowering: Lowering, op: ir.OpView, *operands: ir.Value) -> ir.Value:
    name = _NAMES.get(op.name) or get_attribute(op, "function")
    values = [widen(operand, lowering.target) for operand in operands]
    if name == "exp" and may_approximate(op) and not may_flush(op):
        # The instruction gives no subnormals, but the square of its result may be one.
        root = apply("math.exp2", apply("arith.mulf", *values, math.log2(math.e) / 2))
        result = _call("mul_rn", root, root)
    elif name in ("exp", "exp2") and may_approximate(op):
        power = apply("arith.mulf", *values, math.log2(math.e)) if name == "exp" else values[0]
        result = apply("math.exp2", power) if may_flush(op) else _call("exp2", power)
    elif name == "tanh" and dtype_of(values[0].type) == dtypes.float32:
        result = _tanh(*values, is_rough=may_approximate(op))
    elif name == "erf" and may_approximate(op):
        result = _rough_erf(*values)
    elif name == "sqrt" and may_approximate(op):
        result = apply("math.sqrt", *values)
    elif native := _NATIVE.get((name, dtype_of(values[0].type))):
        result = apply(native, *values)
    else:
        result = _call(name, *values)
    return convert_float(result, dtype_of(op.result.type), lowering.target)


def _tanh(x: ir.Value, *, is_rough: bool) -> ir.Value:
    """Within 3 ulps, unless rough. libdevice's has a branch, across which nothing overlaps."""
    size = apply("math.absf", x)
    growth = apply("math.exp2", apply("arith.mulf", size, 2 * math.log2(math.e)))
    far = apply("arith.subf", 1.0, apply("arith.divf", 2.0, apply("arith.addf", growth, 1.0)))
    if is_rough:
        near, limit = x, _NEARLY_LINEAR
    else:
        series = _polynomial(_TANH_TERMS, apply("arith.mulf", x, x))
        near, limit = apply("arith.mulf", x, series), _TANH_NEAR
    return select(compare("olt", size, limit), near, _call("copysign", far, x))


def _rough_erf(x: ir.Value) -> ir.Value:
    """It takes 14 instructions. libdevice's takes twice as many, to pick each term."""
    size = apply("math.absf", x)
    rest = apply("math.exp2", apply("arith.mulf", size, _polynomial(_ERFC_TERMS, size)))
    far = _call("copysign", apply("arith.subf", 1.0, rest), x)
    near = apply("arith.mulf", x, 2 / math.sqrt(math.pi))
    return select(compare("olt", size, _NEARLY_LINEAR), near, far)


def _polynomial(terms: Sequence[float], x: ir.Value) -> ir.Value:
    return reduce(lambda total, term: apply("math.fma", x, total, term), terms)


def _call(name: str, *values: ir.Value) -> ir.Value:
    symbol = _SYMBOLS[name, dtype_of(values[0].type)]
    return apply(tt.ExternElementwiseOp, *values, symbol=symbol, libname="", libpath="", pure=True)


@rule("arith.mulf")
def _multiply(lowering: Lowering, op: ir.OpView, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    if not lowering.contraction.must_round(op):
        return apply(op.name, lhs, rhs)
    product = _call("mul_rn", widen(lhs, lowering.target), widen(rhs, lowering.target))
    return convert_float(product, dtype_of(op.result.type), lowering.target)


@rule("arith.divf")
def _divide(lowering: Lowering, op: ir.OpView, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    dtype = dtype_of(op.result.type)
    if dtype == dtypes.float32 and fastmath.allows(op, "arcp"):
        # Triton moves the reciprocal before the broadcast, so a row divides only once.
        return apply("arith.mulf", lhs, apply(op.name, 1.0, rhs))
    if dtype == dtypes.float64 or may_approximate(op):
        return apply(op.name, lhs, rhs)
    quotient = apply(tt.PreciseDivFOp, widen(lhs, lowering.target), widen(rhs, lowering.target))
    return convert_float(quotient, dtype, lowering.target)


@rule("arith.negf")
def _negate(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    return apply("arith.subf", -0.0, value)


@rule("math.isnan")
def _is_nan(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    return is_nan(widen(value, lowering.target))


@rule("math.isinf", "math.isfinite")
def _is_infinite(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    magnitude = apply("math.absf", widen(value, lowering.target))
    return compare("oeq" if op.name == "math.isinf" else "olt", magnitude, math.inf)
