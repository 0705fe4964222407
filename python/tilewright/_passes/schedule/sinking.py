"""Moving what only an epilogue needs out of the way of the loop before it."""

from tilewright._core.mlir import ir, scf
from tilewright._dialects import tile
from tilewright._dialects.types import shape_of
from tilewright._passes import rewriting


def sink_past_dot_loops(grid: tile.GridOp) -> None:
    """A loop around a dot needs every register, so tiles that it does not use wait until after."""
    written = {op.array for op in rewriting.walk(grid, tile.StoreOp | tile.AtomicOp)}
    for loop in rewriting.walk(grid, scf.ForOp):
        if not rewriting.walk(loop, tile.DotOp):
            continue
        ops = list(loop.operation.block.operations)
        needed = rewriting.sources_of(
            v for op in (loop, *rewriting.walk(loop)) for v in op.operands
        )
        for op in reversed(ops[: ops.index(loop)]):
            if _can_wait(op, written) and needed.isdisjoint(op.results):
                op.move_after(loop)
            else:
                needed.update(v for inner in (op, *rewriting.walk(op)) for v in inner.operands)


def _can_wait(op: ir.OpView, written: set[ir.Value]) -> bool:
    if isinstance(op, tile.LoadOp) and op.array in written:
        return False
    return rewriting.is_removable(op) and any(shape_of(result.type) for result in op.results)
