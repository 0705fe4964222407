"""What Python's builtins mean when they are given run-time values."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import tilewright.language as tl
from tilewright.builder import (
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
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.core.functions import FUNCTIONS
from tilewright.frontend.bodies import operators
from tilewright.frontend.bodies.dependencies import home
from tilewright.frontend.bodies.frames import holds_runtime

_NUMERIC_LIBRARIES = {"math", "cmath", "jax", "numpy", "torch", "triton"}
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "popitem", "remove"}
_MUTATORS |= {"reverse", "setdefault", "sort", "__delitem__", "__setitem__"}

_REFUSED = (breakpoint, delattr, eval, exec, globals, locals, setattr, super)
"""These would see the evaluator's variables, or change what is not the kernel's."""

_CONSTANTS_ONLY = (str, repr, ascii, format, hash, id, set, frozenset, type)
"""These would answer for the Python object that stands for a value, and not for the value."""


@dataclass(frozen=True, eq=False)
class Text:
    """An f-string with run-time values in it."""

    pieces: list[Any]

    def __str__(self) -> str:
        return "".join(piece if isinstance(piece, str) else "..." for piece in self.pieces)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | Text):
            raise self.unknown()
        return NotImplemented

    def __hash__(self) -> int:
        raise self.unknown()

    @staticmethod
    def unknown() -> Error:
        message = (
            "an f-string with run-time values can only be printed, or be an assertion's message"
        )
        return Error(message, remedy="use the values themselves")


def mutates(method: object) -> bool:
    name: str = getattr(method, "__name__", "")
    return name in _MUTATORS or name.endswith("update")


def resolve(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, Sequence[Any]]:
    """What to call in place of native `function`, and with which positional arguments."""
    name = getattr(function, "__name__", type(function).__name__)
    if function in _REFUSED:
        raise Error(f"`{name}` is not supported in a kernel")
    if function in (str, repr, ascii, format) and any(isinstance(arg, Text) for arg in args):
        raise Text.unknown()
    if function is reversed:
        return _reversed, args
    if function in (all, any, min, max, sum) and args and isinstance(args[0], Iterator):
        args = [list(_taken_by(function, args[0])), *args[1:]]
    if function is not print and not holds_runtime((args, kwargs)):
        return function, args
    if isinstance(function, Hashable) and function in _BUILTINS:
        return _BUILTINS[function], args
    if function is getattr(math, name, None) and name in _MATH and not any(map(_is_tile, args)):
        return _MATH[name], args
    module = getattr(function, "__module__", None) or home(function)
    if module.partition(".")[0] in _NUMERIC_LIBRARIES:
        remedy = f"use tl.{name}" if hasattr(tl, name) else "use tilewright.language"
        raise Error(f"`{module}.{name}` cannot take run-time values", remedy=remedy)
    owner = getattr(function, "__self__", None)
    is_lookup = isinstance(owner, dict) and name != "update" and holds_runtime(args[:1])
    if is_lookup or isinstance(owner, set | str) or function in _CONSTANTS_ONLY:
        raise Error(f"`{name}` cannot take run-time values")
    return function, args


def _taken_by(function: object, items: Iterator[Any]) -> Iterator[Any]:
    """`all` and `any` stop at the first constant that decides."""
    for item in items:
        yield item
        if function in (all, any) and not is_runtime(item) and bool(item) is (function is any):
            return


def _print(*items: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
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


def _is_tile(value: Any) -> bool:
    return is_runtime(value) and value.ndim > 0


def _rounding(function: Callable[[Any], Any], value: Any) -> Any:
    return _scalar(dtypes.int64, function(value) if value.dtype.is_float else value)


def _reversed(items: Any) -> Any:
    if not isinstance(items, Range):
        return reversed(items)
    iterations = -((items.start - items.stop) // items.step)
    last = items.start + (iterations - 1) * items.step
    return Range(last, items.start - items.step, -items.step, items.unrolled)


def _length(value: Any) -> Any:
    if not is_runtime(value):
        return len(value)
    if not value.shape:
        raise Error("a scalar has no length")
    return value.shape[0]


_BUILTINS: dict[Any, Callable[..., Any]] = {
    print: _print,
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
    round: partial(_rounding, tl.rint),
    math.prod: math.prod,
}

_MATH: dict[str, Callable[..., Any]] = {
    name: getattr(tl, name) for name in (*FUNCTIONS, "isfinite", "isinf", "isnan")
} | {name: partial(_rounding, getattr(tl, name)) for name in ("ceil", "floor", "trunc")}
"""What the functions of `math` do to scalars."""

KEEP_VIEWS = (partial, _isinstance, _length)
"""The functions that get a view itself, and not the tile in it."""
