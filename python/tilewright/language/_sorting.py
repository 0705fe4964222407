"""Sorting, by a bitonic network over integer keys.

Every exchange of this network puts the smaller key first. Elements past the end can then be thought
to hold the largest key and never move, so any size works.
"""

from typing import Any

import tilewright.builder as build
from tilewright.builder import Value, as_value, combining, from_size, operators, shapes
from tilewright.builder.arranging import as_axis
from tilewright.builder.promotion import integer_range, widened
from tilewright.builder.regions import custom
from tilewright.builder.tracing import in_graph
from tilewright.builder.values import SizeLike, ValueLike
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.language._elementwise import isnan, where
from tilewright.language._methods import method
from tilewright.language._reductions import count_data
from tilewright.language._shapes import permute


@method
def sort(x: ValueLike, dim: int | None = None, descending: bool = False) -> Value:
    """Sort along `dim`, by default the last axis. NaN is largest, and out of bounds comes last."""
    value, axis = _operand(x, dim)

    def compute(own: Value) -> list[Value]:
        (keys,) = _network([_keys(own, descending)], axis)
        return [_cut(_from_keys(~keys if descending else keys, own.dtype), own, axis)]

    def pull_back(dy: Value, _: Value, own: Value) -> list[Value]:
        return [shapes.gather(dy, argsort(argsort(own, axis, descending), axis), axis)]

    if not value.dtype.is_float or in_graph():
        return compute(value)[0]
    return custom(compute, pull_back, [value], kind="sort", batch=axis)[0]


@method
def argsort(x: ValueLike, dim: int | None = None, descending: bool = False) -> Value:
    """The positions, as int64, that `sort` takes its elements from. Equal ones keep their order."""
    value, axis = _operand(x, dim)
    size = value.sizes[axis]
    elements = shapes.positions(value.sizes, axis, shapes.index_dtype(size))
    if value.partial_sizes:
        elements = where(operators.is_data(value), elements, elements + from_size(size))
    if value.dtype.is_float:
        value = where(value == 0, 0, value)  # -0.0 ties with 0.0.
    _, order = _network(
        [_keys(value, descending), shapes.broadcast_to(elements, value.sizes)], axis
    )
    return _cut(order.to(dtypes.int64), value, axis)


@method
def topk(x: ValueLike, k: SizeLike, dim: int | None = None, return_indices: bool = False) -> Any:
    """The `k` largest elements along `dim`, largest first.

    With `return_indices`, a pair of them and their positions, as int64. Ties go to the first.
    """
    value, axis = _operand(x, dim)
    count, size = build.as_size(k), value.sizes[axis]
    if symbolic.is_at_most(count, 0):
        raise Error(f"topk needs a positive k, not {count}")
    build.require(as_value(k) <= from_size(size), f"cannot take the top {count} of {size} elements")
    build.require(from_size(size) <= as_value(2**31 - 1), "topk takes fewer than 2^31 elements")
    order = [*range(axis), *range(axis + 1, value.ndim), axis]
    keys = permute(value, order).to(wide := widened(value.dtype))
    if wide.kind == "uint":  # The op reads integers as signed.
        keys = (keys ^ 1 << wide.bits - 1).to(f"int{wide.bits}")
    top, places = combining.topk(keys, count)
    top = top.to(wide) ^ 1 << wide.bits - 1 if wide.kind == "uint" else top
    results = [top.to(value.dtype), places.to(dtypes.int64)]
    if size in value.partial_sizes:
        results = [operators.mask(result, places < from_size(size)) for result in results]
    results = [permute(result, [*map(order.index, range(value.ndim))]) for result in results]
    return tuple(results) if return_indices else results[0]


def _operand(x: ValueLike, dim: int | None) -> tuple[Value, int]:
    value = as_value(x)
    return value, as_axis(-1 if dim is None else dim, value.ndim)


def _keys(value: Value, descending: bool) -> Value:
    """Integers in the order of the sort. Out-of-bounds elements have the largest."""
    keys = value.to(widened(value.dtype))
    if keys.dtype.is_float:
        bits = keys.to(f"int{keys.dtype.bits}", bitcast=True)
        keys = where(isnan(keys), integer_range(bits.dtype)[1] - 1, _mirror(bits))
    keys = ~keys if descending else keys
    return operators.fill(keys, integer_range(keys.dtype)[1]) if keys.partial_sizes else keys


def _from_keys(keys: Value, dtype: DType) -> Value:
    return (_mirror(keys).to(widened(dtype), bitcast=True) if dtype.is_float else keys).to(dtype)


def _mirror(bits: Value) -> Value:
    """Reverse the order of the negative floats, which as integers run the wrong way."""
    return bits ^ (bits >> bits.dtype.bits - 1 & integer_range(bits.dtype)[1])


def _cut(result: Value, source: Value, axis: int) -> Value:
    """Give `result` as many data elements along `axis` as `source` has."""
    if not source.partial_sizes:
        return result
    if source.sizes[axis] not in source.partial_sizes:
        return operators.with_out_of_bounds_of(result, source)
    count = count_data(source, axis, keep_dims=True)
    return operators.mask(result, shapes.positions(source.sizes, axis) < count)


def _network(columns: list[Value], axis: int) -> list[Value]:
    """Sort by the first tile, and break ties by the second, if there is one."""
    sizes = columns[0].sizes
    size = from_size(sizes[axis])
    elements = shapes.positions(sizes, axis, shapes.index_dtype(sizes[axis]))

    def exchange(state: tuple[Value, Value, list[Value]]) -> tuple[Value, Value, list[Value]]:
        half, distance, own = state
        # The first step of a merge pairs elements from both ends, which spares reversing one run.
        partners = elements ^ where(distance == half, 2 * half - 1, distance)
        partners = where(partners < size, partners, elements)
        theirs = [shapes.gather(column, partners, axis) for column in own]
        is_ahead = theirs[0] < own[0]
        if len(own) > 1:
            is_ahead = is_ahead | (theirs[0] == own[0]) & (theirs[1] < own[1])
        takes = is_ahead == (elements < partners)
        merged = [where(takes, *pair) for pair in zip(theirs, own, strict=True)]
        half = where(distance == 1, 2 * half, half)
        return half, where(distance == 1, half, distance >> 1), merged

    start: Any = (1, 1, columns)
    result: list[Value] = build.while_loop(lambda state: state[0] < size, exchange, start)[2]
    return result
