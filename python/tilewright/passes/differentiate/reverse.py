"""Going back through the ops of a program."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from tilewright.analysis.axes import whole_axes
from tilewright.analysis.dependents import as_power
from tilewright.analysis.symbols import Symbols
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.ir import building, derivatives, rewriting, tile
from tilewright.ir.declare import create
from tilewright.ir.interface import Kind, axes, has_output
from tilewright.ir.terms import Term
from tilewright.ir.types import dtype_of, shape_of, wide_element
from tilewright.passes.differentiate import scans
from tilewright.passes.differentiate.activity import Activity
from tilewright.passes.differentiate.factoring import placed
from tilewright.passes.differentiate.products import Product
from tilewright.passes.differentiate.sums import Sums


class Memory(Protocol):
    def cotangent(self, write: tile.AccessOp) -> Product | None:
        """Of the tile that is written."""

    def contribute(self, load: tile.LoadOp, cotangent: Product) -> tuple[ir.Value, Product] | None:
        """Add to the gradient of its array, or hand the cotangent on to another load's tile."""


class Sweep:
    """Builds at the current insertion point, which is the end of a block."""

    def __init__(
        self,
        sums: Sums,
        active: Activity,
        memory: Memory,
        through_loop: Callable[["Sweep", scf.ForOp], None],
    ) -> None:
        self.sums, self.active, self.memory = sums, active, memory
        self._through_loop = through_loop
        self.parts = defaultdict[ir.Value, list[Product]](list)

    def nested(self, *, writes: bool) -> "Sweep":
        """For the body of a loop. Without `writes`, it adds to no array's gradient."""
        memory = self.memory if writes else _ReadOnly(self.memory)
        return Sweep(self.sums, self.active, memory, self._through_loop)

    def add(self, value: ir.Value, cotangent: Product | None) -> None:
        if (
            cotangent
            and cotangent.number
            and value in self.active
            and dtype_of(value.type).is_float
        ):
            self.parts[value].append(cotangent)

    def take(self, value: ir.Value) -> Product | None:
        """The cotangent of `value`, once all its users have had their turn."""
        if parts := self.parts.pop(value, None):
            total = self.sums.add(parts, wide_element(value.type))
            return total if total.number else None
        return None

    def built(self, cotangent: Product | None, like: ir.Value) -> ir.Value:
        shape, element = shape_of(like.type), wide_element(like.type)
        return self.sums.build(cotangent or Product(0.0), shape, element)

    def run(self, ops: Sequence[ir.OpView]) -> None:
        self.sums.read_all(ops)
        partial = _with_out_of_bounds(ops)
        for op in reversed(ops):
            with op.location:
                if isinstance(op, scf.ForOp):
                    self._through_loop(self, op)
                elif isinstance(op, tile.AccessOp):
                    self._access(op)
                elif isinstance(op, scf.WhileOp):
                    self._refuse_while(op)
                elif isinstance(op, tile.MergeOp | tile.FillOp) and op.source not in partial:
                    self.add(op.source, self.take(op.tile))
                elif power := as_power(op):  # Its rule also serves a base that varies.
                    dy, (exponent, base) = self.take(op.result), power
                    self.add(exponent.input, dy and self.sums.times(dy, op.result) * math.log(base))
                elif any(cotangents := [*map(self.take, op.results)]):
                    self._apply_rule(op, cotangents, partial)

    def _access(self, op: tile.AccessOp) -> None:
        if has_output(op):
            if any(map(self.take, op.results)):
                raise derivatives.no_derivative(op, "the result of an atomic")
            if op.tile in self.active:
                self.add(op.tile, self.memory.cotangent(op))
        elif (dy := self.take(op.tile)) and (handed_on := self.memory.contribute(op, dy)):
            self.active.values.add(handed_on[0])
            self.add(*handed_on)

    def _refuse_while(self, op: scf.WhileOp) -> None:
        writes = (w for w in rewriting.walk(op, tile.AccessOp) if has_output(w))
        if any(map(self.take, op.results)) or any(write.tile in self.active for write in writes):
            raise derivatives.no_derivative(op, "a `while` loop")

    def _apply_rule(
        self, op: ir.OpView, cotangents: Sequence[Product | None], partial: set[ir.Value]
    ) -> None:
        if isinstance(op, arith.BitcastOp):
            raise derivatives.no_derivative(op, "a float that is made from bits")
        given = [
            dy and self.sums.value(dy, shape_of(y.type), wide_element(y.type))
            for dy, y in zip(cotangents, op.results, strict=True)
        ]
        marker = building.filled(ir.F32Type.get(), 0).owner
        rule = scans.vjp if isinstance(op, tile.CustomCombinerOp) else derivatives.vjp
        if isinstance(op, tile.GatherOp) and op.tile not in partial and _is_flip(op):
            rule = _flip_back
        found = rule(op, given)
        wanted = [
            dx if x in self.active else None for dx, x in zip(found, op.operands, strict=True)
        ]
        for made in _needed_after(marker, filter(None, wanted)):
            self.sums.follow(made)
        products = [dx and self.sums.read(dx) for dx in wanted]
        if isinstance(op, tile.DotOp) and cotangents[0]:
            self.sums.note_dot(op, cotangents[0], products[:2])
        is_combining = not {Kind.REDUCED, Kind.SCANNED}.isdisjoint(axes(op).kinds)
        for operand, product in zip(op.operands, products, strict=True):
            if product and is_combining and operand in partial:
                product = product.where(placed(Term(operand).is_data().value), True)
            self.add(operand, product)


class _ReadOnly:
    def __init__(self, memory: Memory) -> None:
        self.cotangent = memory.cotangent

    def contribute(self, load: tile.LoadOp, cotangent: Product) -> None:
        return None


def _is_flip(op: tile.GatherOp) -> bool:
    if op.source.type != op.tile.type:
        return False
    kernel = next(outer for outer in rewriting.ancestors(op) if isinstance(outer, func.FuncOp))
    symbols, extent = Symbols(kernel), shape_of(op.tile.type)[op.axis.value]
    size = extent if isinstance(extent, int) else whole_axes(kernel, symbols)[extent].size
    return bool(symbols.size(op.indices) + symbols.element(op.axis.value, extent) + 1 == size)


def _flip_back(op: ir.OpView, cotangents: Sequence[ir.Value | None]) -> list[ir.Value | None]:
    """A flip is its own transpose. The scatter of any other gather is quadratic."""
    (dy,) = cotangents
    return [
        dy and create(tile.GatherOp, [dy.type], [dy, op.indices], axis=op.axis.value).result,
        None,
    ]


def _needed_after(marker: ir.OpView, values: Iterable[ir.Value]) -> list[ir.OpView]:
    """The ops after `marker` that `values` come from, in order."""
    ops, needed, found = [], set(values), []
    while marker := rewriting.next_op(marker):
        ops.append(marker)
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(rewriting.inputs_of(op))
            found.append(op)
    return found[::-1]


def _with_out_of_bounds(ops: Sequence[ir.OpView]) -> set[ir.Value]:
    """The values that may have such elements before the ends of their axes."""
    found: set[ir.Value] = set()
    for op in ops:
        is_source = isinstance(op, tile.MaskOp) or rewriting.walk(op, tile.MaskOp)
        if is_source or not found.isdisjoint(rewriting.inputs_of(op)):
            found.update(() if isinstance(op, tile.FillOp) else op.results)
    return found
