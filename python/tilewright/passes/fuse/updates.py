"""Stores to the arguments of a graph, which take effect after all its loads.

A kernel writes the argument itself if nothing needs the old contents any more. Otherwise it writes
a buffer, which is copied at the end.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tilewright.core.guards import at_most
from tilewright.core.indexing import row_major
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.declare import create
from tilewright.passes.fuse.groups import SHORT_ROW, Group, Memory, Place
from tilewright.passes.fuse.positions import axes_of, now, volume


def is_updated(array: ir.Value | None) -> bool:
    is_argument = array is not None and isinstance(array.owner, ir.Block)
    return is_argument and tile.UPDATED in tile.argument_attributes(ir.BlockArgument(array))


def too_early(
    graph: func.FuncOp, groups: Sequence[Group], places: Mapping[ir.Value, Place]
) -> list[ir.Value]:
    """The arguments of each group that would overwrite something that is still to be read."""
    writers = {
        memory: (group, now(address))
        for group in groups
        for _, (memory, address) in group.stores
        if is_updated(memory.array)
    }
    if not writers:
        return []
    early: set[Group] = set()
    for group in groups:
        for memory, address in _loads(group, places):
            writer, written = writers.get(memory, (None, None))
            if writer is group and not (address == written and _reads_before_writing(group)):
                early.add(group)
            elif writer is not None and writer.position < group.position:
                early.add(writer)
    for position, op in enumerate(graph.entry_block.operations):
        for operand in op.operands if isinstance(op, func.CallOp) else ():
            if operand in places and (found := writers.get(places[operand].memory)):
                early.update(found[:1] if found[0].position < position else ())
    return [memory.array for memory, (group, _) in writers.items() if group in early]


def postpone(graph: func.FuncOp, arguments: Collection[ir.Value], earlier: set[ir.Value]) -> None:
    """Make the stores to `arguments` write buffers, which are copied with the `earlier` ones."""
    end = rewriting.terminator(graph.entry_block)
    stores = [op for op in rewriting.walk(graph, tile.StoreOp) if is_updated(op.array)]
    for store in (op for op in stores if op.array in arguments):
        with rewriting.before(store):
            strides = row_major(tile.array_shape(store.array.type))
            buffer = create(tile.BufferOp, [store.array.type], strides=strides).result
            store.operation.clone().operands[0] = buffer
        with ir.InsertionPoint(end), store.location:
            segments = ir.DenseI32ArrayAttr.get([1, 0, 0, 0])
            load = create("tile.load", [store.tile.type], [buffer], operandSegmentSizes=segments)
        store.operands[1] = load.result
    for store in (op for op in stores if op.array in arguments or op.array in earlier):
        store.move_before(end)


def _loads(
    group: Group, places: Mapping[ir.Value, Place]
) -> Iterator[tuple[Memory, "Size | None"]]:
    """What the graph's own loads read in `group`. A gather has no one address."""
    for step in group.steps:
        if isinstance(op := step.result.value.owner, tile.LoadOp):
            memory = places[op.array].memory
            if step.access is None or step.access.memory is memory:
                yield memory, step.access and now(step.access.address)


def _reads_before_writing(group: Group) -> bool:
    """A row that does not fit a tile is read again for each store."""
    length = volume(axes_of(group.along))
    return len(group.stores) == 1 or (not group.is_scanned and at_most(length, SHORT_ROW))
