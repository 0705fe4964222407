"""Views of the arrays of a fused function. A graph has only values, so a write makes new ones.

Writing to a view gives the array that it shows new contents, and then all views of that array are
taken again.
"""

import math
import operator
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import tilewright.builder as build
from tilewright.builder import Value, shapes
from tilewright.builder.values import apply
from tilewright.fusion import arrays
from tilewright.fusion.routes import Stride
from tilewright.ir import tile

VIEW_OPS = frozenset(("tile.broadcast", "tile.reshape", "tile.restride", "tile.transpose"))


@dataclass(frozen=True, eq=False)
class _View:
    value: "weakref.ref[Value]"
    source: Value
    op: str
    attributes: Mapping[str, Any]
    shape: tuple[int, ...]

    @property
    def stride(self) -> Stride:
        """Its elements among those of its source, in row-major order."""
        steps, given = tile.row_major(self.source.shape), self.attributes
        match self.op:
            case "tile.restride":
                return Stride(self.shape, tuple(given["strides"]), given["offset"])
            case "tile.transpose":
                return Stride(self.shape, tuple(steps[axis] for axis in given["order"]), 0)
            case "tile.reshape":
                return Stride(self.shape, tile.row_major(self.shape), 0)
        kept = zip(given["axes"], steps, self.source.shape, strict=True)
        moving = {axis: step for axis, step, size in kept if size != 1}
        return Stride(self.shape, tuple(moving.get(a, 0) for a in range(len(self.shape))), 0)


class Aliases:
    def __init__(self) -> None:
        self.strides: dict[Value, tuple[int, ...]] = {}
        """Of the arrays that may not be row-major."""
        self._views: dict[int, _View] = {}
        """Those that something still refers to, by `id`, each after its source."""

    def add(self, view: Value, source: Value, op: str, attributes: Mapping[str, Any]) -> None:
        key, views = id(view), self._views
        reference = weakref.ref(view, lambda _: views.pop(key, None))
        views[key] = _View(reference, source, op, attributes, view.shape)

    def base_of(self, value: Value) -> Value:
        """The array that owns the memory which `value` shows."""
        return self._chain(value)[0]

    def are_same(self, first: Value, second: Value) -> bool:
        """Whether both are the same steps from one base, as in `x[0] += 1`."""
        (base, views), (other, others) = self._chain(first), self._chain(second)
        return base is other and [v.stride for v in views] == [v.stride for v in others]

    def is_stretched(self, value: Value) -> bool:
        """Whether `value` comes from a broadcast that repeats elements."""
        views = self._chain(value)[1]
        return any(math.prod(view.shape) > math.prod(view.source.shape) for view in views)

    def detach_stretched(self, value: Value) -> None:
        """Make such a broadcast an array of its own."""
        for view in self._chain(value)[1]:
            if math.prod(view.shape) > math.prod(view.source.shape):
                del self._views[id(view.value())]

    def write(self, target: Value, contents: Value) -> None:
        """Change `target`, so that every name for it and all that shares its memory see that."""
        base, views = self._chain(target)
        for view in reversed(views):
            contents = _scatter(view.source, view.stride, contents)
        vars(base).update(vars(contents))
        changed = {id(base)}
        for key, view in list(self._views.items()):
            value = view.value()
            if value is not None and id(view.source) in changed and self.base_of(value) is base:
                taken = apply(view.op, [view.source], sizes=view.shape, **view.attributes)
                vars(value).update(vars(taken))
                changed.add(key)

    def _chain(self, value: Value) -> tuple[Value, list[_View]]:
        """The base of `value`, and the views that lead from there to it."""
        views = []
        while view := self._views.get(id(value)):
            views.append((value, view))
            value = view.source
        base, chain = value, list[_View]()
        strides = self.strides.get(base) or tile.row_major(base.shape)
        for shown, view in reversed(views):
            if view.op == "tile.reshape" and not _can_reshape(view, strides):
                base, chain, strides = shown, [], tile.row_major(view.shape)
            else:
                chain.append(view)
                moves = _moves(view.source.shape, view.stride)
                strides = tuple(int(np.dot(move, strides)) for move in moves)
        return base, chain


def _can_reshape(view: _View, strides: Sequence[int]) -> bool:
    """Whether NumPy and PyTorch need no copy: no new axis spans two that lie apart in memory."""
    axes = [(n, step) for n, step in zip(view.source.shape, strides, strict=True) if n != 1]
    borders, lanes = set(accumulate(view.shape, operator.mul)), 1
    for (size, step), (inner, inner_step) in pairwise(axes):
        lanes *= size
        if step != inner * inner_step and lanes not in borders:
            return False
    return True


def _coordinates(position: int, shape: Sequence[int]) -> np.ndarray[Any, Any]:
    pairs = zip(tile.row_major(shape), shape, strict=True)
    return np.array([position // step % max(size, 1) for step, size in pairs], np.int64)


def _moves(shape: Sequence[int], stride: Stride) -> list[np.ndarray[Any, Any]]:
    """For each axis of a view, how one step along it changes the coordinates in its source."""
    origin = _coordinates(stride.offset, shape)
    return [
        _coordinates(stride.offset + step * (size > 1), shape) - origin
        for size, step in zip(stride.shape, stride.strides, strict=True)
    ]


def _scatter(source: Value, stride: Stride, contents: Value) -> Value:
    """`source`, with `contents` in place of the elements that `stride` picks."""
    if 0 in stride.shape:
        return source
    if stride.permutes(math.prod(source.shape)):
        return shapes.reshape(stride.undo(contents), source.shape)
    # It is a slice, so each of its long axes runs along one of the source's, in their order.
    counts, steps = [1] * source.ndim, [1] * source.ndim
    for size, move in zip(stride.shape, _moves(source.shape, stride), strict=True):
        for axis in np.flatnonzero(move).tolist():
            counts[axis], steps[axis] = size, int(move[axis])
    contents = shapes.reshape(contents, tuple(counts))
    is_picked, indices = build.as_value(True), []
    for axis, start in enumerate(_coordinates(stride.offset, source.shape).tolist()):
        count, step, at = counts[axis], steps[axis], shapes.positions(source.shape, axis)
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
