"""Loading a loop's scales an iteration ahead. No producer hides the latency of such loads."""

from tilewright.backends.cuda.hopper.overlap import writes_nothing
from tilewright.backends.cuda.hopper.rows import Rows
from tilewright.core.mlir import ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import arithmetic, broadcast, compare
from tilewright.ir.interface import rules
from tilewright.ir.types import dtype_of, shape_of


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
            _load_ahead(loop, small)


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


def _load_ahead(loop: scf.ForOp, loads: list[tile.LoadOp]) -> None:
    (start, stop, step), counter = list(loop.operands)[:3], loop.induction_variable
    needed = rewriting.sources_of(op.tile for op in loads)
    ops = [op for op in loop.body.operations if not needed.isdisjoint(op.results)]

    def loaded_at(position: ir.Value) -> list[ir.Value]:
        """Nothing is read for an iteration that does not come."""
        copies, comes = {counter: position}, compare("slt", position, stop)
        for op in ops:
            operands = {at: copies[v] for at, v in enumerate(op.operands) if v in copies}
            if op in loads:
                mask = broadcast(comes, op.tile)
                if op.mask is not None:
                    mask = arithmetic("andi", mask, copies.get(op.mask, op.mask))
                draft = building.clone(op, operands)
                copies[op.tile] = rewriting.rebuild_access(draft, mask=mask).result
                draft.erase()
            else:
                copies.update(zip(op.results, building.clone(op, operands).results, strict=True))
        return [copies[op.tile] for op in loads]

    with rewriting.before(loop):
        firsts = loaded_at(start)
    with rewriting.before(loop.body.operations[0]):
        nexts = loaded_at(arithmetic("addi", counter, step))
    for op in loads:
        rewriting.replace(op, [loop.body.add_argument(op.tile.type, op.location)])
    with rewriting.before(end := rewriting.terminator(loop.body)):
        scf.YieldOp([*end.operands, *nexts])
    end.erase()
    rewriting.extend(loop, firsts, [value.type for value in firsts])
    loop.erase()
