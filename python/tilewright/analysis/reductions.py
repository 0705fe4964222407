"""The ops that reduce or scan a whole axis."""

from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.rewriting import ancestors, is_elementwise, walk
from tilewright.ir.types import shape_of


def ended_axis(op: ir.OpView) -> str | None:
    """The whole axis that a loop could accumulate `op` over."""
    match op:
        case tile.ReduceOp():
            extent = shape_of(op.source.type)[op.axis.value]
        case tile.ReduceWithOp() if has_plain_body(op):
            extent = shape_of(op.operands[0].type)[op.axis.value]
        case tile.DotOp():
            extent = shape_of(op.lhs.type)[-1]
        case tile.FoldOp():
            extent = op.label.value
        case _:
            return None
    return extent if isinstance(extent, str) else None


def scanned_axis(op: ir.OpView) -> str | None:
    extent = shape_of(op.tile.type)[op.axis.value] if isinstance(op, tile.ScanOp) else None
    return extent if isinstance(extent, str) else None


def has_plain_body(op: tile.CustomCombinerOp) -> bool:
    """Whether the combiner would work on tiles as it does on scalars."""
    return all(is_elementwise(inner) or isinstance(inner, tile.YieldOp) for inner in walk(op))


def is_in_fold(op: ir.OpView) -> bool:
    """Whether `op` sees only a run of the axis that it reduces."""
    label = ended_axis(op)
    return any(isinstance(a, tile.FoldOp) and a.label.value == label for a in ancestors(op))
