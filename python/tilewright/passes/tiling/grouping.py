"""Finding the reductions and dots that can share one loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.analysis.accesses import array_of, written_arguments
from tilewright.analysis.reductions import ended_axis
from tilewright.core.mlir import ir
from tilewright.ir import rewriting, tile
from tilewright.passes.tiling.cutting import Cutter
from tilewright.passes.tiling.rescaling import Running


@dataclass(frozen=True)
class Group:
    members: Sequence[ir.OpView]
    """They end the same axis, and none needs another's result."""
    running: Sequence[Running] = ()
    hoisted: Sequence[ir.OpView] = ()
    """What the members need, which stood among them and now stands before them."""


def gather_group(
    first: ir.OpView, pending: list[ir.OpView], cutter: Cutter, running: Sequence[Running]
) -> Group:
    """Take from `pending`, the rest of the block in reverse, all that can join `first`."""
    members, late, early = [first], set(first.results), []
    rescaled: list[Running] = []
    written = written_arguments([*rewriting.ancestors(first)][-1])
    for op in reversed(pending):
        ends = cutter.streams(op.operands) and len(op.results) and not cutter.streams(op.results)
        weighs = [r for r in running if r.weights in op.results and r.peak.owner in members]
        if isinstance(op, tile.AxisOp):
            break
        if weighs:
            rescaled += weighs
        elif not late.isdisjoint(op.operands) or not _can_move(op, written):
            late.update(op.results)
        elif ends:
            late.update(op.results)
            members += [op] * (ended_axis(op) == ended_axis(first))
        elif not cutter.streams(op.results):
            early.append(op)
    needed = rewriting.sources_of(operand for op in members for operand in op.operands)
    hoisted = [op for op in early if not needed.isdisjoint(op.results)]
    for op in hoisted:
        op.move_before(first)
    for op in (*members[1:], *hoisted):
        pending.remove(op)
    return Group(members, rescaled, hoisted)


def _can_move(op: ir.OpView, written: set[int]) -> bool:
    if isinstance(op, tile.LoadOp):
        return array_of(op) not in written and "volatile" not in op.attributes
    return rewriting.is_removable(op)
