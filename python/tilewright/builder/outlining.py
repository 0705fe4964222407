"""Helpers become functions.

A helper is traced in place, into the region of a placeholder, and values cross its border freely.
Once the kernel is complete, those that go in become parameters and those that come out results.
"""

from collections.abc import Iterator
from itertools import count

from tilewright.core.mlir import func, ir

PLACEHOLDER = "scf.execute_region"


def outline_helpers(kernel: func.FuncOp) -> None:
    suffixes: dict[str, Iterator[int]] = {}
    taken = {kernel.name.value}
    for placeholder in [op for op in _nested_ops(kernel.entry_block) if op.name == PLACEHOLDER]:
        stem = name = placeholder.attributes["helper"].value
        while name in taken:
            name = f"{stem}_{next(suffixes.setdefault(stem, count(1)))}"
        taken.add(name)
        if len(placeholder.regions[0].blocks[0].operations):
            _outline(placeholder, name, kernel)
        placeholder.erase()


def _outline(placeholder: ir.Operation, name: str, kernel: func.FuncOp) -> None:
    body = placeholder.regions[0].blocks[0]
    ops = _nested_ops(body)
    defined = {value for op in ops for value in _defined_by(op)}
    inputs: dict[ir.Value, ir.Value] = {}
    arguments = []
    for op in ops:
        for position, operand in enumerate(list(op.operands)):
            if operand in defined:
                continue
            if operand not in inputs and _is_constant(operand):
                copy = operand.owner.operation.clone(ir.InsertionPoint.at_block_begin(body))
                inputs[operand] = copy.result
            elif operand not in inputs:
                body.add_argument(operand.type, placeholder.location)
                inputs[operand] = body.arguments[-1]
                arguments.append(operand)
            op.operands[position] = inputs[operand]

    inside = set(ops)  # Only now, because an op's hash depends on its operands.
    escapes = {
        result: uses
        for op in body.operations
        for result in op.results
        if (uses := [(u.owner, u.operand_number) for u in result.uses if _is_outside(u, inside)])
    }
    with placeholder.location:
        type = (list(body.arguments.types), [result.type for result in escapes])
        helper = func.FuncOp(name, type, visibility="private", ip=ir.InsertionPoint(kernel))
        func.ReturnOp(list(escapes), ip=ir.InsertionPoint(body))
        body.append_to(helper.body)
        call = func.CallOp(helper, arguments, ip=ir.InsertionPoint(placeholder))
    for result, uses in zip(call.results, escapes.values(), strict=True):
        for user, position in uses:
            user.operands[position] = result


def _nested_ops(block: ir.Block) -> list[ir.Operation]:
    """Every op in `block`, inner ones first."""
    ops: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        ops.append(op)
        return ir.WalkResult.ADVANCE

    for op in block.operations:
        op.operation.walk(visit, ir.WalkOrder.POST_ORDER)
    return ops


def _defined_by(op: ir.Operation) -> Iterator[ir.Value]:
    yield from op.results
    for region in op.regions:
        for block in region.blocks:
            yield from block.arguments


def _is_constant(value: ir.Value) -> bool:
    return not isinstance(value.owner, ir.Block) and value.owner.name == "arith.constant"


def _is_outside(use: ir.OpOperand, ops: set[ir.Operation]) -> bool:
    return use.owner.operation not in ops
