"""What is left of a graph: its buffers, and calls of kernels on windows."""

from collections import Counter
from collections.abc import Iterable

from tilewright.core.indexing import row_major
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Expr, Size
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.declare import create
from tilewright.ir.locations import error_at
from tilewright.passes.fuse.groups import Group
from tilewright.passes.fuse.kernels import KernelWriter, Window
from tilewright.passes.fuse.positions import factors_of
from tilewright.passes.fuse.reading import ON_HOST, size_value
from tilewright.passes.fuse.updates import is_updated

FAMILY = "tile.family"
"""The name of a kernel that the pass made, without the number that makes it unique."""


class Kernels:
    """The kernels of a module. Two are one if they differ only in their locations."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def call(self, writer: KernelWriter, graph: func.FuncOp) -> ir.OpView:
        (kernel,) = writer.module.body.operations
        text, types = kernel.get_asm(assume_verified=True), kernel.type.inputs
        if text not in self._names:
            name = family = kernel.name.value
            while name in self._taken:
                self._counts[family] += 1
                name = f"{family}_{self._counts[family]}"
            self._taken.add(self._names.setdefault(text, name))
            copy = kernel.operation.clone(ir.InsertionPoint(graph))
            copy.attributes["sym_name"], copy.attributes[FAMILY] = map(to_attribute, (name, family))
        operands = [_operand(*pair) for pair in zip(writer.arguments, types, strict=True)]
        callee = ir.FlatSymbolRefAttr.get(self._names[text])
        return create("func.call", [], operands, callee=callee).opview


def _operand(argument: "Window | Size | ir.Value", type: ir.Type) -> ir.Value:
    if isinstance(argument, int | Expr):
        return size_value(argument)
    if not isinstance(argument, Window):
        return argument
    memory, shape, offset, strides = argument
    if memory.array is None:
        packed = row_major(tile.array_shape(memory.type))
        memory.array = create(tile.BufferOp, [memory.type], strides=packed).result
    layout = {"shape": shape, "offset": memory.start + offset, "strides": strides}
    return create(tile.WindowOp, [type], [memory.array], **layout).result


def make_alias(group: Group) -> bool:
    """If all that a group does is copy a stretch of memory to a temporary, use the original."""
    if not group.is_alias:
        return False
    source, read = next(step.access for step in group.steps if step.access)
    if is_updated(source.array):
        return False
    target, offset = group.stores[0][1].memory, factors_of(read)[1]
    target.type, target.array, target.start = source.type, source.array, source.start + offset
    return True


def erase_array_ops(graph: func.FuncOp) -> None:
    for op in reversed(list(graph.entry_block.operations)):
        if isinstance(op, ON_HOST):
            continue
        if not any(map(rewriting.is_used, op.results)):
            op.erase()
        elif not isinstance(op, tile.WindowOp | tile.ExtentOp | arith.ConstantOp):
            raise error_at(op, "a graph can pass on only arrays, constants and its own arguments")


def shorten_lives(graph: func.FuncOp) -> None:
    last_users: dict[ir.Value, ir.OpView] = {}
    buffers = {op.array for op in graph.entry_block.operations if isinstance(op, tile.BufferOp)}
    for op in list(graph.entry_block.operations):
        for value in op.operands:
            if value in buffers and value not in last_users:
                value.owner.move_before(op)
            last_users[value.owner.array if isinstance(value.owner, tile.WindowOp) else value] = op
        last_users.update(dict.fromkeys(op.results if isinstance(op, func.CallOp) else (), op))
    for value, op in last_users.items():
        if isinstance(op, func.CallOp) and isinstance(
            value.type, tile.ViewType | tile.ArgumentType
        ):
            with ir.InsertionPoint.after(op), op.location:
                create(tile.FreeOp, [], [value])
