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


def _scalar(function: Callable[..., float]) -> Callable[..., Any]:
    return np.vectorize(function, otypes=[np.float64])


def _round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:  # Zero or a negative integer.
        return math.copysign(math.inf, x) if x == 0 else math.nan


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def _inverse_erf(x: float) -> float:
    if not abs(x) < 1:
        return math.copysign(math.inf, x) if abs(x) == 1 else math.nan
    from statistics import NormalDist  # Only when needed: it is slow to load.

    guess = -NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2)
    if abs(x) < 0.5:  # The subtraction has lost the digits of a small `x`: one of Newton's steps.
        guess -= (math.erf(guess) - abs(x)) * math.sqrt(math.pi) / 2 * math.exp(guess**2)
    return math.copysign(guess, x)


def _remainder(x: float, y: float) -> float:
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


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
        Function("erfinv", _scalar(_inverse_erf)),
        Function("exp", np.exp, "math.exp"),
        Function("exp10", lambda x: 10.0**x),
        Function("exp2", np.exp2, "math.exp2"),
        Function("expm1", np.expm1, "math.expm1"),
        Function("fdim", lambda x, y: np.where(x <= y, 0.0, x - y), arity=2),
        Function("floor", np.floor, "math.floor"),
        Function("fma", lambda a, b, c: a * b + c, "math.fma", arity=3),
        Function("fmod", np.fmod, "arith.remf", arity=2),
        Function("hypot", np.hypot, arity=2),
        Function("lgamma", _scalar(_log_gamma)),
        Function("log", np.log, "math.log"),
        Function("log10", np.log10, "math.log10"),
        Function("log1p", np.log1p, "math.log1p"),
        Function("log2", np.log2, "math.log2"),
        Function("normcdf", _scalar(lambda x: math.erfc(-x / math.sqrt(2)) / 2)),
        Function("pow", np.power, "math.powf", arity=2),
        Function("rcbrt", lambda x: 1 / np.cbrt(x)),
        Function("remainder", _scalar(_remainder), arity=2),
        Function("rint", np.rint, "math.roundeven"),
        Function("round", _round_half_away, "math.round"),
        Function("rsqrt", lambda x: 1 / np.sqrt(x), "math.rsqrt"),
        Function("sin", np.sin, "math.sin"),
        Function("sinh", np.sinh, "math.sinh"),
        Function("sqrt", np.sqrt, "math.sqrt"),
        Function("tan", np.tan, "math.tan"),
        Function("tanh", np.tanh, "math.tanh"),
        Function("tgamma", _scalar(_gamma)),
        Function("trunc", np.trunc, "math.trunc"),
    )
}
