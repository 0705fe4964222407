"""Cotangents that are added, summed along an axis or multiplied by a matrix, kept as products."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.core.mlir import arith, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.derivatives import PLACEHOLDER
from tilewright.ir.interface import axes
from tilewright.ir.terms import Term
from tilewright.ir.types import Extent, element_of, shape_of
from tilewright.passes.differentiate.factoring import MOST_FACTORS, Factoring, is_dot, placed
from tilewright.passes.differentiate.products import (
    Placed,
    Product,
    collected,
    combine,
    common_part,
)


class _Exchange(NamedTuple):
    """For `y = p @ v`, the row sums of `dp * p` are those of `dy * y`."""

    axis: int
    long: Product
    short: Product
    extent: Extent
    """Of `short`, along the axis."""


class Sums(Factoring):
    def __init__(self) -> None:
        super().__init__()
        self.linear: set[ir.Value] = set()
        """The cotangents, and what is computed from them."""
        self.is_small: Callable[[ir.Value], bool] = lambda value: False
        """Whether a value of the current grid can be saved."""
        self._terms: dict[ir.Value, list[Product]] = {}
        self._exchanges: dict[ir.Value, _Exchange] = {}
        self._results: dict[ir.Value, tuple[Product, Placed]] = {}
        self._rows: dict[ir.Value, Placed] = {}

    def value(self, product: Product, shape: Sequence[Extent], element: ir.Type) -> ir.Value:
        """A cotangent for a rule to work on."""
        if len(product.powers) > MOST_FACTORS:
            atom = self.compact(product.unmasked(), element)
            product = Product(masks=product.masks) * self._atom(atom)
        value = self.build(product, shape, element)
        value = building.apply(PLACEHOLDER, value)
        self.known[value] = product
        self.linear.add(value)
        return value

    def follow(self, op: ir.OpView) -> None:
        """Note an op that a rule has made."""
        if self.linear.isdisjoint(op.operands) or len(op.results) != 1:
            found = self.factors(op)
        else:
            self.linear.add(op.result)
            found = self._linear(op) or self.factors(op)
        if found:
            self.known.setdefault(op.result, found)

    def add(self, parts: Sequence[Product], element: ir.Type) -> Product:
        """What they have in common, times one new factor."""
        if len(parts := collected(parts)) < 2:
            return parts[0] if parts else Product(0.0)
        common = common_part(parts)
        terms = sorted(((p / common).unmasked(common.masks) for p in parts), key=_rank)
        total = self.compact(terms[0], element)
        for term in terms[1:]:
            sign, apply = (1, operator.add) if term.number > 0 else (-1, operator.sub)
            total = combine(apply, total, self.compact(term * sign, element))
        back = {axis: own for own, axis in total.places.items()}
        self._terms[total.value] = [term.moved(back) for term in terms]
        return common * self._atom(total, any(map(self._is_linear, terms)))

    def total(self, product: Product, axis: int, extent: Extent, element: ir.Type) -> Product:
        """The sum along `axis`, which keeps its number."""
        if extent == 1 or not product.number:
            return product
        if found := self._exchanged(product, axis, element):
            return found
        if terms := self._worth_expanding(product, axis):
            return self.add([self.total(term, axis, extent, element) for term in terms], element)
        inside, outside = self._through_results(product).split(lambda part: axis in part.spanned)
        # Where nothing is summed, the total is 0 even if a factor is not finite.
        for factor, power in outside.powers.items():
            if inside.masks or (power < 0 and not factor.spanned):
                inside, outside = (
                    x * Product(1.0, {factor: n}) for x, n in ((inside, power), (outside, -power))
                )
        if has_elements := self._has_elements(extent):
            outside = outside.where(has_elements, True)
        if axis not in inside.spanned:
            return outside * inside * self._size(extent, element)
        summand = self.compact(inside, element)
        at = summand.axes.index(axis)
        total = Placed(
            Term(summand.value).sum(at).value, summand.axes[:at] + summand.axes[at + 1 :]
        )
        return outside * self._atom(total, self._is_linear(inside))

    def note_result(self, stored: ir.Value, loaded: ir.Value) -> None:
        """A result that is a dot, up to its scale, spares saving the dot."""
        product = self.read(stored)
        for dot in filter(is_dot, product.powers):
            if product.powers[dot] == 1 and set(dot.spanned) == product.spanned:
                back = {axis: own for own, axis in dot.places.items()}
                self._results[dot.value] = product.moved(back), Placed.whole(loaded).moved(back)

    def note_dot(self, dot: tile.DotOp, dy: Product, cotangents: Sequence[Product | None]) -> None:
        """The cotangents of its two factors."""
        if constant_value(dot.accumulator) != 0 or not self.is_small(dot.tile):
            return
        shape = shape_of(dot.tile.type)
        for side, cotangent in enumerate(cotangents):
            if cotangent is None:
                continue
            axis = len(shape) - 1 - side
            long = cotangent * self._unrounded(dot.operands[side])[0]
            exchange = _Exchange(axis, long, dy * Product.of(dot.tile), shape[axis])
            for factor in filter(is_dot, cotangent.powers):
                if factor.value not in self.known and not self.is_small(factor.value):
                    self._exchanges.setdefault(factor.value, exchange)

    def _linear(self, op: ir.OpView) -> Product | None:
        element = element_of(op.result.type)
        match op:
            case arith.AddFOp() | arith.SubFOp():
                sign = 1 if isinstance(op, arith.AddFOp) else -1
                return self.add([self.read(op.lhs), self.read(op.rhs) * sign], element)
            case tile.ReduceOp() if op.combiner.value == "addf":
                axis, shape = op.axis.value, shape_of(op.source.type)
                total = self.total(self.read(op.source), axis, shape[axis], element)
                return total.moved(axes(op).places())
            case tile.DotOp() if constant_value(op.accumulator) == 0:
                return self._dot(op)
        return None

    def _dot(self, op: tile.DotOp) -> Product:
        """Scalars leave the dot. So does all else that would keep TMA from loading a cotangent."""
        *batch, row, column, depth = range(len(shape_of(op.tile.type)) + 1)
        loops, element = ((*batch, row, depth), (*batch, depth, column)), element_of(op.lhs.type)
        side = int(op.lhs not in self.linear)
        (own, _), (other, is_computed) = (
            self._unrounded(op.operands[at]) for at in (side, 1 - side)
        )
        own, other = (
            own.moved(dict(enumerate(loops[side]))),
            other.moved(dict(enumerate(loops[1 - side]))),
        )
        if not own.number:
            return own
        own, outside = own.split(lambda part: part.spanned)
        large, small = own.split(lambda part: len(part.spanned) == len(own.spanned))
        if large.lone and element_of(large.lone.value.type) == element and not large.masks:
            summed, free = small.split(lambda part: depth in part.spanned)
            outside *= free
            own, other = (large, other * summed) if is_computed else (large * summed, other)
        else:
            summed, free = own.split(lambda part: depth in part.spanned)
            outside *= Product(masks=free.masks)
            if is_computed:  # Weights may be NaN where the cotangent is masked.
                other *= Product(masks=summed.split(lambda part: len(part.spanned) == 1)[0].masks)
        operands = {}
        for at, product in ((side, own), (1 - side, other)):
            back = {loop: axis for axis, loop in enumerate(loops[at])}
            operands[at] = self.build(product.moved(back), shape_of(op.operands[at].type), element)
        return outside * self._atom(Placed.whole(building.clone(op, operands).result))

    def _unrounded(self, value: ir.Value) -> tuple[Product, bool]:
        """A factor of a dot before it was rounded for it, and whether it is computed anyway."""
        narrow = placed(value)
        if isinstance(op := narrow.value.owner, arith.TruncFOp) and (
            op.result in self.linear or any(map(self.weights.is_weight, self.read(op.in_).powers))
        ):
            return self.read(op.in_).moved(narrow.places), True
        return self.read(value), any(map(self.weights.is_weight, self.read(value).powers))

    def _exchanged(self, product: Product, axis: int, element: ir.Type) -> Product | None:
        if not (found := self._exchange_in(product, axis)):
            return None
        short, extent = found
        return self.total(short, axis, extent, element)

    def _exchange_in(self, product: Product, axis: int) -> tuple[Product, Extent] | None:
        for factor in product.powers:
            exchange = self._exchanges.get(factor.value)
            if exchange and exchange.long.number and factor.axes[exchange.axis] == axis:
                long = exchange.long.moved(factor.places)
                along = [m for m in long.masks if axis in m.spanned]
                rest = (product / long).unmasked(along)
                if self._divides(long, product) and axis not in rest.spanned:
                    return rest * exchange.short.moved(factor.places), exchange.extent
        return None

    def _worth_expanding(self, product: Product, axis: int) -> list[Product] | None:
        """Term by term, a sum may need no pass, or need not wait for another's result."""

        def waits(term: Product) -> bool:
            inside, outside = term.split(lambda part: axis in part.spanned)
            return self._is_linear(outside) and not self._is_linear(inside)

        for factor, power in product.powers.items():
            if power == 1 and axis in factor.spanned and factor.value in self._terms:
                own = [term.moved(factor.places) for term in self._terms[factor.value]]
                terms = [product / Product.of(factor) * term for term in own]
                is_waiting = any(map(waits, own)) and not product.masks
                if is_waiting or all(self._exchange_in(term, axis) for term in terms):
                    return terms
        return None

    def _through_results(self, product: Product) -> Product:
        for dot in (f for f, power in product.powers.items() if power == 1):
            if dot.value in self._results:
                stored, loaded = self._results[dot.value]
                stored, loaded = stored.moved(dot.places), loaded.moved(dot.places)
                if self._divides(stored, product):
                    return product / stored * Product.of(loaded)
        return product

    def _divides(self, divisor: Product, product: Product) -> bool:
        """Whether it is masked no more, and its other factors are sums of weights."""
        lacking = divisor.split(lambda part: part not in product.powers)[0]
        is_nonzero = divisor.number != 0 and self.weights.is_positive(lacking)
        return is_nonzero and product.is_masked_by(divisor)

    def _size(self, extent: Extent, element: ir.Type) -> Product:
        if isinstance(extent, int):
            return Product(extent)
        size = _declarations(extent)[0].size
        return Product.of(rewriting.emit("arith.sitofp", element, size))

    def _has_elements(self, extent: Extent) -> Placed | None:
        """The mask of a sum over a jagged row. What it meets later, as a mean, may be NaN."""
        found = _declarations(extent)
        if not any(isinstance(op, tile.RaggedOp) for op in found):
            return None
        if (size := found[0].size) not in self._rows:
            with ir.InsertionPoint.after(found[0]):
                self._rows[size] = Placed.whole((Term(size) > 0).value)
        return self._rows[size]

    def _atom(self, factor: Placed, is_linear: bool = True) -> Product:
        if is_linear:
            self.linear.add(factor.value)
        return Product.of(factor)

    def _is_linear(self, product: Product) -> bool:
        return any(factor.value in self.linear for factor in product.powers)


def _declarations(extent: Extent) -> list[ir.OpView]:
    """Those that the current insertion point sees, with that of its size first."""
    block = ir.InsertionPoint.current.block
    ops = (
        op for outer in (block, *rewriting.blocks_around(block.owner)) for op in outer.operations
    )
    found = (op for op in ops if isinstance(op, tile.AxisOp | tile.RaggedOp))
    own = (op for op in found if op.label.value == extent)
    return sorted(own, key=lambda op: isinstance(op, tile.RaggedOp))


def _rank(term: Product) -> tuple[int, bool]:
    """Small terms are added first, and a sum starts with one that is not negated."""
    return len(term.spanned), term.number < 0
