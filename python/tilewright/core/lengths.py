"""A symbolic size of a graph, as the integer that Python code finds in a shape."""

import numbers
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilewright.core import guards, symbolic
from tilewright.core.symbolic import Expr, Size

_COMPILER = ("tilewright.core.", "tilewright.ir.", "tilewright.builder.")


def _operator(name: str, on_sizes: Callable[[Size, Size], Any] | None = None) -> tuple[Any, Any]:
    """It and its reflection. What `on_sizes` gives no result for is computed on plain numbers."""

    def apply(length: "Length", other: Any, is_reflected: bool) -> Any:
        if not isinstance(other, Length | Expr | numbers.Number):
            return NotImplemented
        order = -1 if is_reflected else 1
        with length.example.deciding():
            if on_sizes and isinstance(other, Length | Expr | numbers.Integral):
                result = on_sizes(*(length.size, plain(other))[::order])
                if result is not None:
                    return as_length(result)
            return getattr(operator, name)(*(int(length), _number(other))[::order])

    return lambda a, b: apply(a, b, False), lambda a, b: apply(a, b, True)


def _division(part: int) -> Callable[[Size, Size], "Size | None"]:
    def divide(lhs: Size, rhs: Size) -> "Size | None":
        return guards.resolved(symbolic.divide(lhs, rhs)[part]) if guards.at_most(1, rhs) else None

    return divide


def _pinning(function: Any) -> Any:
    return lambda length, *args, **options: function(operator.index(length), *args, **options)


class Length:
    """Sums, products and quotients stay symbolic, and comparisons leave guards.

    Any other use pins it to its value in the example, so no use can give a wrong answer.
    """

    __slots__ = ("example", "size")

    def __init__(self, size: Expr) -> None:
        self.size, self.example = size, guards.current()

    def __index__(self) -> int:
        with self.example.deciding():
            return guards.pinned(self.size)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` takes it for an `int`, except in the code that tells the two apart."""
        asker = str(sys._getframe(1).f_globals.get("__name__"))
        return Length if asker.startswith(_COMPILER) else int

    def __reduce__(self) -> Any:
        """A copy would leave its guards in a copy of the example."""
        return int, (int(self),)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute '{name}'")
        return getattr(int(self), name)

    __add__, __radd__ = _operator("add", operator.add)
    __sub__, __rsub__ = _operator("sub", operator.sub)
    __mul__, __rmul__ = _operator("mul", operator.mul)
    __floordiv__, __rfloordiv__ = _operator("floordiv", _division(0))
    __mod__, __rmod__ = _operator("mod", _division(1))
    __truediv__, __rtruediv__ = _operator("truediv")
    __pow__, __rpow__ = _operator("pow")
    __and__, __rand__ = _operator("and_")
    __or__, __ror__ = _operator("or_")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("lshift")
    __rshift__, __rrshift__ = _operator("rshift")
    __le__, __ge__ = _operator("le", guards.at_most)
    __lt__, __gt__ = _operator("lt", lambda lhs, rhs: guards.at_most(lhs + 1, rhs))
    __eq__, _ = _operator("eq", guards.equal)
    __int__, __float__, __round__, __hash__ = map(_pinning, (int, float, round, hash))
    __repr__, __format__, __array__ = map(_pinning, (repr, format, np.array))
    del _

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return -1 - self

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)


def as_length(size: Size) -> Any:
    return Length(size) if isinstance(size, Expr) else size


def lengths(sizes: Iterable[Size]) -> tuple[Any, ...]:
    return tuple(map(as_length, sizes))


def plain(size: Any) -> Size:
    """The size behind an integer. A length that has outlived its graph is just a number."""
    if isinstance(size, Length) and size.example is guards.current():
        return size.size
    return size if isinstance(size, Expr) else operator.index(size)


def _number(operand: Any) -> Any:
    return guards.pinned(plain(operand)) if isinstance(operand, Length | Expr) else operand
