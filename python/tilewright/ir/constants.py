"""Making and recognising `arith.constant`."""

from typing import Any

from tilewright.core.mlir import arith, ir
from tilewright.ir.types import element_of


def constant(type: ir.Type, value: float) -> ir.Value:
    """A scalar, or a tile of static shape with `value` in every element. Integers wrap."""
    element = element_of(type)
    if isinstance(element, ir.IntegerType):
        half = 2 ** (element.width - 1)
        attribute = ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)
    else:
        attribute = ir.FloatAttr.get(element, float(value))
    if element != type:
        attribute = ir.DenseElementsAttr.get_splat(type, attribute)
    return ir.Operation.create("arith.constant", [type], attributes={"value": attribute}).result


def constant_value(value: ir.Value) -> Any:
    """The number in every element of `value`, or `None` if it is not such a constant."""
    owner = value.owner
    if isinstance(owner, ir.OpView) and owner.name == "tile.broadcast":
        return constant_value(owner.operands[0])
    if not isinstance(owner, arith.ConstantOp):
        return None
    attribute = owner.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr):
        return attribute.get_splat_value().value if attribute.is_splat else None
    return attribute.value
