"""The ops that reduce or scan a whole axis."""

from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.interface import Kind, extents, rules
from tilewright.ir.rewriting import ancestors


def reduced_axis(op: ir.OpView) -> str | None:
    """The whole axis that a loop could accumulate `op` over."""
    return _streamed_axis(op, Kind.REDUCED)


def scanned_axis(op: ir.OpView) -> str | None:
    return _streamed_axis(op, Kind.SCANNED)


def _streamed_axis(op: ir.OpView, kind: Kind) -> str | None:
    if (stream := rules(op).stream) is None:
        return None
    match extents(op, kind):
        case [str() as label] if stream(op):
            return label
    return None


def is_in_fold(op: ir.OpView) -> bool:
    """Whether `op` sees only a run of the axis that it reduces."""
    label = reduced_axis(op)
    return any(isinstance(a, tile.FoldOp) and a.label.value == label for a in ancestors(op))
