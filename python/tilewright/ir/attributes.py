"""Python values as MLIR attributes, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.core.mlir import ir
from tilewright.core.symbolic import Expr


def to_attribute(value: object) -> ir.Attribute:
    """`None` becomes `unit`, an int an i64, a symbolic size a string, and a sequence an array."""
    match value:
        case None:
            return ir.UnitAttr.get()
        case bool():
            return ir.BoolAttr.get(value)
        case int():
            return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
        case float():
            return ir.FloatAttr.get(ir.F64Type.get(), value)
        case str() | Expr():
            return ir.StringAttr.get(str(value))
        case ir.Attribute():
            return value
        case Mapping():
            return ir.DictAttr.get({key: to_attribute(item) for key, item in value.items()})
        case Sequence():
            return ir.ArrayAttr.get([to_attribute(item) for item in value])
    raise TypeError(f"{value!r} has no attribute form")


def from_attribute(attribute: ir.Attribute) -> Any:
    """The inverse of `to_attribute`. Arrays become tuples."""
    match attribute := attribute.maybe_downcast():
        case ir.UnitAttr():
            return None
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.StringAttr():
            return attribute.value
        case ir.ArrayAttr():
            return tuple(map(from_attribute, attribute))
        case ir.DenseI32ArrayAttr() | ir.DenseI64ArrayAttr():
            return tuple(attribute)
        case ir.DictAttr():
            return {entry.name: from_attribute(entry.attr) for entry in attribute}
    return attribute


def get_attribute(op: ir.OpView, name: str, default: Any = None) -> Any:
    """An attribute of `op` as a Python value."""
    attributes = op.attributes
    return from_attribute(attributes[name]) if name in attributes else default
