"""`tile-canonicalize`: a value that a kernel spells twice is computed once."""

from collections.abc import Hashable

from tilewright.analysis.accesses import can_move, written_arguments
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import Effect, effects
from tilewright.ir.types import shape_of
from tilewright.passes.base import Pass
from tilewright.passes.canonicalize.orientation import orient_dots, orient_scans

_COMMUTATIVE = (
    *(arith.AddFOp, arith.MulFOp, arith.MaximumFOp, arith.MinimumFOp),
    *(arith.AddIOp, arith.MulIOp, arith.AndIOp, arith.OrIOp, arith.XOrIOp),
)


class Canonicalize(Pass, name="tile-canonicalize"):
    """Merge equal tiles, drop unused ones, and turn those of dots and scans the better way.

    Unlike upstream's `cse` it sees through broadcasts and merges loads, and unlike `canonicalize`
    it folds nothing, so it changes no element that is out of bounds.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        merge_equals(kernel)
        if orient_dots(kernel) | orient_scans(kernel):
            merge_equals(kernel)
        for dot in rewriting.walk(kernel, tile.DotOp):
            _add_to_total(dot)


def _add_to_total(dot: tile.DotOp) -> None:
    """`total += dot(a, b)` in a loop needs no second accumulator for the loop over the depth."""
    uses, is_whole = list(dot.tile.uses), isinstance(shape_of(dot.lhs.type)[-1], str)
    if len(uses) != 1 or not is_whole or constant_value(dot.accumulator) != 0:
        return
    add, block = uses[0].owner, dot.operation.block
    if isinstance(add, arith.AddFOp | arith.AddIOp) and isinstance(block.owner, scf.ForOp):
        total = add.operands[1 - uses[0].operand_number]
        if isinstance(total.owner, ir.Block) and total.owner == block == add.operation.block:
            dot.operands[2] = total
            rewriting.replace(add, [dot.tile])
            add.erase()


def merge_equals(kernel: func.FuncOp) -> None:
    written = written_arguments(kernel)
    known: dict[Hashable, list[ir.Value]] = {}
    firsts: dict[ir.Value, ir.Value] = {}
    for op in rewriting.walk(kernel):
        if isinstance(op, tile.AssertOp):
            if (claim := (op.operation.block, op.condition)) in known:
                op.erase()
            known[claim] = []
            continue
        if len(op.regions) or not can_move(op, written) or Effect.ALLOCATE in effects(op):
            continue
        operands = [firsts.get(value, value) for value in op.operands]
        ordered = frozenset(operands) if isinstance(op, _COMMUTATIVE) else tuple(operands)
        key = op.operation.block, op.name, ordered, *op.attributes.items(), *op.results.types
        equal = known.setdefault(key, list(op.results))
        if _keeps_its_own(op):
            firsts.update(zip(op.results, equal, strict=True))
        else:
            rewriting.replace(op, equal)
    rewriting.remove_dead_code(kernel)


def _keeps_its_own(op: ir.OpView) -> bool:
    """Tiling masks a broadcast only for the users that need it, and narrows a view for each."""
    return isinstance(op, tile.BroadcastOp | tile.ViewOp)
