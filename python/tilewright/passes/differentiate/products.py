"""A tile as a product of factors under masks, each with only the axes that it varies along."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from tilewright.core.mlir import ir
from tilewright.ir import building
from tilewright.ir.terms import Term
from tilewright.ir.types import Extent, shape_of


class Placed(NamedTuple):
    """A value inside a larger tile."""

    value: ir.Value
    axes: tuple[int | None, ...]
    """For each of its own axes, that of the tile, or `None` if it has size 1."""

    @classmethod
    def whole(cls, value: ir.Value) -> Self:
        return cls(value, tuple(None if n == 1 else a for a, n in enumerate(shape_of(value.type))))

    @property
    def spanned(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.axes if axis is not None)

    @property
    def extents(self) -> dict[int, Extent]:
        pairs = zip(self.axes, shape_of(self.value.type), strict=True)
        return {axis: extent for axis, extent in pairs if axis is not None}

    @property
    def places(self) -> dict[int, int]:
        return {own: axis for own, axis in enumerate(self.axes) if axis is not None}

    def moved(self, places: Mapping[int, int]) -> "Placed":
        return Placed(self.value, tuple(None if a is None else places[a] for a in self.axes))

    def spread(self, extents: Mapping[int, Extent]) -> Term:
        """As a tile that has these axes, in this order."""
        order, own = list(extents), self.spanned
        if self.axes == tuple(None if n == 1 else axis for axis, n in extents.items()):
            return Term(self.value)
        bare = Term(self.value).reshape(list(self.extents.values())).value
        turned = building.transpose(bare, [own.index(axis) for axis in order if axis in own])
        targets = [at for at, axis in enumerate(order) if axis in own]
        return Term(turned).broadcast(list(extents.values()), targets)


def combine(function: Callable[..., Term], *operands: Placed) -> Placed:
    """Build an elementwise function, on no more axes than its operands have.

    It keeps the order of the largest, so that a tile and its transpose share their ops.
    """
    extents = {axis: n for operand in operands for axis, n in operand.extents.items()}
    largest = max((operand.spanned for operand in operands), key=len)
    order = largest if len(largest) == len(extents) else tuple(sorted(extents))
    frame = {axis: extents[axis] for axis in order}
    return Placed(function(*(operand.spread(frame) for operand in operands)).value, order)


@dataclass(frozen=True)
class Product:
    """It is 0 wherever a mask lacks its value, even if a factor is infinite or NaN there."""

    number: float = 1.0
    powers: Mapping[Placed, int] = field(default_factory=dict)
    masks: Mapping[Placed, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, factor: ir.Value | Placed) -> Self:
        return cls(1.0, {factor if isinstance(factor, Placed) else Placed.whole(factor): 1})

    @property
    def key(self) -> Hashable:
        """Equal for products that differ only by their numbers."""
        return frozenset(self.powers.items()), frozenset(self.masks.items())

    @property
    def spanned(self) -> set[int]:
        return {axis for part in (*self.powers, *self.masks) for axis in part.spanned}

    @property
    def lone(self) -> Placed | None:
        """Its factor, if it has just one."""
        return next(iter(self.powers)) if list(self.powers.values()) == [1] else None

    def __mul__(self, other: "Product | float") -> "Product":
        other = other if isinstance(other, Product) else Product(other)
        if any(self.masks.get(mask, wanted) != wanted for mask, wanted in other.masks.items()):
            return Product(0.0)
        powers = dict(self.powers)
        for factor, power in other.powers.items():
            powers[factor] = powers.get(factor, 0) + power
        kept = {factor: power for factor, power in powers.items() if power}
        return Product(self.number * other.number, kept, {**self.masks, **other.masks})

    def __truediv__(self, other: "Product") -> "Product":
        """The masks of `other` do not count."""
        return self * Product(1 / other.number, {f: -power for f, power in other.powers.items()})

    def where(self, mask: Placed, wanted: bool) -> "Product":
        return self * Product(masks={mask: wanted})

    def unmasked(self, masks: Collection[Placed] | None = None) -> "Product":
        kept = {m: v for m, v in self.masks.items() if masks is not None and m not in masks}
        return replace(self, masks=kept)

    def moved(self, places: Mapping[int, int]) -> "Product":
        powers = {factor.moved(places): power for factor, power in self.powers.items()}
        return Product(self.number, powers, {m.moved(places): v for m, v in self.masks.items()})

    def split(self, test: Callable[[Placed], object]) -> tuple["Product", "Product"]:
        """The factors and masks that pass `test`, and the others with the number."""

        def part(number: float, answer: bool) -> Product:
            powers = {f: power for f, power in self.powers.items() if bool(test(f)) == answer}
            masks = {m: wanted for m, wanted in self.masks.items() if bool(test(m)) == answer}
            return Product(number, powers, masks)

        return part(1.0, True), part(self.number, False)

    def is_masked_by(self, other: "Product") -> bool:
        return other.masks.items() <= self.masks.items()


def collected(terms: Iterable[Product], tolerance: float = 0) -> list[Product]:
    """The same sum, in which no term is 0 and no two are alike."""
    alike: dict[Hashable, Product] = {}
    for term in terms:
        known = alike.pop(term.key, None)
        number = known.number if known else 0
        if not math.isclose(number, -term.number, rel_tol=tolerance):
            alike[term.key] = replace(term, number=number + term.number)
    return list(alike.values())


def common_part(terms: Sequence[Product]) -> Product:
    """What divides every term."""
    first, powers = terms[0], {}
    for factor, power in first.powers.items():
        found = [term.powers.get(factor, 0) for term in terms]
        if all(other * power > 0 for other in found):
            powers[factor] = min(found, key=abs)
    masks = {m: v for m, v in first.masks.items() if all(t.masks.get(m) == v for t in terms)}
    is_shared = all(abs(term.number) == abs(first.number) for term in terms)
    return Product(first.number if is_shared else 1.0, powers, masks)
