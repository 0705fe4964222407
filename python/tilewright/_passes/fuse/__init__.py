"""`tile-fuse`: a graph becomes kernels, and a list of calls to them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tilewright._core.mlir import arith, func, ir
from tilewright._dialects import tile
from tilewright._dialects.attributes import from_attribute, get_attribute, to_attribute
from tilewright._dialects.constants import constant
from tilewright._dialects.declare import create
from tilewright._dialects.locations import error_at
from tilewright._dialects.types import integer
from tilewright._passes import rewriting
from tilewright._passes.base import Pass
from tilewright._passes.fuse.groups import Group, Memory
from tilewright._passes.fuse.kernels import KernelWriter, Window
from tilewright._passes.fuse.origins import VIEWS, find_origins
from tilewright._passes.fuse.partition import Partition, Place

FAMILY = "tile.family"
"""The name of a kernel that the pass made, without the number that makes it unique."""

_FUSIBLE = (*VIEWS, tile.IotaOp, tile.LoadOp, tile.DotOp, tile.CombinerOp)
_ON_HOST = (tile.BufferOp, func.CallOp, func.ReturnOp)


class Fuse(Pass, name="tile-fuse"):
    """Cut each graph into whole-axis kernels, and leave it their buffers and calls.

    Views become the strides of a kernel's arguments. Elementwise ops share a kernel with the
    reductions of one row length, or with one dot, or with two dots and the softmax between them.
    Equal kernels are made once. Each array is allocated as late and freed as early as it can be.
    """

    merge: bool = True
    """If false, each op that computes gets a kernel of its own."""

    def run(self, module: ir.Operation) -> None:
        functions = {op.name.value: op for op in module.regions[0].blocks[0].operations}
        kernels = _Kernels(functions)
        for graph in [op for op in functions.values() if tile.GRAPH in op.attributes]:
            ops = list(graph.entry_block.operations)
            places = dict(_places(graph, ops, functions))
            for group in self._partition(graph, ops, places):
                with rewriting.before(ops[group.position]):
                    if not _make_alias(group):
                        kernels.call(KernelWriter(group, places), graph)
            _erase_array_ops(graph)
            _shorten_lives(graph)

    def _partition(
        self, graph: func.FuncOp, ops: Sequence[ir.OpView], places: Mapping[ir.Value, Place]
    ) -> list[Group]:
        members = {
            n: op for n, op in enumerate(ops) if not isinstance(op, (*_ON_HOST, tile.WindowOp))
        }
        for op in members.values():
            _check(op)
        scalars = [argument for argument in graph.arguments if argument not in places]
        origins = find_origins(scalars, (op for op in members.values() if len(op.results)))
        partition = Partition(origins, places, merges=self.merge)
        for position, op in reversed(members.items()):
            partition.visit(op, position)
        for scalar in scalars:
            partition.visit_scalar(scalar)
        return partition.groups[::-1]


class _Kernels:
    """The kernels of a module. Two are one if they differ only in their locations."""

    def __init__(self, functions: Mapping[str, ir.OpView]) -> None:
        self._taken = set(functions)
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def call(self, writer: KernelWriter, graph: func.FuncOp) -> None:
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
        create("func.call", [], operands, callee=ir.FlatSymbolRefAttr.get(self._names[text]))


def _operand(argument: Window | int | ir.Value, type: ir.Type) -> ir.Value:
    if isinstance(argument, int):
        return constant(integer(64), argument)
    if not isinstance(argument, Window):
        return argument
    memory, shape, offset, strides = argument
    if memory.array is None:
        packed = tile.row_major(memory.type.levels[0])
        memory.array = create(tile.BufferOp, [memory.type], strides=packed).result
    layout = {"shape": shape, "offset": memory.start + offset, "strides": strides}
    return create(tile.WindowOp, [type], [memory.array], **layout).result


def _check(op: ir.OpView) -> None:
    if isinstance(op, tile.StoreOp):
        is_known = len(op.operands) == 2
    else:
        is_elementwise = rewriting.is_elementwise(op) and len(op.results) == 1
        is_known = is_elementwise or isinstance(op, (*_FUSIBLE, tile.AssertOp))
    if not is_known:
        raise error_at(op, f"this needs {op.name}, which cannot be fused", "do it in a kernel")


def _places(
    graph: func.FuncOp, ops: Sequence[ir.OpView], functions: Mapping[str, ir.OpView]
) -> Iterator[tuple[ir.Value, Place]]:
    """Where each view of a graph lies."""
    memories: dict[ir.Value, Memory] = {}
    for array, strides in layouts(graph, ops, functions):
        if isinstance(array.type, tile.ViewType):
            shape = array.type.levels[0]
            strides = tile.row_major(shape) if strides is None else strides
            if {*map(type, (*shape, *strides))} - {int} or len(strides) != len(shape):
                raise error_at(graph, "an array of a graph needs a static size and stride per axis")
            yield array, Place(memories.setdefault(array, Memory(array.type, array)), strides)
    for op in ops:
        if isinstance(op, tile.WindowOp):
            yield op.view, Place(memories[op.array], from_attribute(op.strides), op.offset.value)


def layouts(
    graph: func.FuncOp, ops: Sequence[ir.OpView], functions: Mapping[str, ir.OpView]
) -> Iterator[tuple[ir.Value, tuple[int, ...] | None]]:
    """A graph's arguments, buffers and results of calls, with the strides that they declare."""

    def declared(
        values: Sequence[ir.Value], entries: Sequence[Mapping[str, tuple[int, ...]]]
    ) -> Iterator[tuple[ir.Value, tuple[int, ...] | None]]:
        return (
            (value, entries[n].get(tile.STRIDES) if entries else None)
            for n, value in enumerate(values)
        )

    yield from declared(graph.arguments, get_attribute(graph, "arg_attrs", ()))
    for op in ops:
        if isinstance(op, tile.BufferOp):
            yield op.array, from_attribute(op.strides)
        elif isinstance(op, func.CallOp):
            yield from declared(
                op.results, get_attribute(functions[op.callee.value], "res_attrs", ())
            )


def _make_alias(group: Group) -> bool:
    """If all that a group does is copy a stretch of memory to a temporary, use the original."""
    loads = [step.access for step in group.steps if step.access]
    is_copy = all(
        s.access or (s.operands and isinstance(s.result.value.owner, VIEWS)) for s in group.steps
    )
    if not is_copy or len(loads) != 1 or len(group.stores) != 1:
        return False
    (source, read), (target, written) = loads[0], group.stores[0][1]
    if target.array is not None or read.current.terms != written.current.terms:
        return False
    target.type, target.array, target.start = source.type, source.array, source.start + read.offset
    return True


def _erase_array_ops(graph: func.FuncOp) -> None:
    for op in reversed(list(graph.entry_block.operations)):
        if isinstance(op, _ON_HOST):
            continue
        if not any(map(rewriting.is_used, op.results)):
            op.erase()
        elif not isinstance(op, tile.WindowOp | arith.ConstantOp):
            raise error_at(op, "a graph can pass on only arrays, constants and its own arguments")


def _shorten_lives(graph: func.FuncOp) -> None:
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
