"""Whether accesses reach each element once, so that a gradient can be stored and not added."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from tilewright.analysis.accesses import has_disjoint_tiles
from tilewright.analysis.separation import unmoved
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.types import shape_of
from tilewright.passes.differentiate.factoring import placed
from tilewright.passes.differentiate.joint import are_neighbours, is_known_to_host

_KEEP_ALL = geometry.Permute, geometry.Flatten, geometry.Ravel, geometry.Squeeze, geometry.Unsqueeze


def reached_once(
    symbols: Symbols, op: tile.AccessOp, view: ir.Value | None = None
) -> "Size | None":
    """If no two programs or positions meet in an element: how many they reach, or at least 0.

    It asks about a plain access to `view` in the place of `op`, if that is given.
    """
    grid = op.parent.opview
    if not isinstance(grid, tile.GridOp) or (view is None and (op.indices or op.mask is not None)):
        return None
    view = op.array if view is None else view
    layout, is_exact = symbols.view(view)[1], True
    counts = {
        symbols.size(at): symbols.size(n)
        for at, n in zip(grid.program.arguments, grid.operands, strict=True)
    }
    unused = {position for position, count in counts.items() if count != 1}
    for step, _, levels in layout.history:
        match step:
            case geometry.Index(positions):
                unused -= set(positions)
                is_exact &= all(
                    at is None or symbols.holds(geometry.Bound(at, size))
                    for at, size in zip(positions, levels[0], strict=True)
                )
            case geometry.Expand(shape) if set(shape) <= {1, geometry.WHOLE}:
                pass
            case geometry.Tile(floor_mode=is_floored) if has_disjoint_tiles(layout):
                is_exact &= is_floored
            case geometry.Slice(_, start, stop, _):
                if not all(map(is_known_to_host, filter(None, (start, stop)))):
                    return None
            case geometry.Segment():
                segment = next(x for x in _chain(view) if isinstance(x, tile.SegmentViewOp))
                if not are_neighbours(segment):
                    return None
                rows = rewriting.sources_of(segment.parameters) & set(grid.program.arguments)
                unused -= {symbols.size(row) for row in rows if len(rows) == 1}
            case _ if not isinstance(step, _KEEP_ALL):
                return None
    steps = (step for step, _, _ in layout.history if isinstance(step, geometry.Index))
    fixed = [at for step in steps for at in step.positions if at is not None]
    if unused or not all(at in counts or is_known_to_host(at) for at in fixed):
        return None
    count = symbolic.product([*layout.levels[0], *counts.values()])
    return count if is_exact and is_known_to_host(count) else 0


def are_disjoint(symbols: Symbols, ops: Sequence[tile.AccessOp]) -> bool:
    """Whether each two accesses to one array part ways at a slice or at a fixed position."""
    histories = [symbols.view(op.array)[1].history for op in ops]
    return all(_part_ways(symbols, *pair) for pair in combinations(histories, 2))


def _part_ways(symbols: Symbols, first: Sequence[Any], second: Sequence[Any]) -> bool:
    for (a, *place), (b, *other_place) in zip(first, second, strict=False):
        if place != other_place:
            return False
        if isinstance(a, geometry.Slice) and isinstance(b, geometry.Slice) and a != b:
            limits: Sequence[Any] = a.start, a.stop, b.start, b.stop
            is_plain = (a.axis, a.step) == (b.axis, b.step) and a.step > 0 and None not in limits
            if not (is_plain and all(symbols.proves(0, limit) for limit in limits)):
                return False
            return symbols.proves(limits[1], limits[2]) or symbols.proves(limits[3], limits[0])
        if isinstance(a, geometry.Index) and isinstance(b, geometry.Index) and a != b:
            pairs = zip(a.positions, b.positions, strict=True)
            return any(isinstance(i, int) and isinstance(j, int) and i != j for i, j in pairs)
        if a != b:
            return False
    return False


def picks(op: tile.LoadOp) -> dict[int, int] | None:
    """If an indexed load takes one element from each row of its view: the axes of those rows.

    They are given as the axis of the view for each axis of the tile.
    """
    shape, labels, rows = shape_of(op.tile.type), op.array.type.levels[0], dict[int, int]()
    for axis, index in enumerate(op.indices):
        if isinstance(unmoved(index).owner, tile.IotaOp):
            for at in placed(index).spanned:
                if shape[at] == labels[axis]:
                    rows.setdefault(at, axis)
    return rows if all(n == 1 or at in rows for at, n in enumerate(shape)) else None


def _chain(view: ir.Value) -> list[ir.OpView]:
    return [] if tile.is_array(view) else [view.owner, *_chain(view.owner.source)]
