"""Grids cut in two, so that reading one array sees what was written to another that it overlaps.

Attention with a cache does this: it stores a key to a slice of the cache, then reads the cache.
"""

from tilewright.analysis.accesses import array_of, is_write, written_arguments
from tilewright.core.mlir import func, ir
from tilewright.ir import tile
from tilewright.ir.rewriting import erase, sources_of, walk


def finish_writes_first(kernel: func.FuncOp, output: int, source: int) -> bool:
    """Make all programs write `output` before any reads `source`, if each does so in that order."""
    steps = [(grid, op) for grid in walk(kernel, tile.GridOp) for op in grid.program.operations]
    accesses = [(at, access) for at, (_, op) in enumerate(steps) for access in _accesses(op)]
    reads = [at for at, access in accesses if array_of(access) == source]
    writes = {at for at, access in accesses if is_write(access)}
    to_output = [at for at, access in accesses if is_write(access) and array_of(access) == output]
    if not reads or not to_output or max(to_output) >= reads[0]:
        return False
    grid, _ = steps[reads[0]]
    if steps[max(to_output)][0] != grid:
        return True
    start = next(at for at, (owner, _) in enumerate(steps) if owner == grid)
    last_write = max(at for at in writes if at < reads[0])
    return _cut(grid, last_write + 1 - start, written_arguments(kernel))


def _cut(grid: tile.GridOp, count: int, written: set[int]) -> bool:
    """Move the first `count` ops to a grid of their own. The rest compute again what they need."""
    ops = list(grid.program.operations)
    axes = [op for op in ops[:count] if isinstance(op, tile.AxisOp)]
    users = [part for op in (*axes, *ops[count:]) for part in (op, *walk(op))]
    needed = sources_of(operand for user in users for operand in user.operands)
    kept = [op in axes or not needed.isdisjoint(op.results) for op in ops[:count]]
    repeated = [op for op, is_kept in zip(ops, kept, strict=False) if is_kept]
    if any(array_of(access) in written for op in repeated for access in _accesses(op)):
        return False
    if any(walk(op, tile.PrintOp) for op in repeated):
        return False
    first = grid.operation.clone(ir.InsertionPoint(grid)).opview
    erase(list(first.program.operations)[count:])
    erase([op for op, is_kept in zip(ops, kept, strict=False) if not is_kept])
    return True


def _accesses(op: ir.OpView) -> list[tile.AccessOp]:
    return [op] if isinstance(op, tile.AccessOp) else walk(op, tile.AccessOp)
