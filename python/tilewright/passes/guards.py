"""`tile-guard-sizes`: what the host computes from sizes is as small as they are."""

from tilewright.analysis.ranges import Range, Ranges
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import arith, func, ir
from tilewright.ir import tile
from tilewright.ir.declare import create
from tilewright.ir.types import integer
from tilewright.passes.base import Pass

UNGUARDED = Range(-SMALL_INDEX * 5 // 4, SMALL_INDEX * 5 // 4)
"""Leaves room to round a size up to whole tiles."""

_SIZE_ARITHMETIC = {
    f"arith.{name}" for name in ("addi", "subi", "muli", "floordivsi", "minsi", "maxsi")
}


class GuardSizes(Pass, name="tile-guard-sizes"):
    """Under `tile.small_indices`, have the host check that sums and products of sizes are small.

    That is what lets the indices of a flattened view be 32 bits wide.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        if tile.SMALL_INDICES not in kernel.attributes:
            return
        ranges, from_sizes = Ranges(), set()
        for op in list(kernel.entry_block.operations):
            if isinstance(op, tile.SizeOp | arith.ConstantOp):
                from_sizes.add(op.result)
            elif op.name in _SIZE_ARITHMETIC and from_sizes >= set(op.operands):
                value = op.result
                if value.type == integer(64) and not ranges.of(value).within(UNGUARDED):
                    low = max(ranges.of(value).low, -SMALL_INDEX)
                    value = assume(value, min(low, SMALL_INDEX), SMALL_INDEX)
                from_sizes.add(value)


def assume(value: ir.Value, low: int, high: int) -> ir.Value:
    """Give the uses of an op's result a `tile.assume` of it."""
    with ir.InsertionPoint.after(value.owner), value.owner.location:
        assumed = create(tile.AssumeOp, [value.type], [value], low=low, high=high)
    value.replace_all_uses_except(assumed.result, assumed.operation)
    return assumed.result
