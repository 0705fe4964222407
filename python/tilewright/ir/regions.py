"""Regions of one block that compute values from their arguments."""

from collections.abc import Sequence

from tilewright.core.mlir import ir


def inline(
    region: ir.Region, arguments: Sequence[ir.Value]
) -> tuple[list[ir.OpView], list[ir.Value]]:
    """Copy the ops of a region that takes `arguments`. Give the copies, and what they yield."""
    *ops, end = region.blocks[0].operations
    values, copies = dict(zip(region.blocks[0].arguments, arguments, strict=True)), []
    for op in ops:
        copies.append(copy := op.operation.clone(ir.InsertionPoint.current).opview)
        for user in ir.get_ops_of_type(copy):
            for position, operand in enumerate(user.operands):
                user.operands[position] = values.get(operand, operand)
        values.update(zip(op.results, copy.results, strict=True))
    return copies, [values.get(value, value) for value in end.operands]
