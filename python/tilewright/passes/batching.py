"""A kernel for a batch of calls: some arrays get an axis in front, and each grid gets that axis."""

from collections.abc import Collection
from itertools import count

from tilewright.core.geometry import Index
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import variable
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.declare import create
from tilewright.ir.locations import error_at
from tilewright.ir.tile.views import apply_step
from tilewright.ir.types import integer
from tilewright.passes.programs import separate_host


def add_batch_axis(kernel: func.FuncOp, batched: Collection[int]) -> None:
    """`batched` are positions of arrays, and include all that the kernel writes."""
    if rewriting.walk(kernel, tile.RaggedOp):
        remedy = "put the rows of all examples in one jagged array"
        raise error_at(kernel, "a kernel on jagged arrays cannot be mapped over a batch", remedy)
    if rewriting.walk(kernel, tile.AllocOp):
        remedy = "pass the scratch array as an argument"
        raise error_at(kernel, "a kernel with scratch cannot be mapped over a batch", remedy)
    separate_host(kernel)
    text = str(kernel.type)
    label = next(name for n in count() if (name := f"batch{n}") not in text)
    arrays = [kernel.arguments[position] for position in sorted(batched)]
    for array in arrays:
        array.set_type(tile.ViewType.of(array.type.dtype, [[label, *array.type.levels[0]]]))
    types = list(kernel.entry_block.arguments.types)
    kernel.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
    users = [(use.owner, use.operand_number, array) for array in arrays for use in array.uses]
    with rewriting.before(kernel.entry_block.operations[0]):
        size = create(tile.SizeOp, [integer(64)], [arrays[0]], axis=0).result
        # The host asks only for sizes, which all examples share.
        firsts = {array: _example(array, building.filled(integer(64), 0)) for array in arrays}
    for user, position, array in users:
        if isinstance(op := user.opview, tile.SizeOp | tile.StrideOp):
            op.attributes["axis"] = to_attribute(op.axis.value + 1)
        else:
            op.operands[position] = firsts[array]
    for grid in rewriting.walk(kernel, tile.GridOp):
        _extend(grid, size, {first: array for array, first in firsts.items()})
    rewriting.remove_dead_code(kernel)


def _example(array: ir.Value, position: ir.Value) -> ir.Value:
    shape = array.type.levels[0][1:]
    step = Index((variable("example"), *[None] * len(shape)))
    return apply_step(array, step, 0, [shape], lambda _: position)


def _extend(grid: tile.GridOp, size: ir.Value, arrays: dict[ir.Value, ir.Value]) -> None:
    """`arrays` has the array for each view of a first example."""
    with rewriting.before(grid):
        longer = tile.GridOp.over([size, *grid.counts])
    example, *position = longer.program.arguments
    views: dict[ir.Value, ir.Value] = {}

    def own(view: ir.Value) -> ir.Value:
        """The same view of this program's example."""
        if view in arrays and view not in views:
            views[view] = _example(arrays[view], example)
        elif view not in views and isinstance(op := view.owner, tile.ViewOp):
            source = own(op.source)
            views[view] = view if source == op.source else building.clone(op, {0: source}).view
        return views.get(view, view)

    with ir.InsertionPoint(longer.program), grid.location:
        for op in rewriting.walk(grid):
            for operand in () if isinstance(op, tile.SizeOp) else op.operands:
                if isinstance(operand.type, tile.ViewType) and rewriting.is_on_host(operand):
                    own(operand)
    rewriting.substitute(grid, views | dict(zip(grid.program.arguments, position, strict=True)))
    rewriting.move_ops(grid.program.operations, longer.program)
    grid.erase()
