"""Arithmetic, comparisons and the other elementwise operations."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

import tilewright.builder as build
from tilewright.builder.casts import cast, coerce, expect_fit
from tilewright.builder.promotion import fits, promote, widened
from tilewright.builder.shapes import broadcast, broadcast_to
from tilewright.builder.sizes import are_of_a_graph
from tilewright.builder.values import Value, apply, as_value, is_argument
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.functions import FUNCTIONS
from tilewright.core.lengths import as_length
from tilewright.core.mlir import arith
from tilewright.core.symbolic import Size

MAX_SYMBOLIC_LENGTH = 160
"""Past this many characters, arithmetic on sizes is no longer followed symbolically."""

Rule: TypeAlias = str | Callable[[Value, Value], Value] | None
"""An op of `arith`, or a function of two operands of one type. `None` refuses them."""


@dataclass(frozen=True)
class Operator:
    on_numbers: Callable[[Any, Any], Any]
    signed: Rule
    unsigned: Rule
    floats: Rule
    on_sizes: Callable[[Size, Size], "Size | None"] | None = None
    is_narrow: bool = False
    """Whether it can run on f16 and bf16, and the low bits of an integer need only low bits."""
    keeps_bools: bool = False
    neutral: int | None = None
    """An integer that changes nothing."""


def _arith(name: str, *operands: Value) -> Value:
    return apply(f"arith.{name}", broadcast(*operands))


def _remainder(lhs: Value, rhs: Value) -> Value:
    rest = lhs - lhs // rhs * rhs
    is_size = rhs.symbolic is not None and symbolic.is_at_most(0, rhs.symbolic)
    return rest if is_size or rhs.number is not None else where(rhs == 0, 0, rest)


def _float_divmod(lhs: Value, rhs: Value) -> tuple[Value, Value]:
    """As Python's: the remainder is exact, and has the divisor's sign."""
    rest = function("fmod", lhs, rhs)
    borrows = (rest != 0) & ((rest < 0) != (rhs < 0))
    quotient = function("rint", (lhs - rest) / rhs) - cast(borrows, lhs.dtype)
    quotient = where(rhs == 0, lhs / rhs, quotient)
    return quotient, function("copysign", where(borrows, rest + rhs, rest), rhs)


def _power(base: Value, exponent: Value) -> Value:
    count = exponent.number
    if base.dtype.is_float and count not in (1, 2, 3, 4):
        return function("pow", base, exponent)
    if count is None:
        return _integer_power(base, exponent)
    if count < 0:
        raise Error("an integer cannot be raised to a negative power", remedy="cast it to a float")
    result = base if count else base * 0 + 1
    for bit in f"{int(count):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


def _integer_power(base: Value, exponent: Value) -> Value:
    def square(bit: Value, state: tuple[Value, Value]) -> tuple[Value, Value]:
        result, factor = state
        return where(exponent >> bit & 1, result * factor, result), factor * factor

    result, _ = build.for_loop(0, base.dtype.bits, 1, square, (cast(1, base.dtype), base))
    return where((exponent < 0) & (abs(base) != 1), 0, result)


def _shift(name: str) -> Rule:
    """`arith` leaves a shift by the type's width or more undefined. Here every bit is lost."""

    def shift(lhs: Value, rhs: Value) -> Value:
        bits = lhs.dtype.bits
        if rhs.number is not None and rhs.number < 0:
            raise Error("a shift count must not be negative")
        if rhs.number is not None and rhs.number < bits:
            return _arith(name, lhs, rhs)
        count = cast(rhs, dtypes.BY_NAME[f"uint{bits}"])
        shifted = _arith(name, lhs, binary("min", count, bits - 1))
        return shifted if name == "shrsi" else where(count < bits, shifted, 0)

    return shift


def _size_division(part: int) -> Callable[[Size, Size], "Size | None"]:
    return lambda a, b: symbolic.divide(a, b)[part] if symbolic.is_at_most(0, b) else None


def _unless_huge(grow: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda lhs, rhs: grow(lhs, rhs) if abs(rhs) < 2**12 else None


def _extremum(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda lhs, rhs: rhs if rhs != rhs else pick(lhs, rhs)


def _bitwise(on_numbers: Callable[[Any, Any], Any], name: str) -> Operator:
    return Operator(on_numbers, name, name, None, is_narrow=True, keeps_bools=True)


def _ring(on_numbers: Callable[[Any, Any], Any], stem: str, neutral: int) -> Operator:
    names = f"{stem}i", f"{stem}i", f"{stem}f"
    return Operator(on_numbers, *names, on_numbers, is_narrow=True, neutral=neutral)


OPERATORS = {
    "+": _ring(operator.add, "add", 0),
    "-": _ring(operator.sub, "sub", 0),
    "*": _ring(operator.mul, "mul", 1),
    "/": Operator(operator.truediv, None, None, "divf"),
    "//": Operator(
        operator.floordiv,
        "floordivsi",
        "divui",
        lambda lhs, rhs: _float_divmod(lhs, rhs)[0],
        _size_division(0),
    ),
    "%": Operator(
        operator.mod,
        _remainder,
        "remui",
        lambda lhs, rhs: _float_divmod(lhs, rhs)[1],
        _size_division(1),
    ),
    "**": Operator(_unless_huge(operator.pow), _power, _power, _power),
    "&": _bitwise(operator.and_, "andi"),
    "|": _bitwise(operator.or_, "ori"),
    "^": _bitwise(operator.xor, "xori"),
    "<<": Operator(_unless_huge(operator.lshift), _shift("shli"), _shift("shli"), None),
    ">>": Operator(operator.rshift, _shift("shrsi"), _shift("shrui"), None),
    "min": Operator(
        _extremum(min), "minsi", "minui", "minimumf", symbolic.minimum, keeps_bools=True
    ),
    "max": Operator(
        _extremum(max), "maxsi", "maxui", "maximumf", symbolic.maximum, keeps_bools=True
    ),
}


def binary(symbol: str, left: object, right: object) -> Value:
    """The result is what exact operands would give, rounded or wrapped once to its type."""
    row, lhs, rhs = OPERATORS[symbol], as_value(left), as_value(right)
    dtype, is_weak = promote((lhs, rhs))
    if symbol == "/" and not dtype.is_float:
        dtype = dtypes.float64 if is_weak else dtypes.float32
    elif dtype == dtypes.bool_ and not row.keeps_bools:
        dtype = dtypes.int64 if is_weak else dtypes.int32
    dtype = computable(dtype)
    working = _working_dtype(dtype, (lhs, rhs), is_narrow=row.is_narrow)
    rule = {"int": row.signed, "float": row.floats}.get(working.kind, row.unsigned)
    if rule is None:
        raise Error(f"`{symbol}` needs integers or bools, not {dtype}")
    if symbol in ("//", "%") and rhs.number == 0 and not dtype.is_float:
        raise Error("integer division by zero")
    if (folded := _fold(row, lhs, rhs)) is not None:
        return folded if is_weak else cast(folded, dtype)
    if dtype.is_integer and row.neutral is not None:
        for kept, other in [(lhs, rhs)] if symbol == "-" else [(lhs, rhs), (rhs, lhs)]:
            if kept.dtype == dtype and other.number == row.neutral and not is_argument(kept):
                return replace(kept, is_weak=is_weak)

    for operand in (lhs, rhs):
        if operand.number is None or working == dtype:
            expect_fit(operand, working)
        is_free = operand is rhs and rhs.number is None and symbol in ("//", "**", "<<", ">>")
        if working != dtype and not is_free:
            expect_fit(operand, dtype, below=symbol != "max", above=symbol != "min")
    lhs, rhs = cast(lhs, working), cast(rhs, working)
    result = _arith(rule, lhs, rhs) if isinstance(rule, str) else rule(lhs, rhs)
    return replace(cast(result, dtype), is_weak=is_weak)


def computable(dtype: DType) -> DType:
    """The fp8 types only hold values. Computing with them gives f32."""
    return dtypes.float32 if dtype.is_float and dtype.bits == 8 else dtype


def _fold(row: Operator, lhs: Value, rhs: Value) -> Value | None:
    if lhs.is_weak and rhs.is_weak and lhs.number is not None and rhs.number is not None:
        try:
            number = row.on_numbers(lhs.number, rhs.number)
        except (ArithmeticError, ValueError):
            return None
        return as_value(number) if isinstance(number, int | float) else None
    if row.on_sizes is None or lhs.symbolic is None or rhs.symbolic is None:
        return None
    size = row.on_sizes(lhs.symbolic, rhs.symbolic)
    if size is None or len(str(size)) > MAX_SYMBOLIC_LENGTH:
        return None
    return as_value(build.from_size(size))


def _working_dtype(dtype: DType, operands: Sequence[Value], *, is_narrow: bool) -> DType:
    """A type that holds the operands, which `dtype` need not do for a weak one."""
    if dtype.is_float:
        is_exact = all(
            x.dtype == dtype or (x.number is not None and fits(x.number, dtype)) for x in operands
        )
        return dtype if is_narrow and is_exact else widened(dtype)
    is_exact = all(
        not x.is_weak or x.dtype == dtypes.bool_ or (x.number is not None and fits(x.number, dtype))
        for x in operands
    )
    return dtype if is_narrow or is_exact or dtype.bits == 64 else dtypes.int64


def compare(relation: str, left: object, right: object) -> Value:
    """`relation` is lt, le, gt, ge, eq or ne. Only ne holds for NaN."""
    lhs, rhs = as_value(left), as_value(right)
    test = getattr(operator, relation)
    if lhs.is_weak and rhs.is_weak and lhs.number is not None and rhs.number is not None:
        return as_value(test(lhs.number, rhs.number))
    if lhs.symbolic is not None and rhs.symbolic is not None:
        if are_of_a_graph(lhs.symbolic, rhs.symbolic):
            return as_value(test(as_length(lhs.symbolic - rhs.symbolic), 0))
        low, high = symbolic.interval(lhs.symbolic - rhs.symbolic)
        outcomes = {test(gap, 0) for gap in (low, min(max(low, 0), high), high)}
        if len(outcomes) == 1:
            return as_value(outcomes.pop())
    dtype, is_weak = promote((lhs, rhs))
    if dtype.is_float:
        dtype, name = _comparable(dtype, (lhs, rhs)), "cmpf"
        predicate = arith.CmpFPredicate["UNE" if relation == "ne" else f"O{relation.upper()}"]
    elif lhs.dtype != rhs.dtype and dtypes.uint64 in (lhs.dtype, rhs.dtype):
        return replace(_compare_with_uint64(relation, lhs, rhs), is_weak=is_weak)
    else:
        dtype, name = _working_dtype(dtype, (lhs, rhs), is_narrow=False), "cmpi"
        sign = "" if relation in ("eq", "ne") else "s" if dtype.kind == "int" else "u"
        predicate = arith.CmpIPredicate[sign + relation]
    operands = broadcast(coerce(lhs, dtype), coerce(rhs, dtype))
    result = apply(f"arith.{name}", operands, dtypes.bool_, predicate=int(predicate))
    return replace(result, is_weak=is_weak)


def _compare_with_uint64(relation: str, lhs: Value, rhs: Value) -> Value:
    """No type holds both a uint64 and a negative number, so a negative one decides by its sign."""
    other, signs = (rhs, (0, -1)) if lhs.dtype == dtypes.uint64 else (lhs, (-1, 0))
    by_bits = compare(relation, cast(lhs, dtypes.uint64), cast(rhs, dtypes.uint64))
    return where(other < 0, getattr(operator, relation)(*signs), by_bits)


def _comparable(dtype: DType, operands: Sequence[Value]) -> DType:
    """Integers meet a weak float in f64, unless f32 is sure to give the same answer."""
    if any(x.dtype.is_float and not x.is_weak for x in operands):
        return computable(dtype)
    floats = (x.number for x in operands if x.dtype.is_float)
    return dtype if all(n is not None and fits(n, dtype) for n in floats) else dtypes.float64


def where(condition: object, if_true: object, if_false: object) -> Value:
    test, sides = cast(condition, dtypes.bool_), [as_value(if_true), as_value(if_false)]
    dtype, is_weak = promote(sides, is_tile=bool(test.sizes))
    operands = broadcast(test, *(coerce(side, dtype) for side in sides))
    return replace(apply("arith.select", operands, dtype), is_weak=is_weak)


def negate(operand: object) -> Value:
    value = as_value(operand)
    if not value.dtype.is_float:
        return binary("-", False, value)
    if value.number is not None:
        return replace(value, number=-value.number)
    result = apply("arith.negf", [cast(value, computable(value.dtype))])
    return replace(result, is_weak=value.is_weak)


def absolute(operand: object) -> Value:
    value = as_value(operand)
    if value.dtype.kind in ("bool", "uint"):
        return value
    if value.is_weak and value.number is not None:
        return as_value(abs(value.number))
    if value.dtype.is_float:
        result = cast(apply("math.absf", [cast(value, widened(value.dtype))]), value.dtype)
    else:
        result = apply("math.absi", [value])
    return replace(result, is_weak=value.is_weak)


def invert(operand: object) -> Value:
    value = as_value(operand)
    if value.dtype.is_float:
        raise Error(f"`~` needs integers or bools, not {value.dtype}")
    return value ^ {"bool": True, "int": -1}.get(value.dtype.kind, 2**value.dtype.bits - 1)


def function(name: str, *operands: object) -> Value:
    """A row of `FUNCTIONS`. Integers give f32; narrow floats are computed in it."""
    row, values = FUNCTIONS[name], [*map(as_value, operands)]
    if len(values) != row.arity:
        raise Error(f"{name} takes {row.arity} argument{'s' * (row.arity > 1)}, not {len(values)}")
    dtype, is_weak = promote([*values, as_value(0.0)])
    if is_weak and all(value.number is not None for value in values):
        with np.errstate(all="ignore"):
            numbers = (np.float64(cast(value, dtype).number) for value in values)
            return as_value(float(row.reference(*numbers)))
    arguments = broadcast(*(cast(value, widened(dtype)) for value in values))
    if row.op is None:
        result = apply("tile.libdevice", arguments, function=name)
    else:
        result = apply(row.op, arguments)
    return replace(cast(result, computable(dtype)), is_weak=is_weak)


def fill(operand: object, filler: object) -> Value:
    """Out-of-bounds elements become data with the value `filler`."""
    value = as_value(operand)
    other = broadcast_to(coerce(filler, value.dtype), value.sizes)
    return replace(apply("tile.fill", [value, other]), partial_sizes=frozenset())


def mask(operand: Value, keep: Value) -> Value:
    """The elements where `keep` is false become out of bounds."""
    result = apply("tile.mask", [operand, broadcast_to(keep, operand.sizes)])
    return replace(result, partial_sizes=frozenset((1, *result.sizes)))


def with_out_of_bounds_of(operand: object, *others: Value) -> Value:
    """`operand`, broadcast against `others`, and out of bounds wherever one of them is."""
    always = reduce(operator.or_, ((other == other) | True for other in others))
    return where(always, operand, operand)


def is_data(value: Value) -> Value:
    """False where `value` is out of bounds, and true elsewhere."""
    return fill(with_out_of_bounds_of(True, value), False)
