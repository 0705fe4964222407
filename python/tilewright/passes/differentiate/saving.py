"""Which values are worth a trip through memory, and whether the forward can supply them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from tilewright.analysis.axes import labels_of
from tilewright.analysis.separation import is_move
from tilewright.core.mlir import arith, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import Kind, extents, has_output
from tilewright.ir.types import Extent, dtype_of, is_tile, shape_of
from tilewright.passes.differentiate.joint import Joint, can_hold, root_of
from tilewright.passes.differentiate.slicing import Slicer, combined_by

_ROUNDINGS = {
    *("arith.fptosi", "arith.fptoui", "arith.remf", "math.copysign"),
    *("math.floor", "math.ceil", "math.trunc", "math.round", "math.roundeven"),
}


def size_test(joint: Joint, grid: tile.GridOp) -> Callable[[ir.Value], bool]:
    """Whether a tile has no more axes than one that `grid` writes, or fewer than one it reads.

    An input may be a broadcast, so to match it is not enough.
    """
    accesses = [op for op in grid.program.operations if isinstance(op, tile.AccessOp)]
    written = [_axes(op.tile) for op in accesses if has_output(op)]
    read = [_axes(op.tile) for op in accesses if not op.indices]

    def is_small(value: ir.Value) -> bool:
        own = _axes(value)
        fits = any(own <= other for other in written) or any(own < other for other in read)
        return fits and can_hold(joint, value)

    return is_small


def _axes(value: ir.Value) -> Counter[Extent]:
    return Counter(extent for extent in shape_of(value.type) if extent != 1)


class Checkpoints:
    """The small results of reductions, and the last values that follow from them for whole rows."""

    def __init__(
        self,
        joint: Joint,
        grid: tile.GridOp,
        forward: Collection[ir.OpView],
        is_small: Callable[[ir.Value], bool],
    ) -> None:
        """`forward` has the writes and the checks of the original."""
        own = [op for op in forward if grid in rewriting.ancestors(op)]
        original = rewriting.sources_of(x for op in own for x in rewriting.inputs_of(op))
        ops = list(grid.program.operations)
        costly: set[ir.Value] = set()
        late = set(list(joint.kernel.arguments)[joint.count + len(joint.scratch) :])
        self.all: set[ir.Value] = set()
        for op in ops:
            inputs, combines = rewriting.inputs_of(op), _combines(op)
            if combines or not costly.isdisjoint(inputs):
                costly.update(op.results)
            is_new = combines and original.isdisjoint(op.results)
            roots = (root_of(x) if isinstance(x.type, tile.ViewType) else x for x in inputs)
            if is_new or not late.isdisjoint(roots):
                late.update(op.results)
            for value in (x for x in op.results if x in costly and is_tile(x.type)):
                if (combines or (_is_spread(value) and not is_move(op))) and is_small(value):
                    self.all.add(value)
        tiles = [set(labels_of([op.tile])) for op in own if has_output(op) and not len(op.regions)]
        parallel = set.intersection(*tiles) if tiles else set()
        parallel -= {
            n for op in ops if not original.isdisjoint(op.results) for n in combined_by(op)
        }
        self._parallel, self._late, self._joint = sorted(parallel), late, joint
        self._keep_ties(ops)

    def is_saved(self, value: ir.Value) -> bool:
        """To store one that lacks an axis of the forward's grid would take that axis from it."""
        lacking = (label for label in self._parallel if label not in shape_of(value.type))
        is_early = value in self.all and value not in self._late
        return is_early and not any(map(self._joint.is_wide, lacking))

    def _keep_ties(self, ops: Sequence[ir.OpView]) -> None:
        """Save nothing that a comparison meets beside a second computation of one of its sources.

        The forward may round that source otherwise, and then no element equals its own maximum.
        """
        slicer = Slicer(self._joint)
        steps = [op for op in ops if any(map(_is_step, (op, *rewriting.walk(op))))]

        def clashes(step: ir.OpView) -> list[ir.Value]:
            found = slicer.slice(list(rewriting.inputs_of(step)), self.is_saved)
            again = set(filter(_may_round, found.values))
            return [x for x in found.cuts if not again.isdisjoint(rewriting.sources_of([x]))]

        while unsafe := [value for step in steps for value in clashes(step)]:
            self._late.update(unsafe)
            for op in ops:
                if not self._late.isdisjoint(rewriting.inputs_of(op)):
                    self._late.update(op.results)


def _combines(op: ir.OpView) -> bool:
    sizes = extents(op, Kind.REDUCED, Kind.SCANNED)
    return bool(len(op.regions) or combined_by(op) or any(size != 1 for size in sizes))


def _is_spread(value: ir.Value) -> bool:
    moves = (use.owner for use in value.uses if is_move(use.owner))
    return any(_axes(op.tile) != _axes(value) or _is_spread(op.tile) for op in moves)


def _is_step(op: ir.OpView) -> bool:
    """Whether the last bit of a finite float can change its result by much."""
    if isinstance(op, arith.CmpFOp):
        return op.lhs != op.rhs and not any(math.isinf(constant_value(x) or 0) for x in op.operands)
    return op.operation.name in _ROUNDINGS


def _may_round(value: ir.Value) -> bool:
    """Whether two kernels may get different bits for it from the same operands."""
    op = value.owner
    if isinstance(op, ir.Block) or not is_tile(value.type) or not dtype_of(value.type).is_float:
        return False
    return not (is_move(op) or isinstance(op, tile.LoadOp | arith.ConstantOp | arith.ExtFOp))
