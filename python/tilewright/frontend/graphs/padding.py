"""The conversions between jagged and padded arrays, as index maps on the arrays of a graph.

Each is a gather, which fuses with what follows it. It also reaches back through the elementwise
ops, broadcasts and gathers that make its source, so that only the elements it picks are computed.
"""

from collections.abc import Sequence
from typing import Any

import tilewright.builder as build
from tilewright.builder import Value, shapes
from tilewright.builder.casts import coerce
from tilewright.builder.values import apply, define
from tilewright.core import dtypes
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size
from tilewright.frontend.graphs import arrays
from tilewright.frontend.graphs.building import Graph
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.types import dtype_of

MAX_DEPTH = 64
"""Of the ops that a gather reaches back through."""


def to_padded(values: Any, offsets: Any, lengths: Any, dim: int, length: int, fill: Any) -> Value:
    values, starts = build.as_value(values), _indices(offsets)
    total, batch = (
        values.shape[dim - 1],
        starts.shape[0] - 1 if lengths is None else lengths.shape[0],
    )
    shape = (batch, *values.shape[: dim - 1], length, *values.shape[dim:])
    fill = coerce(fill, values.dtype)
    if not total or 0 in shape:
        return shapes.broadcast_to(fill, shape)
    row, *at = (shapes.positions(shape, axis) for axis in range(len(shape)))
    start = _clamped(pick(starts, [row]), total)
    if lengths is None:
        stop = pick(starts, [row + 1])
    else:
        stop = start + _clamped(pick(_indices(lengths), [row]), total)
    place = start + at[dim - 1]
    at[dim - 1] = build.binary("min", place, total - 1)
    return shapes.broadcast_to(
        build.where(place < _clamped(stop, total), pick(values, at), fill), shape
    )


def from_padded(dense: Any, offsets: Any, total: int) -> Value:
    dense, starts = build.as_value(dense), _indices(offsets)
    batch, length, *others = dense.shape
    shape, zero = (total, *others), coerce(0, dense.dtype)
    if 0 in (total, *dense.shape):
        return shapes.broadcast_to(zero, shape)
    at, *rest = (shapes.positions(shape, axis) for axis in range(len(shape)))
    row = at * 0
    for bit in reversed(range((batch - 1).bit_length())):
        later = build.binary("min", row + (1 << bit), batch - 1)
        row = build.where(pick(starts, [later]) <= at, later, row)
    start, stop = (_clamped(pick(starts, [index]), total) for index in (row, row + 1))
    is_inside = (at >= start) & (at < stop) & (at - start < length)
    picked = pick(dense, [row, _clamped(at - start, length - 1), *rest])
    return shapes.broadcast_to(build.where(is_inside, picked, zero), shape)


def pick(value: Value, indices: Sequence[Value]) -> Value:
    """`arrays.take`, but of the operands of `value` wherever that saves storing it."""
    picked = _Picker().of(shapes.strong(value).handle, tuple(indices), MAX_DEPTH)
    return build.bitcast(picked, value.dtype)


class _Picker:
    """Its values have the types of the IR, which knows no sign."""

    def __init__(self) -> None:
        self._known: dict[tuple[ir.Value, tuple[Value, ...]], Value] = {}

    def of(self, value: ir.Value, at: tuple[Value, ...], depth: int) -> Value:
        if (value, at) not in self._known:
            self._known[value, at] = self._derive(value, at, depth - 1)
        return self._known[value, at]

    def _derive(self, value: ir.Value, at: tuple[Value, ...], depth: int) -> Value:
        op, dtype, shape = value.owner, dtype_of(value.type), tile.array_shape(value.type)
        if not shape:
            return define(value, dtype)
        if isinstance(op, tile.LoadOp) and op.mask is None and depth > 0:
            return self._load(op, [self.of(index, at, depth) for index in op.indices] or at)
        if isinstance(op, tile.IotaOp):
            return build.cast(at[0], dtype)
        if isinstance(op, tile.BroadcastOp):
            sizes = zip(from_attribute(op.axes), tile.array_shape(op.source.type), strict=True)
            return self.of(op.source, tuple(at[a] if n != 1 else _zero() for a, n in sizes), depth)
        if isinstance(op, tile.ReshapeOp) and _long(
            source := tile.array_shape(op.source.type)
        ) == _long(shape):
            kept = iter(index for index, n in zip(at, shape, strict=True) if n != 1)
            return self.of(
                op.source, tuple(next(kept) if n != 1 else _zero() for n in source), depth
            )
        if depth > 0 and rewriting.is_elementwise(op) and len(op.results) == 1 and len(op.operands):
            operands = shapes.broadcast(*(self.of(operand, at, depth) for operand in op.operands))
            return apply(op.name, operands, dtype, operands[0].sizes, **dict(op.attributes.items()))
        return arrays.take(define(value, dtype, shape), at)

    def _load(self, op: tile.LoadOp, indices: Sequence[Value]) -> Value:
        whole = Graph.current().load(op.array)
        return build.bitcast(arrays.take(whole, indices), dtype_of(op.tile.type))


def _long(shape: Sequence[Size]) -> list[Size]:
    return [size for size in shape if size != 1]


def _zero() -> Value:
    return build.cast(0, dtypes.int64)


def _indices(vector: Any) -> Value:
    return build.cast(build.as_value(vector), dtypes.int64)


def _clamped(index: Value, most: int) -> Value:
    return build.binary("min", build.binary("max", index, 0), most)
