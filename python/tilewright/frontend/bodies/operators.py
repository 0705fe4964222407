"""Python's operators, where the builder's values cannot overload them."""

import ast
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from tilewright.builder import Pointer, View, as_value, is_runtime, truth, where
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.frontend.bodies.frames import holds_runtime
from tilewright.frontend.bodies.objects import MUTABLE

_BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}


def loaded(value: Any) -> Any:
    """`value`, read from memory now if it is one tile of an argument."""
    if isinstance(value, View):
        try:
            value.check_accessible()
        except Error:
            return value
        if not value.layout.history:  # It is a `.source`.
            return value
    return as_value(value) if is_runtime(value) else value


def binary(op: ast.operator, lhs: Any, rhs: Any, *, in_place: bool = False) -> Any:
    if isinstance(lhs, str) and holds_runtime(rhs):
        raise Error("a string cannot hold a run-time value", remedy="pass the value to `print`")
    if isinstance(rhs, Pointer) and isinstance(op, ast.Add):
        return rhs + lhs
    changes = in_place and isinstance(lhs, MUTABLE)
    return getattr(operator, f"__{'i' * changes}{_BINARY[type(op)]}__")(lhs, rhs)


def eager(is_and: bool, first: Any, second: Any) -> Any:
    """What `and` or `or` gives in each element, when both operands have been computed."""
    if not is_runtime(first):
        return (first and second) if is_and else (first or second)
    if first.dtype == dtypes.bool_ and _is_bool(second):
        return first & second if is_and else first | second
    return where(first != 0, *((second, first) if is_and else (first, second)))


def negation(value: Any) -> Any:
    if not is_runtime(value):
        return not value
    return ~value if value.dtype == dtypes.bool_ else value == 0


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool) or (is_runtime(value) and value.dtype == dtypes.bool_)


def _equal(lhs: Any, rhs: Any) -> Any:
    are_sequences = isinstance(lhs, tuple | list) and isinstance(rhs, type(lhs))
    if are_sequences and holds_runtime((lhs, rhs)):
        outcomes = (truth(_equal(*pair)) for pair in zip(lhs, rhs, strict=False))
        return reduce(lambda a, b: eager(True, a, b), outcomes, len(lhs) == len(rhs))
    if is_runtime(lhs) != is_runtime(rhs) and any(
        side is None or isinstance(side, str | tuple | list) for side in (lhs, rhs)
    ):
        return False
    return rhs == lhs if isinstance(rhs, dtypes.DType) else lhs == rhs  # Triton's would not ask.


def _unequal(lhs: Any, rhs: Any) -> Any:
    is_plain = not isinstance(lhs, tuple | list) and not isinstance(rhs, str | dtypes.DType | None)
    return lhs != rhs if is_plain else negation(_equal(lhs, rhs))


def _contains(item: Any, container: Any) -> Any:
    keys = list(container) if isinstance(container, dict) else container
    if not holds_runtime((item, keys)):
        return item in container
    if isinstance(container, range):
        offset = item - container.start
        index = offset // container.step
        return (offset % container.step == 0) & (index >= 0) & (index < len(container))
    return reduce(lambda a, b: eager(False, a, b), (_equal(item, key) for key in keys), False)


def _identical(lhs: Any, rhs: Any) -> bool:
    if any(is_runtime(a) and isinstance(b, int | float) for a, b in ((lhs, rhs), (rhs, lhs))):
        raise Error("`is` cannot compare a run-time value with a number", remedy="use `==`")
    return lhs is rhs


UNARY: dict[type[ast.unaryop], Callable[[Any], Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: negation,
}

COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: _equal,
    ast.NotEq: _unequal,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: _identical,
    ast.IsNot: lambda lhs, rhs: not _identical(lhs, rhs),
    ast.In: _contains,
    ast.NotIn: lambda item, container: negation(_contains(item, container)),
}
