"""Which values are worth a trip through memory, and whether the forward can supply them."""

from collections import Counter
from collections.abc import Callable, Collection

from tilewright.analysis.axes import labels_of
from tilewright.analysis.separation import is_move
from tilewright.core.mlir import arith, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import Kind, extents, has_output
from tilewright.ir.types import Extent, is_tile, shape_of
from tilewright.passes.differentiate.joint import Joint, can_hold, root_of
from tilewright.passes.differentiate.slicing import combined_by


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
            if is_new or _is_compared(op) or not late.isdisjoint(roots):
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

    def is_saved(self, value: ir.Value) -> bool:
        """To store one that lacks an axis of the forward's grid would take that axis from it."""
        lacking = (label for label in self._parallel if label not in shape_of(value.type))
        is_early = value in self.all and value not in self._late
        return is_early and not any(map(self._joint.is_wide, lacking))


def _combines(op: ir.OpView) -> bool:
    sizes = extents(op, Kind.REDUCED, Kind.SCANNED)
    return bool(len(op.regions) or combined_by(op) or any(size != 1 for size in sizes))


def _is_spread(value: ir.Value) -> bool:
    moves = (use.owner for use in value.uses if is_move(use.owner))
    return any(_axes(op.tile) != _axes(value) or _is_spread(op.tile) for op in moves)


def _picks(op: ir.OpView) -> bool:
    """Whether its first result may consist of elements of an operand, as that of a sort does."""
    if isinstance(op, tile.CombinerOp):
        return op.combiner.value in ("maximumf", "minimumf")
    return isinstance(op, tile.TopKOp | tile.GatherOp | tile.CustomOp)


def _is_compared(op: ir.OpView) -> bool:
    """An element that is to be found again must come from the same code as what it is found in."""
    pending = [op.results[0]] if _picks(op) and len(op.results) else []
    while pending:
        for user in (use.owner for use in pending.pop().uses):
            if isinstance(user, arith.CmpFOp):
                if user.lhs != user.rhs and all(constant_value(x) is None for x in user.operands):
                    return True
            elif is_move(user) or _picks(user) or isinstance(user, arith.ExtFOp | arith.TruncFOp):
                pending += list(user.results)[:1]
    return False
