"""Carrying a scan from one run of its axis to the next."""

from collections.abc import Sequence

from tilewright.core.mlir import arith, ir
from tilewright.ir import building, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.building import broadcast, compare, filled, select
from tilewright.ir.declare import create
from tilewright.ir.types import element_of, integer, shape_of, tile_type, with_shape

Values = list[ir.Value]


def spread(op: ir.OpView, value: ir.Value, like: ir.Value) -> ir.Value:
    """A scalar, a state of the scan `op` or one of its tiles, with the shape of `like`."""
    rank = len(shape_of(like.type))
    rows = [axis for axis in range(rank) if axis != op.axis.value]
    return broadcast(value, like, rows if shape_of(value.type) else ())


def only_element(op: ir.OpView, value: ir.Value) -> ir.Value:
    shape = [n for axis, n in enumerate(shape_of(value.type)) if axis != op.axis.value]
    return create(tile.ReshapeOp, [with_shape(value.type, shape)], [value]).result


def continued(op: ir.OpView, state: Values, tiles: Values, where: ir.Value | None = None) -> Values:
    """`tiles`, with the `state` of the scan `op` combined in from the left, `where` it says."""
    both = building.combine(op.stream().combiner, [spread(op, v, tiles[0]) for v in state], tiles)
    if where is None:
        return both
    return [select(spread(op, where, tiles[0]), *pair) for pair in zip(both, tiles, strict=True)]


def at_start(op: ir.OpView, where: ir.Value, like: ir.Value) -> ir.Value:
    """`where`, but only at the element of a static tile with which the scan `op` begins."""
    places, size = _positions(like, op.axis.value), shape_of(like.type)[op.axis.value]
    first = filled(places, size - 1 if get_attribute(op, "reverse", False) else 0)
    return building.apply("arith.andi", spread(op, where, like), compare("eq", places, first))


def made_exclusive_by(op: ir.OpView) -> ir.Value | None:
    """`cumsum(x)`, if `op` is `cumsum(x) - x`."""
    scan = op.lhs.owner if isinstance(op, arith.SubFOp | arith.SubIOp) else None
    is_sum = isinstance(scan, tile.ScanOp) and scan.combiner.value in ("addf", "addi")
    return op.lhs if is_sum and op.lhs.owner.source == op.rhs else None


def final_state(op: ir.OpView, sources: Sequence[ir.Value], scanned: Sequence[ir.Value]) -> Values:
    """What the scan `op` ends with, given what it takes and gives."""
    if isinstance(op, tile.ScanOp):
        return [building.reduce(op.combiner.value, sources[0], op.axis.value)]
    return latest(scanned, op.axis.value, reverse=get_attribute(op, "reverse", False))


def resume(op: ir.OpView, parts: Values, has_parts: ir.Value) -> None:
    """Make the scan `op` go on from the final states of `parts`, stacked along axis 0."""
    if isinstance(op, tile.ScanOp):
        state, where = [building.reduce(op.combiner.value, parts[0], 0)], None
    else:
        across = building.clone(op, dict(enumerate(parts)))
        across.attributes["axis"], across.attributes["reverse"] = map(to_attribute, (0, False))
        for result, part in zip(across.results, parts, strict=True):
            result.set_type(part.type)
        state, where = latest(across.results, 0), has_parts
    uses = [(use.owner, use.operand_number, n) for n, v in enumerate(op.results) for use in v.uses]
    with ir.InsertionPoint.after(op):
        totals = continued(op, state, list(op.results), where)
    for user, position, number in uses:
        user.operands[position] = totals[number]


def latest(tiles: Sequence[ir.Value], axis: int, *, reverse: bool = False) -> Values:
    """The last data elements along `axis`. Where one thread holds them all, it costs nothing."""
    operands, shape = [*tiles, _positions(tiles[0], axis)], shape_of(tiles[0].type)
    types = [with_shape(value.type, shape[:axis] + shape[axis + 1 :]) for value in operands]
    op = create(tile.ReduceWithOp, types, operands, axis=axis)
    with ir.InsertionPoint(block := op.body.blocks.append(*[*map(element_of, types)] * 2)):
        left, right = block.arguments[: len(types)], block.arguments[len(types) :]
        is_later = compare("slt" if reverse else "sgt", left[-1], right[-1])
        create(tile.YieldOp, [], [select(is_later, a, b) for a, b in zip(left, right, strict=True)])
    return list(op.results)[:-1]


def _positions(like: ir.Value, axis: int) -> ir.Value:
    extent = shape_of(like.type)[axis]
    type = tile_type([extent], integer(32 if isinstance(extent, int) else 64))
    return broadcast(create(tile.IotaOp, [type]).result, like, [axis])
