"""Telling what the host computes from what its programs do."""

from tilewright.core.mlir import func
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import runs_on_host
from tilewright.ir.locations import error_at
from tilewright.ir.types import shape_of


def separate_host(kernel: func.FuncOp) -> None:
    """Give a kernel with no grid one of a single program, and check the others."""
    *ops, end = kernel.entry_block.operations
    if not rewriting.walk(kernel, tile.GridOp):
        with rewriting.before(end), kernel.location:
            grid = tile.GridOp.over([])
        for op in ops:
            if not (runs_on_host(op) and all(map(rewriting.is_on_host, op.operands))):
                grid.program.append(op)
    for op in rewriting.walk(kernel):
        is_device_op = isinstance(op, tile.AccessOp) or any(map(shape_of, op.results.types))
        if is_device_op and not any(isinstance(a, tile.GridOp) for a in rewriting.ancestors(op)):
            raise error_at(op, "a kernel with a grid has tiles and accesses only inside it")
