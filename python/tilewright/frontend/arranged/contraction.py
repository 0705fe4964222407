"""The axes that a dot of two views walks, tile by tile.

Out-of-bounds elements count as zero in a dot, so a matmul whose inner sizes differ would run, and
be wrong.
"""

from tilewright.builder import View
from tilewright.core import geometry, symbolic
from tilewright.core.symbolic import Size

_ELEMENT = symbolic.variable("#element")


def contracted_extents(lhs: View, rhs: View) -> "tuple[Size, Size] | None":
    """The lengths of the two axes, if both operands are the same run-time tile of their axis."""
    if not (lhs.is_innermost and rhs.is_innermost) or min(lhs.ndim, rhs.ndim) < 2:
        return None
    first, second = _tiled_axis(lhs.layout, lhs.ndim - 1), _tiled_axis(rhs.layout, rhs.ndim - 2)
    if (
        first
        and second
        and first[0] == second[0]
        and symbolic.variables(first[0]) != {str(_ELEMENT)}
    ):
        return first[1], second[1]
    return None


def _tiled_axis(layout: geometry.Layout, axis: int) -> "tuple[Size, Size] | None":
    """Where a tile's elements along `axis` lie in the axis that it was cut from, and its length."""
    elements = tuple(_ELEMENT if a == axis else 0 for a in range(len(layout.levels[-1])))
    indices: geometry.Indices = (*((0,) * len(level) for level in layout.levels[:-1]), elements)
    for step, level, levels in reversed(layout.history):
        indices = indices[:level] + step.undo(levels[level:], indices[level:], [])
        if isinstance(step, geometry.Tile):
            for index, extent in zip(indices[level], levels[level], strict=True):
                if str(_ELEMENT) in symbolic.variables(index):
                    return index, extent
    return None
