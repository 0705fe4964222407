"""Checks and rewrites of the ops that a body made."""

from collections.abc import Iterator, Sequence

from tilewright.builder.outlining import PLACEHOLDER
from tilewright.core.errors import Span
from tilewright.core.mlir import ir
from tilewright.frontend.notation.batching import walk
from tilewright.ir import tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.declare import create
from tilewright.ir.locations import to_spans
from tilewright.ir.rewriting import is_removable, is_used
from tilewright.ir.types import Extent, element_of, integer, shape_of, tile_type, with_shape

OUT_OF_REACH = "builtin.unrealized_conversion_cast"
"""Stands for a piece whose axes a round lacks. The round must not use it."""

_VERBS = {
    tile.ReduceOp: "reduce",
    tile.ReduceWithOp: "reduce",
    tile.ScanOp: "scan",
    tile.ScanWithOp: "scan",
    tile.GatherOp: "index or sort",
}


def combined_axes(op: ir.OpView) -> Iterator[tuple[str, Extent]]:
    """The axes whose elements `op` does not treat one by one, each with a verb for what it does."""
    if type(op) in _VERBS:
        # From the back, as the operand may have hidden axes in front already.
        shape = shape_of(op.results[0].type)
        rank = len(shape) + isinstance(op, tile.ReduceOp | tile.ReduceWithOp)
        yield _VERBS[type(op)], shape_of(op.operands[0].type)[op.axis.value - rank]
    elif isinstance(op, tile.DotOp):
        yield "sum a dot over", shape_of(op.lhs.type)[-1]


def spans_of(op: ir.OpView) -> tuple[Span, ...]:
    """The place of `op` and the calls that led there, while helpers are still in line."""
    spans = to_spans(op.location)
    while (op := op.parent) is not None:
        spans += to_spans(op.location) if op.name == PLACEHOLDER else ()
    return spans


def remove_unused(block: ir.Block) -> None:
    """An axis that only unused values have would still be looped over."""
    for op in reversed(list(walk(block.operations))):
        if (is_removable(op) or op.name == OUT_OF_REACH) and not any(map(is_used, op.results)):
            op.erase()


def gather_from_memory(block: ir.Block) -> None:
    """Read what is picked from an argument straight from its array, which may be any length."""
    for op in list(walk(block.operations)):
        if isinstance(op, tile.GatherOp) and (found := _loaded(op.source)):
            load, axes = found
            along = op.axis.value
            if along in axes and isinstance(shape_of(op.source.type)[along], str):
                with ir.InsertionPoint(op), op.location:
                    op.tile.replace_all_uses_with(_indexed_load(op, load, axes))


def _loaded(value: ir.Value) -> tuple[tile.LoadOp, Sequence[int]] | None:
    """The plain load that `value` repeats or transposes, and where each of its axes went."""
    op = value.owner
    if isinstance(op, tile.LoadOp):
        return None if op.indices else (op, range(len(shape_of(value.type))))
    if not isinstance(op, tile.BroadcastOp | tile.TransposeOp) or not (found := _loaded(op.source)):
        return None
    load, axes = found
    if isinstance(op, tile.TransposeOp):
        return load, [from_attribute(op.order).index(axis) for axis in axes]
    return load, [from_attribute(op.axes)[axis] for axis in axes]


def _indexed_load(gather: tile.GatherOp, load: tile.LoadOp, axes: Sequence[int]) -> ir.Value:
    shape, i64 = shape_of(gather.tile.type), integer(64)
    type = tile_type(shape, i64)

    def index(axis: int, extent: Extent) -> ir.Value:
        if axis != gather.axis.value:
            elements = create(tile.IotaOp, [tile_type([extent], i64)]).result
            return create(tile.BroadcastOp, [type], [elements], axes=[axis]).result
        if element_of(gather.indices.type) == i64:
            return gather.indices
        return create("arith.extsi", [type], [gather.indices]).result

    indices = [*map(index, axes, shape_of(load.tile.type))]
    segments = ir.DenseI32ArrayAttr.get([1, len(indices), 0, 0])
    result = with_shape(load.tile.type, shape)
    operands = [load.array, *indices]
    return create("tile.load", [result], operands, operandSegmentSizes=segments).result
