"""Negating rows in place of a dot's result, as a softmax with a negative scale would."""

from tilewright.core.mlir import arith, func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.building import apply, clone, reduce


def sink_negations(kernel: func.FuncOp) -> None:
    """It is exact. Changing each element of a product costs a quarter of attention's speed."""
    for negation in rewriting.walk(kernel, arith.NegFOp):
        if isinstance((product := negation.operands[0]).owner, tile.DotOp):
            for user in [use.owner for use in negation.result.uses if use.operand_number == 0]:
                with rewriting.before(user):
                    if (same := _without_negation(user, product)) is not None:
                        rewriting.replace(user, [same])


def _without_negation(user: ir.OpView, product: ir.Value) -> ir.Value | None:
    if isinstance(user, tile.ReduceOp) and user.combiner.value == "maximumf":
        return apply("arith.negf", reduce("minimumf", product, user.axis.value))
    if user.name == "math.fma" and isinstance(spread := user.operands[1].owner, tile.BroadcastOp):
        factor = clone(spread, {0: apply("arith.negf", spread.source)}).result
        return apply("math.fma", product, factor, user.operands[2])
    return None
