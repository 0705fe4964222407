"""Passing one array as two of a kernel's arguments."""

from collections.abc import Sequence

from tilewright._core.mlir import func, ir
from tilewright._dialects import tile
from tilewright._passes.analysis.accesses import (
    array_of,
    is_write,
    touch_same_lanes,
    written_arguments,
)
from tilewright._passes.analysis.axes import labels_of, programs_of, whole_axes
from tilewright._passes.analysis.symbols import Symbols
from tilewright._passes.rewriting import sources_of, walk


def can_share_memory(kernel: func.FuncOp, first: int, second: int) -> bool:
    """Whether one array can be passed as both arguments with no copy.

    Each program has to read only the elements that it writes, and not again after it has.
    """
    arguments = kernel.arguments
    if arguments[first].type.dtype != arguments[second].type.dtype:
        return False
    accesses = walk(kernel, tile.AccessOp)
    if not (shared := [op for op in accesses if array_of(op) in (first, second)]):
        return True
    symbols = Symbols(kernel)
    return touch_same_lanes(symbols, shared) and (
        {first, second} <= written_arguments(kernel)
        or sum(map(is_write, accesses)) == 1
        or _is_written_last(kernel, symbols, shared)
    )


def _is_written_last(
    kernel: func.FuncOp, symbols: Symbols, shared: Sequence[tile.AccessOp]
) -> bool:
    """Whether the last of some accesses is their only write, and stays last in `tile-tiling`.

    That pass moves a value that spans a streamed axis, with its loads, to each loop that uses it.
    """
    *loads, write = shared
    if any(map(is_write, loads)) or write.parent.opview not in programs_of(kernel):
        return False
    axes = whole_axes(kernel, symbols)
    streamable = {label for label, axis in axes.items() if not (axis.is_parallel or axis.is_fixed)}

    def may_move(value: ir.Value) -> bool:
        return not streamable.isdisjoint(labels_of([value]))

    ops = walk(kernel)
    later = [operand for op in ops[ops.index(write) + 1 :] for operand in op.operands]
    moved = sources_of(filter(may_move, later))
    return is_write(write) and not any(op.tile in moved and may_move(op.tile) for op in loads)


def share_memory(kernel: func.FuncOp, first: int, second: int) -> None:
    """Tell the passes that two arguments are one array, by using only the first."""
    kept, dropped = kernel.arguments[first], kernel.arguments[second]
    for use in list(dropped.uses):
        # A size stays with its label, which other sizes are compared by.
        if not isinstance(use.owner, tile.SizeOp):
            use.owner.operands[use.operand_number] = kept
