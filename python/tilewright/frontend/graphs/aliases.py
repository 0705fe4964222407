"""Views of the arrays of a fused function. A graph has only values, so a write makes new ones.

Writing to a view gives the array that it shows new contents, and then all views of that array are
taken again.
"""

import math
import operator
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import tilewright.builder as build
from tilewright.builder import Value, shapes
from tilewright.builder.values import apply
from tilewright.core.geometry import Shape
from tilewright.core.indexing import IndexMap, Strided, row_major
from tilewright.core.lengths import as_length, lengths
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size
from tilewright.frontend.graphs import arrays
from tilewright.ir import tile


@dataclass(frozen=True, eq=False)
class _View:
    value: "weakref.ref[Value]"
    source: Value
    op: ir.OpView

    @property
    def index_map(self) -> IndexMap:
        return tile.index_map(self.op)

    @property
    def is_stretched(self) -> bool:
        return bool(math.prod(lengths(self.index_map.shape)) > math.prod(self.source.shape))

    @property
    def moves(self) -> list[list[Any]]:
        """For each of its axes, how one step changes the coordinates in its source."""
        strides, offset = self.strided
        origin = self.coordinates(offset)
        return [[*map(operator.sub, self.coordinates(offset + step), origin)] for step in strides]

    @property
    def strided(self) -> Strided:
        strided = self.index_map.strided
        assert strided is not None
        return strided

    def coordinates(self, position: Size) -> list[Any]:
        pairs = zip(lengths(row_major(self.source.sizes)), self.source.shape, strict=True)
        return [as_length(position) // step % max(size, 1) for step, size in pairs]


class Aliases:
    def __init__(self) -> None:
        self.strides: dict[Value, Shape] = {}
        """Of the arrays that may not be row-major."""
        self._views: dict[int, _View] = {}
        """Those that something still refers to, by `id`, each after its source."""

    def add(self, view: Value, source: Value, op: ir.OpView) -> None:
        key, views = id(view), self._views
        reference = weakref.ref(view, lambda _: views.pop(key, None))
        views[key] = _View(reference, source, op)

    def base_of(self, value: Value) -> Value:
        """The array that owns the memory which `value` shows."""
        return self._chain(value)[0]

    def are_same(self, first: Value, second: Value) -> bool:
        """Whether both are the same steps from one base, as in `x[0] += 1`."""
        (base, views), (other, others) = self._chain(first), self._chain(second)
        return base is other and [*map(_place, views)] == [*map(_place, others)]

    def is_stretched(self, value: Value) -> bool:
        """Whether `value` comes from a broadcast that repeats elements."""
        return any(view.is_stretched for view in self._chain(value)[1])

    def detach_stretched(self, value: Value) -> None:
        """Make such a broadcast an array of its own."""
        for view in self._chain(value)[1]:
            if view.is_stretched:
                del self._views[id(view.value())]

    def write(self, target: Value, contents: Value) -> None:
        """Change `target`, so that every name for it and all that shares its memory see that."""
        base, views = self._chain(target)
        for view in reversed(views):
            contents = _scatter(view, contents)
        vars(base).update(vars(contents))
        changed = {id(base)}
        for key, view in list(self._views.items()):
            value = view.value()
            if value is not None and id(view.source) in changed and self.base_of(value) is base:
                attributes = dict(view.op.attributes.items())
                taken = apply(view.op.name, [view.source], sizes=value.sizes, **attributes)
                vars(value).update(vars(taken))
                changed.add(key)

    def _chain(self, value: Value) -> tuple[Value, list[_View]]:
        """The base of `value`, and the views that lead from there to it."""
        views = []
        while view := self._views.get(id(value)):
            views.append((value, view))
            value = view.source
        base, chain = value, list[_View]()
        strides = lengths(self.strides.get(base) or row_major(base.sizes))
        for shown, view in reversed(views):
            if isinstance(view.op, tile.ReshapeOp) and not _can_reshape(view, strides):
                base, chain, strides = shown, [], lengths(row_major(shown.sizes))
            else:
                chain.append(view)
                strides = tuple(sum(map(operator.mul, move, strides)) for move in view.moves)
        return base, chain


def _place(view: _View) -> tuple[Shape, Strided]:
    return view.index_map.shape, view.strided


def _can_reshape(view: _View, strides: Sequence[int]) -> bool:
    """Whether NumPy and PyTorch need no copy: no new axis spans two that lie apart in memory."""
    axes = [(n, step) for n, step in zip(view.source.shape, strides, strict=True) if n != 1]
    borders, elements = list(accumulate(lengths(view.index_map.shape), operator.mul)), 1
    for (size, step), (inner, inner_step) in pairwise(axes):
        elements *= size
        if step != inner * inner_step and elements not in borders:
            return False
    return True


def _scatter(view: _View, contents: Value) -> Value:
    """The source of `view`, with `contents` in place of the elements that it picks."""
    source, index_map = view.source, view.index_map
    if 0 in index_map.shape:
        return source
    if index_map.order is not None:
        return shapes.reshape(arrays.unpermute(contents, index_map), source.sizes)
    # It is a slice, so each of its long axes runs along one of the source's, in their order.
    counts, steps = [1] * source.ndim, [1] * source.ndim
    for size, move in zip(lengths(index_map.shape), view.moves, strict=True):
        for axis in (axis for axis, step in enumerate(move) if step):
            counts[axis], steps[axis] = size, move[axis]
    contents = shapes.reshape(contents, tuple(counts))
    is_picked, indices = build.as_value(True), []
    for axis, start in enumerate(view.coordinates(view.strided.offset)):
        count, step, at = counts[axis], steps[axis], shapes.positions(source.sizes, axis)
        distance = at - start if step > 0 else start - at
        if count < source.shape[axis]:
            is_picked = is_picked & (distance >= 0) & (distance <= (count - 1) * abs(step))
        if abs(step) > 1:
            is_picked = is_picked & (distance % abs(step) == 0)
        indices.append(distance // abs(step) if abs(step) > 1 else distance)
    if all(n in (1, whole) for n, whole in zip(counts, source.shape, strict=True)):
        directions = tuple(slice(None, None, 1 if step > 0 else -1) for step in steps)
        return build.where(is_picked, arrays.subscript(contents, directions), source)
    return arrays.take(contents, indices, is_picked, source)
