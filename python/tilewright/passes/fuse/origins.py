"""What lies upstream of each value of a graph. Groups grow from the end, so this is their sight."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from tilewright.core.geometry import Shape
from tilewright.core.guards import estimate
from tilewright.core.mlir import arith, ir
from tilewright.core.symbolic import Size, product
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import SLOW, rules
from tilewright.ir.types import dtype_of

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
    max_length: "Size | None" = None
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
    def sizes(self) -> Shape:
        return tuple(tile.array_shape(self.source.type)[axis] for axis in self.axes)

    @property
    def is_along_rows(self) -> bool:
        return product(tile.array_shape(self.source.type)[self.axes[-1] + 1 :]) == 1


def is_plain_load(op: ir.OpView) -> bool:
    return isinstance(op, tile.LoadOp) and len(op.operands) == 1


def keeps_order(op: ir.OpView | ir.Block) -> bool:
    """Whether `op` gives the elements of its source in the same row-major order."""
    return isinstance(op, (*tile.REGROUPINGS, tile.BroadcastOp)) and tile.index_map(op).keeps_order


def tile_operands(op: ir.OpView) -> list[ir.Value]:
    return list(op.operands)[isinstance(op, tile.LoadOp) :]


def find_origins(arguments: Iterable[ir.Value], ops: Iterable[ir.OpView]) -> dict[ir.Value, Origin]:
    """`ops` are in order, and each gives one value."""
    origins = dict.fromkeys(arguments, Origin())
    for op in ops:
        origins[op.result] = _origin(op, {value: origins[value] for value in tile_operands(op)})
    return origins


def _origin(op: ir.OpView, operands: dict[ir.Value, Origin]) -> Origin:
    max_length = next(
        (origin.max_length for origin in operands.values() if origin.max_length), None
    )
    match op:
        case tile.LoadOp():
            return Origin(0 if is_plain_load(op) else math.inf, _bytes(op.result))
        case tile.ReduceOp() if op.combiner.value == "maximumf":
            max_length = product(Reduction.ending_in(op).sizes)
        case tile.DotOp() | tile.ScanOp():
            max_length = None
    if isinstance(op, tile.DotOp | tile.CombinerOp):
        return Origin(math.inf, math.inf, op, max_length)
    is_slow = rules(op).cost >= SLOW and _elements(op.result) not in (0, 1)
    own = math.inf if is_slow else bool(operands) and not isinstance(op, tile.VIEWS)
    origin = Origin(
        own + sum(origin.ops for origin in operands.values()),
        sum(origin.traffic for origin in operands.values()),
        max_length=max_length,
    )
    # If a kernel has to end after its dot, it had better do so before the values widen again.
    for value, before in () if isinstance(op, WIDENINGS) else operands.items():
        if (
            before.anchor is not None
            and _elements(value) == _elements(op.result)
            and _has_one_user(value)
        ):
            origin = replace(origin, anchor=before.anchor)
    return origin


def _has_one_user(value: ir.Value) -> bool:
    first, *others = (use.owner for use in islice(value.uses, 4))
    return all(other == first for other in others) and (
        not others or rewriting.is_elementwise(first)
    )


def _elements(value: ir.Value) -> Size:
    return product(tile.array_shape(value.type))


def _bytes(value: ir.Value) -> int:
    return estimate(_elements(value)) * dtype_of(value.type).itemsize
