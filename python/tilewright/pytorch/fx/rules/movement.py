"""Rules for ops that make tensors, or move their elements."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import tilewright.builder as build
import tilewright.language as tl
from tilewright.builder import Value, shapes
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.frontend.graphs import arrays, padding
from tilewright.pytorch.fx.rules.table import Result, aten, prims, rule


@rule(aten._to_copy, aten.clone, aten.lift_fresh_copy, prims.convert_element_type)
def _copy(_: Result, x: Value, *__: Any, **___: Any) -> Value:
    return x


@rule(aten.copy.default, aten.fill, aten.full.default, aten.full_like)
def _overwrite(result: Result, _: Any, source: Any, *__: Any, **___: Any) -> Value:
    return result.filler(source)


@rule(aten.new_full.default)
def _new_full(result: Result, _: Any, __: Any, number: Any, **___: Any) -> Value:
    return result.filler(number)


@rule(aten.scalar_tensor)
def _scalar(result: Result, number: float, **_: Any) -> Value:
    return result.filler(number)


@rule(aten.arange.start_step)
def _arange(result: Result, start: float, _: float, step: float = 1, **__: Any) -> Value:
    counts = shapes.iota(result.shape[0])
    if result.dtype.is_float:
        return counts.to(dtypes.float64) * step + start
    start, step = (int(n) if isinstance(n, float) else n for n in (start, step))
    return counts * step + start


@rule(prims.iota)
def _iota(_: Result, length: int, *, start: int, step: int, **__: Any) -> Value:
    return shapes.iota(length) * step + start


def _along(axis: int, x: Value, entry: slice) -> Value:
    return arrays.subscript(x, (*[slice(None)] * (axis % x.ndim), entry))


@rule(aten.flip)
def _flip(_: Result, x: Value, axes: Sequence[int]) -> Value:
    return reduce(lambda y, axis: _along(axis, y, slice(None, None, -1)), axes if x.ndim else (), x)


@rule(aten.repeat.default)
def _repeat(result: Result, x: Value, counts: Sequence[int]) -> Value:
    sizes = [1] * (len(counts) - x.ndim) + [*x.shape]
    spaced = shapes.reshape(x, tuple(n for size in sizes for n in (1, size)))
    shape = tuple(n for pair in zip(counts, sizes, strict=True) for n in pair)
    return shapes.reshape(shapes.broadcast_to(spaced, shape), result.shape)


@rule(aten.cat.default)
def _concatenate(result: Result, pieces: Sequence[Value], axis: int = 0) -> Value:
    pieces = [result.cast(piece) for piece in pieces if piece.ndim == len(result.shape)]
    return arrays.concatenate(pieces, axis % len(result.shape))


@rule(aten.constant_pad_nd)
def _pad(result: Result, x: Value, amounts: Sequence[int], filler: float = 0) -> Value:
    for number, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.ndim - 1 - number
        x = _along(axis, x, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        sizes = ((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]) for n in (before, after))
        first, last = (tl.full(shape, result.filler(filler), x.dtype) for shape in sizes)
        x = arrays.concatenate([first, x, last], axis)
    return x


@rule(aten.slice_scatter)
def _replace_slice(
    result: Result,
    x: Value,
    part: Value,
    axis: int = 0,
    start: Any = None,
    stop: Any = None,
    step: int = 1,
) -> Value:
    axis, start, part = axis % x.ndim, start or 0, result.cast(part)
    start = max(start + x.shape[axis], 0) if start < 0 else min(start, x.shape[axis])
    if step != 1 and 0 not in part.shape:
        at, step = [shapes.positions(x.shape, own) for own in range(x.ndim)], int(step)
        offset, at[axis] = at[axis] - start, (at[axis] - start) // step
        is_taken = (offset >= 0) & (offset % step == 0) & (at[axis] < part.shape[axis])
        return tl.where(is_taken, arrays.take(part, at, is_taken), x)
    before, after = slice(start), slice(start + part.shape[axis], None)
    return arrays.concatenate([_along(axis, x, before), part, _along(axis, x, after)], axis)


@rule(aten.embedding.default)
def _embedding(_: Result, table: Value, rows: Value, *__: Any) -> Value:
    return arrays.index(table, {0: rows}, wraps=False)


@rule(aten.index.Tensor)
def _index(_: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    return arrays.index(x, {axis: pick for axis, pick in enumerate(indices) if pick is not None})


@rule(aten.index_select.default)
def _index_select(result: Result, x: Value, axis: int, picks: Value) -> Value:
    picked = arrays.index(_ranked(x), {axis % x.ndim: picks}, wraps=False)
    return shapes.reshape(picked, result.shape)


@rule(aten.gather.default)
def _gather(_: Result, x: Value, axis: int, picks: Value, **__: Any) -> Value:
    return arrays.gather(_ranked(x), _ranked(picks), axis % x.ndim, wraps=False)


@rule(aten.scatter.value)
def _scatter(result: Result, x: Value, axis: int, picks: Value, filler: float) -> Value:
    axis %= _ranked(x).ndim
    if picks.shape != (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        raise Error("it does not write exactly one element of each row")
    build.require((picks >= 0) & (picks < x.shape[axis]), "an index of a scatter is out of range")
    return tl.where(shapes.positions(x.sizes, axis) == picks, result.filler(filler), x)


@rule(aten.masked_scatter.default)
def _fill_in_order(result: Result, x: Value, mask: Value, source: Value) -> Value:
    if 0 in (*result.shape, *source.shape):
        raise Error("it has no elements")
    mask = shapes.broadcast_to(mask, result.shape)
    counts = shapes.reshape(tl.cumsum(tl.ravel(mask).to(dtypes.int64)), result.shape)
    picked = arrays.index(tl.ravel(source), {0: tl.maximum(counts - 1, 0)}, wraps=False)
    return tl.where(mask, picked, x)


def _ranked(x: Value) -> Value:
    if not x.ndim:
        raise Error("it indexes a tensor of rank 0")
    return x


# Jagged arrays. Both ops take the offsets of nested jagged axes, outermost first.


@rule(aten._jagged_to_padded_dense_forward)
def _to_padded(
    _: Result,
    values: Value,
    offsets: Sequence[Value],
    max_lengths: Sequence[int],
    padding_value: float = 0,
) -> Value:
    for starts, length in reversed([*zip(offsets, max_lengths, strict=True)]):
        values = padding.to_padded(values, starts, None, 1, length, padding_value)
    return values


@rule(aten._padded_dense_to_jagged_forward)
def _from_padded(
    result: Result, dense: Value, offsets: Sequence[Value], *_: Any, **__: Any
) -> Value:
    totals = [*(starts.shape[0] - 1 for starts in offsets[1:]), result.shape[0]]
    for starts, total in zip(offsets, totals, strict=True):
        dense = padding.from_padded(dense, starts, total)
    return dense
