"""Elementwise operations and matmuls. Each spells an expression for `ein`."""

import numbers
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from tilewright import ein
from tilewright.core.errors import Error
from tilewright.jagged._calls import expect_jagged, operator, public
from tilewright.runtime.jagged import Jagged

Shape = tuple[int | None, ...]


def _elementwise(name: str, operation: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    def function(a: Any, b: Any) -> Any:
        for label, operand in (("a", a), ("b", b)):
            if not (hasattr(operand, "shape") or isinstance(operand, numbers.Real)):
                kind = type(operand).__name__
                raise Error(f"'{label}' must be an array or a number, not {kind}")
        return operation(_expression(*(tuple(getattr(x, "shape", ())) for x in (a, b))), a, b)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = "Of jagged arrays, dense ones and numbers, which broadcast as if padded."
    return operator(public(function))


add = _elementwise("add", ein.add)
subtract = _elementwise("subtract", ein.subtract)
multiply = _elementwise("multiply", ein.multiply)
divide = _elementwise("divide", ein.true_divide)
maximum = _elementwise("maximum", ein.maximum)
minimum = _elementwise("minimum", ein.minimum)


@operator
@public
def matmul(a: Any, b: Any) -> Any:
    """For each row, a product of matrices. `a` is jagged, and has three axes.

    | `a` | `b` | result |
    | --- | --- | --- |
    | (batch, jagged, k) | dense (batch, k, m) or (k, m) | jagged (batch, jagged, m) |
    | (batch, k, jagged) or (batch, jagged, k) | jagged (batch, jagged, m) | dense (batch, k, m) |
    """
    a, rank = expect_jagged(a, "a"), len(getattr(b, "shape", ()))
    lhs = "b n k" if a.dim == 1 else "b k n"
    if isinstance(b, Jagged):
        is_valid, rhs, product = rank == 3 and b.dim == 1, "b n m", "b k m"
    else:
        is_valid, rhs, product = rank in (2, 3) and a.dim == 1, "b k m"[6 - 2 * rank :], "b n m"
    if a.ndim != 3 or not is_valid:
        if not hasattr(b, "shape"):
            raise Error(f"'b' must be an array, not {type(b).__name__}")
        raise Error(f"cannot multiply the shapes {a.shape} and {tuple(b.shape)}")
    return ein.dot(f"{lhs}, {rhs} -> {product}", a, b)


@lru_cache(maxsize=1024)
def _expression(*shapes: Shape) -> str:
    """Axes line up from the last, and those of size 1 stretch."""
    places = {(len(shape), shape.index(None)) for shape in shapes if None in shape}
    if not places:
        raise Error("one of the operands must be jagged", remedy="pass tw.Jagged(values, offsets)")
    (rank, dim), *others = places
    if others or any(len(shape) > rank for shape in shapes):
        shown = " and ".join(map(str, shapes))
        raise Error(
            f"cannot broadcast {shown}: the batch and the jagged axis must keep their places"
        )
    names = ["b" if axis == 0 else "n" if axis == dim else f"d{axis}" for axis in range(rank)]

    def term(shape: Sequence[int | None]) -> list[str]:
        pairs = zip(names[rank - len(shape) :], shape, strict=True)
        return [
            name if size != 1 or (name == "b" and None in shape) else "1" for name, size in pairs
        ]

    terms = [*map(term, shapes)]
    result = [name if any(name in own for own in terms) else "1" for name in names]
    return f"{', '.join(map(' '.join, terms))} -> {' '.join(result)}"
