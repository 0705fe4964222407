"""Loading a loop's scales an iteration ahead. No producer hides the latency of such loads."""

from tilewright.backends.cuda.hopper.overlap import writes_nothing
from tilewright.backends.cuda.hopper.rows import Rows
from tilewright.core.mlir import scf
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import rules
from tilewright.ir.types import dtype_of, shape_of
from tilewright.passes.schedule.prefetch import load_ahead


def prefetch(grid: tile.GridOp, groups: int) -> None:
    """Only scalars and vectors along the rows, which take few registers."""
    loops = {dot.parent.opview: None for dot in rewriting.walk(grid, tile.DotOp)}
    found = {op: _candidates(op) for op in loops if isinstance(op, scf.ForOp)}
    if not any(found.values()):
        return
    rows = Rows(grid, groups)
    for loop, loads in found.items():
        small = [op for op in loads if not shape_of(op.tile.type) or list(rows.loops[op]) == [0]]
        if small:
            load_ahead(loop, small)


def _candidates(loop: scf.ForOp) -> list[tile.LoadOp]:
    ops = list(loop.body.operations)[:-1]
    is_plain = all(writes_nothing(op) and not rules(op).is_control_flow for op in ops)
    if not is_plain or "tt.num_stages" in loop.attributes:
        return []
    loads = [op for op in ops if isinstance(op, tile.LoadOp | tile.BulkLoadOp)]
    late = {*loop.inner_iter_args, *(op.tile for op in loads)}
    return [
        op
        for op in loads
        if isinstance(op, tile.LoadOp)
        and len(shape_of(op.tile.type)) < 2
        and dtype_of(op.tile.type).bits > 1
        and late.isdisjoint(rewriting.sources_of(op.operands))
    ]
