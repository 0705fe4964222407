"""Symbols: the sizes that users name, and the block sizes that the tuner picks."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from tilewright.core import places, symbolic
from tilewright.core.errors import Error
from tilewright.core.limits import MAX_TILE_ELEMENTS
from tilewright.core.symbolic import Expr, Size, Variable

BLOCK_SIZE_BOUNDS = (16, 4096)
"""What a block size ranges over unless its bounds say otherwise."""

_serial_numbers = count()


@dataclass(frozen=True)
class Parameter(Variable):
    """The variable behind a `Symbol` that an argument or a keyword binds."""

    constexpr: bool = field(default=False, compare=False)
    power_of_two: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class BlockSize(Variable):
    """The variable behind a meta symbol. It becomes a `tile.block_size`."""

    power_of_two: bool = field(default=True, compare=False)
    anonymous: bool = field(default=False, compare=False)
    """Its name is a serial number, which must not reach the IR: that would defeat the cache."""


def _operator(function: Callable[[Any, Any], Size], *, reflected: bool = False) -> Any:
    @places.located
    def method(self: "Symbol", other: object) -> Any:
        if isinstance(other, Symbol):
            operand = other.size
        elif hasattr(other, "__index__"):
            operand = operator.index(other)
        else:
            return NotImplemented
        return as_symbol(function(*((operand, self.size) if reflected else (self.size, operand))))

    return method


def _comparison(sign: int, *, strict: bool) -> Callable[["Symbol", object], bool]:
    @places.located
    def method(self: "Symbol", other: object) -> bool:
        low, high = symbolic.interval((self.size - as_size(other)) * sign)
        if low < strict <= high:
            remedy = "compare them in the application, where both have values"
            raise Error(f"the order of {self} and {other} is not known yet", remedy=remedy)
        return low >= strict

    return method


def _divide(lhs: Size, rhs: Size) -> tuple[Size, Size]:
    if symbolic.interval(rhs)[1] <= 0:
        raise Error(f"a size can be divided only by a positive number, not by {rhs}")
    return symbolic.divide(lhs, rhs)


class Symbol:
    """An integer that is not known yet. It supports `+`, `-`, `*`, `//` and `%`.

    A `meta` symbol is tuned between its bounds, by default over powers of two. The caller of a
    kernel passes any other by its name, as a keyword, unless it is the size of an argument. The
    kernel is compiled for each value of a keyword, and of a size that is `constexpr`.
    """

    size: Size

    @places.located
    def __init__(
        self,
        name: "str | int | Symbol",
        constexpr: bool | None = None,
        meta: bool | None = None,
        lower_bound: int | None = None,
        upper_bound: int | None = None,
        power_of_two: bool | None = None,
    ) -> None:
        if isinstance(name, int | Symbol) and not (constexpr or meta):
            self.size = as_size(name)
            return
        if not isinstance(name, str) or not name.isidentifier():
            raise Error(f"a symbol's name must be an identifier, not {name!r}")
        if meta and constexpr is False:
            raise Error(f"the meta symbol {name} is always a compile-time constant")
        for bound in (lower_bound, upper_bound):
            if bound is not None and not isinstance(bound, int):
                raise Error(f"the bounds of {name} must be integers, not {bound!r}")
        if meta:
            self.size = _block_size(name, lower_bound, upper_bound, power_of_two is not False)
            return
        low = 0 if lower_bound is None else lower_bound
        high = symbolic.MAX_SIZE if upper_bound is None else upper_bound
        if low > high:
            raise Error(f"{name} has no value between its bounds, {low} and {high}")
        self.size = as_expression(Parameter(name, low, high, bool(constexpr), bool(power_of_two)))

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__ = _operator(operator.sub)
    __rsub__ = _operator(operator.sub, reflected=True)
    __floordiv__ = _operator(lambda lhs, rhs: _divide(lhs, rhs)[0])
    __rfloordiv__ = _operator(lambda lhs, rhs: _divide(lhs, rhs)[0], reflected=True)
    __mod__ = _operator(lambda lhs, rhs: _divide(lhs, rhs)[1])
    __rmod__ = _operator(lambda lhs, rhs: _divide(lhs, rhs)[1], reflected=True)
    __lt__, __le__ = _comparison(-1, strict=True), _comparison(-1, strict=False)
    __gt__, __ge__ = _comparison(1, strict=True), _comparison(1, strict=False)

    def __neg__(self) -> "Symbol | int":
        return as_symbol(-self.size)

    def __eq__(self, other: object) -> bool:
        """Whether the two are the same expression."""
        return self.size == (other.size if isinstance(other, Symbol) else other)

    def __hash__(self) -> int:
        return hash(self.size)

    def __repr__(self) -> str:
        return str(self.size)


@places.located
def block_size(lower_bound: int | None = None, upper_bound: int | None = None) -> Symbol:
    """A fresh meta symbol: a power of two between the bounds, which the tuner picks."""
    name = f"block_size_{next(_serial_numbers)}"
    symbol = Symbol(name, meta=True, lower_bound=lower_bound, upper_bound=upper_bound)
    symbol.size = _block_size(name, lower_bound, upper_bound, True, anonymous=True)
    return symbol


def as_symbol(size: Size) -> Symbol | int:
    """A size as users see it."""
    if not isinstance(size, Expr):
        return size
    symbol = Symbol.__new__(Symbol)
    symbol.size = size
    return symbol


def as_size(value: object) -> Size:
    """The size that a user's integer or symbol stands for."""
    if isinstance(value, Symbol):
        return value.size
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise Error(f"expected an integer or a Symbol, not {value!r}")
    return operator.index(value)


def as_expression(variable: Variable) -> Expr:
    return symbolic.from_atom(variable)


def _block_size(
    name: str, low: int | None, high: int | None, power_of_two: bool, *, anonymous: bool = False
) -> Expr:
    least, most = BLOCK_SIZE_BOUNDS
    if low is None:
        low = least if high is None or high >= least else 1
    if high is None:
        high = max(most, 2 * low)
    smallest = 1 << (low - 1).bit_length() if power_of_two else low
    if low < 1 or smallest > min(high, MAX_TILE_ELEMENTS):
        kind = "power of two" if power_of_two else "size"
        raise Error(f"a block size has no valid {kind} between its bounds, {low} and {high}")
    high = min(high, MAX_TILE_ELEMENTS)
    return as_expression(BlockSize(name, low, high, power_of_two, anonymous))
