"""From values to products, and back."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce

from tilewright.analysis.dependents import as_power
from tilewright.analysis.separation import is_move
from tilewright.core.mlir import arith, ir
from tilewright.ir import building, tile
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.interface import axes
from tilewright.ir.terms import Term
from tilewright.ir.types import Extent, dtype_of, element_of, is_tile, wide_element
from tilewright.passes.differentiate.products import Placed, Product, combine
from tilewright.passes.differentiate.weights import Weights

MOST_FACTORS = 10
"""A longer product counts as one factor, which keeps the work linear in the length of a body."""


class Factoring:
    def __init__(self) -> None:
        self.known: dict[ir.Value, Product] = {}
        self.weights = Weights(self.read)

    def read(self, value: ir.Value) -> Product:
        """Ask in program order, or it recurses as deep as the body is long."""
        if value not in self.known:
            found = self.factors(value.owner)
            self.known[value] = found if found and self._may_regroup(value, found) else _atom(value)
        return self.known[value]

    def read_all(self, ops: Iterable[ir.OpView]) -> None:
        for value in [value for op in ops for value in op.results if is_tile(value.type)]:
            self.read(value)

    def factors(self, op: ir.OpView | ir.Block) -> Product | None:
        """The result of `op`, from the products of its operands."""
        if isinstance(op, ir.Block) or len(op.results) != 1 or not is_tile(op.result.type):
            return None
        if is_move(op):
            return self.read(op.source).moved(axes(op).places())
        if isinstance(op, arith.ConstantOp):
            number = constant_value(op.result)
            return Product(number) if isinstance(number, float) and math.isfinite(number) else None
        dtype = dtype_of(op.result.type)
        if not dtype.is_float or dtype.bits < 32:
            return None
        match op:
            case arith.ExtFOp() if dtype.bits == 32:
                return self.read(op.operands[0])
            case arith.NegFOp():
                return self.read(op.operand) * -1
            case arith.MulFOp():
                return self.times(self.read(op.lhs), op.rhs)
            case arith.DivFOp():
                divisor = self.read(op.rhs)
                divisor = _atom(op.rhs) if divisor.masks or not divisor.number else divisor
                return self.weights.saturated(self.read(op.lhs) / divisor)
            case arith.SelectOp():
                for kept, dropped in ((1, 2), (2, 1)):
                    if constant_value(op.operands[dropped]) == 0:
                        return self.read(op.operands[kept]).where(placed(op.condition), kept == 1)
        return self.weights.read(op) if as_power(op) else None

    def times(self, product: Product, value: ir.Value) -> Product:
        return self.weights.saturated(product * self.read(value))

    def _may_regroup(self, value: ir.Value, found: Product) -> bool:
        """Two large factors stay multiplied, for each alone might leave the range of floats."""
        rank = len(found.spanned)
        large = [factor for factor in found.powers if len(factor.spanned) == rank]
        is_safe = len(large) < 2 or any(map(self.weights.is_weight, large))
        return is_move(value.owner) or (is_safe and len(found.powers) <= MOST_FACTORS)

    def build(self, product: Product, shape: Sequence[Extent], element: ir.Type) -> ir.Value:
        return self.compact(product, element).spread(dict(enumerate(shape))).value

    def compact(self, product: Product, element: ir.Type) -> Placed:
        """Build it, with its masks last, where tiling looks for them."""
        lone = product.lone
        if lone and product.number == 1 and element_of(lone.value.type) == element:
            value = lone
        else:
            value = self._multiplied(product := self.weights.merged(product), wide_element(element))
        for mask, wanted in product.masks.items():
            value = combine(lambda x, c, wanted=wanted: _masked(x, c, wanted), value, mask)
        return value._replace(value=building.cast(value.value, element))

    def _multiplied(self, product: Product, element: ir.Type) -> Placed:
        """The factors that lack some axes meet each other first, and then the large ones."""
        groups = defaultdict[frozenset[int], list[tuple[Placed, int]]](list)
        for factor, power in product.powers.items():
            wide = factor._replace(value=building.cast(factor.value, element))
            groups[frozenset(factor.spanned)] += [(wide, power)] * abs(power)
        if product.number != 1 or not groups:
            groups[frozenset()].append((Placed(constant(element, product.number), ()), 1))
        *small, large = sorted(groups.values(), key=lambda group: len(group[0][0].spanned))
        parts = [*map(_quotient, small)]
        if len(parts) > 1 and not parts[0].spanned:
            parts[:2] = [combine(operator.mul, parts[1], parts[0])]
        weights = [entry for entry in large if entry[1] > 0 and self.weights.is_weight(entry[0])]
        others = [entry for entry in large if entry not in weights]
        scales = [(part, 1) for part in parts]
        return _quotient([*weights, *scales, *others] if weights else [*others, *scales])


def placed(value: ir.Value) -> Placed:
    """`value` without the ops that only move its axes."""
    moves = []
    while is_move(value.owner):
        moves.append(axes(value.owner).places())
        value = value.owner.source
    return reduce(Placed.moved, reversed(moves), Placed.whole(value))


def is_dot(factor: Placed) -> bool:
    return isinstance(factor.value.owner, tile.DotOp)


def _atom(value: ir.Value) -> Product:
    return Product.of(placed(value))


def _masked(x: Term, mask: Term, wanted: bool) -> Term:
    return mask.where(x, 0) if wanted else mask.where(0, x)


def _quotient(factors: Sequence[tuple[Placed, int]]) -> Placed:
    """In their order, after the first that is no divisor."""
    rest = list(factors)
    first, power = rest.pop(next((at for at, (_, power) in enumerate(rest) if power > 0), 0))
    value = first if power > 0 else combine(lambda x: 1 / x, first)
    for factor, power in rest:
        value = combine(operator.mul if power > 0 else operator.truediv, value, factor)
    return value
