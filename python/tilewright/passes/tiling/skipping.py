"""Leaving out the iterations in which a `where` on coordinates keeps no element."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TypeAlias

from tilewright.analysis.counters import threshold
from tilewright.analysis.separation import is_move
from tilewright.core import symbolic
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.passes.tiling.cutting import Cutter

Idle: TypeAlias = tuple[ir.Value, float]
"""An input of a reduction, and the number at which its elements change nothing."""


def skip_idle_iterations(
    loop: scf.ForOp, members: Sequence[Sequence[Idle]], cutter: Cutter, axis: str
) -> bool:
    """Narrow `loop` to the iterations in which some member gets more than its identity."""
    symbols = cutter.symbols
    start, stop = symbols.size(loop.lowerBound), symbols.size(loop.upperBound)
    starts, stops = [], []
    for inputs in members:
        tests = [test for value, identity in inputs for test in _tests_to_pass(value, identity)]
        limits = [threshold(*test, loop, symbols, every_element=False) for test in tests]
        starts.append(
            reduce(symbolic.maximum, [t.at for t in limits if t and not t.is_below], start)
        )
        stops.append(reduce(symbolic.minimum, [t.at for t in limits if t and t.is_below], stop))
    first, end = reduce(symbolic.minimum, starts), reduce(symbolic.maximum, stops)
    if axis in cutter.never_empty and (first, end) != (start, stop):
        first = symbolic.minimum(first, stop - 1)
        end = symbolic.maximum(end, first + 1)
    for position, bound in enumerate((first, end)):
        loop.operands[position] = cutter.emitter(loop).scalar(bound)
    return (first, end) != (start, stop)


def _tests_to_pass(value: ir.Value, identity: float) -> Iterator[tuple[arith.CmpIOp, bool]]:
    """Comparisons, each with the answer without which an element of `value` is `identity`."""
    op = value.owner
    if isinstance(op, arith.ExtFOp | arith.TruncFOp | tile.MaskOp) or is_move(op):
        yield from _tests_to_pass(op.operands[0], identity)
    elif isinstance(op, arith.AddFOp) and math.isinf(identity):
        yield from (test for term in op.operands for test in _tests_to_pass(term, identity))
    elif isinstance(op, arith.SelectOp):
        for answer, kept, dropped in ((True, 1, 2), (False, 2, 1)):
            if constant_value(_unmasked(op.operands[dropped])) == identity:
                yield from _implied(op.condition, answer)
                yield from _tests_to_pass(op.operands[kept], identity)


def _implied(mask: ir.Value, answer: bool) -> Iterator[tuple[arith.CmpIOp, bool]]:
    op = _unmasked(mask).owner
    if isinstance(op, arith.CmpIOp):
        yield op, answer
    elif isinstance(op, arith.AndIOp if answer else arith.OrIOp):
        yield from (test for operand in op.operands for test in _implied(operand, answer))
    elif isinstance(op, arith.XOrIOp) and constant_value(_unmasked(op.rhs)):
        yield from _implied(op.lhs, not answer)
    elif isinstance(op, tile.BroadcastOp | tile.ReshapeOp | tile.TransposeOp):
        yield from _implied(op.source, answer)


def _unmasked(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, tile.MaskOp):
        value = value.owner.source
    return value
