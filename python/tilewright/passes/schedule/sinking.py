"""Moving what only an epilogue needs out of the way of the loop before it."""

from tilewright.core.mlir import ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import has_output
from tilewright.ir.types import shape_of


def sink_past_dot_loops(grid: tile.GridOp) -> None:
    """A loop around a dot needs every register, so tiles that it does not use wait until after."""
    written = {op.array for op in rewriting.walk(grid, tile.AccessOp) if has_output(op)}
    loops = [loop for loop in rewriting.walk(grid, scf.ForOp) if rewriting.walk(loop, tile.DotOp)]
    for block in dict.fromkeys(loop.operation.block for loop in loops):
        waiting: list[ir.OpView] = []
        for op in list(block.operations):
            if isinstance(op, scf.ForOp) and op in loops:
                waiting = _sink(waiting, op, written)
            else:
                waiting.append(op)


def _sink(ops: list[ir.OpView], loop: scf.ForOp, written: set[ir.Value]) -> list[ir.OpView]:
    """Move those of the `ops` before `loop` that can wait, and give them in order."""
    needed, moved = _inputs(loop), []
    for op in reversed(ops):
        if _can_wait(op, written) and needed.isdisjoint(op.results):
            op.move_after(loop)
            moved.append(op)
        else:
            needed |= _inputs(op)
    return moved[::-1]


def _inputs(op: ir.OpView) -> set[ir.Value]:
    return {value for inner in (op, *rewriting.walk(op)) for value in inner.operands}


def _can_wait(op: ir.OpView, written: set[ir.Value]) -> bool:
    if isinstance(op, tile.LoadOp) and op.array in written:
        return False
    return rewriting.is_removable(op) and any(shape_of(result.type) for result in op.results)
