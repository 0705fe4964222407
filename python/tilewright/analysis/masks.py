"""Masks as the tests that they are made of."""

from tilewright.analysis.symbols import Symbols, Varying
from tilewright.core.geometry import Bound
from tilewright.core.mlir import arith
from tilewright.ir import tile
from tilewright.ir.interface import axes
from tilewright.ir.types import element_of, integer, shape_of

NOWHERE = -1
"""The place of an axis of size 1 that the larger tile does not have."""


def unmoved(elements: Varying, *, transposed: bool = False) -> Varying:
    """What a tile repeats or gives axes of size 1, and with `transposed` also what it turns."""
    moves = tile.BroadcastOp | tile.TransposeOp if transposed else tile.BroadcastOp
    while isinstance(op := elements.value.owner, moves) or (
        isinstance(op, tile.ReshapeOp) and not op.axis_map[1]
    ):
        places, rank = axes(op).places(), len(shape_of(op.source.type))
        own = (elements.axes[places[a]] if a in places else NOWHERE for a in range(rank))
        elements = Varying(op.source, tuple(own))
    return elements


def conjuncts(mask: Varying) -> list[Varying]:
    """The tests that all have to hold where `mask` does."""
    found, pending = dict[Varying, None](), [mask]
    while pending:
        if (test := unmoved(pending.pop())) not in found:
            found[test] = None
            if isinstance(op := test.value.owner, arith.AndIOp):
                pending += [Varying(op.rhs, test.axes), Varying(op.lhs, test.axes)]
    return [test for test in found if not isinstance(test.value.owner, arith.AndIOp)]


def as_bound(test: Varying, symbols: Symbols) -> Bound | None:
    """`test`, if it says that an index, which is never negative, is less than a scalar."""
    op = test.value.owner
    if not isinstance(op, arith.CmpIOp) or element_of(op.lhs.type) != integer(64):
        return None
    index, size = (symbols.size(operand, test.axes) for operand in op.operands)
    is_limit = op.predicate.value == arith.CmpIPredicate.slt and not symbols.axes(size)
    return Bound(index, size) if is_limit and symbols.proves(0, index) else None
