"""The way from a kernel's argument to one of its tiles, as restrides, and back."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from tilewright.builder import Value, shapes
from tilewright.core import dtypes, geometry, symbolic
from tilewright.core.arrays import Array
from tilewright.core.overlap import overlap, overlaps_itself
from tilewright.core.symbolic import Size, Variable, is_at_most
from tilewright.fusion import arrays
from tilewright.fusion.graphs import Graph, Layout
from tilewright.ir import tile


class NotLiftable(Exception):  # noqa: N818
    """A kernel does something that only a launch of its own can."""


def counter(axis: int, count: int) -> Size:
    """The position along one axis of a `Stride`."""
    return symbolic.variable(f"@{axis}", 0, count - 1) if count > 1 else 0


class Stride(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(layout: geometry.Layout, shape: Any, at: Sequence[Size] | None = None) -> "Stride":
        """The elements `at` some counters of `shape`. None may be overhang or padding."""
        at = [counter(*axis) for axis in enumerate(shape)] if at is None else at
        coordinates, bounds = layout.locate((tuple(at),))
        for bound in (*map(geometry.Bound, at, layout.levels[0]), *bounds):
            if not (is_at_most(0, bound.index) and is_at_most(bound.index + 1, bound.size)):
                raise NotLiftable
        source: Any = layout.source_shape
        flat = sum(i * step for i, step in zip(coordinates, tile.row_major(source), strict=True))
        strides, offset = [0] * len(shape), 0
        for term in symbolic.terms(symbolic.recombine(flat)):
            match term:
                case (), factor:
                    offset = factor
                case (Variable(name),), factor if name.startswith("@"):
                    strides[int(name[1:])] = factor
                case _:
                    raise NotLiftable
        return Stride(tuple(shape), tuple(strides), offset)

    @property
    def order(self) -> list[int]:
        """Its axes as they lie in the source, outermost first."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def permutes(self, elements: int) -> bool:
        """Whether it only regroups and reorders the axes of a source of so many elements."""
        axes = [axis for axis in self.order if self.shape[axis] > 1]
        shape, strides = ([of[axis] for axis in axes] for of in (self.shape, self.strides))
        return math.prod(shape) == elements and tuple(strides) == tile.row_major(shape)

    def undo(self, value: Value) -> Value:
        """The row-major source that it permutes into `value`."""
        return shapes.transpose(shapes.reshape(value, self.shape), self.order)


class Route(NamedTuple):
    argument: int
    shape: tuple[int, ...]
    """Of the argument."""
    strides: Sequence[Stride]
    """Each acts on the result of the one before."""

    def read(self, array: Value) -> Value:
        return reduce(lambda value, stride: arrays.restride(value, *stride), self.strides, array)


def fill_their_array(routes: Sequence[Route]) -> bool:
    """Whether stores by `routes` write each element of their array exactly once."""
    for _, _, strides in routes:
        if not all(b.permutes(math.prod(a.shape)) for a, b in pairwise(strides)):
            return False
    parts = [Array(1 + s.offset, *s[:2], dtypes.uint8) for s in (r.strides[0] for r in routes)]
    return (
        sum(part.size for part in parts) == math.prod(routes[0].shape)
        and not any(map(overlaps_itself, parts))
        and not any(overlap(*pair) for pair in combinations(parts, 2))
    )


def assemble(pieces: Sequence[tuple[Route, Value]]) -> Value:
    """The array that stores of some values leave."""
    parts = []
    for (_, shape, (first, *rest)), value in pieces:
        value = reduce(lambda value, stride: stride.undo(value), reversed(rest), value)
        if first.permutes(math.prod(shape)):
            return shapes.reshape(first.undo(value), shape)
        parts.append((first, shapes.reshape(value, first.shape)))
    graph, whole = Graph.current(), Layout.packed(shape, value.dtype)
    array = graph.buffer(whole)
    for (shape, strides, offset), part in parts:
        graph.store(graph.window(array, Layout(shape, strides, part.dtype), offset), part)
    return graph.load(array)
