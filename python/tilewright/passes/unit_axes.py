"""`tile-drop-unit-axes`: a batch of one matrix is a matrix."""

from tilewright.core.mlir import arith, func, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.interface import Kind, extents
from tilewright.ir.types import shape_of, with_shape
from tilewright.passes.base import Pass

_MADE_AGAIN = tile.BulkLoadOp, tile.IotaOp, arith.ConstantOp


class DropUnitAxes(Pass, name="tile-drop-unit-axes"):
    """Drop every axis of size 1 from the tiles of a grid whose dots have such a batch axis.

    Hopper's fastest dot takes only matrices. What TMA loads keeps the shape of its box.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        is_specialized = tile.Config.of(kernel).warp_specialize
        for grid in rewriting.walk(kernel, tile.GridOp):
            dots = rewriting.walk(grid, tile.DotOp)
            is_wanted = any(is_specialized or _has_unit_axis(dot) for dot in dots)
            if is_wanted and all(map(_can_drop, filter(_has_unit_axis, rewriting.walk(grid)))):
                building.sink_tiles(grid)
                _drop(grid)


def _can_drop(op: ir.OpView) -> bool:
    if isinstance(op, tile.DotOp):
        return all(1 not in shape_of(value.type)[-2:] for value in op.operands)
    if isinstance(op, tile.AccessOp):
        return isinstance(op.array.type, tile.PointerType)
    is_known = tile.BulkLoadOp | tile.BulkStoreOp | tile.ReduceOp | tile.ReshapeOp
    return isinstance(op, is_known) or not extents(op, Kind.REDUCED, Kind.SCANNED, Kind.INDIVISIBLE)


def _drop(grid: tile.GridOp) -> None:
    ops = [op for op in rewriting.walk(grid) if _has_unit_axis(op)]
    for op in ops:
        _renumber_axes(op)
    for value in list(rewriting.values_in(grid)):
        if 1 in shape_of(value.type) and not isinstance(value.owner, _MADE_AGAIN):
            value.set_type(_squeezed(value))
    for op in ops:
        with ir.InsertionPoint.after(op), op.location:
            _mend(op)


def _has_unit_axis(op: ir.OpView) -> bool:
    return any(1 in shape_of(value.type) for value in (*op.operands, *op.results))


def _squeezed(value: ir.Value) -> ir.Type:
    return with_shape(value.type, [size for size in shape_of(value.type) if size != 1])


def _renumber_axes(op: ir.OpView) -> None:
    def place(value: ir.Value, axis: int) -> int:
        return sum(size != 1 for size in shape_of(value.type)[:axis])

    def kept(name: str, sized: ir.Value, counted: ir.Value) -> None:
        given = zip(get_attribute(op, name), shape_of(sized.type), strict=True)
        op.attributes[name] = to_attribute([place(counted, a) for a, size in given if size != 1])

    if isinstance(op, tile.BroadcastOp):
        kept("axes", op.source, op.tile)
    elif isinstance(op, tile.TransposeOp):
        kept("order", op.tile, op.source)
    elif isinstance(op, tile.ReduceOp):
        op.attributes["axis"] = to_attribute(place(op.operands[0], get_attribute(op, "axis")))


def _mend(op: ir.OpView) -> None:
    """Now that its operands have their new types."""
    if isinstance(op, tile.BulkLoadOp):
        matrix = create(tile.ReshapeOp, [_squeezed(op.tile)], [op.tile])
        op.tile.replace_all_uses_except(matrix.result, matrix.operation)
    elif isinstance(op, _MADE_AGAIN):
        number = 0 if isinstance(op, tile.IotaOp) else constant_value(op.result)
        _replace(op, [constant(_squeezed(op.result), number)])
    elif _does_nothing(op):
        _replace(op, list(op.operands))


def _does_nothing(op: ir.OpView) -> bool:
    if isinstance(op, tile.TransposeOp):
        return list(order := get_attribute(op, "order")) == sorted(order)
    may_vanish = tile.BroadcastOp | tile.ReshapeOp | tile.ReduceOp
    return isinstance(op, may_vanish) and op.operands[0].type == op.results[0].type


def _replace(op: ir.OpView, values: list[ir.Value]) -> None:
    rewriting.replace(op, values)
    op.erase()
