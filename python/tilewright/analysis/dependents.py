"""The rules by which a reduction shares the pass of one that it depends on.

| the summand | is undone by |
| --- | --- |
| `g * exp(slope * (x - max(x)))`, times anything constant | rescaling when the maximum grows |
| `where(x == max(x), g, filler)` | starting again when the maximum grows |
| `(x - mean(x)) * (y - mean(y))` | moving the sums to the mean so far |
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import TypeAlias

from tilewright.analysis.reductions import reduced_axis
from tilewright.analysis.separation import (
    Link,
    Opaque,
    Separation,
    is_move,
    is_pointwise,
    is_spread,
    unmoved,
    widened_from,
)
from tilewright.core import mlir
from tilewright.core.mlir import arith, ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.rewriting import sources_of
from tilewright.ir.types import dtype_of, shape_of

Sign: TypeAlias = Callable[[Link], "int | None"]
"""The sign of the other operand of a product or a quotient, if it is known and not zero."""

_BASES = {"exp": math.e, "exp2": 2.0, "exp10": 10.0}
_EQUAL = arith.CmpFPredicate.OEQ, arith.CmpIPredicate.eq


@dataclass(frozen=True)
class Weighted:
    """A sum or a dot that is proportional to an exponential, which an extremum keeps in range.

    Links are listed from the reduction down.
    """

    reduction: Link
    extremum: tile.ReduceOp
    product: Sequence[Link]
    late: Sequence[Link]
    """Those of `product` that are applied after the pass."""
    exponential: Link
    base: float
    exponent: Sequence[Link]
    """Down to the first value that the extremum's source is also a line of."""
    meets: int
    """How far down the extremum's line that is."""
    slope: int | None
    """1 if the exponential is known to be largest at the extremum."""
    is_one_at_maximum: bool
    """Whether the extremum itself is all that shifts it."""

    @property
    def early(self) -> list[ir.Value]:
        """What the pass needs, besides the extremum's source."""
        links = [link for link in self.exponent if not link.is_offset]
        links += [link for link in self.product if link not in self.late]
        links += [self.reduction] * isinstance(self.reduction.op, tile.DotOp)
        return [link.other for link in links if link.other is not None]


@dataclass(frozen=True)
class Tied:
    """A reduction over the elements that equal an extremum, as in an argmax."""

    reduction: Link
    extremum: tile.ReduceOp
    choice: Link
    counts_nan: bool

    @property
    def early(self) -> list[ir.Value]:
        return [self.choice.input, self.choice.filler]


@dataclass(frozen=True)
class Centered:
    """A sum of products of two deviations from a mean, as in a variance."""

    reduction: Link
    deviations: tuple[Sequence[Link], Sequence[Link]]
    masks: Sequence[Link]


Dependent: TypeAlias = Weighted | Tied | Centered


def direction(extremum: tile.ReduceOp) -> int:
    return {"max": 1, "min": -1}.get(extremum.combiner.value[:3], 0)


def signs_along(line: Sequence[Link], sign: int, sign_of: Sign) -> Iterator[int]:
    """The sign of a line's slope at its top, and then below each link for as long as it is known.

    A mask must hide elements at the low end.
    """
    yield sign
    for link in line:
        if link.is_mask and constant_value(link.filler) * sign > 0:
            return
        if link.is_scale and not (factor := sign_of(link)):
            return
        sign *= factor or 1 if link.is_scale else -1 if link.negates else 1
        yield sign


def extremum_line(facts: Separation, extremum: tile.ReduceOp) -> list[Link]:
    """The part of its source's line that keeps the order of the elements, ties apart."""
    line = facts.line(extremum.source, shape_of(extremum.source.type)[extremum.axis.value])
    return list(takewhile(lambda x: not (is_move(x.op) or isinstance(x.op, arith.TruncFOp)), line))


class Rules:
    """The rules for the reductions over one axis."""

    def __init__(self, facts: Separation, label: str, sign_of: Sign) -> None:
        self.facts, self.label, self.sign_of = facts, label, sign_of

    def dependent(self, op: ir.OpView) -> Dependent:
        """How `op` can share the pass that its input waits for. Raises `Opaque` if it cannot."""
        is_dot = isinstance(op, tile.DotOp)
        reduction = Link(op, self.facts.latest(list(op.operands)[: 1 + is_dot], self.label))
        if isinstance(op, tile.ReduceOp) and (tied := self._tied(reduction)):
            return tied
        is_sum = isinstance(op, tile.ReduceOp) and op.combiner.value == "addf"
        if not (is_sum or is_dot):
            raise Opaque(op, "it is neither a sum nor a dot")
        return (is_sum and self._centered(reduction)) or self._weighted(reduction)

    def _weighted(self, reduction: Link) -> Weighted:
        product = list(self.facts.product(reduction.input, self.label))
        bottom = [reduction, *product][-1].input.owner
        if (found := as_power(bottom)) is None:
            depth = self.facts.depth(reduction.input, self.label)
            for link in product:
                if link.is_scale and self.facts.depth(link.input, self.label) < depth:
                    raise Opaque(link.op, "it needs an earlier result, so do it after the sum")
            raise Opaque(bottom, "it is no factor of the sum, and no exponential")
        line = list(self.facts.line(power := found[0].input, self.label))
        values = [power, *(link.input for link in line)]
        shifts = sources_of(link.other for link in line if link.is_offset)
        meetings = [
            (values.index(value), meets, extremum)
            for extremum in self._extrema(shifts, reduction.op)
            for meets, value in islice(self._shared(extremum, values), 1)
        ]
        failure = Opaque(bottom, "its argument is not a multiple of `x - max(x)` plus a constant")
        for length, meets, extremum in sorted(meetings, key=lambda meeting: meeting[:2]):
            exponent = line[:length]
            try:
                return self._checked(reduction, extremum, product, found, exponent, meets)
            except Opaque as opaque:
                failure = opaque
        raise failure

    def _checked(
        self,
        reduction: Link,
        extremum: tile.ReduceOp,
        product: Sequence[Link],
        power: tuple[Link, float],
        exponent: Sequence[Link],
        meets: int,
    ) -> Weighted:
        exponential, base = power
        shared = extremum_line(self.facts, extremum)[:meets]
        offsets = [link for link in exponent if link.is_offset]
        is_one_at_maximum = len(offsets) == 1 and _is_gap(offsets[0], extremum)
        late = [link for link in product if self._is_late(link.other, extremum)]
        # Where the pass has larger weights than the kernel's own, a factor might overflow them.
        may_overflow = (late or not is_one_at_maximum) and _narrowest(product) == 16
        steady = (x for x in product if x not in late and self._is_steady(x))
        late += [link for link in steady if link.is_mask or may_overflow]
        slope = self._slope(exponent, shared, extremum, base)
        if slope != 1 and not (is_one_at_maximum and slope is None):
            raise Opaque(exponential.op, "it is not known to be largest at the maximum")
        weighted = Weighted(
            reduction, extremum, product, late, exponential, base, exponent, meets, slope,
            is_one_at_maximum,
        )  # fmt: skip
        self._check(weighted, shared)
        self._check_range(weighted, shared)
        return weighted

    def _slope(
        self, exponent: Sequence[Link], shared: Sequence[Link], extremum: tile.ReduceOp, base: float
    ) -> int | None:
        own = list(signs_along(exponent, 1 if base > 1 else -1, self.sign_of))
        theirs = list(signs_along(shared, direction(extremum), self.sign_of))
        if len(theirs) <= len(shared) or any(link.is_mask for link in exponent[len(own) - 1 :]):
            return 0
        return own[-1] * theirs[-1] if len(own) > len(exponent) else None

    def _check(self, found: Weighted, shared: Sequence[Link]) -> None:
        waiting = [link for link in found.late if self.facts.varies(link.other, self.label)]
        waiting += [link for link in found.exponent if not link.is_offset]
        waiting += [found.reduction] * isinstance(found.reduction.op, tile.DotOp)
        for link in waiting:
            if self._is_late(link.other, found.extremum):
                raise Opaque(link.op, "both of its operands wait for the earlier pass")
        if _conditions(shared) - _conditions([*found.exponent, *found.product]):
            raise Opaque(found.extremum, "it leaves out elements that the sum has")
        moved = max((at for at, link in enumerate(found.exponent) if is_move(link.op)), default=0)
        for link in found.exponent[:moved]:
            if link.is_scale and shape_of(unmoved(link.other).type):
                raise Opaque(link.op, "it scales the rows after they have been moved")

    def _check_range(self, found: Weighted, shared: Sequence[Link]) -> None:
        """The pass weighs the extremum 1. What it rounds to 0 the kernel must not have kept."""
        is_coarse = _narrowest(found.product) == 8
        if is_coarse and (found.late or not found.is_one_at_maximum):
            for link in found.product:
                if link not in found.late and self._is_steady(link):
                    raise Opaque(link.op, "it scales normalised weights into 8 bits")
        if is_coarse or _conditions([*found.exponent, *found.product]) - _conditions(shared):
            for link in (link for link in found.exponent if link.is_offset):
                if not (self._side(link.other, found.extremum) or _is_logarithm(link.other)):
                    raise Opaque(link.op, "it may shift by less than the maximum")

    def _side(self, value: ir.Value, extremum: tile.ReduceOp) -> int:
        """1 if `value` is at least a multiple of a maximum, -1 if at most that of a minimum."""
        if (value := unmoved(value)) == extremum.result:
            return direction(extremum)
        op = value.owner
        if not (is_pointwise(op) and self._is_late(value, extremum)):
            return 0
        sides = [self._side(operand, extremum) for operand in op.operands]
        side = next(filter(None, sides), 0)
        match op:
            case arith.ExtFOp() | arith.TruncFOp() | arith.SelectOp():
                return side
            case arith.NegFOp():
                return -side
            case arith.MulFOp() | arith.DivFOp():
                return -side if any((constant_value(v) or 0) < 0 for v in op.operands) else side
            case arith.AddFOp() | arith.SubFOp():
                return side if any(map(_is_logarithm, op.operands)) else 0
        wanted = {"max": 1, "min": -1}.get(op.name.removeprefix("arith.")[:3], 0)
        return wanted if wanted in sides else 0

    def _is_steady(self, link: Link) -> bool:
        """Whether it scales or masks all the elements of a row alike."""
        return link.other is not None and not self.facts.varies(link.other, self.label)

    def _tied(self, reduction: Link) -> Tied | None:
        op, select = reduction.op, reduction.input.owner
        if not isinstance(select, arith.SelectOp):
            return None
        test = select.condition.owner
        tests = [v.owner for v in test.operands] if isinstance(test, arith.OrIOp) else [test]
        for extremum in self._extrema(sources_of([select.condition]), op):
            found = Tied(reduction, extremum, Link(select, 1), counts_nan=len(tests) > 1)
            filler, x = found.choice.filler, widened_from(extremum.source)
            if (
                extremum.axis == op.axis
                and any(_is_tie(test, extremum) for test in tests)
                and any(_is_nan_test(test, x) for test in tests) == found.counts_nan
                and (direction(op) or constant_value(filler) == op.identity)
                and not self.facts.varies(filler, self.label)
                and not any(self._is_late(value, extremum) for value in found.early)
            ):
                return found
        return None

    def _centered(self, reduction: Link) -> Centered | None:
        masks = self._masks(reduction.input)
        square = [reduction, *masks][-1].input.owner
        if not isinstance(square, arith.MulFOp) or dtype_of(square.result.type).bits < 32:
            return None
        deviations = []
        for factor in square.operands:
            masks += (own := self._masks(factor))
            line = self.facts.line(own[-1].input if own else factor, self.label)
            deviations.append(links := list(takewhile(_keeps_distances, line)))
            while links and not self._is_centering(links[-1], reduction.op):
                links.pop()
            if not links:
                return None
        depth = self.facts.depth(reduction.input, self.label)
        early = [*(links[-1].input for links in deviations), *(mask.other for mask in masks)]
        is_early = all(self.facts.depth(value, self.label) < depth for value in early)
        return Centered(reduction, (deviations[0], deviations[1]), masks) if is_early else None

    def _is_centering(self, link: Link, user: ir.OpView) -> bool:
        """Whether it offsets `x` by something made of the sum of `x`, which is then as inexact."""

        def bare(value: ir.Value) -> ir.Value:
            masks = self._masks(widened_from(value))
            return widened_from(masks[-1].input if masks else value)

        sums = self._reductions(sources_of([link.other]), user) if link.is_offset else []
        return any(
            op.combiner.value == "addf" and bare(op.source) == bare(link.input) for op in sums
        )

    def _masks(self, value: ir.Value) -> list[Link]:
        return list(takewhile(lambda link: link.is_mask, self.facts.product(value, self.label)))

    def _reductions(self, values: set[ir.Value], user: ir.OpView) -> list[tile.ReduceOp]:
        """Those of `values` whose loop `user` could share."""
        ops = (v.owner for v in self.facts.in_order(values) if isinstance(v.owner, tile.ReduceOp))
        block = user.operation.block
        return [op for op in ops if reduced_axis(op) == self.label and op.operation.block == block]

    def _extrema(self, values: set[ir.Value], user: ir.OpView) -> list[tile.ReduceOp]:
        return [op for op in self._reductions(values, user) if direction(op)]

    def _shared(
        self, extremum: tile.ReduceOp, values: Sequence[ir.Value]
    ) -> Iterator[tuple[int, ir.Value]]:
        """The places down the extremum's line that hold one of `values`."""
        own = [extremum.source, *(link.input for link in extremum_line(self.facts, extremum))]
        return ((at, value) for at, value in enumerate(own) if value in values)

    def _is_late(self, value: ir.Value | None, extremum: tile.ReduceOp) -> bool:
        level = self.facts.depth(extremum.source, self.label)
        return value is not None and self.facts.depth(value, self.label) > level


def as_power(op: ir.OpView | ir.Block) -> tuple[Link, float] | None:
    """If `op` raises a constant to a power, the link of that power, and the constant."""
    if isinstance(op, mlir.math.PowFOp):
        base = constant_value(op.lhs)
        return (Link(op, 1), base) if base and 0 < base < math.inf and base != 1 else None
    base = None if isinstance(op, ir.Block) else _BASES.get(_function(op))
    return (Link(op), base) if base else None


def logarithm_base(op: ir.OpView | ir.Block) -> float | None:
    is_logarithm = not isinstance(op, ir.Block) and _function(op).startswith("log")
    return _BASES.get(_function(op).replace("log", "exp")) if is_logarithm else None


def _is_logarithm(value: ir.Value) -> bool:
    op = unmoved(value).owner
    if isinstance(op, arith.ExtFOp | arith.TruncFOp | arith.NegFOp | arith.MulFOp | arith.DivFOp):
        return any(map(_is_logarithm, op.operands))
    return not isinstance(op, ir.Block) and _function(op).startswith("log")


def _function(op: ir.OpView) -> str:
    name: str = op.function.value if isinstance(op, tile.LibdeviceOp) else op.name
    return name.removeprefix("math.")


def _narrowest(links: Sequence[Link]) -> int:
    return min((dtype_of(link.op.result.type).bits for link in links), default=64)


def _conditions(links: Sequence[Link]) -> set[tuple[ir.Value | None, int]]:
    return {(link.other, link.position) for link in links if link.is_mask}


def _is_gap(offset: Link, extremum: tile.ReduceOp) -> bool:
    is_source = widened_from(offset.input) == widened_from(extremum.source)
    return is_source and isinstance(offset.op, arith.SubFOp) and is_spread(offset.other, extremum)


def _is_tie(test: ir.OpView | ir.Block, extremum: tile.ReduceOp) -> bool:
    if not isinstance(test, arith.CmpFOp | arith.CmpIOp):
        return False
    x, equal = widened_from(extremum.source), _EQUAL[isinstance(test, arith.CmpIOp)]
    pairs = (test.lhs, test.rhs), (test.rhs, test.lhs)
    is_gap = any(widened_from(a) == x and is_spread(b, extremum) for a, b in pairs)
    return is_gap and get_attribute(test, "predicate") == equal


def _is_nan_test(test: ir.OpView | ir.Block, x: ir.Value) -> bool:
    is_of_x = isinstance(test, arith.CmpFOp) and {*map(widened_from, test.operands)} == {x}
    return is_of_x and get_attribute(test, "predicate") == arith.CmpFPredicate.UNE


def _keeps_distances(link: Link) -> bool:
    return link.is_offset or isinstance(link.op, arith.NegFOp | arith.ExtFOp)
