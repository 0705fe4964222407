"""Conditions: the truth of a value, assertions, and printing."""

from tilewright.builder.casts import cast
from tilewright.builder.sizes import as_size, from_size
from tilewright.builder.tracing import current
from tilewright.builder.values import Operand, Value, as_value
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.core.symbols import Symbol
from tilewright.ir import tile


def truth(condition: object) -> bool | Value:
    """What `if` makes of a condition: a bool, or a scalar if only the run knows."""
    if not isinstance(condition, Operand | Symbol):
        return bool(condition)
    value = as_value(condition)
    if value.number is not None:
        return bool(value.number)
    if any(size != 1 for size in value.sizes):
        raise Error(
            f"a tile of shape {list(value.sizes)} is neither true nor false",
            remedy="choose element by element with tl.where, or reduce it with tl.any or tl.all",
        )
    test = cast(value[(0,) * value.ndim], dtypes.bool_)
    return test if test.number is None else bool(test.number)


def require(
    condition: object, message: str, *, at_launch: bool = False, implicit: bool = False
) -> None:
    """Stop with `message` unless every data element of `condition` is true.

    The host checks it if it can, and if it is certain to be reached or `at_launch` says so. For
    `implicit`, see `tile.assert`.
    """
    tracer = current()
    is_certain = at_launch or not tracer.is_conditional
    if not isinstance(condition, Operand | Symbol):
        condition = bool(condition)
    test = cast(condition, dtypes.bool_)
    if test.number is not None and (test.number or is_certain):
        if not test.number:
            raise Error(message)
        return
    on_host = is_certain and not test.sizes and tracer.hoist(test.handle)
    if not on_host:
        tracer.needs_program()
    mark = (implicit and not on_host) or None
    tracer.emit("tile.assert", [], [test.handle], on_host=on_host, message=message, implicit=mark)


def equate(lhs: object, rhs: object, message: str) -> None:
    """Have the host check that two sizes are equal, and give their later tiles one extent."""
    aliases, first, second = current().aliases, as_size(lhs), as_size(rhs)
    while first in aliases or second in aliases:
        first, second = aliases.get(first, first), aliases.get(second, second)
    require(from_size(first) == from_size(second), message, at_launch=True)
    if first != second:
        kept, replaced = sorted((first, second), key=lambda size: not isinstance(size, int))
        aliases[replaced] = kept


def print_values(text: str, *operands: object) -> None:
    tracer, values = current(), [*map(as_value, operands)]
    tracer.needs_program()
    unsigned = [position for position, value in enumerate(values) if value.dtype.kind == "uint"]
    tracer.emit(tile.PrintOp, [], [value.handle for value in values], text=text, unsigned=unsigned)
