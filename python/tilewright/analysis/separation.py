"""Telling apart what varies along a whole axis, what does not, and what has to wait for a pass.

Relative to one pass over an axis, a value is *early* if that pass can know it, and *late* if it
needs the pass's results. A reduction whose input is late can still share the pass if all that is
late is constant along the axis, and enters by a route that algebra can undo.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tilewright.core.mlir import arith, ir
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import Kind, axes
from tilewright.ir.rewriting import is_elementwise
from tilewright.ir.types import shape_of


class Opaque(Exception):  # noqa: N818  (It is a finding, not a fault.)
    """No rule sees through `op`."""

    def __init__(self, op: ir.OpView, reason: str) -> None:
        self.op, self.reason = op, reason


class Link(NamedTuple):
    """An op that a value passes through, as its operand number `position`."""

    op: ir.OpView
    position: int = 0

    @property
    def input(self) -> ir.Value:
        return self.op.operands[self.position]

    @property
    def other(self) -> ir.Value | None:
        """The other operand of an arithmetic op, or the condition of a select."""
        if len(self.op.operands) == 1:
            return None
        return self.op.operands[0 if self.is_mask else 1 - self.position]

    @property
    def filler(self) -> ir.Value:
        """What a select gives in place of the value."""
        return self.op.operands[3 - self.position]

    @property
    def is_mask(self) -> bool:
        return isinstance(self.op, arith.SelectOp)

    @property
    def is_scale(self) -> bool:
        return isinstance(self.op, arith.MulFOp | arith.DivFOp)

    @property
    def is_offset(self) -> bool:
        return isinstance(self.op, arith.AddFOp | arith.SubFOp)

    @property
    def is_cast(self) -> bool:
        return isinstance(self.op, arith.ExtFOp | arith.TruncFOp)

    @property
    def negates(self) -> bool:
        is_subtracted = isinstance(self.op, arith.SubFOp) and self.position == 1
        return is_subtracted or isinstance(self.op, arith.NegFOp)


def is_move(op: ir.OpView | ir.Block) -> bool:
    """Whether `op` only repeats or reorders axes, or adds or drops those of size 1."""
    is_plain_reshape = isinstance(op, tile.ReshapeOp) and Kind.INDIVISIBLE not in axes(op).kinds
    return is_plain_reshape or isinstance(op, tile.BroadcastOp | tile.TransposeOp)


def is_pointwise(op: ir.OpView | ir.Block) -> bool:
    """Whether equal operands give equal elements, wherever they stand in a tile of any shape."""
    return is_elementwise(op) and not isinstance(op, tile.InlineAsmOp)


def unmoved(value: ir.Value) -> ir.Value:
    while is_move(value.owner):
        value = value.owner.source
    return value


def widened_from(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, arith.ExtFOp):
        value = value.owner.operands[0]
    return value


def is_spread(value: ir.Value, reduction: tile.ReduceOp) -> bool:
    """Whether `value` gives each element of the reduction's source its own row's result."""
    shape = shape_of(reduction.source.type)
    rows = [axis for axis in range(len(shape)) if axis != reduction.axis.value]
    places = {axis: axis for axis in rows if shape[axis] != 1}
    while is_move((value := widened_from(value)).owner):
        origins = {to: axis for axis, to in axes(value.owner).places().items()}
        places = {row: origins.get(axis, -1) for row, axis in places.items()}
        value = value.owner.source
    return value == reduction.result and all(rows.index(r) == a for r, a in places.items())


class Separation:
    """A dataflow analysis, which is told the ops of a program in order."""

    def __init__(self) -> None:
        self._waits: dict[ir.Value, dict[str, int]] = {}
        self._constant: dict[ir.Value, frozenset[str]] = {}

    def note(self, op: ir.OpView, waits: dict[str, int]) -> None:
        """The results of `op` are known after so many passes over each axis."""
        self._waits.update(dict.fromkeys(op.results, waits))
        if len(op.results) == 1 and (is_pointwise(op) or is_move(op)):
            labels = (n for n in shape_of(op.result.type) if isinstance(n, str))
            self._constant[op.result] = frozenset(
                n for n in labels if not any(self.varies(value, n) for value in op.operands)
            )

    def in_order(self, values: Collection[ir.Value]) -> list[ir.Value]:
        return [value for value in self._waits if value in values]

    def waits(self, values: Sequence[ir.Value]) -> dict[str, int]:
        waits: dict[str, int] = {}
        for value in values:
            for label, count in self._waits.get(value, {}).items():
                waits[label] = max(waits.get(label, 0), count)
        return waits

    def depth(self, value: ir.Value, label: str) -> int:
        """After how many passes over an axis `value` is known."""
        return self._waits.get(value, {}).get(label, 0)

    def varies(self, value: ir.Value, label: str) -> bool:
        return label in shape_of(value.type) and label not in self._constant.get(value, ())

    def line(self, value: ir.Value, label: str) -> Iterator[Link]:
        """The ops by which `value` is `slope * x + offset`, from `value` down to `x`.

        The slope and the offset are constant along the axis. A mask may put an infinity in place.
        """
        while link := self._affine_link(value.owner, label):
            yield link
            value = link.input

    def _affine_link(self, op: ir.OpView | ir.Block, label: str) -> Link | None:
        match op:
            case arith.NegFOp() | arith.ExtFOp() | arith.TruncFOp():
                return Link(op)
            case arith.AddFOp() | arith.SubFOp() | arith.MulFOp() | arith.DivFOp():
                varying = [at for at, value in enumerate(op.operands) if self.varies(value, label)]
                is_linear = varying == [0] or (varying == [1] and not isinstance(op, arith.DivFOp))
                return Link(op, *varying) if is_linear else None
            case arith.SelectOp():
                masks = (Link(op, position) for position in (1, 2))
                return next((m for m in masks if math.isinf(constant_value(m.filler) or 0)), None)
        return Link(op) if is_move(op) and self.varies(op.source, label) else None

    def product(self, value: ir.Value, label: str) -> Iterator[Link]:
        """The ops by which `value` is proportional to its latest factor that varies."""
        while link := self._linear_link(value.owner, label):
            yield link
            value = link.input

    def _linear_link(self, op: ir.OpView | ir.Block, label: str) -> Link | None:
        match op:
            case arith.NegFOp() | arith.ExtFOp() | arith.TruncFOp():
                return Link(op)
            case arith.MulFOp() | arith.DivFOp():
                position = self.latest(list(op.operands), label)
                return Link(op, position) if position == 0 or op.name == "arith.mulf" else None
            case arith.SelectOp():
                masks = (Link(op, position) for position in (1, 2))
                return next((mask for mask in masks if constant_value(mask.filler) == 0), None)
        return Link(op) if is_move(op) and self.varies(op.source, label) else None

    def latest(self, values: Sequence[ir.Value], label: str) -> int:
        """The position of the value that waits longest, of those that vary."""
        ranks = [(self.varies(value, label), self.depth(value, label)) for value in values]
        return ranks.index(max(ranks))
