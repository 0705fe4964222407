"""Moving transpositions to where they are free: the way into memory, or out of it.

A consumer cannot transpose what it holds in registers. So the transposition of a dot's result
sinks through the ops after it, and any other rises through the ops before it.
"""

from tilewright.analysis.separation import is_pointwise
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.types import shape_of, with_shape

_SWAP = 1, 0


def move_transposes(grid: tile.GridOp) -> None:
    swapped = _Swapped()
    for op in rewriting.walk(grid):
        if is_swap(op):
            can_rise = _is_elementwise(op.source.owner) and not _is_of_a_dot(op.source)
            if is_swap(op.source.owner) or (can_rise and not is_staged(op)):
                rewriting.replace(op, [swapped[op.source]])
        elif any(is_swap(value.owner) and _is_of_a_dot(value) for value in op.operands):
            if isinstance(op, tile.ReduceOp):
                op.operands[0] = swapped[op.source]
                op.attributes["axis"] = to_attribute(1 - get_attribute(op, "axis"))
            elif _is_elementwise(op):
                results = swapped.copy_of(op).results
                with rewriting.before(op):
                    rewriting.replace(op, [building.transpose(value, _SWAP) for value in results])
                op.erase()


def is_swap(op: ir.OpView | ir.Block) -> bool:
    return isinstance(op, tile.TransposeOp) and tuple(get_attribute(op, "order")) == _SWAP


def is_staged(op: ir.OpView | ir.Block) -> bool:
    """Whether it is a transposition whose result only goes to shared memory, which can do it."""
    return is_swap(op) and all(
        isinstance(use.owner, tile.BulkStoreOp)
        or (isinstance(use.owner, tile.DotOp) and use.operand_number == 1)
        for use in op.tile.uses
    )


def as_staged(value: ir.Value) -> tuple[ir.Value, bool]:
    """What goes from registers to shared memory for `value`, and whether that is its transpose."""
    return (value.owner.source, True) if is_staged(value.owner) else (value, False)


class _Swapped(dict[ir.Value, ir.Value]):
    """For a matrix, its transpose. That is made right after it, by the same ops if it can be."""

    def __missing__(self, value: ir.Value) -> ir.Value:
        op, shape = value.owner, shape_of(value.type)
        if len(shape) != 2:
            return value
        if is_swap(op):
            return op.source
        is_argument = isinstance(op, ir.Block)
        place = ir.InsertionPoint.at_block_begin if is_argument else ir.InsertionPoint.after
        with place(op), value.location:
            if isinstance(op, arith.ConstantOp):
                made = constant(with_shape(value.type, shape[::-1]), constant_value(value))
            elif isinstance(op, tile.BroadcastOp):
                axes = sorted(1 - axis for axis in get_attribute(op, "axes"))
                made = building.broadcast(self[op.source], shape[::-1], axes)
            elif _is_elementwise(op):
                made = self.copy_of(op).results[value.result_number]
            else:
                made = building.transpose(value, _SWAP)
        return self.setdefault(value, made)

    def copy_of(self, op: ir.OpView) -> ir.OpView:
        operands = {position: self[value] for position, value in enumerate(op.operands)}
        with rewriting.before(op):
            copy = building.clone(op, operands)
        for result in copy.results:
            result.set_type(with_shape(result.type, shape_of(result.type)[::-1]))
        return copy


def _is_elementwise(op: ir.OpView | ir.Block) -> bool:
    """Through pointers, an access is elementwise in its offsets."""
    return is_pointwise(op) or isinstance(op, tile.AccessOp)


def _is_of_a_dot(value: ir.Value) -> bool:
    """A matrix that a loop or a branch gives counts as one."""
    makers = tile.DotOp | scf.ForOp | scf.IfOp | ir.Block
    matrices = (v for v in rewriting.sources_of([value]) if len(shape_of(v.type)) == 2)
    return any(isinstance(matrix.owner, makers) for matrix in matrices)
