"""How often a program has to walk each whole axis, and which reductions can share a pass."""

import math
from collections.abc import Collection
from functools import cached_property

from tilewright.analysis.accesses import can_move, written_arguments
from tilewright.analysis.dependents import Centered, Dependent, Rules, Sign, Weighted
from tilewright.analysis.reductions import is_in_fold, reduced_axis
from tilewright.analysis.separation import Link, Opaque, Separation, unmoved
from tilewright.core.mlir import arith, func, ir
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.rewriting import ancestors, inputs_of, next_op, sources_of, walk
from tilewright.ir.types import shape_of

_HOST_OPS = {
    *(f"arith.{name}" for name in ("constant", "addf", "subf", "mulf", "divf", "negf")),
    *(f"arith.{name}" for name in ("extf", "truncf", "sitofp", "trunci", "extsi", "muli", "addi")),
    *(f"math.{name}" for name in ("sqrt", "rsqrt", "powf")),
    "tile.size",
}
_PASS_SIGNS_ON = (
    *(arith.NegFOp, arith.MulFOp, arith.DivFOp, arith.MulIOp),
    *(arith.ExtFOp, arith.TruncFOp, arith.SIToFPOp, arith.ExtSIOp, arith.TruncIOp),
)
"""A sum or a power does not: `d ** -0.5` is positive."""


def is_known_on_host(value: ir.Value) -> bool:
    """Whether `value` is a scalar that the host could compute, and so guard."""

    def is_known(source: ir.Value) -> bool:
        owner = source.owner
        if isinstance(owner, ir.Block):
            return isinstance(owner.owner, func.FuncOp)
        return owner.name in _HOST_OPS or isinstance(owner, tile.ViewOp)

    return not shape_of(value.type) and all(map(is_known, sources_of([value])))


def likely_sign(scale: Link) -> int | None:
    """A scalar that the kernel is given is taken to be positive."""
    if (number := constant_value(scale.other)) is not None:
        return int(math.copysign(1, number)) if 0 < abs(number) < math.inf else None
    if not is_known_on_host(factor := unmoved(scale.other)):
        return None
    factors, pending = set(), [factor]
    while pending:
        if (value := pending.pop()) not in factors:
            factors.add(value)
            pending += value.owner.operands if isinstance(value.owner, _PASS_SIGNS_ON) else ()
    negations = [isinstance(v.owner, arith.NegFOp) or (constant_value(v) or 0) < 0 for v in factors]
    return -1 if sum(negations) % 2 else 1


class Passes:
    """As they will be once folds are formed along `streamed`, which by default is every axis."""

    def __init__(
        self,
        program: ir.OpView,
        streamed: Collection[str] | None = None,
        sign_of: Sign = likely_sign,
    ) -> None:
        self._program, self._streamed, self._sign_of = program, streamed, sign_of
        self.facts = Separation()
        self.counts: dict[str, int] = {}
        """For each axis that the program reduces or writes along."""
        self.dependents: list[Dependent] = []
        self.folded: set[str] = set()
        """The axes that those reduce."""
        self.later: list[tuple[ir.OpView, str, int, Opaque | None]] = []
        """Each op that needs a pass after the first: the axis, which pass, and what is to blame."""
        for op in walk(program):
            waits = self.facts.waits(inputs_of(op) if len(op.results) else op.operands)
            if (label := reduced_axis(op)) and not is_in_fold(op):
                self._reduce(op, label, waits)
            elif isinstance(op, tile.StoreOp | tile.AtomicOp):
                for label in (n for n in shape_of(op.tile.type) if isinstance(n, str)):
                    self._walk(op, label, waits, None)
            self.facts.note(op, waits)

    def _reduce(self, op: ir.OpView, label: str, waits: dict[str, int]) -> None:
        if not waits.get(label) or (self._streamed is not None and label not in self._streamed):
            return self._walk(op, label, waits, None)
        try:
            found = Rules(self.facts, label, self._sign_of).dependent(op)
            if not isinstance(found, Centered):
                self._check_reach(found.extremum, found.early, op)
            if isinstance(found, Weighted):
                self._check_axes(found)
        except Opaque as opaque:
            return self._walk(op, label, waits, opaque)
        self.folded.add(label)
        return self.dependents.append(found)

    def _walk(self, op: ir.OpView, label: str, waits: dict[str, int], why: Opaque | None) -> None:
        count = waits[label] = waits.get(label, 0) + 1
        self.counts[label] = max(self.counts.get(label, 0), count)
        if count > 1:
            self.later.append((op, label, count, why))

    def _check_reach(self, extremum: ir.OpView, early: list[ir.Value], user: ir.OpView) -> None:
        """What the pass needs has to move up to the extremum."""
        needed, op = sources_of(early), extremum
        while (op := next_op(op)) is not None and op != user:
            is_stuck = not needed.isdisjoint(op.results) and not can_move(op, self._written)
            if is_stuck or isinstance(op, tile.AxisOp):
                raise Opaque(op, "it cannot move up to the maximum")

    def _check_axes(self, found: Weighted) -> None:
        """One loop can hold the states only if the same loops stand around each."""
        op, rows = found.reduction.op, shape_of(found.extremum.result.type)
        for other in shape_of(op.result.type):
            if other in (self._streamed or ()) and other not in rows:
                raise Opaque(op, f"its result spans {other}, which has a loop too")

    @cached_property
    def _written(self) -> set[int]:
        return written_arguments([self._program, *ancestors(self._program)][-1])
