"""One launch for neighbouring grids that only fill scratch arrays, as the copies of operands do."""

from tilewright.analysis.accesses import array_of, written_arguments
from tilewright.analysis.ranges import Ranges
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import func, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.building import arithmetic, compare
from tilewright.passes.schedule.grids import assume


def share_launches(kernel: func.FuncOp) -> None:
    """The grids have one axis by now."""
    last = None
    for grid in rewriting.walk(kernel, tile.GridOp):
        if not _is_short_fill(grid, kernel):
            last = None
        else:
            last = _joined(last, grid) if last and _can_join(last, grid) else grid


def _is_short_fill(grid: tile.GridOp, kernel: func.FuncOp) -> bool:
    is_short = not rewriting.walk(grid, scf.ForOp | scf.WhileOp | tile.DotOp | tile.AssertOp)
    is_small = Ranges().of(grid.operands[0]).high <= SMALL_INDEX
    fills_scratch = min(written_arguments(grid), default=0) >= len(kernel.arguments)
    return is_short and is_small and fills_scratch and grid.parent.opview == kernel


def _can_join(first: tile.GridOp, second: tile.GridOp) -> bool:
    def meets(writer: tile.GridOp, other: tile.GridOp) -> bool:
        used = map(array_of, rewriting.walk(other, tile.AccessOp))
        return not written_arguments(writer).isdisjoint(used)

    # `meets` does not see what TMA moves.
    if any(rewriting.walk(g, tile.BulkLoadOp | tile.BulkStoreOp) for g in (first, second)):
        return False
    is_alike = first.attributes["warps"] == second.attributes["warps"]
    return is_alike and not meets(first, second) and not meets(second, first)


def _joined(first: tile.GridOp, second: tile.GridOp) -> tile.GridOp:
    counts = first.operands[0], second.operands[0]
    with rewriting.before(second):
        grid = tile.GridOp.over([assume(arithmetic("addi", *counts), SMALL_INDEX)])
        with ir.InsertionPoint(grid.program):
            number = grid.program.arguments[0]
            branch = scf.IfOp(compare("slt", number, counts[0]), has_else=True)
        for old, block in (first, branch.then_block), (second, branch.else_block):
            with ir.InsertionPoint(block):
                if old == second:
                    number = assume(arithmetic("subi", number, counts[0]), SMALL_INDEX)
                old.program.arguments[0].replace_all_uses_with(number)
                rewriting.move_ops(old.program.operations, block)
                scf.YieldOp([])
    for name in ("warps", "stages"):
        grid.attributes[name] = first.attributes[name]
    first.erase()
    second.erase()
    return grid
