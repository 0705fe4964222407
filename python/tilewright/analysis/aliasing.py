"""Passing one array as two of a kernel's arguments."""

from tilewright.analysis.accesses import (
    array_of,
    is_write,
    touch_same_elements,
    written_arguments,
)
from tilewright.analysis.axes import labels_of, must_fit, programs_of, reread_axes, whole_axes
from tilewright.analysis.symbols import Symbols
from tilewright.core.mlir import func
from tilewright.ir import tile
from tilewright.ir.rewriting import walk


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
    if not touch_same_elements(symbols := Symbols(kernel), shared):
        return False
    if {first, second} <= written_arguments(kernel):
        return True
    *earlier, last = shared
    writes = [op for op in accesses if is_write(op)]
    is_outermost = all(op.parent.opview in programs_of(kernel) for op in shared if is_write(op))
    if len(writes) > 1 and (any(map(is_write, earlier)) or not is_outermost):
        return False
    # `tile-tiling` repeats a load in each loop over a streamed axis that needs it.
    axes = whole_axes(kernel, symbols)
    is_alone = len(writes) == 1 and is_outermost
    labels = reread_axes(axes, shared) if is_alone else labels_of([last.tile])
    spanned = [axes[label] for label in labels]
    return all(axis.is_parallel or axis.is_fixed or must_fit(axis) for axis in spanned)


def share_memory(kernel: func.FuncOp, first: int, second: int) -> None:
    """Tell the passes that two arguments are one array, by using only the first."""
    kept, dropped = kernel.arguments[first], kernel.arguments[second]
    for use in list(dropped.uses):
        # A size stays with its label, which other sizes are compared by.
        if not isinstance(use.owner, tile.SizeOp):
            use.owner.operands[use.operand_number] = kept
