"""Which maxima only keep an exponential in range, so that no gradient flows through them.

Add `t` to a value, and follow what that does to the others: each stays, gains a multiple of `t`,
or is multiplied by the exponential of one. If all that is stored stays, the value is a shift.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tilewright.analysis.dependents import as_power, logarithm_base
from tilewright.analysis.separation import is_move, unmoved
from tilewright.core.mlir import arith, ir
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import axes, has_output
from tilewright.ir.rewriting import inputs_of
from tilewright.passes.differentiate.factoring import Factoring
from tilewright.passes.differentiate.products import Product, collected
from tilewright.passes.differentiate.weights import tolerance

_EXTREMA = arith.MaximumFOp, arith.MinimumFOp, arith.MaxNumFOp, arith.MinNumFOp
_CASTS = arith.ExtFOp, arith.TruncFOp


class _Change(NamedTuple):
    is_factor: bool
    rate: Product
    """It has the value that was changed as a factor, which stands for `t`."""

    def scaled(self, scale: Product | float) -> "_Change":
        return self._replace(rate=self.rate * scale)


class _UnknownError(Exception):
    pass


def shifts(ops: Sequence[ir.OpView], factoring: Factoring) -> Iterator[ir.Value]:
    extrema: dict[ir.Value, int] = {}
    for at, op in enumerate(ops):
        is_extremum = isinstance(op, tile.ReduceOp) and op.combiner.value[:3] in ("max", "min")
        is_guard = isinstance(op, (*_EXTREMA, *_CASTS, arith.SelectOp, arith.MulFOp))
        if is_extremum or (is_guard and not extrema.keys().isdisjoint(map(unmoved, op.operands))):
            extrema[op.result] = at
    guards = {op for op in ops if isinstance(op, arith.SelectOp) and _is_guard(op, extrema)}
    for value, at in extrema.items():
        if _changes_nothing(value, ops[at + 1 :], factoring, guards):
            yield value


def _changes_nothing(
    value: ir.Value, ops: Sequence[ir.OpView], factoring: Factoring, guards: Collection[ir.OpView]
) -> bool:
    changes: dict[ir.Value, _Change | None] = {value: _Change(False, Product.of(value))}
    unknown: set[ir.Value] = set()
    for op in ops:
        inputs = inputs_of(op)
        is_changed = any(changes.get(x) for x in inputs)
        if not (is_changed or not unknown.isdisjoint(inputs)):
            continue
        if has_output(op) or len(op.regions):
            return False
        try:
            if len(op.results) != 1 or not unknown.isdisjoint(inputs):
                raise _UnknownError
            changes[op.result] = _change(op, [*map(changes.get, inputs)], factoring, op in guards)
        except _UnknownError:
            unknown.update(op.results)
    return True


def _change(
    op: ir.OpView, given: list[_Change | None], factoring: Factoring, is_guard: bool
) -> _Change | None:
    kinds = {change.is_factor for change in given if change}
    if len(kinds) > 1:
        raise _UnknownError
    (is_factor,), first = kinds, next(filter(None, given))
    if is_move(op) or isinstance(op, _CASTS):
        return _moved(op, 0, first)
    if power := as_power(op):
        return _only(not is_factor, _Change(True, first.rate * math.log(power[1])))
    if base := logarithm_base(op):
        return _only(is_factor, _Change(False, first.rate * (1 / math.log(base))))
    match op:
        case arith.NegFOp():
            return first if is_factor else first.scaled(-1)
        case arith.AddFOp() | arith.SubFOp() | arith.MulFOp() | arith.DivFOp():
            sign = 1 if isinstance(op, arith.AddFOp | arith.MulFOp) else -1
            if is_factor == isinstance(op, arith.MulFOp | arith.DivFOp):
                return _sum(op, [given[0], given[1] and given[1].scaled(sign)])
            if is_factor:
                return _shared(op, op.operands, given)
            scale = factoring.read(op.operands[given[1] is None])
            is_linear = not all(given) and (sign == 1 or (given[1] is None and scale.number != 0))
            return _only(
                is_linear, first.scaled(scale if sign == 1 or not is_linear else Product() / scale)
            )
        case arith.SelectOp():
            return _shared(op, list(op.operands)[1:], given[1:], is_guard)
        case arith.CmpFOp():
            _shared(op, op.operands, given)
            return None
        case tile.ReduceOp() if op.combiner.value != "mulf":
            return _only(is_factor or op.combiner.value != "addf", _moved(op, 0, first))
        case tile.DotOp() if is_factor and constant_value(op.accumulator) == 0:
            return _sum(op, [c and _moved(op, at, c) for at, c in enumerate(given[:2])])
        case _ if isinstance(op, _EXTREMA):
            return _shared(op, op.operands, given)
    raise _UnknownError


def _only(holds: bool, change: _Change) -> _Change:
    if not holds:
        raise _UnknownError
    return change


def _moved(op: ir.OpView, operand: int, change: _Change) -> _Change:
    places = axes(op).places(operand)
    _only(change.rate.spanned <= places.keys(), change)
    return change._replace(rate=change.rate.moved(places))


def _sum(op: ir.OpView, parts: Sequence[_Change | None]) -> _Change | None:
    first, *_ = changes = [*filter(None, parts)]
    rates = collected((change.rate for change in changes), tolerance(op.operands[0]))
    return _only(len(rates) == 1, first._replace(rate=rates[0])) if rates else None


def _shared(
    op: ir.OpView,
    values: Sequence[ir.Value],
    given: Sequence[_Change | None],
    is_guard: bool = False,
) -> _Change:
    """The change of both values. Nothing changes an infinity, and no factor changes 0."""
    first = next(filter(None, given))
    for value, change in zip(values, given, strict=True):
        number = constant_value(value)
        is_fixed = number is not None and (math.isinf(number) or (first.is_factor and not number))
        if not (is_fixed or (is_guard and number is not None)):
            rates = [first.rate, change.rate * -1] if change else [first.rate]
            _only(not collected(rates, tolerance(value)), first)
    return first


def _is_guard(select: arith.SelectOp, extrema: Collection[ir.Value]) -> bool:
    """Whether it asks if an extremum is infinite, as that of a row with nothing in it is."""
    if not isinstance(op := unmoved(select.condition).owner, arith.CmpFOp):
        return False
    for limit, tested in (op.operands, list(op.operands)[::-1]):
        if math.isinf(constant_value(limit) or 0):
            made = unmoved(tested).owner
            is_size = not isinstance(made, ir.Block) and made.name == "math.absf"
            return unmoved(made.operands[0] if is_size else tested) in extrema
    return False
