"""The signs of scalar factors, which guards on the host make known.

Each sign of a factor between 1e-10 and 1e10 has a variant of its own.
"""

import math

from tilewright.analysis.passes import likely_sign
from tilewright.analysis.separation import Link, unmoved
from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.building import apply, clone, compare, filled
from tilewright.ir.constants import constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import dtype_of, integer

LEAST, GREATEST = 1e-10, 1e10
MAX_FACTORS = 3
"""A product of so many factors between those bounds is far from both ends of an f32."""

_WORDS = {1: "positive", -1: "negative"}


class Signs:
    def __init__(self, kernel: func.FuncOp) -> None:
        self._kernel = kernel
        self._known: dict[ir.Value, int | None] = {}

    def __call__(self, scale: Link) -> int | None:
        """The sign of a factor that is neither tiny nor huge."""
        if (number := constant_value(scale.other)) is not None:
            return int(math.copysign(1, number)) if LEAST < abs(number) < GREATEST else None
        if (factor := unmoved(scale.other)) not in self._known:
            self._known[factor] = self._guard(factor, scale, f"scale {len(self._known)}")
        return self._known[factor]

    def _guard(self, factor: ir.Value, scale: Link, name: str) -> int | None:
        if (likely := likely_sign(scale)) is None:
            return None
        claims = {f"{name} is {_WORDS[sign]}": sign for sign in (likely, -likely)}
        refuted = get_attribute(self._kernel, tile.REFUTED, ())
        claim = next((claim for claim in claims if claim not in refuted), None)
        if claim is None or tile.SMALL_INDICES not in self._kernel.attributes:
            return None
        *_, grid, _ = rewriting.ancestors(scale.op)
        needed = {v for v in rewriting.sources_of([factor]) if not rewriting.is_on_host(v)}
        copies: dict[ir.Value, ir.Value] = {}
        with rewriting.before(grid):
            for op in (op for op in rewriting.walk(grid) if not needed.isdisjoint(op.results)):
                operands = {at: copies.get(value, value) for at, value in enumerate(op.operands)}
                copies[op.result] = clone(op, operands).result
            factor = copies.get(factor, factor)
            if dtype_of(factor.type).bits < 32:
                factor = rewriting.emit("arith.extf", ir.F32Type.get(), factor)
            size = apply("arith.mulf", factor, filled(factor, claims[claim]))
            above = compare("ogt", size, filled(size, LEAST))
            between = apply("arith.andi", above, compare("olt", size, filled(size, GREATEST)))
            flag = rewriting.emit("arith.extui", integer(32), between)
            create(tile.AssumeOp, [flag.type], [flag], low=1, high=1, claim=claim)
        return claims[claim]
