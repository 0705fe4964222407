"""Which axis of each tile runs along the rows of the dots, and so is shared among the groups.

A dot may be too wide for one group, and too low for two. Its columns then play the part of the
rows, and each group does all of the other dots.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from tilewright.analysis.separation import unmoved
from tilewright.backends.cuda.hopper.legality import is_sink, refusal, wide_dots
from tilewright.core.mlir import ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import Kind, Loops, axes, rules
from tilewright.ir.types import shape_of
from tilewright.passes.remarks import name_of

Use: TypeAlias = tuple[ir.Value, int | None]
"""A value, and its axis that runs along the rows. One iota may serve as rows and as columns."""


class DotUses(NamedTuple):
    lhs: Use
    rhs: Use
    accumulator: Use
    result: Use

    @property
    def sums_shares(self) -> bool:
        """Whether the shared axis is its depth, so that each group reads every share."""
        return self.lhs[1] == 1


class Rows:
    """Rows follow the ops' axes forwards from the dots, and then backwards from what is written."""

    def __init__(self, grid: tile.GridOp, groups: int) -> None:
        self.wide = wide_dots(grid, groups)
        self._made: dict[ir.Value, int] = {}
        """The axis of each tile that has the rows of a dot before it."""
        self._wanted: dict[ir.Value, dict[int | None, None]] = defaultdict(dict)
        """The axes by which its users share each tile. With `None`, every group has all of it."""
        self.loops: dict[ir.OpView, dict[int | None, None]] = defaultdict(dict)
        """For each op on tiles, those of its loops that run along the rows. Each needs a copy."""
        ops = [op for op in rewriting.walk(grid) if has_tiles(op) or rules(op).is_control_flow]
        known = -1
        while known < len(self._made):  # A loop's variables take another round.
            known = len(self._made)
            for op in ops:
                self._spread(op)
        sinks = filter(is_sink, ops)
        # Those that have no rows of their own come last, and follow what the others want.
        for op in sorted(sinks, key=lambda op: self._made.keys().isdisjoint(op.operands)):
            self._want_all(self._operands(op, self._loop_of_sink(op)))
        for op in (op for op in ops if _gives_scalars(op)):
            self._want_all(self._operands(op, None))
        for op in (op for op in ops if rules(op).is_control_flow):
            self._want_all([(v, self.of(v)) for v in op.results if v not in self._wanted])

    def of(self, value: ir.Value) -> int | None:
        """For a value that a loop or a branch gives, and that therefore has only one use."""
        return next(iter(self._wanted.get(value, ())), self._made.get(value))

    def of_dot(self, dot: tile.DotOp) -> DotUses:
        loop, *others = self.loops[dot]
        if others:
            raise refusal(dot, "a tile serves both along the rows of a dot and across them")
        maps = (*axes(dot).operands, *axes(dot).results)
        return DotUses(*uses_of([*dot.operands, dot.tile], maps, loop))

    def _spread(self, op: ir.OpView) -> None:
        if isinstance(op, tile.DotOp) and (op in self.wide or not self.wide):
            self._made[op.tile] = 1 if self.wide else 0
        if rules(op).is_control_flow:
            for ties in map(rewriting.ties, op.results):
                result_and_variable = ties[: 2 if isinstance(op, scf.ForOp) else 1]
                if found := [self._made[value] for value in ties if value in self._made]:
                    self._made.update(dict.fromkeys(result_and_variable, found[0]))
            return
        for value, loops in zip(op.operands, axes(op).operands, strict=True):
            if value in self._made:
                loop = loops[self._made[value]]
                if loop is None or axes(op).kinds[loop] is Kind.REDUCED:
                    raise refusal(op, f"this {name_of(op)} combines the rows of a dot's result")
                for result, axis in uses_of(op.results, axes(op).results, loop):
                    if axis is not None and self._made.setdefault(result, axis) != axis:
                        raise refusal(op, f"this {name_of(op)} has a dot's rows as its columns")

    def _loop_of_sink(self, op: ir.OpView) -> int | None:
        found = (
            (loops, self.of(v)) for v, loops in zip(op.operands, axes(op).operands, strict=True)
        )
        return next((loops[axis] for loops, axis in found if axis is not None), None)

    def _operands(self, op: ir.OpView, loop: int | None) -> list[Use]:
        # Its operands then lie in shares too, so a tile that also goes into a wide dot lies once.
        if loop is None and isinstance(op, tile.DotOp) and self._is_deep(op):
            loop = axes(op).operands[0][1]
        self.loops[op][loop] = None
        return list(uses_of(op.operands, axes(op).operands, loop))

    def _is_deep(self, dot: tile.DotOp) -> bool:
        is_loaded = all(isinstance(unmoved(v).owner, tile.BulkLoadOp) for v in (dot.lhs, dot.rhs))
        widths = {shape_of(other.tile.type)[1] for other in self.wide}
        return is_loaded and shape_of(dot.lhs.type)[1] in widths

    def _want_all(self, pending: list[Use]) -> None:
        while pending:
            value, axis = pending.pop()
            if not shape_of(value.type) or axis in self._wanted[value]:
                continue
            self._wanted[value][axis] = None
            op = value.owner.owner if isinstance(value.owner, ir.Block) else value.owner
            is_tied = rules(op).is_control_flow
            if self._made.get(value, axis) != axis or (is_tied and len(self._wanted[value]) > 1):
                raise refusal(op, "a tile serves both along the rows of a dot and across them")
            if is_tied:
                pending += [(other, axis) for other in rewriting.ties(value)]
            else:
                loops = axes(op).results[value.result_number]
                pending += self._operands(op, None if axis is None else loops[axis])


def uses_of(values: Iterable[ir.Value], maps: tuple[Loops, ...], loop: int | None) -> Iterator[Use]:
    for value, loops in zip(values, maps, strict=True):
        yield value, loops.index(loop) if loop is not None and loop in loops else None


def has_tiles(op: ir.OpView) -> bool:
    return any(shape_of(value.type) for value in (*op.operands, *op.results))


def _gives_scalars(op: ir.OpView) -> bool:
    return not rules(op).is_control_flow and any(not shape_of(type) for type in op.results.types)
