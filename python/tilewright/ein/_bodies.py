"""What each operation does at one position along the axes that are not in brackets.

An array arrives as one axis that flattens those in brackets, and `lengths` has their sizes.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

import tilewright.language as tl
from tilewright.builder.promotion import promote, widened
from tilewright.ein._numbers import check_number


def identity(*x: Any) -> Any:
    parts = [part for array in x for part in (array if isinstance(array, tuple) else [array])]
    return [part if part.is_weak else part.to(part.dtype) for part in parts]


def dot(x: Any, y: Any) -> Any:
    x, y = _beside_numbers(x, y)
    dtype, _ = promote([x, y], is_tile=True)
    if x.ndim == 2:
        return tl.dot(x.to(dtype), y.to(dtype))
    for operand in (x, y):
        check_number(operand, widened(dtype))
    return tl.sum(x.to(widened(dtype)) * y.to(widened(dtype)))


def _total(x: Any) -> Any:
    """As in NumPy, integers are added up and multiplied in 64 bits."""
    return x if x.dtype.is_float else x.to(tl.uint64 if x.dtype.kind == "uint" else tl.int64)


def _fraction(x: Any) -> Any:
    """As in NumPy, their means and quotients are f64."""
    return x if x.dtype.is_float else x.to(tl.float64)


def _exact(x: Any) -> Any:
    """For what would otherwise make an f32 of integers that it cannot hold."""
    return _fraction(x) if x.dtype.bits >= 32 and not x.is_weak else x


REDUCTIONS: dict[str, Any] = {
    "sum": lambda x: tl.sum(_total(x)),
    "mean": lambda x: tl.mean(_fraction(x)),
    "var": lambda x: tl.var(_fraction(x)),
    "std": lambda x: tl.std(_fraction(x)),
    "prod": lambda x: tl.prod(_total(x)),
    "count_nonzero": lambda x: tl.sum(x != 0, dtype=tl.int64),
    "any": lambda x: tl.any(x),
    "all": lambda x: tl.all(x),
    "max": lambda x: tl.max(x),
    "min": lambda x: tl.min(x),
    "logsumexp": lambda x: tl.logsumexp(_exact(x)),
}


def _fitting(x: Any, y: Any) -> tuple[Any, Any]:
    """Refuse a number that would wrap around in the other operand's type."""
    for number, array in ((x, y), (y, x)):
        if not array.is_weak:
            check_number(number, array.dtype)
    return _beside_numbers(x, y)


def _beside_numbers(x: Any, y: Any) -> tuple[Any, Any]:
    """A float that is only a number does not decide how few bits an array of integers keeps."""
    if any(value.is_weak and value.dtype.is_float for value in (x, y)):
        return _exact(x), _exact(y)
    return x, y


def _divide(x: Any, y: Any) -> Any:
    if any(value.dtype.is_float and not value.is_weak for value in (x, y)):
        return x / y
    return x.to(tl.float64) / y.to(tl.float64)


def _fold(function: Any, values: Sequence[Any]) -> Any:
    result = values[0]
    for value in values[1:]:
        result = function(*_fitting(result, value))
    return result


def _floating(given: Any) -> Any:
    x = _exact(given)
    return x if x.is_weak else x.to(widened(x.dtype) if x.dtype.is_float else tl.float32)


def _logaddexp(x: Any, y: Any) -> Any:
    x, y = _floating(x), _floating(y)
    # Either order is the same smooth function, while a maximum and a distance have kinks at a tie.
    high, low = tl.where(x > y, x, y), tl.where(x > y, y, x)
    return tl.where((x == y) & tl.isinf(x), (x + y) / 2, high + tl.log1p(tl.exp(low - high)))


ELEMENTWISE: dict[str, Any] = {
    "add": lambda *x: _fold(tl.add, x),
    "subtract": lambda x, y: tl.sub(*_fitting(x, y)),
    "multiply": lambda *x: _fold(tl.mul, x),
    "true_divide": _divide,
    "floor_divide": lambda x, y: operator.floordiv(*_fitting(x, y)),
    "divide": _divide,
    "logical_and": lambda *x: _fold(tl.minimum, [value != 0 for value in x]),
    "logical_or": lambda *x: _fold(tl.maximum, [value != 0 for value in x]),
    "where": lambda mask, x, y: tl.where(mask != 0, *_fitting(x, y)),
    "maximum": lambda *x: _fold(tl.maximum, x),
    "minimum": lambda *x: _fold(tl.minimum, x),
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "greater": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
    "equal": lambda x, y: x == y,
    "not_equal": lambda x, y: x != y,
    "logaddexp": lambda *x: reduce(_logaddexp, x),
}


def _log_softmax(x: Any) -> Any:
    shifted = _floating(x) - tl.max(_floating(x))
    return shifted - tl.log(tl.sum(tl.exp(shifted)))


def _unravel(position: Any, lengths: Sequence[Any]) -> Any:
    coordinates = []
    for length in reversed(lengths[1:]):
        coordinates.append(position % max(length, 1))
        position = position // max(length, 1)
    return [position, *reversed(coordinates)][: len(lengths)]


def _ravel(coordinates: Sequence[Any], lengths: Sequence[Any]) -> Any:
    position = 0
    for coordinate, length in zip(coordinates, lengths, strict=True):
        position = position * length + coordinate
    return position


def _roll(x: Any, *, shift: Any, lengths: Sequence[Any]) -> Any:
    shifts = list(shift) if isinstance(shift, tuple | list) else [shift]
    shifts = shifts * len(lengths) if len(shifts) == 1 else shifts
    assert len(shifts) == len(lengths), "`shift` needs one integer for each axis in brackets"
    sources = []
    for at, steps, length in zip(
        _unravel(tl.arange(len(x)), lengths), shifts, lengths, strict=True
    ):
        assert isinstance(steps, int | np.integer), "`shift` must be an integer, or a tuple of them"
        source = at - steps % max(length, 1)
        sources.append(tl.where(source < 0, source + length, source))
    return tl.gather(x, _ravel(sources, lengths), 0)


ALONG_AXES: dict[str, Any] = {
    "softmax": lambda x: tl.softmax(_exact(x)),
    "log_softmax": _log_softmax,
    "sort": lambda x: tl.sort(x),
    "argsort": lambda x: tl.argsort(x),
    "flip": lambda x: tl.flip(x),
    "roll": _roll,
}


def _coordinates(position: Any, lengths: Sequence[Any]) -> Any:
    coordinates = _unravel(position, lengths)
    result = coordinates[0]
    for axis in tl.static_range(1, len(lengths)):
        result = tl.where(tl.arange(len(lengths)) == axis, coordinates[axis], result)
    return result


def _nonempty(x: Any) -> Any:
    assert len(x) > 0, "an empty axis has no extreme"
    return x


SEARCHES: dict[str, Any] = {
    "argmax": lambda x, *, lengths: _coordinates(tl.argmax(_nonempty(x)), lengths),
    "argmin": lambda x, *, lengths: _coordinates(tl.argmin(_nonempty(x)), lengths),
}


def _position(arrays: Sequence[Any], lengths: Sequence[Any]) -> Any:
    given = [c for x in arrays for c in ([x[i] for i in range(len(x))] if x.ndim else [x])]
    coordinates = []
    for coordinate, length in zip(given, lengths, strict=True):
        assert coordinate.dtype.is_integer, "coordinates must be integers"
        at = coordinate.to(tl.int64)
        if coordinate.dtype.kind == "int":
            at = tl.where(at < 0, at + length, at)
        assert (at >= 0) & (at < length), "a coordinate is out of range"
        coordinates.append(at)
    return _ravel(coordinates, lengths)


def get_at(x: Any, *index: Any, lengths: Sequence[Any]) -> Any:
    return tl.gather(x, _position(index, lengths), 0).to(x.dtype)


def update_at(x: Any, *rest: Any, lengths: Sequence[Any]) -> Any:
    """Where an update goes, and its value."""
    return _position(rest[:-1], lengths), rest[-1]
