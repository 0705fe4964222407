"""`tile-canonicalize`: a value that a kernel spells twice is computed once."""

from collections.abc import Hashable

from tilewright.analysis.accesses import can_move, written_arguments
from tilewright.core.mlir import arith, func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import Effect, effects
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
