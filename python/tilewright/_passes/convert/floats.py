"""Float functions. Triton's own are approximations, so most go to libdevice."""

import math

from tilewright._core import dtypes
from tilewright._core.functions import FUNCTIONS
from tilewright._core.mlir import ir
from tilewright._dialects import tt
from tilewright._dialects.attributes import get_attribute
from tilewright._dialects.types import dtype_of
from tilewright._passes.convert.casts import convert_float, widen
from tilewright._passes.convert.lowering import Lowering, rule
from tilewright._passes.convert.ops import apply, compare, is_nan

_SYMBOLS = {(function.name, dtype): symbol for symbol, (function, dtype) in tt.LIBDEVICE.items()}
_NAMES = {function.op: function.name for function in FUNCTIONS.values() if function.op}

_PRECISE = {"divide": tt.PreciseDivFOp, "sqrt": tt.PreciseSqrtOp}
_FAST = {
    "divide": lambda lhs, rhs: apply("arith.divf", lhs, rhs),
    "exp": lambda x: apply("math.exp2", apply("arith.mulf", x, math.log2(math.e))),
    "exp2": lambda x: apply("math.exp2", x),
}


@rule(*_NAMES, "arith.divf", "tile.libdevice")
def _function(lowering: Lowering, op: ir.OpView, *operands: ir.Value) -> ir.Value:
    name = _NAMES.get(op.name) or get_attribute(op, "function", "divide")
    values = [widen(operand, lowering.target) for operand in operands]
    dtype = dtype_of(values[0].type)
    if name in _FAST and lowering.precision.allows_fast(op):
        result = _FAST[name](*values)  # type: ignore[operator]
    elif name in _PRECISE and dtype == dtypes.float32:
        result = apply(_PRECISE[name], *values)
    elif name in ("divide", "fma"):
        result = apply("arith.divf" if name == "divide" else "math.fma", *values)
    else:
        symbol = _SYMBOLS[name, dtype]
        result = apply(
            tt.ExternElementwiseOp, *values, symbol=symbol, libname="", libpath="", pure=True
        )
    return convert_float(result, dtype_of(op.result.type), lowering.target)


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
