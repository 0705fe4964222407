"""The elementwise float functions. The builder, the ops and the lowering read this table.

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
    slope: Callable[..., Any]
    """Its derivative, or one for each operand, from the result and the operands as `Term`s. `None`
    is zero. Where it has none, this is PyTorch's value."""
    op: str | None = None
    """Upstream's op, if there is one. Otherwise it is a `tile.libdevice`."""
    arity: int = 1

    def vjp(self, dy: Any, y: Any, *operands: Any) -> list[Any]:
        slopes = self.slope(y, *operands) if self.arity > 1 else [self.slope(y, *operands)]
        return [None if slope is None else dy * slope for slope in slopes]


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


def _flat(y: Any, x: Any) -> None:
    return None


def _atan2_slopes(y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    square = a * a + b * b
    inverse = (square == 0).where(0, 1 / square)
    return b * inverse, -a * inverse


def _power_slopes(y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return (b == 0).where(0, b * a.pow(b - 1)), ((a == 0) & (b >= 0)).where(0, y * a.log())


def _digamma(x: Any) -> Any:
    """Reflect to the right of zero, step to where the asymptotic series is exact, and sum that."""
    near = (x < 0).where(1 - x, x)
    far = near + 10
    square, series = 1 / (far * far), 0.0
    for coefficient in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * square
    value = far.log() - 0.5 / far - series - sum(1 / (near + step) for step in range(10))
    fraction = x - x.rint()
    reflected = (fraction == 0).where(math.nan, value - math.pi / (math.pi * fraction).tan())
    return (x < 0).where(reflected, value)


_ERF_SLOPE = 2 / math.sqrt(math.pi)

FUNCTIONS = {
    function.name: function
    for function in (
        Function("acos", np.arccos, lambda y, x: -(1 - x * x).rsqrt(), "math.acos"),
        Function("acosh", np.arccosh, lambda y, x: (x * x - 1).rsqrt(), "math.acosh"),
        Function("asin", np.arcsin, lambda y, x: (1 - x * x).rsqrt(), "math.asin"),
        Function("asinh", np.arcsinh, lambda y, x: (x * x + 1).rsqrt(), "math.asinh"),
        Function("atan", np.arctan, lambda y, x: 1 / (x * x + 1), "math.atan"),
        Function("atan2", np.arctan2, _atan2_slopes, "math.atan2", arity=2),
        Function("atanh", np.arctanh, lambda y, x: 1 / (1 - x * x), "math.atanh"),
        Function("cbrt", np.cbrt, lambda y, x: 1 / (3 * y * y), "math.cbrt"),
        Function("ceil", np.ceil, _flat, "math.ceil"),
        Function(
            "copysign",
            np.copysign,
            lambda y, a, b: ((a == 0).where(0, y / a), None),
            "math.copysign",
            arity=2,
        ),
        Function("cos", np.cos, lambda y, x: -x.sin(), "math.cos"),
        Function("cosh", np.cosh, lambda y, x: x.sinh(), "math.cosh"),
        Function("erf", _scalar(math.erf), lambda y, x: _ERF_SLOPE * (-x * x).exp(), "math.erf"),
        Function(
            "erfc", _scalar(math.erfc), lambda y, x: -_ERF_SLOPE * (-x * x).exp(), "math.erfc"
        ),
        Function("erfinv", _scalar(_inverse_erf), lambda y, x: (y * y).exp() / _ERF_SLOPE),
        Function("exp", np.exp, lambda y, x: y, "math.exp"),
        Function("exp10", lambda x: 10.0**x, lambda y, x: y * math.log(10)),
        Function("exp2", np.exp2, lambda y, x: y * math.log(2), "math.exp2"),
        Function("expm1", np.expm1, lambda y, x: y + 1, "math.expm1"),
        Function(
            "fdim",
            lambda x, y: np.where(x <= y, 0.0, x - y),
            lambda y, a, b: ((a > b).to(y), -(a > b).to(y)),
            arity=2,
        ),
        Function("floor", np.floor, _flat, "math.floor"),
        Function(
            "fma", lambda a, b, c: a * b + c, lambda y, a, b, c: (b, a, 1), "math.fma", arity=3
        ),
        Function("fmod", np.fmod, lambda y, a, b: (1, -(a / b).trunc()), "arith.remf", arity=2),
        Function("hypot", np.hypot, lambda y, a, b: (a / y, b / y), arity=2),
        Function("lgamma", _scalar(_log_gamma), lambda y, x: _digamma(x)),
        Function("log", np.log, lambda y, x: 1 / x, "math.log"),
        Function("log10", np.log10, lambda y, x: 1 / (x * math.log(10)), "math.log10"),
        Function("log1p", np.log1p, lambda y, x: 1 / (x + 1), "math.log1p"),
        Function("log2", np.log2, lambda y, x: 1 / (x * math.log(2)), "math.log2"),
        Function(
            "normcdf",
            _scalar(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
            lambda y, x: (-0.5 * x * x).exp() / math.sqrt(2 * math.pi),
        ),
        Function("pow", np.power, _power_slopes, "math.powf", arity=2),
        Function("rcbrt", lambda x: 1 / np.cbrt(x), lambda y, x: -y / (3 * x)),
        Function("remainder", _scalar(_remainder), lambda y, a, b: (1, -(a / b).rint()), arity=2),
        Function("rint", np.rint, _flat, "math.roundeven"),
        Function("round", _round_half_away, _flat, "math.round"),
        Function("rsqrt", lambda x: 1 / np.sqrt(x), lambda y, x: -0.5 * y * y * y, "math.rsqrt"),
        Function("sin", np.sin, lambda y, x: x.cos(), "math.sin"),
        Function("sinh", np.sinh, lambda y, x: x.cosh(), "math.sinh"),
        Function("sqrt", np.sqrt, lambda y, x: 0.5 / y, "math.sqrt"),
        Function("tan", np.tan, lambda y, x: 1 + y * y, "math.tan"),
        Function("tanh", np.tanh, lambda y, x: 1 - y * y, "math.tanh"),
        Function("tgamma", _scalar(_gamma), lambda y, x: y * _digamma(x)),
        Function("trunc", np.trunc, _flat, "math.trunc"),
    )
}
