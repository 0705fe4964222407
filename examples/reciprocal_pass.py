"""A pass of your own: division by a constant becomes multiplication.

Run it with `tile-opt --load-pass-plugin=examples/reciprocal_pass.py --divide-by-reciprocal FILE`.
"""

import math

from tilewright.passes import Pass, ir


class DivideByReciprocal(Pass, name="divide-by-reciprocal"):
    """Replace x / c with x * (1 / c), for a constant c."""

    exact: bool = True
    """Only where no result changes, which is for powers of two."""

    def run_on_kernel(self, kernel):
        divisions = [op for op in ir.get_ops_of_type(kernel) if op.name == "arith.divf"]
        for division in divisions:
            dividend, divisor = division.operands
            value = constant_in(divisor)
            if value is None or not 2**-14 <= abs(value) <= 2**14:
                continue
            if self.exact and abs(math.frexp(value)[0]) != 0.5:
                continue
            with ir.InsertionPoint(division), division.location:
                factor = filled(divisor.type, 1 / value)
                product = ir.Operation.create("arith.mulf", [dividend.type], [dividend, factor])
            division.result.replace_all_uses_with(product.result)
            division.erase()


def constant_in(value):
    """The number in every element of `value`, if it is a scalar constant or a broadcast of one."""
    op = value.owner
    if isinstance(op, ir.Block):
        return None
    if op.name == "tile.broadcast":
        return constant_in(op.operands[0])
    if op.name == "arith.constant" and isinstance(op.attributes["value"], ir.FloatAttr):
        return op.attributes["value"].value
    return None


def filled(type, number):
    """A scalar or a tile with `number` in every element."""
    if isinstance(type, ir.RankedTensorType):
        scalar, no_axes = filled(type.element_type, number), ir.ArrayAttr.get([])
        return ir.Operation.create("tile.broadcast", [type], [scalar], {"axes": no_axes}).result
    value = ir.FloatAttr.get(type, number)
    return ir.Operation.create("arith.constant", [type], [], {"value": value}).result
