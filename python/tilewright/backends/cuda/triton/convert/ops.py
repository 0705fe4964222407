"""Short ways to build device code. A number takes the type of the value beside it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tilewright.core.mlir import ir
from tilewright.ir import building, tt
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.types import (
    element_of,
    integer,
    shape_of,
    tile_type,
    with_element,
    with_shape,
)

Operand: TypeAlias = Any
"""A value or a Python number."""


def build(kind: Any, type: ir.Type, *operands: ir.Value, **attributes: object) -> ir.Value:
    """An op with one result. `kind` is its class or its name."""
    return create(kind, [type], operands, **attributes).result


def apply(kind: Any, *operands: Operand, **attributes: object) -> ir.Value:
    """An op whose operands and result have one type."""
    values = _values(operands)
    return build(kind, values[0].type, *values, **attributes)


def compare(predicate: str, lhs: ir.Value, rhs: Operand) -> ir.Value:
    return building.compare(predicate, *_values([lhs, rhs]))


def is_nan(value: ir.Value) -> ir.Value:
    return compare("une", value, value)


def select(condition: ir.Value, if_true: Operand, if_false: Operand) -> ir.Value:
    values = _values([if_true, if_false])
    return build("arith.select", values[0].type, condition, *values)


def cast(kind: Any, value: ir.Value, element: ir.Type, **attributes: object) -> ir.Value:
    """Change the element type, unless it is right already."""
    if element_of(value.type) == element:
        return value
    return build(kind, with_element(value.type, element), value, **attributes)


def resize(value: ir.Value, bits: int, *, signed: bool = True) -> ir.Value:
    """An integer of another width."""
    extension = "arith.extsi" if signed else "arith.extui"
    return cast("arith.trunci" if bits < width_of(value) else extension, value, integer(bits))


def bitcast(value: ir.Value, element: ir.Type) -> ir.Value:
    return cast(tt.BitcastOp, value, element)


def bits_of(value: ir.Value) -> ir.Value:
    return bitcast(value, integer(width_of(value)))


def width_of(value: ir.Value) -> int:
    return int(element_of(value.type).width)


def iota(elements: int) -> ir.Value:
    start, end = tt.i32_attribute(0), tt.i32_attribute(elements)
    return build(tt.MakeRangeOp, tile_type([elements], integer(32)), start=start, end=end)


def broadcast(value: ir.Value, shape: Sequence[int], axes: Sequence[int] = ()) -> ir.Value:
    """Repeat a scalar, or a tile whose axes become `axes` of the result."""
    type = with_shape(value.type, shape)
    if not axes:
        return build(tt.SplatOp, type, value) if shape else value
    for axis in range(len(shape)):
        if axis not in axes:
            sizes = shape_of(value.type)
            expanded = with_shape(type, [*sizes[:axis], 1, *sizes[axis:]])
            value = build(tt.ExpandDimsOp, expanded, value, axis=tt.i32_attribute(axis))
    return value if value.type == type else build(tt.BroadcastOp, type, value)


def reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    return build(tt.ReshapeOp if shape else tt.UnsplatOp, with_shape(value.type, shape), value)


def _values(operands: Sequence[Operand]) -> list[ir.Value]:
    type = next(operand.type for operand in operands if isinstance(operand, ir.Value))
    return [x if isinstance(x, ir.Value) else constant(type, x) for x in operands]
