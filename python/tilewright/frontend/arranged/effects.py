"""Whether an application does anything. One that does not has most likely misspelt its output."""

import ast
from collections.abc import Collection

from tilewright.core.errors import Error, Span
from tilewright.core.mlir import ir
from tilewright.ir import tile


def check_writes_one_of(
    arrays: Collection[str], module: ir.Module, application: ast.AST, place: Span
) -> None:
    """An assignment to one of `arrays` counts even if constants leave it out of `module`."""
    targets = [
        node
        for node in ast.walk(application)
        if isinstance(node, ast.Name | ast.Subscript) and isinstance(node.ctx, ast.Store)
    ]
    if any(_root(target) in arrays for target in targets):
        return
    if any(ir.get_ops_of_type(module, kind) for kind in (tile.StoreOp, tile.AtomicOp)):
        return
    remedy = f"assign the result to one of its parameters: {', '.join(arrays)}"
    raise Error(
        "this application writes no array", remedy=remedy if arrays else None, spans=[place]
    )


def _root(target: ast.expr) -> str | None:
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None
