"""`tile-insert-barriers`: a program's accesses to one array keep their order."""

from tilewright.analysis.accesses import array_of, commute, is_write, keeps_positions
from tilewright.analysis.symbols import Symbols
from tilewright.core.mlir import func, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.declare import create
from tilewright.passes.base import Pass

Pending = frozenset[tile.AccessOp]
"""The accesses that some thread may not have finished."""


class InsertBarriers(Pass, name="tile-insert-barriers"):
    """Put a barrier between two accesses to one array, if either writes.

    A program's elements are spread over threads, and not in the same way for every tile.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        symbols = Symbols(kernel)
        for grid in rewriting.walk(kernel, tile.GridOp):
            _order(grid.program, frozenset(), symbols)


def _order(block: ir.Block, pending: Pending, symbols: Symbols) -> Pending:
    for op in list(block.operations):
        if isinstance(op, tile.BarrierOp):
            pending = frozenset()
        elif isinstance(op, tile.AccessOp):
            if any(_conflict(earlier, op, symbols) for earlier in pending):
                with rewriting.before(op):
                    create(tile.BarrierOp)
                pending = frozenset()
            pending |= {op}
        elif isinstance(op, scf.IfOp):
            pending = pending.union(*(_order(b, pending, symbols) for b in rewriting.blocks_of(op)))
        elif isinstance(op, scf.ForOp | scf.WhileOp):
            # An iteration may follow any access of the one before that no barrier has waited for.
            pending |= _since_last_barrier(op)
            for inner in rewriting.blocks_of(op):
                pending |= _order(inner, pending, symbols)
    return pending


def _since_last_barrier(loop: ir.OpView) -> Pending:
    found: set[tile.AccessOp] = set()
    for op in rewriting.walk(loop, tile.AccessOp | tile.BarrierOp):
        if isinstance(op, tile.AccessOp):
            found.add(op)
        elif isinstance(loop, scf.ForOp) and op.parent.opview == loop:
            found.clear()
    return frozenset(found)


def _conflict(earlier: tile.AccessOp, later: tile.AccessOp, symbols: Symbols) -> bool:
    if not (is_write(earlier) or is_write(later)) or array_of(earlier) != array_of(later):
        return False
    if "disjoint" in earlier.attributes or "disjoint" in later.attributes:
        return False
    if earlier == later and isinstance(later, tile.StoreOp):
        return not keeps_positions(symbols, later)
    return not commute((earlier, later))
