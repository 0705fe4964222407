"""Emitting index arithmetic and masks.

Each op keeps only the axes that it varies along, stands as far out as its operands allow (on the
host if it can), and is emitted once. So equal masks are the same value, and a mask that does not
change in a loop is defined outside it.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from tilewright.analysis.symbols import Position, Query, Symbols, Varying
from tilewright.core import symbolic
from tilewright.core.geometry import Bound
from tilewright.core.mlir import arith, ir
from tilewright.core.symbolic import Application, Atom, Size
from tilewright.ir import tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.rewriting import ancestors, block_of
from tilewright.ir.types import element_of, integer, shape_of, tile_type

Memo = dict[tuple[object, ...], ir.Value]


class Emitter:
    """Emits values for a tile of `shape`, in time for the op `user`."""

    def __init__(
        self, symbols: Symbols, memo: Memo, user: ir.OpView, shape: Sequence[int] = ()
    ) -> None:
        self.symbols = symbols
        self.shape = tuple(shape)
        self._memo = memo
        self._location = user.location
        # The op before which to insert, for each block around `user`, outermost first.
        self._anchors = [*reversed([*ancestors(user)][:-1]), user]
        self._depths = {op.operation.block: depth for depth, op in enumerate(self._anchors)}
        grids = [d for d, op in enumerate(self._anchors[:-1]) if isinstance(op, tile.GridOp)]
        self._device_depth = grids[0] + 1 if grids else 0

    def scalar(self, size: Size) -> ir.Value:
        return self.size(size).value

    def size(self, size: Size) -> Varying:
        """Sum the terms axis by axis and outermost first, which leaves the least work in loops."""
        added: dict[tuple[int, ...], list[tuple[Varying, int]]] = {}
        for atoms, factor in symbolic.terms(size):
            factors = [*map(self._atom, atoms)]
            if abs(factor) != 1 or not atoms:
                factors.append(self.constant(integer(64), abs(factor) if atoms else factor))
            term = self._fold("arith.muli", factors)
            added.setdefault(term.axes, []).append((term, -1 if atoms and factor < 0 else 1))
        return self._fold("arith.addi", [self._signed_sum(terms) for terms in added.values()])

    def inside(self, bound: Bound) -> list[Varying]:
        """The comparisons that `bound` needs. They set the elements against one scalar."""
        scalar, elements = self.symbols.split(bound.index)
        if elements == 0:
            scalar, elements = 0, scalar
        checks = []
        if not self.symbols.proves(0, bound.index):
            checks.append(self.compare("sge", self.size(elements), self.size(-scalar)))
        if not self.symbols.proves(bound.index + 1, bound.size):
            checks.append(self.compare("slt", self.size(elements), self.size(bound.size - scalar)))
        return checks

    def compare(self, predicate: str, lhs: Varying, rhs: Varying) -> Varying:
        number = int(getattr(arith.CmpIPredicate, predicate))
        return self.apply("arith.cmpi", lhs, rhs, element=integer(1), predicate=number)

    def all(self, masks: Iterable[Varying]) -> Varying:
        return self._fold("arith.andi", [*dict.fromkeys(masks)] or [self.constant(integer(1), 1)])

    def any(self, masks: Iterable[Varying]) -> Varying:
        return self._fold("arith.ori", [*dict.fromkeys(masks)])

    def negate(self, mask: Varying) -> Varying:
        return self.apply("arith.xori", mask, self.constant(integer(1), 1))

    def constant(self, type: ir.Type, number: float) -> Varying:
        key = ("arith.constant", type, repr(number))
        if key not in self._memo:
            with ir.InsertionPoint.at_block_begin(self._anchors[0].operation.block), self._location:
                self._memo[key] = constant(type, number)
        return Varying(self._memo[key])

    def apply(
        self, name: str, *operands: Varying, element: ir.Type | None = None, **attributes: object
    ) -> Varying:
        """An elementwise op. By default it gives the element type of its last operand."""
        axes = tuple(sorted({axis for operand in operands for axis in operand.axes}))
        values = [self.spread(operand, axes) for operand in operands]
        type = self.type(axes, element or element_of(values[-1].type))
        return Varying(self.op(name, type, *values, **attributes), axes)

    def spread(self, elements: Varying, axes: tuple[int, ...] | None = None) -> ir.Value:
        """Broadcast to `axes`, or to the whole tile."""
        axes = tuple(range(len(self.shape))) if axes is None else axes
        if elements.axes == axes:
            return elements.value
        type = self.type(axes, element_of(elements.value.type))
        return self.op(
            tile.BroadcastOp, type, elements.value, axes=tuple(map(axes.index, elements.axes))
        )

    def involving(self, elements: Varying, axes: Iterable[int]) -> Varying:
        """`elements`, repeated along those of `axes` that it lacks and that are longer than 1."""
        wider = tuple(sorted({*elements.axes, *(axis for axis in axes if self.shape[axis] != 1)}))
        return Varying(self.spread(elements, wider), wider)

    def compact(self, value: ir.Value, axes: tuple[int, ...] | None = None) -> Varying:
        """A tile without its broadcasts and its axes of size 1."""
        axes = tuple(range(len(shape_of(value.type)))) if axes is None else axes
        while isinstance(value.owner, tile.BroadcastOp):
            axes = tuple(axes[axis] for axis in from_attribute(value.owner.axes))
            value = value.owner.source
        kept = tuple(axis for axis, n in zip(axes, shape_of(value.type), strict=True) if n != 1)
        if kept != axes:
            value = self.op(tile.ReshapeOp, self.type(kept, element_of(value.type)), value)
        return Varying(value, kept)

    def op(self, kind: Any, type: ir.Type, *operands: ir.Value, **attributes: object) -> ir.Value:
        """Any pure op with one result."""
        depth = max(map(self._depth, operands), default=0)
        anchor = self._anchors[max(depth, self._device_depth) if shape_of(type) else depth]
        key = (kind, type, *operands, *attributes.values(), anchor.operation.block)
        known = self._memo.get(key)
        if known is None or not known.owner.is_before_in_block(anchor):
            with ir.InsertionPoint(anchor), self._location:
                known = self._memo[key] = create(kind, [type], operands, **attributes).result
        return known

    def type(self, axes: Sequence[int], element: ir.Type) -> ir.Type:
        return tile_type([self.shape[axis] for axis in axes], element)

    def _atom(self, atom: Atom) -> Varying:
        if isinstance(atom, Application):
            return self._application(atom)
        match self.symbols.meanings[atom.name]:
            case Position(axis):
                return Varying(self.op(tile.IotaOp, self.type((axis,), integer(64))), (axis,))
            case Query(op_class, array, axis):
                return Varying(self.op(op_class, integer(64), array, axis=axis))
            case Varying(value, axes):
                return self.compact(value, axes)

    def _application(self, atom: Application) -> Varying:
        lhs = self.size(atom.lhs)
        if atom.function in ("min", "max"):
            return self.apply(f"arith.{atom.function}si", lhs, self.size(atom.rhs))
        divisor = self.size(symbolic.maximum(atom.rhs, 1))
        quotient = self.apply("arith.floordivsi", lhs, divisor)
        if atom.function == "div":
            return quotient
        return self.apply("arith.subi", lhs, self.apply("arith.muli", quotient, divisor))

    def _signed_sum(self, terms: list[tuple[Varying, int]]) -> Varying:
        positive = [term for term, sign in terms if sign > 0] or [self.constant(integer(64), 0)]
        total = self._fold("arith.addi", positive)
        negative = [term for term, sign in terms if sign < 0]
        return (
            self.apply("arith.subi", total, self._fold("arith.addi", negative))
            if negative
            else total
        )

    def _fold(self, name: str, operands: list[Varying]) -> Varying:
        ordered = sorted(
            operands, key=lambda elements: (self._depth(elements.value), len(elements.axes))
        )
        return reduce(lambda lhs, rhs: self.apply(name, lhs, rhs), ordered)

    def _depth(self, value: ir.Value) -> int:
        return self._depths[block_of(value)]
