"""The online softmax: an extremum and the sums that it keeps in range, as one fold.

The exponential has to be largest at the extremum, or shifted by exactly that. A sum that masks
elements which the extremum saw, or rounds its weights to 8 bits, needs at least that shift.
"""

import math
from collections.abc import Hashable, Sequence

from tilewright.analysis.dependents import Weighted, direction, extremum_line, signs_along
from tilewright.analysis.separation import Link, Separation, is_move
from tilewright.core.mlir import ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import apply, broadcast, cast, clone, compare, filled, select
from tilewright.ir.constants import constant_value
from tilewright.ir.types import dtype_of, shape_of, with_element
from tilewright.passes.folding.rates import Slope, Weights
from tilewright.passes.folding.rows import Rows
from tilewright.passes.folding.signs import MAX_FACTORS, Signs

Values = list[ir.Value]


class Softmax:
    """The states are the largest logit so far, and each sum under that shift.

    The logits are a value on the extremum's line, masked as the extremum's source is, and negated
    if the extremum is at their low end. What the kernel computes from the extremum is then
    computed from the last state, as it is written.
    """

    def __init__(self, sums: Sequence[Weighted], facts: Separation, signs: Signs) -> None:
        self.sums, self.extremum = sums, sums[0].extremum
        self.label = shape_of(self.extremum.source.type)[self.extremum.axis.value]
        self.rows = Rows(self.label)
        types = [found.exponential.input.type for found in sums] + [self.extremum.source.type]
        is_wide = any(dtype_of(type).bits == 64 for type in types)
        self.element = ir.F64Type.get() if is_wide else ir.F32Type.get()
        # A dot's scale costs nothing if it joins the exponential's own.
        line = extremum_line(facts, self.extremum)
        root = line[-1].input if line else self.extremum.source
        scales = max(sum(link.is_scale for link in (*s.exponent, *line)) for s in sums)
        self.is_fused = isinstance(root.owner, tile.DotOp) and not is_wide and scales <= MAX_FACTORS
        shared = max(found.meets for found in sums)
        known = list(
            signs_along(line if self.is_fused else line[:shared], direction(self.extremum), signs)
        )
        self.is_fused &= len(known) > len(line)
        self.line = line if self.is_fused else line[:shared]
        self.sign = known[len(self.line)]
        self.weights: list[Weights] = []

    def build(self, size: ir.Value, has_gaps: bool) -> None:
        """`size` is that of the axis. With `has_gaps`, a row may have no element all the same."""
        with rewriting.before(self.extremum):
            logits = self._logits()
            lowest = filled(with_element(self.extremum.result.type, self.element), -math.inf)
            self._choose_weights(lowest)
            totals = [filled(found.reduction.op.result, 0) for found in self.sums]
            self.inputs = [*dict.fromkeys(v for found in self.sums for v in self._needs(found))]
            idle = ir.FloatAttr.get(ir.F64Type.get(), -math.inf)
            operands = [lowest, *totals], [logits, *self.inputs]
            fold = building.fold(self.label, *operands, self._step, self._merge, idle=idle)
            maximum, *totals = fold.results
            bottom = self.line[-1].input if self.line else self.extremum.source
            best = cast(self._signed(maximum), bottom)
            rewriting.replace(self.extremum, [self.rows.replay(self.line, best)])
            is_empty = compare("eq", size, filled(size, 0))
        for found, weights, total in zip(self.sums, self.weights, totals, strict=True):
            with rewriting.before(op := found.reduction.op):
                self.rows = Rows(self.label)  # What it has made may stand further down.
                factor = self._factor(found, weights, maximum, best)
                factor = select(broadcast(is_empty, factor), filled(factor, 0), factor)
                factor = self.rows.carry([found.reduction], cast(factor, total))
                result = apply("arith.mulf", total, factor)
                # Where a mask hides every weight, no NaN of theirs reaches the sum.
                zero = filled(total, 0)
                if has_gaps or any(link.is_mask for link in self._in_step(found)):
                    result = select(compare("oeq", total, zero), zero, result)
                if any(link.is_mask for link in found.late):
                    result = select(compare("oeq", factor, zero), zero, result)
                if isinstance(op, tile.DotOp) and constant_value(op.accumulator) != 0:
                    result = apply("arith.addf", op.accumulator, result)
                rewriting.replace(op, [result])

    def _signed(self, value: ir.Value) -> ir.Value:
        return value if self.sign > 0 else apply("arith.negf", value)

    def _logits(self) -> ir.Value:
        bottom = self.line[-1].input if self.line else self.extremum.source
        logits = self._signed(cast(bottom, self.element))
        for mask in (link for link in reversed(self.line) if link.is_mask):
            logits = _masked(mask, mask.other, logits, -math.inf)
        return logits

    def _choose_weights(self, maximum: ir.Value) -> None:
        made: dict[Hashable, Weights] = {}
        for found in self.sums:
            line = [*found.exponent, *self.line[found.meets :]]
            slope = Slope.of(math.log(found.base) * self.sign, line)
            is_positive = found.slope == 1
            if (key := slope.key(maximum.type)) not in made:
                is_fused = self.is_fused and is_positive
                made[key] = Weights(
                    slope, self.rows, maximum, is_positive=is_positive, is_fused=is_fused
                )
            made[key].is_approximate &= _hides_error(found)
            self.weights.append(made[key])

    def _in_step(self, found: Weighted) -> list[Link]:
        """The links that the step applies to the weights, from the reduction down."""
        product = [link for link in found.product if link not in found.late]
        return product + [link for link in found.exponent if link.is_mask or is_move(link.op)]

    def _needs(self, found: Weighted) -> Values:
        links = self._in_step(found) + [found.reduction] * isinstance(
            found.reduction.op, tile.DotOp
        )
        return [v for link in links if (v := link.other) is not None and shape_of(v.type)]

    def _step(self, states: Values, inputs: Values) -> Values:
        (old, *totals), (logits, *others) = states, inputs
        given = dict(zip(self.inputs, others, strict=True))
        self.rows = Rows(self.label)
        maximum = apply("arith.maximumf", old, self.rows.reduce("maximumf", logits))
        shift = _shift_for(maximum)
        kinds = dict.fromkeys(self.weights)
        made = {w: (w.of(logits, shift, maximum), w.decay(old, shift, maximum)) for w in kinds}
        nexts = [maximum]
        for found, weights, total in zip(self.sums, self.weights, totals, strict=True):
            (value, decay), op = made[weights], found.reduction.op
            for link in reversed(self._in_step(found)):
                other = given.get(link.other, link.other)
                value = cast(value, link.input)
                if link.is_mask:
                    value = _masked(link, other, value, 0)
                else:
                    operands = {} if other is None else {1 - link.position: other}
                    value = clone(link.op, operands | {link.position: value}).result
            value, at = cast(value, found.reduction.input), found.reduction.position
            total = apply("arith.mulf", total, self._to_result(found, cast(decay, total)))
            if isinstance(op, tile.DotOp):
                operands = {at: value, 1 - at: given[found.reduction.other], 2: total}
                nexts.append(clone(op, operands).result)
            else:
                nexts.append(apply("arith.addf", total, clone(op, {0: value}).result))
        return nexts

    def _merge(self, parts: Values) -> Values:
        maxima, *totals = parts
        maximum = self.rows.reduce("maximumf", maxima)
        merged = [maximum]
        for found, weights, total in zip(self.sums, self.weights, totals, strict=True):
            decay = cast(weights.decay(maxima, _shift_for(maximum)), total)
            decay = self._to_result(found, decay)
            merged.append(self.rows.reduce("addf", apply("arith.mulf", total, decay)))
        return merged

    def _to_result(self, found: Weighted, row: ir.Value) -> ir.Value:
        moves = [link for link in (*found.product, *found.exponent) if is_move(link.op)]
        return self.rows.carry([found.reduction, *moves], row)

    def _factor(
        self, found: Weighted, weights: Weights, maximum: ir.Value, best: ir.Value
    ) -> ir.Value:
        """What the kernel's own spelling makes of the largest logit, whose weight here is 1."""
        line = [found.exponential, *found.exponent, *self.line[found.meets :]]
        factor = cast(self.rows.replay(line, best), self.element)
        if weights.is_fused:
            shift = _shift_for(maximum)
            moves = [link for link in found.exponent if is_move(link.op)]
            factor = apply("arith.divf", factor, self.rows.carry(moves, weights.of(shift, shift)))
        for link in reversed(found.product):
            if is_move(link.op):
                factor = self.rows.carry([link], factor)
            elif link in found.late and link.is_mask:
                factor = _masked(link, self.rows.of(link.other), factor, 0)
            elif link in found.late:
                factor = apply(link.op.name, factor, cast(self.rows.of(link.other), factor))
        return factor


def _masked(mask: Link, condition: ir.Value, value: ir.Value, filler: float) -> ir.Value:
    branches = value, filled(value, filler)
    return select(condition, *(branches if mask.position == 1 else branches[::-1]))


def _shift_for(maximum: ir.Value) -> ir.Value:
    """The running maximum, unless it is infinite. That way a leading tile of -inf gives no NaN."""
    is_infinite = compare("oeq", apply("math.absf", maximum), filled(maximum, math.inf))
    return select(is_infinite, filled(maximum, 0), maximum)


def _hides_error(found: Weighted) -> bool:
    """A sum of weights is at least 1, and a narrow dot rounds them anyway."""
    if isinstance(found.reduction.op, tile.DotOp):
        return dtype_of(found.reduction.input.type).bits <= 16
    return all(link in found.late or link.other is None for link in found.product)
