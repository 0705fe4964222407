"""A nest of loops around a dot as one loop, since only the innermost is pipelined."""

from tilewright.analysis.ranges import Ranges
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.building import arithmetic
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import effects
from tilewright.ir.types import integer, shape_of
from tilewright.passes.schedule.grids import assume


def collapse_loops(kernel: func.FuncOp) -> None:
    if tile.SMALL_INDICES in kernel.attributes:
        for loop in reversed(rewriting.walk(kernel, scf.ForOp)):
            if inner := _only_child(loop):
                _collapse(loop, inner)


def _only_child(outer: scf.ForOp) -> scf.ForOp | None:
    """The loop that does all the work of `outer`, unless it has a select for peeling."""
    *ops, end = outer.body.operations
    if not ops or not isinstance(inner := ops.pop(), scf.ForOp):
        return None
    inside = rewriting.walk(inner)
    is_perfect = (
        list(end.operands) == list(inner.results)
        and list(inner.operands)[3:] == list(outer.inner_iter_args)
        and all(len(list(variable.uses)) == 1 for variable in outer.inner_iter_args)
        and all(rewriting.is_removable(op) and not effects(op) for op in ops)
        and all(map(_counts_from_zero, (outer, inner)))
    )
    is_plain = sum(isinstance(op, tile.DotOp) for op in inside) == 1 and not any(
        len(op.regions) or (isinstance(op, arith.SelectOp) and shape_of(op.result.type))
        for op in inside
    )
    return inner if is_perfect and is_plain else None


def _counts_from_zero(loop: scf.ForOp) -> bool:
    start, stop, step = list(loop.operands)[:3]
    is_plain = (constant_value(start), constant_value(step)) == (0, 1)
    return is_plain and stop.type == integer(64) and rewriting.is_on_host(stop)


def _collapse(outer: scf.ForOp, inner: scf.ForOp) -> None:
    ranges, counters = Ranges(), [loop.induction_variable for loop in (outer, inner)]
    lasts = [max(ranges.of(counter).high, 0) for counter in counters]
    with rewriting.before([*rewriting.ancestors(outer)][-2]):
        times, length = (arithmetic("maxsi", loop.upperBound, 0) for loop in (outer, inner))
        times, length = assume(times, SMALL_INDEX), assume(length, SMALL_INDEX)
        total = assume(arithmetic("muli", times, length), SMALL_INDEX)
        divisor = arithmetic("maxsi", length, 1)
    uses = [[(use.owner, use.operand_number) for use in counter.uses] for counter in counters]
    with ir.InsertionPoint.at_block_begin(inner.body), outer.location:
        for name, own, last in zip(("divsi", "remsi"), uses, lasts, strict=True):
            counter = assume(arithmetic(name, inner.induction_variable, divisor), last)
            for user, position in own:
                user.operands[position] = counter
    for op in reversed(list(outer.body.operations)[:-2]):
        op.move_after(counter.owner)
    inner.move_before(outer)
    for position, operand in enumerate([outer.lowerBound, total, *list(outer.operands)[2:]]):
        inner.operands[position] = operand
    rewriting.replace(outer, inner.results)
    outer.erase()
