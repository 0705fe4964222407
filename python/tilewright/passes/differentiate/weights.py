"""Exponentials as factors, so that every spelling of a softmax gives the same product."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import reduce

from tilewright.analysis.dependents import as_power, logarithm_base
from tilewright.analysis.separation import is_move, unmoved
from tilewright.core.mlir import arith, ir
from tilewright.ir import building, fastmath, tile
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.interface import axes
from tilewright.ir.rewriting import blocks_around
from tilewright.ir.terms import Term
from tilewright.ir.types import dtype_of
from tilewright.passes.differentiate.products import Placed, Product, collected, combine

MOST_TERMS = 12
_LOG2_E = 1 / math.log(2)


def tolerance(value: ir.Value) -> float:
    """How far apart constants are that were meant to be equal, as `log2(e) * log(2)` and 1."""
    return 1e-14 if dtype_of(value.type).bits == 64 else 1e-6


class Weights:
    def __init__(self, read: Callable[[ir.Value], Product]) -> None:
        self._read = read
        self._exponents: dict[ir.Value, list[Product]] = {}
        """The terms of each exponential's natural logarithm."""
        self._by_terms: dict[Hashable, list[ir.Value]] = {}
        self._sums: dict[ir.Value, list[Product]] = {}

    def is_weight(self, factor: Placed) -> bool:
        return factor.value in self._exponents

    def read(self, op: ir.OpView) -> Product:
        """An infinite term is a mask. A logarithm is a factor, if the body has the rest anyway."""
        found = as_power(op)
        assert found is not None
        link, base = found
        terms = [term * math.log(base) for term in self._terms(link.input)]
        product = Product()
        for term in terms:
            if term.number == -math.inf and len(term.masks) == 1:
                product = product.where(*next((m, not v) for m, v in term.masks.items()))
        plain = [term for term in terms if not self._as_factor(term)]
        if earlier := self._find(plain, op):
            factors = filter(None, (self._as_factor(term) for term in terms))
            return reduce(operator.mul, factors, product * Product.of(earlier))
        self._exponents[op.result] = terms
        self._by_terms.setdefault(frozenset(term.key for term in terms), []).append(op.result)
        return product * Product.of(op.result)

    def is_positive(self, product: Product) -> bool:
        """Or else 0: as a sum of weights is."""
        return product.number >= 0 and all(self._is_positive(f.value) for f in product.powers)

    def saturated(self, product: Product) -> Product:
        """With `e / (c + e)` as a factor of its own, which is 1 where `e` overflows."""
        for divisor in (f for f, power in product.powers.items() if power < 0):
            if isinstance(op := divisor.value.owner, arith.AddFOp):
                for number, other in (op.operands, list(op.operands)[::-1]):
                    weight = self._read(other).moved(divisor.places)
                    lone, size = weight.lone, abs(constant_value(number) or math.inf)
                    is_there = lone and self.is_weight(lone) and product.powers.get(lone, 0) > 0
                    if is_there and weight.number == 1 and size < 1e9:
                        with ir.InsertionPoint.after(op), op.location:
                            share = (Term(other) > 1e30).where(1, Term(other) / Term(op.result))
                        share_placed = Product.of(divisor._replace(value=share.value))
                        return product / weight * Product.of(divisor) * share_placed
        return product

    def merged(self, product: Product) -> Product:
        """Take the divisors and the masks of whole rows into the exponent, if that is a dot.

        An element then costs one multiply-add. The shift rounds no worse than the dot itself.
        """
        weight = next((f for f, n in product.powers.items() if n == 1 and self.is_weight(f)), None)
        if weight is None:
            return product
        terms = [t.moved(weight.places) for t in self._exponents[weight.value]]
        logits = [term for term in terms if _is_narrow_dot(term, weight)]
        rest = [term for term in terms if term not in logits and term.number != -math.inf]
        if (
            not logits
            or len(rest) != 1
            or rest[0].masks
            or len(rest[0].spanned) >= len(weight.spanned)
        ):
            return product
        rows, others = product.split(lambda part: set(part.spanned) == rest[0].spanned)
        shift = _scaled(rest[0])
        for factor, power in rows.powers.items():
            if power == -1 and self._is_positive(factor.value):
                shift = combine(lambda x, total: x - total.log2(), shift, factor)
            else:
                others *= Product(1.0, {factor: power})
        for mask, wanted in rows.masks.items():
            sides = (lambda c, x: c.where(x, -math.inf)), (lambda c, x: c.where(-math.inf, x))
            shift = combine(sides[not wanted], mask, shift)
        exponent = reduce(lambda a, b: combine(operator.add, a, b), [*map(_scaled, logits), shift])
        merged = combine(lambda x: x.exp2(), exponent)
        fastmath.allow(merged.value.owner, "afn")
        self._exponents[merged.value] = []
        return Product.of(merged) * (others / Product.of(weight))

    def _terms(self, value: ir.Value) -> list[Product]:
        if value not in self._sums:
            terms = collected(self._summands(value), tolerance(value))
            self._sums[value] = terms if len(terms) <= MOST_TERMS else [self._read(value)]
        return self._sums[value]

    def _summands(self, value: ir.Value) -> list[Product]:
        op = value.owner
        if is_move(op):
            return [term.moved(axes(op).places()) for term in self._terms(op.source)]
        match op:
            case arith.NegFOp():
                return [term * -1 for term in self._terms(op.operand)]
            case arith.AddFOp() | arith.SubFOp() if dtype_of(value.type).bits >= 32:
                sign = 1 if isinstance(op, arith.AddFOp) else -1
                return [*self._terms(op.lhs), *(term * sign for term in self._terms(op.rhs))]
            case arith.MulFOp() | arith.DivFOp() if dtype_of(value.type).bits >= 32:
                sides = [(op.lhs, op.rhs), (op.rhs, op.lhs)][: 1 + isinstance(op, arith.MulFOp)]
                for line, scale in ((x, self._read(c)) for x, c in sides):
                    if scale.number and not (scale.spanned or scale.masks):
                        apply = operator.mul if isinstance(op, arith.MulFOp) else operator.truediv
                        return [apply(term, scale) for term in self._terms(line)]
            case arith.SelectOp():
                for kept, dropped in ((1, 2), (2, 1)):
                    if math.isinf(number := constant_value(op.operands[dropped]) or 0):
                        (mask,) = self._read(op.condition).powers
                        filler = Product(number).where(mask, dropped == 1)
                        return [*self._terms(op.operands[kept]), filler]
        found = self._read(value)
        return [Product.of(value) if found.masks else found]

    def _as_factor(self, term: Product) -> Product | None:
        """`exp(term)`, if that is `x` or `1 / x` for a logarithm of `x`."""
        lone = None if term.masks else term.lone
        if lone and (base := logarithm_base(op := lone.value.owner)):
            power, x = term.number / math.log(base), self._read(op.operands[0]).moved(lone.places)
            is_simple = x.number and not x.masks
            if is_simple and math.isclose(abs(power), 1, rel_tol=tolerance(lone.value)):
                return x if power > 0 else Product() / x
        return None

    def _find(self, terms: Sequence[Product], op: ir.OpView) -> ir.Value | None:
        numbers = {term.key: term.number for term in terms}
        for other in self._by_terms.get(frozenset(numbers), ()):
            if (
                other.type == op.result.type
                and other.owner.operation.block in blocks_around(op)
                and all(
                    math.isclose(term.number, numbers[term.key], rel_tol=tolerance(other))
                    for term in self._exponents[other]
                )
            ):
                return other
        return None

    def _is_positive(self, value: ir.Value) -> bool:
        match op := unmoved(value).owner:
            case tile.ReduceOp() if op.combiner.value == "addf":
                parts = [op.source]
            case arith.AddFOp() | arith.SelectOp():
                parts = list(op.operands)[-2:]
            case _:
                return value in self._exponents
        return all(self.is_positive(self._read(part)) for part in parts)


def _is_narrow_dot(term: Product, weight: Placed) -> bool:
    large = term.split(lambda part: part.spanned)[0]
    op = large.lone and large.lone.value.owner
    is_whole = large.spanned == set(weight.spanned) and not term.masks
    return is_whole and isinstance(op, tile.DotOp) and dtype_of(op.lhs.type).bits <= 16


def _scaled(term: Product) -> Placed:
    """Build a term of a natural exponent as one of base 2, with its scalars multiplied first."""
    f32 = ir.F32Type.get()
    value = Placed(constant(f32, term.number * _LOG2_E), ())
    for factor, power in sorted(term.powers.items(), key=lambda item: len(item[0].spanned)):
        wide = factor._replace(value=building.cast(factor.value, f32))
        for _ in range(abs(power)):
            value = combine(operator.mul if power > 0 else operator.truediv, value, wide)
    return value
