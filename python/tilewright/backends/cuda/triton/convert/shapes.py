"""Ops that make tiles or move their elements."""

import math

from tilewright.analysis.ranges import Range
from tilewright.backends.cuda.triton.convert.lowering import Lowering, rule
from tilewright.backends.cuda.triton.convert.ops import (
    broadcast,
    build,
    cast,
    compare,
    iota,
    reshape,
    resize,
    select,
    width_of,
)
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir import tile, tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.types import element_of, integer, shape_of, with_shape

MAX_SHUFFLED_ELEMENTS = 128
"""A longer gather goes through shared memory. Its shuffles would grow with the square of it."""


@rule("arith.constant")
def _constant(lowering: Lowering, op: ir.OpView) -> ir.Value:
    if constant_value(op.result) is None:
        raise Error("a constant tile must have one value in all its elements")
    return build(op.name, op.result.type, value=op.attributes["value"])


@rule("tile.iota")
def _iota(lowering: Lowering, op: tile.IotaOp) -> ir.Value:
    return resize(iota(*shape_of(op.tile.type)), width_of(op.tile))


@rule("tile.broadcast")
def _broadcast(lowering: Lowering, op: tile.BroadcastOp, source: ir.Value) -> ir.Value:
    if isinstance(number := constant_value(op.source), int):
        return constant(op.tile.type, number)
    return broadcast(source, shape_of(op.tile.type), get_attribute(op, "axes"))


@rule("tile.transpose")
def _transpose(lowering: Lowering, op: tile.TransposeOp, source: ir.Value) -> ir.Value:
    order = list(get_attribute(op, "order"))
    if order == sorted(order):
        return source
    return build(tt.TransOp, op.tile.type, source, order=ir.DenseI32ArrayAttr.get(order))


@rule("tile.reshape")
def _reshape(lowering: Lowering, op: tile.ReshapeOp, source: ir.Value) -> ir.Value:
    # Triton's analyses see through new axes of size 1, but not through a reshape.
    shape, axes = shape_of(op.tile.type), [-1]
    for size in shape_of(source.type):
        if size not in shape[axes[-1] + 1 :]:
            return reshape(source, shape)
        axes.append(shape.index(size, axes[-1] + 1))
    return broadcast(source, shape, axes[1:])


@rule("tile.gather")
def _gather(lowering: Lowering, op: tile.GatherOp, source: ir.Value, indices: ir.Value) -> ir.Value:
    axis = get_attribute(op, "axis")
    elements = shape_of(source.type)[axis]
    if not lowering.ranges.of(op.indices).within(Range(0, elements - 1)):
        indices = select(compare("ult", indices, elements), indices, 0)
    if width_of(source) == 1:
        source = cast("arith.extui", source, integer(8))
    picked = gather(lowering, source, resize(indices, 32), axis)
    return cast("arith.trunci", picked, element_of(op.tile.type))


def gather(lowering: Lowering, source: ir.Value, indices: ir.Value, axis: int) -> ir.Value:
    shape, elements = shape_of(indices.type), shape_of(source.type)[axis]
    size, room = math.prod(shape_of(source.type)) * width_of(source) // 8, lowering.target
    if elements > MAX_SHUFFLED_ELEMENTS and size > room.shared_memory:
        message = f"moving elements along this axis takes {size} bytes of shared memory"
        raise Error(f"{message}, and {room.name} has {room.shared_memory}", remedy="shorten it")
    attributes: dict[str, object] = {"axis": tt.i32_attribute(axis)}
    # Triton would pick a layout in which one warp holds the axis, and give it to the result too.
    # The spare threads of a shorter result break a scan.
    if elements > MAX_SHUFFLED_ELEMENTS or (shape[axis] < elements and lowering.has_scan):
        attributes["efficient_layout"] = None
    if len(shape) > 1 and shape[axis] > elements:
        # Triton cannot lay out a gather that lengthens one of several axes, so repeat the source.
        repeated = (*shape[:axis], shape[axis] // elements, elements, *shape[axis + 1 :])
        kept = [other for other in range(len(repeated)) if other != axis]
        source = reshape(broadcast(source, repeated, kept), shape)
    return build(tt.GatherOp, with_shape(source.type, shape), source, indices, **attributes)
