"""The way from a kernel's argument to one of its tiles, as restrides, and back."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

from tilewright.builder import Value, shapes
from tilewright.core import dtypes, guards
from tilewright.core.arrays import Array
from tilewright.core.geometry import Shape
from tilewright.core.guards import Values
from tilewright.core.indexing import IndexMap, Strided
from tilewright.core.layouts import Layout
from tilewright.core.overlap import overlap, overlaps_itself
from tilewright.frontend.graphs import arrays
from tilewright.frontend.graphs.building import Graph


class Route(NamedTuple):
    argument: int
    maps: Sequence[IndexMap]
    """Each is affine, and picks from the result of the one before."""

    def read(self, array: Value) -> Value:
        return reduce(arrays.restride, self.maps, array)


def fill_their_array(routes: Sequence[Route]) -> bool:
    """Whether stores by `routes` write each element of their array exactly once."""
    if any(later.order is None for route in routes for later in route.maps[1:]):
        return False
    parts = [route.maps[0] for route in routes]
    if len(parts) == 1 and parts[0].order is not None:
        return True
    example = guards.current()
    example.checks.append(partial(_are_a_partition, parts))
    return _are_a_partition(parts, example.values)


def _are_a_partition(parts: Sequence[IndexMap], values: Values) -> bool:
    found = []
    for part in parts:
        strides, offset = _strided(part)
        layout = Layout(part.shape, strides, dtypes.uint8).at(values)
        found.append(Array(1 + guards.value_at(offset, values), *layout))
    return (
        sum(part.size for part in found) == math.prod(guards.values_at(parts[0].source, values))
        and not any(map(overlaps_itself, found))
        and not any(overlap(*pair) for pair in combinations(found, 2))
    )


def assemble(pieces: Sequence[tuple[Route, Value]]) -> Value:
    """The array that stores of some values leave."""
    parts = []
    shape: Shape = pieces[0][0].maps[0].source
    for (_, (first, *rest)), value in pieces:
        value = reduce(arrays.unpermute, reversed(rest), value)
        if first.order is not None:
            return shapes.reshape(arrays.unpermute(value, first), shape)
        parts.append((_strided(first), shapes.reshape(value, first.shape)))
    graph = Graph.current()
    array = graph.buffer(Layout.packed(shape, value.dtype))
    for (strides, offset), part in parts:
        graph.store(graph.window(array, Layout(part.sizes, strides, part.dtype), offset), part)
    return graph.load(array)


def _strided(index_map: IndexMap) -> Strided:
    assert index_map.strided is not None
    return index_map.strided
