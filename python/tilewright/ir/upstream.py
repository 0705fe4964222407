"""The rules of the ops that MLIR declares. The float functions are rows in `core/functions.py`."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from tilewright.core.functions import FUNCTIONS
from tilewright.core.mlir import arith, func, ir, math, scf
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import (
    RULES,
    SLOW,
    Axes,
    Compute,
    Effect,
    Kind,
    Rules,
    inner_effects,
    is_constant,
)
from tilewright.ir.numerics import (
    NumpyType,
    float_function,
    high_product,
    numpy_type,
    scalar,
    signed,
    to_float,
    to_integer,
    unsigned,
    widen,
    wrap,
)
from tilewright.ir.types import shape_of


def _divide_toward_zero(lhs: Any, rhs: Any) -> Any:
    return (lhs - np.fmod(lhs, rhs)) // rhs


def _divide_up(lhs: Any, rhs: Any) -> Any:
    return lhs // rhs + (lhs % rhs != 0)


def _maximum(lhs: Any, rhs: Any) -> Any:
    return np.where((lhs == rhs) & np.signbit(rhs), lhs, np.maximum(lhs, rhs))[()]


def _minimum(lhs: Any, rhs: Any) -> Any:
    return -_maximum(-lhs, -rhs)


def _shared_at_ties(dy: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The cotangents of the greater of `a` and `b`."""
    share = (a == b).where(dy * 0.5, dy)
    return (a < b).where(0, share), (b < a).where(0, share)


def _chosen(dy: Any, is_first: Any) -> tuple[Any, Any]:
    return is_first.where(dy, 0), is_first.where(0, dy)


_SIGNED: dict[str, Compute] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _divide_toward_zero,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": _divide_up,
    "arith.remsi": np.fmod,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "math.absi": np.abs,
}
_UNSIGNED: dict[str, Compute] = {
    "arith.divui": operator.floordiv,
    "arith.ceildivui": _divide_up,
    "arith.remui": operator.mod,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": operator.rshift,
    "math.ctpop": np.bitwise_count,
}
_BITWISE: dict[str, Compute] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}
_FLOAT: dict[str, tuple[Compute, Callable[..., Sequence[Any]]]] = {
    "arith.addf": (operator.add, lambda dy, y, a, b: (dy, dy)),
    "arith.subf": (operator.sub, lambda dy, y, a, b: (dy, -dy)),
    "arith.mulf": (operator.mul, lambda dy, y, a, b: (dy * b, dy * a)),
    "arith.divf": (operator.truediv, lambda dy, y, a, b: (dy / b, -dy * (y / b))),
    "arith.negf": (operator.neg, lambda dy, y, x: (-dy,)),
    "arith.maximumf": (_maximum, lambda dy, y, a, b: _shared_at_ties(dy, a, b)),
    "arith.minimumf": (_minimum, lambda dy, y, a, b: _shared_at_ties(dy, b, a)),
    "arith.maxnumf": (np.fmax, lambda dy, y, a, b: _chosen(dy, (a >= b) | (b != b))),
    "arith.minnumf": (np.fmin, lambda dy, y, a, b: _chosen(dy, (a <= b) | (b != b))),
    "math.absf": (np.abs, lambda dy, y, x: ((x > 0).where(dy, (x < 0).where(-dy, 0)),)),
}
"""What each computes, and the cotangents of its operands."""
_FLOAT_TESTS: dict[str, Compute] = {
    "math.isfinite": lambda x: np.isfinite(widen(x)),
    "math.isinf": lambda x: np.isinf(widen(x)),
    "math.isnan": lambda x: np.isnan(widen(x)),
}
_CASTS: dict[str, tuple[Callable[[Any, NumpyType], Any], str, str]] = {
    "arith.extsi": (lambda x, dtype: signed(x).astype(dtype), "i32", "i64"),
    "arith.extui": (lambda x, dtype: unsigned(x).astype(dtype), "i32", "i64"),
    "arith.trunci": (wrap, "i64", "i32"),
    "arith.extf": (to_float, "f32", "f64"),
    "arith.truncf": (to_float, "f64", "f32"),
    "arith.sitofp": (lambda x, dtype: to_float(signed(x), dtype), "i32", "f64"),
    "arith.uitofp": (lambda x, dtype: to_float(unsigned(x), dtype), "i32", "f64"),
    "arith.fptosi": (lambda x, dtype: wrap(to_integer(x, "i", dtype), dtype), "f64", "i32"),
    "arith.fptoui": (lambda x, dtype: wrap(to_integer(x, "u", dtype), dtype), "f64", "i32"),
    "arith.bitcast": (lambda x, dtype: x.view(dtype), "f32", "i32"),
}
"""What each computes, and the types of an example."""
_UNARY = {"arith.negf", "math.absf", "math.absi", "math.ctpop"}
_KEEP_ZERO = {f"arith.{name}" for name in ("extf", "truncf", "extsi", "extui", "sitofp", "negf")}
_SLOW = ("math.", "arith.div", "arith.floordiv", "arith.rem")
_SLOWEST = {"math.erf": 14, "math.tanh": 12}
_RELATIONS: dict[str, Compute] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def arithmetic(name: str, dtype: NumpyType) -> Compute:
    """The op `name`, whose operands and result all have elements of `dtype`."""
    if name in _UNSIGNED:
        return lambda *operands: wrap(_UNSIGNED[name](*map(unsigned, operands)), dtype)
    if name in _SIGNED and dtype == np.bool_:
        return lambda *operands: wrap(_SIGNED[name](*map(signed, operands)), dtype)
    if name in _FLOAT and dtype.itemsize < 4:
        return lambda *operands: _FLOAT[name][0](*map(widen, operands)).astype(dtype)
    return _SIGNED.get(name) or _BITWISE.get(name) or _FLOAT[name][0]


def _constant(op: ir.OpView) -> Compute:
    dtype, shape = numpy_type(op.result.type), shape_of(op.result.type)
    if (number := constant_value(op.result)) is None:
        attribute = op.attributes["value"]
        value = np.array([scalar(item, dtype) for item in attribute], dtype).reshape(shape)
    else:
        value = np.reshape(scalar(number, dtype), (1,) * len(shape))[()]
    return lambda: value


def _compare_integers(op: ir.OpView) -> Compute:
    predicate = arith.CmpIPredicate(get_attribute(op, "predicate")).name
    relation = _RELATIONS[predicate[-2:]]
    read = unsigned if predicate.startswith("u") else signed
    if read is signed and numpy_type(op.operands[0].type) != np.bool_:
        return relation
    return lambda lhs, rhs: relation(read(lhs), read(rhs))


def _compare_floats(op: ir.OpView) -> Compute:
    predicate = arith.CmpFPredicate(get_attribute(op, "predicate")).name.lower()
    if_unordered = predicate.startswith("u") or predicate == "alwaystrue"
    always = predicate in ("ord", "alwaystrue")
    relation = _RELATIONS.get(predicate[1:], lambda lhs, rhs: always)

    def compare(lhs: Any, rhs: Any) -> Any:
        lhs, rhs = widen(lhs), widen(rhs)
        holds, unordered = relation(lhs, rhs), np.isnan(lhs) | np.isnan(rhs)
        return holds | unordered if if_unordered else holds & ~unordered

    return compare


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    if condition.ndim == 0:
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def _select_vjp(dy: Any, y: Any, condition: Any, *sides: Any) -> tuple[Any, ...]:
    return None, *_chosen(dy, condition)


def _multiply_extended(read: Compute, lhs: Any, rhs: Any) -> tuple[Any, Any]:
    return lhs * rhs, high_product(read, lhs, rhs)


_CLASSES = {
    cast(Any, member).OPERATION_NAME: member
    for member in (*vars(arith).values(), *vars(math).values())
    if isinstance(member, type) and ir.OpView in member.__mro__[1:]
}
_ELEMENTWISE = Rules(
    Axes.aligned, lambda op: Effect.NONE, "spreads", lambda op, count: {}, is_elementwise=True
)


def _declare(name: str, example: str, evaluate: Callable[[Any], Compute], vjp: Any = None) -> None:
    """The types of `example` stand for tiles of them. An op with no `vjp` gives integers."""
    RULES[_CLASSES[name]] = replace(
        _ELEMENTWISE,
        runs_on_host=name.startswith("arith."),
        keeps_zero=name in _KEEP_ZERO,
        cost=_SLOWEST.get(name, SLOW if name.startswith(_SLOW) else 1),
        evaluate=evaluate,
        vjp=is_constant if vjp is None else lambda op, *terms: vjp(*terms),
        examples=[re.sub(r"(?<!: )\b[fi]\d+\b(?!\[)", r"\g<0>[m, n]", example)],
    )


def _uniform(type: str, arity: int) -> str:
    return f": ({', '.join([type] * arity)}) -> {type}"


def _typed(make: Callable[..., Compute], *first: object) -> Callable[[ir.OpView], Compute]:
    return lambda op: make(*first, numpy_type(op.result.type))


def _fixed(compute: Compute) -> Callable[[ir.OpView], Compute]:
    return lambda op: compute


def _converting(convert: Callable[[Any, NumpyType], Any], dtype: NumpyType) -> Compute:
    return lambda x: convert(x, dtype)


def _declare_elementwise() -> None:
    for name in (*_SIGNED, *_UNSIGNED, *_BITWISE):
        _declare(name, _uniform("i32", 2 - (name in _UNARY)), _typed(arithmetic, name))
    for name, (_, vjp) in _FLOAT.items():
        _declare(name, _uniform("f64", 2 - (name in _UNARY)), _typed(arithmetic, name), vjp)
    for row in FUNCTIONS.values():
        if row.op:
            _declare(row.op, _uniform("f64", row.arity), _typed(float_function, row), row.vjp)
    for name, test in _FLOAT_TESTS.items():
        _declare(name, ": (f64) -> i1", _fixed(test))
    for name, (convert, source, target) in _CASTS.items():
        back = (lambda dy, y, x: (dy.to(x),)) if source[0] == target[0] == "f" else None
        _declare(name, f": ({source}) -> {target}", _typed(_converting, convert), back)
    for name, read in (("arith.mului_extended", unsigned), ("arith.mulsi_extended", signed)):
        _declare(name, ": (i32, i32) -> (i32, i32)", _fixed(partial(_multiply_extended, read)))
    _declare("arith.cmpi", "{predicate = 2} : (i32, i32) -> i1", _compare_integers)
    _declare("arith.cmpf", "{predicate = 2} : (f64, f64) -> i1", _compare_floats)
    _declare("arith.constant", "{value = 1.5 : f64} : () -> f64[]", _constant)
    _declare("arith.select", ": (i1, f64, f64) -> f64", _fixed(_select), _select_vjp)


# The ops inside say what becomes of each axis.
_CONTROL = Rules(partial(Axes.unrelated, kind=Kind.PARALLEL), inner_effects, is_control_flow=True)

RULES.update(dict.fromkeys((scf.ForOp, scf.WhileOp, scf.IfOp), _CONTROL))
RULES.update(dict.fromkeys((scf.YieldOp, scf.ConditionOp, func.ReturnOp), _CONTROL))
RULES.update(dict.fromkeys(_CLASSES.values(), _ELEMENTWISE))  # Some only come from MLIR's passes.
_declare_elementwise()
