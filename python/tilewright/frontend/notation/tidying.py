"""Checks and rewrites of the ops that a body made."""

from collections.abc import Iterator

from tilewright.builder.outlining import PLACEHOLDER
from tilewright.core.errors import Span
from tilewright.core.mlir import ir
from tilewright.frontend.notation.batching import walk
from tilewright.ir import tile
from tilewright.ir.locations import to_spans
from tilewright.ir.rewriting import is_removable, is_used
from tilewright.ir.types import Extent, shape_of

OUT_OF_REACH = "builtin.unrealized_conversion_cast"
"""Stands for a piece whose axes a round lacks. The round must not use it."""

_VERBS = {
    tile.ReduceOp: "reduce",
    tile.ReduceWithOp: "reduce",
    tile.ScanOp: "scan",
    tile.ScanWithOp: "scan",
    tile.GatherOp: "index or sort",
}


def combined_axes(op: ir.OpView) -> Iterator[tuple[str, Extent]]:
    """The axes whose elements `op` does not treat one by one, each with a verb for what it does."""
    if type(op) in _VERBS:
        # From the back, as the operand may have hidden axes in front already.
        shape = shape_of(op.results[0].type)
        rank = len(shape) + isinstance(op, tile.ReduceOp | tile.ReduceWithOp)
        yield _VERBS[type(op)], shape_of(op.operands[0].type)[op.axis.value - rank]
    elif isinstance(op, tile.TopKOp):
        yield "take the top of", shape_of(op.source.type)[-1]
    elif isinstance(op, tile.DotOp):
        yield "sum a dot over", shape_of(op.lhs.type)[-1]


def spans_of(op: ir.OpView) -> tuple[Span, ...]:
    """The place of `op` and the calls that led there, while helpers are still in line."""
    spans = to_spans(op.location)
    while (op := op.parent) is not None:
        spans += to_spans(op.location) if op.name == PLACEHOLDER else ()
    return spans


def remove_unused(block: ir.Block) -> None:
    """An axis that only unused values have would still be looped over."""
    for op in reversed(list(walk(block.operations))):
        if (is_removable(op) or op.name == OUT_OF_REACH) and not any(map(is_used, op.results)):
            op.erase()
