"""A branch as both of its sides and a select, whose derivative is a mask."""

from tilewright.core.mlir import ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import arithmetic, broadcast
from tilewright.ir.interface import Effect, effects


def flatten(branch: scf.IfOp) -> None:
    """The side that is not taken touches no memory, checks nothing, and runs no loop."""
    for inner in reversed(rewriting.walk(branch, scf.IfOp)):
        _flatten(inner)
    _flatten(branch)


def _flatten(branch: scf.IfOp) -> None:
    with rewriting.before(branch):
        conditions = branch.condition, arithmetic("xori", branch.condition, 1)
    sides = []
    for block, condition in zip(rewriting.blocks_of(branch), conditions, strict=False):
        end = rewriting.terminator(block)
        for op in list(block.operations)[:-1]:
            op.move_before(branch)
            _guard(op, condition)
        sides.append(list(end.operands))
    with rewriting.before(branch):
        pairs = zip(*sides, strict=True)
        chosen = [building.select(broadcast(conditions[0], a), a, b) for a, b in pairs]
    rewriting.replace(branch, chosen)
    branch.erase()


def _guard(op: ir.OpView, condition: ir.Value) -> None:
    with rewriting.before(op):
        match op:
            case tile.AccessOp():
                mask = broadcast(condition, op.tile)
                mask = mask if op.mask is None else arithmetic("andi", mask, op.mask)
                rewriting.rebuild_access(op, mask=mask)
            case tile.AssertOp():
                op.operands[0] = arithmetic("ori", op.condition, arithmetic("xori", condition, 1))
            case scf.ForOp():
                op.operands[1] = building.select(condition, op.upperBound, op.lowerBound)
            case scf.WhileOp():
                with rewriting.before(test := rewriting.terminator(op.before.blocks[0])):
                    test.operands[0] = arithmetic("andi", test.operands[0], condition)
            case tile.AxisOp():
                pass
            case _ if Effect.WRITE in effects(op) and not len(op.results):
                with ir.InsertionPoint(scf.IfOp(condition).then_block):
                    op.move_before(scf.YieldOp([]))
    if isinstance(op, tile.AccessOp):
        op.erase()
