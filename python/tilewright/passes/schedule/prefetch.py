"""Loads that run one iteration ahead of their use, in loops that Triton does not pipeline.

A loop that stores, scans or exchanges values between threads cannot be unrolled to overlap its
loads, so with few warps each iteration would wait for memory.
"""

import math

from tilewright.analysis.accesses import can_move, written_arguments
from tilewright.core.mlir import ir, scf
from tilewright.core.targets import PREFETCHED_WORDS
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import apply, broadcast, compare
from tilewright.ir.types import dtype_of, shape_of


def prefetch_loads(grid: tile.GridOp, threads: int) -> None:
    written = written_arguments(grid)
    for loop in rewriting.walk(grid, scf.ForOp):
        if rewriting.walk(loop, tile.DotOp | tile.AssertOp | scf.ForOp):
            continue
        loads = [op for op in loop.body.operations if isinstance(op, tile.LoadOp)]
        loads = [op for op in loads if can_move(op, written) and _follows_counter(op, loop)]
        words = sum(_words(op.tile, threads) for op in loads)
        if 0 < words <= PREFETCHED_WORDS and "tt.num_stages" not in loop.attributes:
            load_ahead(loop, loads)


def _words(value: ir.Value, threads: int) -> int:
    size = math.prod(shape_of(value.type)) * dtype_of(value.type).itemsize
    return math.ceil(size / 4 / threads)


def _inside(load: tile.LoadOp, loop: scf.ForOp) -> set[ir.Value]:
    """What `loop` computes for the operands of `load`."""
    sources = rewriting.sources_of(load.operands, lambda v: rewriting.block_of(v) != loop.body)
    return {value for value in sources if rewriting.block_of(value) == loop.body}


def _follows_counter(load: tile.LoadOp, loop: scf.ForOp) -> bool:
    values = _inside(load, loop)
    steps = [value.owner for value in values - {loop.induction_variable}]
    return loop.induction_variable in values and all(
        isinstance(op, tile.ShapeOp | tile.IotaOp)
        or (not isinstance(op, ir.Block) and rewriting.is_elementwise(op))
        for op in steps
    )


def load_ahead(loop: scf.ForOp, loads: list[tile.LoadOp]) -> None:
    """Each iteration loads the tiles of the next, if there is one."""
    start, stop, step = list(loop.operands)[:3]
    needed = rewriting.sources_of(op.tile for op in loads)
    ops = [op for op in loop.body.operations if not needed.isdisjoint(op.results)]

    def loaded(counter: ir.Value) -> list[ir.Value]:
        copies, happens = {loop.induction_variable: counter}, compare("slt", counter, stop)
        for op in ops:
            mask = broadcast(happens, op.tile) if op in loads else None
            if mask is not None and op.mask is not None:
                mask = apply("arith.andi", mask, copies.get(op.mask, op.mask))
            copy = building.clone(op, {at: copies.get(v, v) for at, v in enumerate(op.operands)})
            if mask is not None:
                copy = rewriting.rebuild_access(unmasked := copy, mask=mask)
                unmasked.erase()
            copies.update(zip(op.results, copy.results, strict=True))
        return [copies[op.tile] for op in loads]

    with rewriting.before(loop):
        firsts = loaded(start)
    with rewriting.before(loop.body.operations[0]):
        nexts = loaded(apply("arith.addi", loop.induction_variable, step))
    for op in loads:
        rewriting.replace(op, [loop.body.add_argument(op.tile.type, op.location)])
    rewriting.erase(loads)
    rewriting.extend(end := rewriting.terminator(loop.body), nexts)
    end.erase()
    rewriting.extend(loop, firsts, [value.type for value in firsts])
    loop.erase()
