"""The order in memory of the arrays that a value comes from, which its own array had best keep."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tilewright.core.geometry import Shape
from tilewright.core.guards import estimate
from tilewright.core.indexing import row_major
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.interface import axes

ALIGNED_ELEMENTS = 8
"""Rows of a multiple of these can be read in vectors, and by TMA."""

Steps: TypeAlias = tuple[int, ...]
"""For each axis, how far apart neighbours lie in the example. It is 0 where they are the same."""


def steps_of(shape: Shape, strides: Sequence[Size]) -> Steps:
    return tuple(abs(estimate(step)) * (n != 1) for n, step in zip(shape, strides, strict=True))


def carried(op: ir.OpView, operands: Mapping[ir.Value, Steps]) -> Steps:
    """Those of the result of `op`.

    Several operands leave it to the first that has every axis, and if possible aligned rows.
    """
    shape = tile.array_shape(op.result.type)
    if isinstance(op, tile.REGROUPINGS):
        moves = tile.strided_of(op).strides if isinstance(op, tile.RestrideOp) else row_major(shape)
        source = tile.array_shape(op.source.type)
        return tuple(_distance(n, source, operands[op.source]) for n in steps_of(shape, moves))
    if isinstance(op, tile.VIEWS):
        places, steps = axes(op).places(), operands[op.source]
        moved = {place: steps[axis] for axis, place in places.items()}
        return tuple(moved.get(axis, 0) for axis in range(len(shape)))
    if isinstance(op, tile.ReduceOp):
        return tuple(n for axis, n in enumerate(operands[op.source]) if axis != op.axis.value)
    whole = [steps for steps in operands.values() if _spans(steps, shape)]
    if whole and not isinstance(op, tile.DotOp | tile.LoadOp):
        return max(whole, key=lambda steps: has_aligned_rows(order_of(steps, shape), shape))
    if isinstance(op, tile.DotOp | tile.LoadOp) or not operands:
        return steps_of(shape, row_major(shape))
    return next(iter(operands.values())) or (0,) * len(shape)


def order_of(steps: Steps, shape: Shape) -> list[int]:
    """The axes, outermost first."""
    if not _spans(steps, shape):
        return [*range(len(shape))]
    moving = iter(sorted((a for a, n in enumerate(shape) if n != 1), key=lambda a: -steps[a]))
    return [axis if size == 1 else next(moving) for axis, size in enumerate(shape)]


def has_aligned_rows(order: Sequence[int], shape: Shape) -> bool:
    sizes = (estimate(shape[axis]) for axis in reversed(order) if shape[axis] != 1)
    return next(sizes, 1) % ALIGNED_ELEMENTS == 0


def _spans(steps: Steps, shape: Shape) -> bool:
    return len(steps) == len(shape) and all(n == 1 or s for n, s in zip(shape, steps, strict=True))


def _distance(elements: int, shape: Shape, steps: Steps) -> int:
    """From the first element of an array to the one so many later in row-major order."""
    distance = 0
    for size, step in zip(reversed(shape), reversed(steps), strict=True):
        elements, coordinate = divmod(elements, max(estimate(size), 1))
        distance += coordinate * step
    return distance
