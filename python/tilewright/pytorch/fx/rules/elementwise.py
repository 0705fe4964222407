"""Rules for ops that treat each element alone."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch._inductor.inductor_prims  # It defines `prims.fma`.

import tilewright.builder as build
import tilewright.language as tl
from tilewright.builder import Value, operators
from tilewright.builder.promotion import check_fits
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.functions import FUNCTIONS
from tilewright.core.lengths import Length
from tilewright.pytorch.fx.rules.table import Result, aten, prims, rule, scaled


def _fmod(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return operators.function("fmod", x, y)
    rest = x % y
    return tl.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _power(x: Value, y: Value) -> Value:
    if x.dtype.is_float and y.number in (0.5, -0.5):
        return operators.function("sqrt" if y.number > 0 else "rsqrt", x)
    if not x.dtype.is_float and y.number is None:
        raise Error("its exponents are integers that only the run knows")
    return 1 / x**-y if x.dtype.is_float and y.number in (-1, -2) else x**y


_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    aten.abs: abs,
    aten.add: lambda x, y, alpha=1: x + scaled(y, alpha),
    aten.bitwise_and: operator.and_,
    aten.bitwise_not: operator.invert,
    aten.bitwise_or: operator.or_,
    aten.bitwise_xor: operator.xor,
    aten.fmod: _fmod,
    aten.maximum: tl.maximum,
    aten.minimum: tl.minimum,
    aten.mul: operator.mul,
    aten.neg: operator.neg,
    aten.pow: _power,
    aten.reciprocal: lambda x: 1 / x,
    aten.relu: lambda x: tl.maximum(x, 0),
    aten.remainder: operator.mod,
    aten.round.default: partial(operators.function, "rint"),
    aten.sigmoid: tl.sigmoid,
    aten.sign: lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    prims.fma: lambda x, y, z: x * y + z,
    aten.sub: lambda x, y, alpha=1: x - scaled(y, alpha),
    **{
        getattr(aten, name): partial(operators.function, name)
        for name in FUNCTIONS
        if hasattr(aten, name) and name not in ("fmod", "pow", "remainder", "round")
    },
}
_ROUNDINGS = {aten.ceil, aten.floor, aten.round.default, aten.trunc}
_REMAINDERS = {aten.fmod, aten.remainder}

_TESTS: dict[Any, Callable[..., Any]] = {
    aten.isinf: tl.isinf,
    aten.isnan: tl.isnan,
    aten.logical_and: lambda x, y: (x != 0) & (y != 0),
    aten.logical_not: lambda x: x == 0,
    aten.logical_or: lambda x, y: (x != 0) | (y != 0),
    aten.logical_xor: lambda x, y: (x != 0) ^ (y != 0),
}


def _arithmetic(op: Any, result: Result, *operands: Any, **options: Any) -> Any:
    if op in _ROUNDINGS and not result.dtype.is_float:
        return operands[0]
    if op in _REMAINDERS:  # As in eager, `x % 0.1` is 0 for the f16 that is nearest to 0.1.
        x, y = map(result.operand, operands)
        return _ARITHMETIC[op](x, _divisor(result, y))
    return _ARITHMETIC[op](*map(result.term, operands), **options)


def _divisor(result: Result, y: Value) -> Value:
    """Eager checks an integer on the CPU only."""
    if result.dtype.is_integer and result.device.type == "cpu" and not y.number:
        build.require(y != 0, "an integer is divided by zero")
    return y


def _test(op: Any, _: Result, *operands: Value) -> Any:
    return _TESTS[op](*operands)


def _compare(relation: str, result: Result, x: Value, y: Any) -> Value:
    def stand_in(operand: Any) -> Any:
        if not isinstance(operand, Value):
            return 0 if isinstance(operand, Length) else operand
        return torch.empty(
            [1] * operand.ndim, dtype=getattr(torch, operand.dtype.name), device="meta"
        )

    common = result._replace(dtype=as_dtype(torch.result_type(stand_in(x), stand_in(y))))
    return build.compare(relation, common.operand(x), common.operand(y))


for _op in _ARITHMETIC:
    rule(_op)(partial(_arithmetic, _op))
for _op in _TESTS:
    rule(_op)(partial(_test, _op))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(partial(_compare, _name))


@rule(aten.div, aten.true_divide)
def _divide(result: Result, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    x, y = result.term(x), _divisor(result, result.term(y))
    if rounding_mode != "trunc":
        return x // y if rounding_mode == "floor" else x / y
    if result.dtype.is_float:
        return operators.function("trunc", (x / y).to(result.dtype) if y.ndim else x / y)
    return (x - _fmod(x, y)) // y


@rule(aten.clamp)
def _clamp(result: Result, x: Value, min: Any = None, max: Any = None) -> Value:
    for bound in (min, max):
        if isinstance(bound, int):
            check_fits(bound, result.dtype)  # Else it would wrap around.
    low, high = (bound if bound is None else result.operand(bound) for bound in (min, max))
    return tl.clamp(result.operand(x), low, high)


@rule(aten.where.self)
def _where(result: Result, condition: Value, x: Value, y: Value) -> Value:
    return tl.where(condition, result.cast(x), result.cast(y))
