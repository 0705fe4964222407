"""Which axes of a tile the out-of-bounds conditions of an access involve.

A reduction applies a condition that involves its axis, and passes on any other. So the answer comes
from how the kernel is written, never from what a back end can prove or sees at run time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tilewright.core.geometry import Layout
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.types import shape_of


def index_axes(index: ir.Value) -> frozenset[int]:
    """The axes that an index had before it was broadcast, apart from those of size 1."""
    axes = list(range(len(shape_of(index.type))))
    while isinstance(op := index.owner, tile.BroadcastOp | tile.MaskOp):
        if isinstance(op, tile.BroadcastOp):
            axes = [axes[axis] for axis in from_attribute(op.axes)]
        index = op.source
    return frozenset(a for a, size in zip(axes, shape_of(index.type), strict=True) if size != 1)


def bound_axes(op: tile.AccessOp, layout: Layout) -> list[frozenset[int]]:
    """For each bound that `Symbols.access` gives, the axes of the tile that it involves."""
    sizes = enumerate(shape_of(op.tile.type))
    axes: Sequence[frozenset[int]] = [*map(index_axes, op.indices)] or [
        frozenset([axis] * (size != 1)) for axis, size in sizes
    ]
    _, bounds = layout.access([*map(_Index, axes)])
    return [_axes_of(bound.index) for bound in bounds]


@dataclass(frozen=True)
class _Index:
    """An index of which only the axes are known. No arithmetic makes it lose one."""

    axes: frozenset[int]

    def _combine(self, other: object) -> Self:
        return type(self)(self.axes | _axes_of(other))

    __add__ = __radd__ = __sub__ = __mul__ = __floordiv__ = __mod__ = _combine


def _axes_of(index: object) -> frozenset[int]:
    return index.axes if isinstance(index, _Index) else frozenset()
