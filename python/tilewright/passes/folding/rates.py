"""The weights of an online softmax, `exp(rate * (x - shift))`, in the form that is fastest."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.analysis.separation import Link, unmoved
from tilewright.core.mlir import arith, ir
from tilewright.ir import fastmath, rewriting
from tilewright.ir.building import apply, broadcast, cast, compare, filled, select
from tilewright.ir.constants import constant_value
from tilewright.ir.types import dtype_of, element_of, integer, shape_of
from tilewright.passes.folding.rows import Rows

HUGE = 2.0**27
"""From here on, the rounding error of a power of 2 could push its weights out of f16's range."""


@dataclass(frozen=True)
class Slope:
    """A number times the other operands of some products and quotients."""

    number: float
    factors: tuple[Link, ...]

    @staticmethod
    def of(number: float, line: Sequence[Link]) -> "Slope":
        factors = []
        for link in line:
            if link.negates:
                number = -number
            elif link.is_scale and (known := constant_value(link.other)) not in (None, 0):
                number = number * known if isinstance(link.op, arith.MulFOp) else number / known
            elif link.is_scale:
                factors.append(link)
        return Slope(number, tuple(factors))

    def key(self, type: ir.Type) -> Hashable:
        """Equal for slopes that are equal in `type`."""
        factors = [(link.op.name, link.other) for link in self.factors]
        factors = [(n, v if shape_of(unmoved(v).type) else unmoved(v)) for n, v in factors]
        return _rounded(self.number, type), *sorted(factors, key=hash)


def _rounded(number: float, type: ir.Type) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number)) if dtype_of(type).bits == 32 else number


class Weights:
    """It builds the rate where it is made, and serves the step, the merge and what follows."""

    def __init__(
        self, slope: Slope, rows: Rows, maximum: ir.Value, *, is_positive: bool, is_fused: bool
    ) -> None:
        self._rows, self._is_positive, self.is_fused = rows, is_positive, is_fused
        self.is_approximate = True
        """Whether all that use them hide the error of a fast exponential."""
        is_natural = not (is_fused or slope.factors) and _rounded(slope.number, maximum.type) == 1
        self._function = "math.exp" if is_natural else "math.exp2"
        number = 1 if is_natural else _rounded(slope.number * math.log2(math.e), maximum.type)
        self._rate = None
        if is_fused or slope.factors or number != 1:
            self._rate = filled(element_of(maximum.type), number)
            for link in slope.factors:
                factor = unmoved(link.other)
                factor = cast(rows.of(link.other) if shape_of(factor.type) else factor, maximum)
                like = factor if shape_of(factor.type) else self._rate
                self._rate = apply(link.op.name, *(_to(v, like) for v in (self._rate, factor)))

    def of(self, logits: ir.Value, shift: ir.Value, maximum: ir.Value | None = None) -> ir.Value:
        """The `maximum` behind `shift` is ready sooner, and tells as well whether it is huge."""

        def spread(row: ir.Value) -> ir.Value:
            return row if row.type == logits.type else self._rows.spread(row, logits)

        if not self.is_fused:
            gap = apply("arith.subf", logits, spread(shift))
            if self._rate is not None:
                gap = apply("arith.mulf", gap, spread(_to(self._rate, shift)))
            return self._exp(gap)
        # One fused multiply-add for each element. The rounding of `offset` scales a row's weights
        # alike, and dividing by `of(shift, shift)` undoes that.
        rate = self._rate_at(shift if maximum is None else maximum)
        offset = apply("arith.negf", apply("arith.mulf", shift, rate))
        return self._exp(apply("math.fma", logits, spread(rate), spread(offset)))

    def decay(self, maximum: ir.Value, shift: ir.Value, latest: ir.Value | None = None) -> ir.Value:
        """What a sum that was taken under an earlier `maximum` is worth under `shift`."""
        if self.is_fused:
            shift = shift if shift.type == maximum.type else self._rows.spread(shift, maximum)
            rate = self._rate_at(shift if latest is None else latest)
            offsets = (apply("arith.mulf", value, rate) for value in (maximum, shift))
            return self._exp(apply("arith.subf", *offsets))
        if self._is_positive:
            return self.of(maximum, shift)
        has_begun = compare("une", maximum, filled(maximum, -math.inf))
        return select(has_begun, self.of(maximum, shift), filled(maximum, 0))

    def _rate_at(self, shift: ir.Value) -> ir.Value:
        """A huge shift gets a power of two, by which it multiplies exactly.

        Neighbouring floats are then so far apart that all but the largest logits weigh nothing.
        """
        rate: ir.Value = self._rate
        bits = rewriting.emit("arith.bitcast", integer(32), rate)
        exponent = apply("arith.andi", bits, filled(bits, 0xFF << 23))
        exact = rewriting.emit("arith.bitcast", rate.type, exponent)
        exact = apply("arith.mulf", exact, filled(exact, 0.5))
        limit = apply("arith.divf", filled(exact, HUGE), rate)
        is_huge = compare("ogt", apply("math.absf", shift), broadcast(limit, shift))
        return select(is_huge, broadcast(exact, shift), broadcast(rate, shift))

    def _exp(self, power: ir.Value) -> ir.Value:
        result = apply(self._function, power)
        if self.is_approximate:
            fastmath.allow(result.owner, "afn")
        return result


def _to(value: ir.Value, like: ir.Value) -> ir.Value:
    return value if shape_of(value.type) else broadcast(value, like)
