"""Operations on the whole arrays of a graph that would be costly, or mean less, on tiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tilewright.builder as build
from tilewright.builder import Value, shapes
from tilewright.builder.arranging import expand_key, plan_subscript
from tilewright.builder.promotion import promote_dtypes
from tilewright.builder.values import apply, define, type_of
from tilewright.core import dtypes, geometry
from tilewright.core.errors import Error
from tilewright.core.guards import at_most, equal
from tilewright.core.indexing import IndexMap, counters
from tilewright.core.layouts import Layout
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size, product
from tilewright.frontend.graphs.building import Graph
from tilewright.ir import tile

MAX_SELECTED_PIECES = 4


def restride(value: Value, index_map: IndexMap) -> Value:
    """The elements of `value` that an affine map picks."""
    assert index_map.strided is not None
    place = index_map.strided._asdict()
    return apply("tile.restride", [shapes.strong(value)], sizes=index_map.shape, **place)


def unpermute(value: Value, index_map: IndexMap) -> Value:
    """The elements of a map's source in row-major order, if it permutes them into `value`."""
    return shapes.transpose(shapes.reshape(value, index_map.shape), index_map.order)


def subscript(value: Value, key: object) -> Value:
    """`value[key]`, as in NumPy, except that the indices cannot be masks."""
    entries = expand_key(key, value.ndim)
    picks = {n: e for n, e in enumerate(entries) if isinstance(e, Value) and e.number is None}
    if not picks:
        return _slice(value, tuple(entries))
    picks |= {n: build.as_value(e) for n, e in enumerate(entries) if not shapes.is_range(e)}
    sliced = _slice(value, tuple(slice(None) if n in picks else e for n, e in enumerate(entries)))
    return index(sliced, picks, are_apart=shapes.are_apart(key))


def traced_key(key: object) -> tuple[Any, ...]:
    """The entries of a subscript, with a value for each array or list of indices."""

    def traced(entry: Any) -> Any:
        if isinstance(entry, list | tuple | range):
            entry = _listed(entry)
        return build.as_value(entry) if hasattr(entry, "__dlpack__") else entry

    return tuple(map(traced, key if isinstance(key, tuple) else (key,)))


def _listed(indices: Sequence[Any]) -> Any:
    try:
        array = np.array(indices) if indices else np.empty(0, np.int64)
        if array.dtype.kind in "biu":
            return array
    except (Error, ValueError):
        pass
    remedy = "make an array of the indices"
    raise Error("a list of indices must be a regular one of Python's integers", remedy=remedy)


def _slice(value: Value, key: tuple[object, ...]) -> Value:
    layout = geometry.Layout.of(value.sizes)
    for step in plan_subscript(key, value.sizes, build.as_size):
        layout = layout.then(step)
    shape = tuple(map(build.extent_of, layout.levels[0]))
    if all(entry is None or entry == slice(None) for entry in key):
        return shapes.reshape(value, shape)
    if not (index_map := IndexMap.of(layout, shape, counters(shape))).is_inside():
        raise Error("an index is out of range")
    return restride(value, index_map)


def index(
    value: Value, picks: dict[int, Value], *, wraps: bool = True, are_apart: bool = False
) -> Value:
    """Index some axes by arrays. Their shape goes where NumPy puts it."""
    picked = shapes.broadcast_sizes(*(pick.sizes for pick in picks.values()))
    start = 0 if are_apart or max(picks) - min(picks) >= len(picks) else min(picks)
    whole = [size for axis, size in enumerate(value.sizes) if axis not in picks]
    shape = (*whole[:start], *picked, *whole[start:])
    places = iter([*range(start), *range(start + len(picked), len(shape))])
    trailing = (1,) * (len(whole) - start)
    indices = []
    for axis, size in enumerate(value.sizes):
        if axis in picks:
            pick = _checked(picks[axis], size, wraps=wraps)
            indices.append(shapes.reshape(pick, (*pick.sizes, *trailing)))
        else:
            indices.append(shapes.positions(shape, next(places)))
    return take(value, indices)


def gather(value: Value, picks: Value, axis: int, *, wraps: bool = True) -> Value:
    """As NumPy's `take_along_axis`, on an array that may be longer than `picks` on any axis."""
    indices = [shapes.positions(picks.sizes, a) for a in range(value.ndim)]
    indices[axis] = _checked(picks, value.sizes[axis], wraps=wraps)
    return take(value, indices)


def take(
    value: Value, indices: Sequence[Value], mask: Value | None = None, other: object = 0
) -> Value:
    """The elements at `indices`: an int64 array for each axis, in range wherever `mask` holds."""
    graph, extras = Graph.current(), [] if mask is None else [mask, build.cast(other, value.dtype)]
    operands = shapes.broadcast(*indices, *extras)
    handles = [graph.in_memory(value), *(operand.handle for operand in operands)]
    segments = ir.DenseI32ArrayAttr.get([1, len(indices), *[len(extras) // 2] * 2])
    shape = operands[0].sizes
    load = graph.emit(
        "tile.load", [type_of(value.dtype, shape)], handles, operandSegmentSizes=segments
    )
    return define(load.result, value.dtype, shape)


def _checked(picks: Value, size: Size, *, wraps: bool) -> Value:
    if not picks.dtype.is_integer:
        remedy = "choose with tl.where" if picks.dtype == dtypes.bool_ else None
        raise Error(f"indices must be integers, not {picks.dtype}", remedy=remedy)
    picks = build.cast(picks, dtypes.int64)
    if (largest := _largest_coordinate(picks.handle)) is not None and at_most(largest + 1, size):
        return picks
    length, of_size = build.as_value(size), f" for an axis of size {size}" * isinstance(size, int)
    is_inside = (picks >= (-length if wraps else 0)) & (picks < length)
    build.require(is_inside, f"an index is out of range{of_size}")
    return build.where(picks < 0, picks + length, picks) if wraps else picks


def _largest_coordinate(handle: ir.Value) -> "Size | None":
    """Of indices that only count along an axis, and so need no check."""
    while isinstance(handle.owner, tile.VIEWS):
        handle = handle.owner.source
    return tile.array_shape(handle.type)[0] - 1 if isinstance(handle.owner, tile.IotaOp) else None


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    """A few pieces of one size are chosen by coordinate. Others are written into one array."""
    others = [(*piece.shape[:axis], *piece.shape[axis + 1 :]) for piece in pieces]
    if any(shape != others[0] for shape in others):
        shown = " and ".join(str(list(piece.sizes)) for piece in pieces)
        raise Error(f"cannot concatenate the shapes {shown} along axis {axis}")
    pieces = [piece for piece in pieces if piece.sizes[axis]] or pieces[:1]
    first, lengths = pieces[0], [piece.sizes[axis] for piece in pieces]
    shape = (*first.sizes[:axis], sum(lengths), *first.sizes[axis + 1 :])
    if len(pieces) <= MAX_SELECTED_PIECES and all(equal(n, lengths[0]) for n in lengths):
        *earlier, result = (shapes.unsqueeze(piece, axis) for piece in pieces)
        numbers = shapes.positions((len(pieces), *first.sizes[axis:]), 0)
        for number, piece in enumerate(earlier):
            result = build.where(numbers == number, piece, result)
        return shapes.reshape(result, shape)
    graph, layout = Graph.current(), Layout.packed(shape, first.dtype)
    array = graph.buffer(layout)
    start: Size = 0
    for piece in pieces:
        part = layout._replace(shape=piece.sizes)
        graph.store(graph.window(array, part, start * layout.strides[axis]), piece)
        start += piece.sizes[axis]
    return graph.load(array)


def dot(lhs: Value, rhs: Value, precision: str | None = None) -> Value:
    """In at least 32 bits. The matrices of a batch that share `rhs` count as one tall matrix."""
    if lhs.ndim > 2 and rhs.ndim == 2 and lhs.sizes[-1] == rhs.sizes[0]:
        tall = shapes.reshape(lhs, (product(lhs.sizes[:-1]), lhs.sizes[-1]))
        return shapes.reshape(dot(tall, rhs, precision), (*lhs.sizes[:-1], rhs.sizes[1]))
    return build.dot(lhs, rhs, None, precision)


def matmul(lhs: Value, rhs: Value) -> Value:
    """`lhs @ rhs`, rounded once to the type of the operands. Of fp8 it is f32."""
    product, dtype = dot(lhs, rhs), promote_dtypes(lhs.dtype, rhs.dtype)
    return product if dtype.is_float and dtype.bits == 8 else product.to(dtype)
