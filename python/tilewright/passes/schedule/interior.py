"""A second version of a short program, for the tiles that do not reach the end of a row.

A mask that may end anywhere makes Triton move one element at a time, however aligned the array is.
"""

from functools import reduce

from tilewright.analysis.accesses import has_aligned_rows
from tilewright.analysis.ranges import Ranges
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.building import apply, clone, compare, filled
from tilewright.ir.constants import constant
from tilewright.ir.types import shape_of

VECTOR_BYTES = 16
MAX_OPS = 400


def version_interior(grid: tile.GridOp) -> None:
    ops, ranges = rewriting.walk(grid), Ranges()
    if len(ops) > MAX_OPS or any(len(op.regions) or isinstance(op, tile.DotOp) for op in ops):
        return
    found = (edge for op in ops if isinstance(op, tile.AccessOp) for edge in _edges(op, ranges))
    positions = set(grid.program.arguments)
    edges = {edge: _limit(edge) for edge in found}
    edges = {e: limit for e, limit in edges.items() if positions & rewriting.sources_of([limit])}
    needed = rewriting.sources_of(edges.values())
    shared = [op for op in ops if not needed.isdisjoint(op.results)]
    if not edges or any(isinstance(op, tile.AccessOp) for op in shared):
        return
    with ir.InsertionPoint(grid.program), grid.location:
        fits = (compare("sge", n, filled(n, shape_of(e.type)[0])) for e, n in edges.items())
        branch = scf.IfOp(reduce(lambda a, b: apply("arith.andi", a, b), fits), has_else=True)
        rewriting.move_ops([op for op in ops if op not in shared], branch.else_block)
        copies: dict[ir.Value, ir.Value] = {}
        with ir.InsertionPoint(branch.then_block):
            for op in branch.else_block.operations:
                operands = {at: copies[v] for at, v in enumerate(op.operands) if v in copies}
                copies.update(zip(op.results, clone(op, operands).results, strict=True))
                copies.update({e: constant(e.type, 1) for e in op.results if e in edges})
        for block in (branch.then_block, branch.else_block):
            with ir.InsertionPoint(block):
                scf.YieldOp([])


def _edges(op: tile.AccessOp, ranges: Ranges) -> list[ir.Value]:
    """The comparisons along the last axis of a tile that keep an aligned access narrow."""
    address, shape = op.array.owner, shape_of(op.tile.type)
    if op.mask is None or not shape or not isinstance(address, tile.AddressOp):
        return []
    # Axes that are walked as one need no aligned rows.
    is_aligned = tile.ArrayFacts.of(address.array).alignment % VECTOR_BYTES == 0
    if not has_aligned_rows(address.array) and not (is_aligned and _starts_aligned(op, ranges)):
        return []
    elements = min(VECTOR_BYTES // op.array.type.dtype.itemsize, shape[-1])
    return [
        mask
        for mask in _along_last_axis(op.mask)
        if isinstance(test := mask.owner, arith.CmpIOp)
        and test.predicate.value == arith.CmpIPredicate.slt
        and isinstance(test.lhs.owner, tile.IotaOp)
        and isinstance(test.rhs.owner, tile.BroadcastOp)
        and ranges.of(test.rhs).multiple % elements
    ]


def _starts_aligned(op: tile.AccessOp, ranges: Ranges) -> bool:
    elements = VECTOR_BYTES // op.array.type.dtype.itemsize

    def holds(offset: ir.Value) -> bool:
        if isinstance(offset.owner, arith.AddIOp | arith.TruncIOp | tile.BroadcastOp):
            return all(map(holds, offset.owner.operands))
        return isinstance(offset.owner, tile.IotaOp) or ranges.of(offset).multiple % elements == 0

    return all(map(holds, op.indices))


def _along_last_axis(mask: ir.Value) -> list[ir.Value]:
    op, rank = mask.owner, len(shape_of(mask.type))
    if isinstance(op, arith.AndIOp):
        return [*_along_last_axis(op.lhs), *_along_last_axis(op.rhs)]
    if isinstance(op, tile.BroadcastOp):
        return _along_last_axis(op.source) if rank - 1 in from_attribute(op.axes) else []
    return [mask]


def _limit(edge: ir.Value) -> ir.Value:
    return edge.owner.rhs.owner.source
