"""The elementwise float functions. The builder, the interpreter and the lowering read this table.

Each takes and returns f32 or f64. Narrower floats are computed in f32 and rounded once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Function:
    name: str
    reference: Callable[..., Any]
    """What it means, on float64 arrays."""
    op: str | None = None
    """Upstream's op, if there is one. Otherwise it is a `tile.libdevice`."""
    arity: int = 1
    symbol: str | None = None
    """libdevice's name for the f64 version, without `__nv_`, if that is not `name`."""


def _scalar(function: Callable[[float], float]) -> Callable[..., Any]:
    return np.vectorize(function, otypes=[np.float64])


def _round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


FUNCTIONS = {
    function.name: function
    for function in (
        Function("acos", np.arccos, "math.acos"),
        Function("acosh", np.arccosh, "math.acosh"),
        Function("asin", np.arcsin, "math.asin"),
        Function("asinh", np.arcsinh, "math.asinh"),
        Function("atan", np.arctan, "math.atan"),
        Function("atan2", np.arctan2, "math.atan2", arity=2),
        Function("atanh", np.arctanh, "math.atanh"),
        Function("cbrt", np.cbrt, "math.cbrt"),
        Function("ceil", np.ceil, "math.ceil"),
        Function("copysign", np.copysign, "math.copysign", arity=2),
        Function("cos", np.cos, "math.cos"),
        Function("cosh", np.cosh, "math.cosh"),
        Function("erf", _scalar(math.erf), "math.erf"),
        Function("erfc", _scalar(math.erfc), "math.erfc"),
        Function("exp", np.exp, "math.exp"),
        Function("exp2", np.exp2, "math.exp2"),
        Function("expm1", np.expm1, "math.expm1"),
        Function("floor", np.floor, "math.floor"),
        Function("fma", lambda a, b, c: a * b + c, "math.fma", arity=3),
        Function("fmod", np.fmod, "arith.remf", arity=2),
        Function("hypot", np.hypot, arity=2),
        Function("log", np.log, "math.log"),
        Function("log10", np.log10, "math.log10"),
        Function("log1p", np.log1p, "math.log1p"),
        Function("log2", np.log2, "math.log2"),
        Function("pow", np.power, "math.powf", arity=2),
        Function("rint", np.rint, "math.roundeven"),
        Function("round", _round_half_away, "math.round"),
        Function("rsqrt", lambda x: 1 / np.sqrt(x), "math.rsqrt"),
        Function("sin", np.sin, "math.sin"),
        Function("sinh", np.sinh, "math.sinh"),
        Function("sqrt", np.sqrt, "math.sqrt"),
        Function("tan", np.tan, "math.tan"),
        Function("tanh", np.tanh, "math.tanh"),
        Function("trunc", np.trunc, "math.trunc"),
    )
}
