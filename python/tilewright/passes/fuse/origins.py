"""What lies upstream of each value of a graph. Groups grow from the end, so this is their sight."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from tilewright.core.mlir import arith, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.interface import SLOW, rules
from tilewright.ir.types import dtype_of

VIEWS = (tile.BroadcastOp, tile.TransposeOp, tile.ReshapeOp, tile.RestrideOp)
WIDENINGS = (arith.ExtFOp, arith.ExtSIOp, arith.ExtUIOp)
MAX_FREE_OPS = 24
MAX_CHEAP_OPS = 6


@dataclass(frozen=True)
class Origin:
    ops: float = 0
    """How many it takes to compute the value from memory. Anything slow makes this infinite."""
    traffic: float = 0
    """The bytes that those read."""
    anchor: ir.OpView | None = None
    """The dot or reduction that nothing needs but through this value."""
    peak: int | None = None
    """The length of the last maximum on the way here, if no dot came after it."""

    @property
    def is_free(self) -> bool:
        """Whether it follows from coordinates and constants, in a few steps."""
        return not self.traffic and self.ops <= MAX_FREE_OPS

    def is_cheap(self, value: ir.Value) -> bool:
        """Whether computing `value` costs little more than reading it would."""
        return self.ops <= MAX_CHEAP_OPS and self.traffic <= 1.25 * _bytes(value)


@dataclass(frozen=True)
class Reduction:
    """Reductions of one kind that follow each other at once, as one over several axes."""

    source: ir.Value
    axes: tuple[int, ...]

    @staticmethod
    def ending_in(op: tile.ReduceOp) -> "Reduction":
        source, axes = op.source, [op.axis.value]
        while isinstance(inner := source.owner, tile.ReduceOp) and _has_one_user(source):
            if inner.combiner != op.combiner:
                break
            source, dropped = inner.source, inner.axis.value
            axes = sorted([dropped, *(axis + (axis >= dropped) for axis in axes)])
        return Reduction(source, tuple(axes))

    @property
    def sizes(self) -> list[int]:
        return [tile.array_shape(self.source.type)[axis] for axis in self.axes]

    @property
    def is_along_rows(self) -> bool:
        return math.prod(tile.array_shape(self.source.type)[self.axes[-1] + 1 :]) == 1


def is_plain_load(op: ir.OpView) -> bool:
    return isinstance(op, tile.LoadOp) and len(op.operands) == 1


def keeps_order(op: ir.OpView | ir.Block) -> bool:
    """Whether `op` gives the lanes of its source in the same row-major order."""
    is_view = isinstance(op, tile.ReshapeOp | tile.BroadcastOp)
    if isinstance(op, tile.RestrideOp):
        shape = tile.array_shape(op.result.type)
        axes = zip(shape, from_attribute(op.strides), tile.row_major(shape), strict=True)
        is_view = all(size == 1 or stride == packed for size, stride, packed in axes)
    return is_view and _lanes(op.source) == _lanes(op.result)


def tile_operands(op: ir.OpView) -> list[ir.Value]:
    return list(op.operands)[isinstance(op, tile.LoadOp) :]


def find_origins(arguments: Iterable[ir.Value], ops: Iterable[ir.OpView]) -> dict[ir.Value, Origin]:
    """`ops` are in order, and each gives one value."""
    origins = dict.fromkeys(arguments, Origin())
    for op in ops:
        origins[op.result] = _origin(op, {value: origins[value] for value in tile_operands(op)})
    return origins


def _origin(op: ir.OpView, operands: dict[ir.Value, Origin]) -> Origin:
    peak = next((origin.peak for origin in operands.values() if origin.peak), None)
    match op:
        case tile.LoadOp():
            return Origin(0 if is_plain_load(op) else math.inf, _bytes(op.result))
        case tile.ReduceOp() if op.combiner.value == "maximumf":
            peak = math.prod(Reduction.ending_in(op).sizes)
        case tile.DotOp() | tile.ScanOp():
            peak = None
    if isinstance(op, tile.DotOp | tile.CombinerOp):
        return Origin(math.inf, math.inf, op, peak)
    is_slow = rules(op).cost >= SLOW and _lanes(op.result) > 1
    own = math.inf if is_slow else bool(operands) and not isinstance(op, VIEWS)
    origin = Origin(
        own + sum(origin.ops for origin in operands.values()),
        sum(origin.traffic for origin in operands.values()),
        peak=peak,
    )
    # If a kernel has to end after its dot, it had better do so before the values widen again.
    for value, before in () if isinstance(op, WIDENINGS) else operands.items():
        if (
            before.anchor is not None
            and _lanes(value) == _lanes(op.result)
            and _has_one_user(value)
        ):
            origin = replace(origin, anchor=before.anchor)
    return origin


def _has_one_user(value: ir.Value) -> bool:
    first, *others = (use.owner for use in islice(value.uses, 4))
    return all(other == first for other in others) and (
        not others or rewriting.is_elementwise(first)
    )


def _lanes(value: ir.Value) -> int:
    return math.prod(tile.array_shape(value.type))


def _bytes(value: ir.Value) -> int:
    return _lanes(value) * dtype_of(value.type).itemsize
