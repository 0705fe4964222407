"""The running rescale, by which a maximum and the sums that it steadies share one loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.analysis.reductions import Follower, Rescaling
from tilewright.core import mlir
from tilewright.core.mlir import arith, ir
from tilewright.ir import fastmath, rewriting, tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.building import apply, broadcast, clone, compare, filled, reduce, select
from tilewright.ir.constants import constant_value
from tilewright.ir.types import dtype_of, integer, shape_of, with_shape
from tilewright.passes.tiling.scales import unscaled

HUGE = 2.0**27
"""From here on, the rounding error of a power of 2 could push its weights out of f16's range."""


@dataclass
class Running:
    """Sums and dots of `weigh(x, shift(peak))`, which holds for any part of the axis on its own."""

    peak: ir.Value
    rate: ir.Value | None
    """If the logits are still to be scaled, the positive scale times log2(e)."""
    is_approximate: bool
    """Whether the followers hide the error of a fast exponential."""
    weights: ir.Value = None
    followers: dict[ir.Value, int] = field(default_factory=dict)
    """Their results, and the operand by which the weights come in."""

    def weigh(self, logits: ir.Value, shift: ir.Value, axes: Sequence[int]) -> ir.Value:
        """`axes` are those of `logits` that `shift` has."""
        if self.rate is None:
            return self._exp("exp", apply("arith.subf", logits, broadcast(shift, logits, axes)))
        # One fused multiply-add for each lane. The rounding of `offset` scales a row's weights
        # alike, and `make_running` divides that out.
        rate = self._rate_at(shift)
        offset = apply("arith.negf", apply("arith.mulf", shift, rate))
        terms = (broadcast(value, logits, axes) for value in (rate, offset))
        return self._exp("exp2", apply("math.fma", logits, *terms))

    def decay(self, peak: ir.Value, shift: ir.Value) -> ir.Value:
        """What a sum that was taken under an earlier `peak` is worth under `shift`."""
        if self.rate is None:
            return self._exp("exp", apply("arith.subf", peak, shift))
        rate = self._rate_at(shift)
        offsets = (apply("arith.mulf", value, rate) for value in (peak, shift))
        return self._exp("exp2", apply("arith.subf", *offsets))

    def _rate_at(self, shift: ir.Value) -> ir.Value:
        """A huge shift gets a power of two, by which it multiplies exactly.

        Neighbouring floats are then so far apart that all but the largest logits weigh nothing.
        """
        assert self.rate is not None
        bits = rewriting.emit("arith.bitcast", integer(32), self.rate)
        exponent = apply("arith.andi", bits, filled(bits, 0xFF << 23))
        exact = rewriting.emit("arith.bitcast", self.rate.type, exponent)
        exact = apply("arith.mulf", exact, filled(exact, 0.5))
        limit = apply("arith.divf", filled(exact, HUGE), self.rate)
        is_huge = compare("ogt", apply("math.absf", shift), broadcast(limit, shift))
        return select(is_huge, broadcast(exact, shift), broadcast(self.rate, shift))

    def _exp(self, function: str, power: ir.Value) -> ir.Value:
        result = apply(f"math.{function}", power)
        if self.is_approximate:
            fastmath.allow(result.owner, "afn")
        return result


def shift_for(peak: ir.Value) -> ir.Value:
    """The peak, unless it is infinite. That way a leading tile of -inf gives no NaN."""
    is_infinite = compare("oeq", apply("math.absf", peak), filled(peak, math.inf))
    return select(is_infinite, filled(peak, 0), peak)


def rows_of(follower: ir.OpView, running: Running) -> list[int]:
    """The axes of a follower's result that its peak has."""
    rank = len(shape_of(follower.result.type))
    if not isinstance(follower, tile.DotOp):
        return list(range(rank))
    is_left = running.followers[follower.result] == 0
    return [axis for axis in range(rank) if axis != (rank - 1 if is_left else rank - 2)]


def make_running(found: Rescaling, size: ir.Value, number: int) -> Running:
    """Rewrite the followers to use a shift that a loop can know.

    `size` is that of the axis, and `number` tells this rescaling from the kernel's others.
    """
    old, axis = found.peak, found.peak.axis.value

    def scaled(value: ir.Value) -> ir.Value:
        if scale is None or constant_value(scale) == 1:
            return value
        return apply("arith.mulf", value, broadcast(scale, value))

    with ir.InsertionPoint.after(old), old.location:
        logits, scale = unscaled(old.source, f"scale {number}") or (old.source, None)
        if logits.type != found.weights.result.type:
            logits = rewriting.emit("arith.extf", found.weights.result.type, logits)
        peak = old.result if logits == old.source else reduce("maximumf", logits, axis)
        rate = (
            None if scale is None else apply("arith.mulf", scale, filled(scale, math.log2(math.e)))
        )
        running, shift = (
            Running(peak, rate, all(map(_hides_error, found.followers))),
            shift_for(peak),
        )
        running.weights = running.weigh(logits, shift, other_axes(logits, axis))
        is_empty = compare("eq", size, filled(size, 0))
        true_peak = like_elements(scaled(peak), old.result)
    for follower in found.followers:
        with rewriting.before(follower.op):
            if _unmoved(found.shift.source) == old.result:
                gap = apply("arith.subf", shift, peak)
            else:
                gap = apply("arith.subf", scaled(shift), _without_axis(found.shift, axis))
            total, factors = _proportional_part(follower, running, axis)
            running.followers[total] = follower.operand
            rows = rows_of(total.owner, running)
            factor = apply("math.exp", gap)
            if rate is not None:
                unit = running.weigh(shift, shift, range(len(shape_of(shift.type))))
                factor = apply("arith.divf", factor, unit)
            for name, value in factors:
                factor = apply(name, factor, like_elements(value, factor))
            factor = select(broadcast(is_empty, factor), filled(factor, 1), factor)
            total = apply("arith.mulf", total, broadcast(like_elements(factor, total), total, rows))
            if isinstance(follower.op, tile.DotOp) and constant_value(follower.op.accumulator) != 0:
                total = apply("arith.addf", follower.op.accumulator, total)
            rewriting.replace(follower.op, [total])
    rewriting.replace(old, [true_peak])
    return running


def other_axes(value: ir.Value, axis: int) -> list[int]:
    return [other for other in range(len(shape_of(value.type))) if other != axis]


def _hides_error(follower: Follower) -> bool:
    """A sum of weights is at least 1, and a narrow dot rounds them anyway."""
    if isinstance(follower.op, tile.DotOp):
        return dtype_of(follower.op.lhs.type).bits <= 16
    return all(link.is_late for link in follower.chain)


def allow_reciprocals(program: ir.OpView) -> None:
    """Mark each division by the sum of a softmax, which is at least 1 and so has a reciprocal."""
    for op in rewriting.walk(program, arith.DivFOp):
        total, weights = _unmoved(op.rhs).owner, op.lhs.owner
        is_sum = isinstance(total, tile.ReduceOp) and total.combiner.value == "addf"
        if not (is_sum and total.source == op.lhs and isinstance(weights, mlir.math.ExpOp)):
            continue
        if isinstance(gap := weights.operands[0].owner, arith.SubFOp):
            peak = _unmoved(gap.rhs).owner
            is_peak = isinstance(peak, tile.ReduceOp) and peak.combiner.value == "maximumf"
            if is_peak and (_unmoved(peak.source), peak.axis) == (_unmoved(gap.lhs), total.axis):
                fastmath.allow(op, "arcp")


def like_elements(value: ir.Value, model: ir.Value) -> ir.Value:
    """A float `value` with the element type of `model`."""
    own, wanted = dtype_of(value.type), dtype_of(model.type)
    if own == wanted:
        return value
    type = with_shape(model.type, shape_of(value.type))
    return rewriting.emit("arith.truncf" if own.bits > wanted.bits else "arith.extf", type, value)


def _proportional_part(
    follower: Follower, running: Running, axis: int
) -> tuple[ir.Value, list[tuple[str, ir.Value]]]:
    """The follower on the new weights, and the factors that have to wait until after it."""
    value, factors = running.weights, []
    for op, position, is_late in follower.chain:
        if is_late:
            factors.append((op.name, _without_axis(op.operands[1 - position].owner, axis)))
        else:
            value = clone(op, {position: value}).result
    operands = {follower.operand: value}
    if isinstance(follower.op, tile.DotOp):
        operands[2] = filled(follower.op.tile, 0)
    return clone(follower.op, operands).result, factors


def _without_axis(op: tile.BroadcastOp, axis: int) -> ir.Value:
    """What `op` repeats along `axis`."""
    source, axes, shape = op.source, from_attribute(op.axes), shape_of(op.tile.type)
    if axis in axes:
        kept = [n for a, n in zip(axes, shape_of(source.type), strict=True) if a != axis]
        source = rewriting.emit("tile.reshape", with_shape(source.type, kept), source)
    others = [a - (a > axis) for a in axes if a != axis]
    return broadcast(source, shape[:axis] + shape[axis + 1 :], others)


def _unmoved(value: ir.Value) -> ir.Value:
    while isinstance(value.owner, tile.ReshapeOp | tile.BroadcastOp | arith.ExtFOp):
        value = value.owner.operands[0]
    return value
