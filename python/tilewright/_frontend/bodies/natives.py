"""What Python's builtins mean when they are given run-time values."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from tilewright._builder import (
    Range,
    Value,
    as_value,
    binary,
    cast,
    is_runtime,
    print_values,
    truth,
    where,
)
from tilewright._core import dtypes
from tilewright._core.errors import Error
from tilewright._frontend.bodies import operators
from tilewright._frontend.bodies.frames import holds_runtime

COMPILE_TIME_ONLY = (str, repr, ascii, format, hash, id, set, frozenset, type)
"""These would answer for the Python object that stands for a value, and not for the value."""


@dataclass(frozen=True)
class Text:
    """An f-string with run-time values in it."""

    pieces: list[Any]

    def __str__(self) -> str:
        return "".join(piece if isinstance(piece, str) else "..." for piece in self.pieces)


def print_(*items: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    """A line for each run of text and the run-time values after it."""

    def pieces(items: Iterable[Any], separator: str) -> Iterator[Any]:
        for index, item in enumerate(items):
            yield separator * bool(index)
            if isinstance(item, Text):
                yield from pieces(item.pieces, "")
            elif is_runtime(item):
                yield item
            else:
                yield from pieces(item, ", ") if holds_runtime(item) else [str(item)]

    text, values = "", list[Any]()
    for piece in pieces(items, sep):
        if is_runtime(piece):
            values.append(piece)
        elif not values:
            text += piece
        elif piece.strip(" ,"):
            print_values(text.strip(), *values)
            text, values = piece, []
    print_values(text.strip(), *values)


def _extremum(prefers_greater: bool, *args: Any, key: object = None) -> Any:
    if key is not None:
        raise Error("`key` is not supported for run-time values")

    def pick(best: Any, other: Any) -> Any:
        if any(isinstance(v, float) or (is_runtime(v) and v.dtype.is_float) for v in (best, other)):
            # Unlike `tl.maximum`, Python keeps the first when either is NaN.
            return where(other > best if prefers_greater else other < best, other, best)
        return binary("max" if prefers_greater else "min", best, other)

    return reduce(pick, args[0] if len(args) == 1 else args)


def _quantifier(is_and: bool, items: Iterable[Any]) -> Any:
    return reduce(partial(operators.eager, is_and), map(truth, items), is_and)


def _scalar(dtype: dtypes.DType, value: Any) -> Any:
    value = as_value(value)
    if value.ndim:
        raise Error("a tile cannot become a Python number", remedy=f"use .to(tl.{dtype})")
    return replace(cast(value, dtype), is_weak=True)


def _range(*bounds: Any) -> Range:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return Range(start, stop, step)


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, Value) and value.is_weak:
        return isinstance({"float": 0.0, "bool": False}.get(value.dtype.kind, 0), classes)
    return isinstance(value, classes)


def _length(value: Any) -> Any:
    if not is_runtime(value):
        return len(value)
    if not value.shape:
        raise Error("a scalar has no length")
    return value.shape[0]


BUILTINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    len: _length,
    min: partial(_extremum, False),
    max: partial(_extremum, True),
    all: partial(_quantifier, True),
    any: partial(_quantifier, False),
    bool: truth,
    int: partial(_scalar, dtypes.int64),
    float: partial(_scalar, dtypes.float64),
    divmod: lambda lhs, rhs: (lhs // rhs, lhs % rhs),
    isinstance: _isinstance,
}
