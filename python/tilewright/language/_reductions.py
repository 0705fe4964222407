"""Reductions, scans and dots. They see only data elements.

`axis` is one axis, a tuple of them, or `None` for all. The composite ones are made of plain
reductions, so that they can walk a whole axis of any length.
"""

import builtins
import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tilewright.builder as build
from tilewright.builder import Value, as_value, from_size, operators, shapes
from tilewright.builder.arranging import as_axes, as_axis
from tilewright.builder.promotion import widened
from tilewright.builder.values import ValueLike
from tilewright.core import dtypes, symbolic
from tilewright.core.errors import Error
from tilewright.language._elementwise import MATH, isnan, where
from tilewright.language._methods import method

Axis: TypeAlias = int | Sequence[int] | None


def _axes(axis: Axis, value: Value) -> tuple[int, ...]:
    return tuple(range(value.ndim)) if axis is None else tuple(sorted(as_axes(axis, value.ndim)))


def _restore(result: Value, axes: Sequence[int], value: Value) -> Value:
    """Give `result` back the `axes` of `value` that it lost, with size 1."""
    sizes = tuple(1 if axis in axes else size for axis, size in enumerate(value.sizes))
    return shapes.spread(result, [a for a in range(value.ndim) if a not in axes], sizes)


def _reduce(symbol: str, value: Value, axis: Axis, keep_dims: bool) -> Value:
    axes = _axes(axis, value)
    result = copy.copy(build.reduce(symbol, value, axes))  # Along no axis, it would be `value`.
    return _restore(result, axes, value) if keep_dims else result


def _summable(input: ValueLike, dtype: object = None) -> Value:
    value = shapes.strong(as_value(input))
    return value.to(widened(value.dtype) if dtype is None else dtype)


def _floating(input: ValueLike) -> Value:
    value = shapes.strong(as_value(input))
    return value.to(widened(value.dtype) if value.dtype.is_float else dtypes.float32)


@method
def sum(
    input: ValueLike, axis: Axis = None, keep_dims: bool = False, dtype: object = None
) -> Value:
    """Narrow types give 32 bits, unless `dtype` says otherwise."""
    return _reduce("+", _summable(input, dtype), axis, keep_dims)


@method
def prod(
    input: ValueLike, axis: Axis = None, keep_dims: bool = False, dtype: object = None
) -> Value:
    """Narrow types give 32 bits, unless `dtype` says otherwise."""
    return _reduce("*", _summable(input, dtype), axis, keep_dims)


@method
def xor_sum(input: ValueLike, axis: Axis = None, keep_dims: bool = False) -> Value:
    return _reduce("^", as_value(input), axis, keep_dims)


@method
def reduce_or(input: ValueLike, axis: Axis = None, keep_dims: bool = False) -> Value:
    return _reduce("|", as_value(input), axis, keep_dims)


@method
def any(input: ValueLike, axis: Axis = None, keep_dims: bool = False) -> Value:
    return _reduce("|", build.cast(input, dtypes.bool_), axis, keep_dims)


@method
def all(input: ValueLike, axis: Axis = None, keep_dims: bool = False) -> Value:
    return _reduce("&", build.cast(input, dtypes.bool_), axis, keep_dims)


def count_data(value: Value, axis: Axis, keep_dims: bool) -> int | Value:
    """How many data elements a reduction of `value` combines."""
    sizes = [value.sizes[a] for a in _axes(axis, value)]
    elements = symbolic.product(sizes)
    if value.partial_sizes.isdisjoint(size for size in sizes if size != 1):
        return from_size(elements)
    one = build.cast(1, shapes.index_dtype(elements))
    return _reduce("+", operators.with_out_of_bounds_of(one, value), axis, keep_dims)


@method
def mean(input: ValueLike, axis: Axis = None, keep_dims: bool = False) -> Value:
    """The sum over the number of data elements, in f32 or f64."""
    value = _floating(input)
    return sum(value, axis, keep_dims) / count_data(value, axis, keep_dims)


@method
def var(
    input: ValueLike, axis: Axis = None, keep_dims: bool = False, correction: ValueLike = 0
) -> Value:
    """The summed squares of the distances from the mean, over the count less `correction`."""
    value = _floating(input)
    distance = value - mean(value, axis, keep_dims=True)
    freedom = build.binary("-", count_data(value, axis, keep_dims), correction)
    if as_value(correction).number != 0:
        freedom = build.binary("max", freedom, 0)
    return sum(distance * distance, axis, keep_dims) / freedom


@method
def std(
    input: ValueLike, axis: Axis = None, keep_dims: bool = False, correction: ValueLike = 0
) -> Value:
    """The square root of `var`."""
    variance = var(input, axis, keep_dims, correction)
    # The root's slope at 0 is infinite, and `torch.std` has no gradient there.
    return where(variance == 0, 0, MATH["sqrt"](variance))


def _extreme(
    symbol: str, input: ValueLike, axis: Axis, first: bool, keep_dims: bool
) -> tuple[Value, Value]:
    """The extreme, and its row-major position within the reduced axes."""
    value = as_value(input)
    axes = _axes(axis, value)
    best = build.reduce(symbol, value, axes)
    wins = value == _restore(best, axes, value)
    wins = wins | isnan(value) if value.dtype.is_float else wins
    elements = symbolic.product(value.sizes[a] for a in axes)
    dtype = shapes.index_dtype(elements)
    position = build.cast(0, dtype)
    for a in axes:
        position = position * from_size(value.sizes[a]) + shapes.positions(value.sizes, a, dtype)
    candidates = where(wins, position, from_size(elements) if first else 0)
    index = build.reduce("min" if first else "max", candidates, axes).to(dtypes.int64)
    if keep_dims:
        return _restore(best, axes, value), _restore(index, axes, value)
    return best, index


@method
def max(
    input: ValueLike,
    axis: Axis = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """NaN if any element is NaN. With `return_indices`, a pair of it and `argmax`."""
    if return_indices:
        return _extreme("max", input, axis, return_indices_tie_break_left, keep_dims)
    return _reduce("max", as_value(input), axis, keep_dims)


@method
def min(
    input: ValueLike,
    axis: Axis = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """NaN if any element is NaN. With `return_indices`, a pair of it and `argmin`."""
    if return_indices:
        return _extreme("min", input, axis, return_indices_tie_break_left, keep_dims)
    return _reduce("min", as_value(input), axis, keep_dims)


@method
def argmax(
    input: ValueLike, axis: Axis = None, tie_break_left: bool = True, keep_dims: bool = False
) -> Value:
    """The position of the first maximum, or of the first NaN, as an int64."""
    return _extreme("max", input, axis, tie_break_left, keep_dims)[1]


@method
def argmin(
    input: ValueLike, axis: Axis = None, tie_break_left: bool = True, keep_dims: bool = False
) -> Value:
    """The position of the first minimum, or of the first NaN, as an int64."""
    return _extreme("min", input, axis, tie_break_left, keep_dims)[1]


def _one_axis(dim: Axis, axis: Axis) -> Axis:
    if dim is not None and axis is not None:
        raise Error("`dim` and `axis` mean the same: pass only one")
    return next((given for given in (dim, axis) if given is not None), 0)


@method
def softmax(
    x: ValueLike,
    dim: Axis = None,
    keep_dims: bool = False,
    ieee_rounding: bool = False,
    *,
    axis: Axis = None,
) -> Value:
    """In f32 or f64, along `dim` or `axis`. As in Triton, that is axis 0 by default."""
    value, axis = _floating(x), _one_axis(dim, axis)
    weights = MATH["exp"](value - max(value, axis, keep_dims=True))
    return weights / sum(weights, axis, keep_dims=True)


@method
def logsumexp(input: ValueLike, axis: Axis = None, keep_dims: bool = False) -> Value:
    """`log(sum(exp(input)))` without overflow, in f32 or f64."""
    value = _floating(input)
    axes = _axes(axis, value)
    top = max(value, axes)
    shift = where(builtins.abs(top) == math.inf, 0, top)
    result = MATH["log"](sum(MATH["exp"](value - _restore(shift, axes, value)), axes)) + shift
    return _restore(result, axes, value) if keep_dims else result


def _scan(symbol: str, value: Value, axis: int, reverse: bool) -> Value:
    return build.scan(symbol, value, as_axis(axis, value.ndim), reverse=reverse)


@method
def cumsum(input: ValueLike, axis: int = 0, reverse: bool = False, dtype: object = None) -> Value:
    """Narrow types give 32 bits, unless `dtype` says otherwise."""
    return _scan("+", _summable(input, dtype), axis, reverse)


@method
def cumprod(input: ValueLike, axis: int = 0, reverse: bool = False, dtype: object = None) -> Value:
    """Narrow types give 32 bits, unless `dtype` says otherwise."""
    return _scan("*", _summable(input, dtype), axis, reverse)


@method
def cummax(input: ValueLike, axis: int = 0, reverse: bool = False) -> Value:
    return _scan("max", as_value(input), axis, reverse)


@method
def cummin(input: ValueLike, axis: int = 0, reverse: bool = False) -> Value:
    return _scan("min", as_value(input), axis, reverse)


def _tiles(input: ValueLike | Sequence[ValueLike]) -> list[Value]:
    operands = input if isinstance(input, tuple | list) else [input]
    if not operands:
        raise Error("there must be at least one tile to combine")
    return shapes.broadcast(*map(as_value, operands))


@method
def reduce(
    input: ValueLike | Sequence[ValueLike],
    axis: Axis,
    combine_fn: Callable[..., Any],
    keep_dims: bool = False,
) -> Any:
    """Reduce a tile, or a tuple of tiles together, with an associative and commutative function.

    `combine_fn` takes a scalar of each tile, then another of each, and returns one of each.
    """
    results = values = _tiles(input)
    axes = _axes(axis, values[0])
    for a in reversed(axes):
        results = build.combine_with(combine_fn, results, a, is_scan=False)
    if keep_dims:
        results = [_restore(result, axes, values[0]) for result in results]
    return tuple(results) if isinstance(input, tuple | list) else results[0]


@method
def associative_scan(
    input: ValueLike | Sequence[ValueLike],
    axis: int,
    combine_fn: Callable[..., Any],
    reverse: bool = False,
) -> Any:
    """Scan as `reduce` reduces. `combine_fn` takes earlier elements first, and must associate."""
    values = _tiles(input)
    along = as_axis(axis, values[0].ndim)
    results = build.combine_with(combine_fn, values, along, is_scan=True, reverse=reverse)
    return tuple(results) if isinstance(input, tuple | list) else results[0]


@method
def histogram(input: ValueLike, num_bins: int, mask: ValueLike | None = None) -> Value:
    """How many elements hold each of the integers from 0 up to, but without, `num_bins`."""
    value = as_value(input)
    if not value.dtype.is_integer:
        raise Error(f"a histogram needs integers, not {value.dtype}")
    hits = value[..., None].to(dtypes.int64) == shapes.iota(build.as_size(num_bins))
    if mask is not None:
        hits = hits & build.cast(mask, dtypes.bool_)[..., None]
    return sum(hits, tuple(range(hits.ndim - 1)))


def dot(
    input: ValueLike,
    other: ValueLike,
    acc: ValueLike | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: object = None,
) -> Value:
    """`input @ other + acc`, with the shapes of NumPy's `matmul`, summed in at least 32 bits.

    For f32 operands, `input_precision` is "ieee" (the default), "tf32" or "tf32x3".
    """
    if allow_tf32 is not None and input_precision is not None:
        raise Error("pass `input_precision` or `allow_tf32`, not both")
    result = build.dot(input, other, acc, "tf32" if allow_tf32 else input_precision)
    return result if out_dtype is None else result.to(out_dtype)
