"""Leaving out the first and the last iterations, in which a `where` keeps no element."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import TypeAlias

from tilewright.analysis.counters import threshold
from tilewright.analysis.separation import is_move
from tilewright.core import symbolic
from tilewright.core.mlir import arith, ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.passes.tiling.cutting import Cutter
from tilewright.passes.tiling.probes import Probes, extreme, unmasked

Idle: TypeAlias = tuple[ir.Value, float]
"""An input of a reduction, and the number at which its elements change nothing."""

Span: TypeAlias = tuple[Size, Size]
"""A first iteration, and the one after the last."""


def skip_idle_iterations(
    loop: scf.ForOp, members: Sequence[Sequence[Idle]], cutter: Cutter, axis: str, probes: Probes
) -> bool:
    """Narrow `loop` to the iterations in which some member gets more than its identity."""
    spans = _Spans(loop, cutter, axis, probes)
    first, end = spans.either(spans.both(spans.busy(*idle) for idle in own) for own in members)
    if (first, end) == spans.whole:
        return False
    if axis in cutter.never_empty:
        first = symbolic.minimum(first, spans.whole[1] - 1)
        end = symbolic.maximum(end, first + 1)
    for position, bound in enumerate((first, end)):
        loop.operands[position] = cutter.emitter(loop).scalar(bound)
    return True


class _Spans:
    def __init__(self, loop: scf.ForOp, cutter: Cutter, axis: str, probes: Probes) -> None:
        self._loop, self._symbols, self._axis, self._probes = loop, cutter.symbols, axis, probes
        self.whole = cutter.symbols.size(loop.lowerBound), cutter.symbols.size(loop.upperBound)
        self._known: dict[tuple[ir.Value, bool], Span] = {}

    def both(self, spans: Iterable[Span]) -> Span:
        starts, stops = map(dict.fromkeys, zip(self.whole, *spans, strict=True))
        return reduce(symbolic.maximum, starts), reduce(symbolic.minimum, stops)

    def either(self, spans: Iterable[Span]) -> Span:
        starts, stops = map(dict.fromkeys, zip(*spans, strict=True))
        start, stop = self.whole
        return (
            start if start in starts else reduce(symbolic.minimum, starts),
            stop if stop in stops else reduce(symbolic.maximum, stops),
        )

    def busy(self, value: ir.Value, identity: float) -> Span:
        """Outside it, every element of `value` is `identity`."""
        op = value.owner
        if isinstance(op, arith.ExtFOp | arith.TruncFOp | tile.MaskOp) or is_move(op):
            return self.busy(op.operands[0], identity)
        if isinstance(op, arith.AddFOp) and math.isinf(identity):
            return self.both(self.busy(term, identity) for term in op.operands)
        if isinstance(op, arith.SelectOp):
            for answer, kept, dropped in ((True, 1, 2), (False, 2, 1)):
                if constant_value(unmasked(op.operands[dropped])) == identity:
                    chosen = self._where(op.condition, answer)
                    return self.both([chosen, self.busy(op.operands[kept], identity)])
        return self.whole

    def _where(self, mask: ir.Value, answer: bool) -> Span:
        """Outside it, no element of `mask` is `answer`."""
        if (key := (unmasked(mask), answer)) not in self._known:
            self._known[key] = self._find(*key)
        return self._known[key]

    def _find(self, mask: ir.Value, answer: bool) -> Span:
        op, loop, (start, stop) = mask.owner, self._loop, self.whole
        if isinstance(op, arith.AndIOp | arith.OrIOp):
            join = self.both if isinstance(op, arith.AndIOp) == answer else self.either
            return join(self._where(operand, answer) for operand in op.operands)
        if isinstance(op, arith.XOrIOp) and constant_value(unmasked(op.rhs)):
            return self._where(op.lhs, not answer)
        if isinstance(op, arith.CmpIOp):
            reduced = partial(extreme, loop)
            limit = threshold(op, answer, loop, self._symbols, every_element=False, extreme=reduced)
            if limit:
                return self.both([(start, limit.at) if limit.is_below else (limit.at, stop)])
        return self.both([self._probes.span(mask, answer, loop, self._axis) or self.whole])
