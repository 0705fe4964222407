"""Splitting a loop where comparisons on its counter start and stop deciding anything."""

from collections.abc import Iterator
from functools import reduce

from tilewright.analysis.counters import threshold
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.types import element_of, integer, shape_of
from tilewright.passes.emitter import Emitter


def peel_loops(kernel: func.FuncOp) -> None:
    """Give each innermost loop a main part in which its selects have nothing to do."""
    loops = [
        loop for loop in rewriting.walk(kernel, scf.ForOp) if not rewriting.walk(loop, scf.ForOp)
    ]
    for loop in loops:
        comparisons = rewriting.walk(loop, arith.CmpIOp)
        answers = [next(_keeping_answers(op.result), None) for op in comparisons]
        if loop.induction_variable.type == integer(64) and set(answers) - {None}:
            _peel(loop, answers, Symbols(kernel))


def _peel(loop: scf.ForOp, answers: list[bool | None], symbols: Symbols) -> None:
    """`answers` has what each comparison in the loop should give in the main part."""
    limits = [
        None if answer is None else threshold(op, answer, loop, symbols, every_element=True)
        for op, answer in zip(rewriting.walk(loop, arith.CmpIOp), answers, strict=True)
    ]
    begins = [limit.at for limit in limits if limit and not limit.is_below]
    ends = [limit.at for limit in limits if limit and limit.is_below]
    if not (begins or ends):
        return
    start, stop, step = map(symbols.size, list(loop.operands)[:3])
    emit = Emitter(symbols, {}, loop)
    if symbols.ranges.of(loop.lowerBound).high > symbols.ranges.of(loop.upperBound).high:
        # The later loops start where this one does, and their counters should stay narrow.
        start = symbolic.minimum(start, symbolic.maximum(stop, 0))
        loop.operands[0] = emit.scalar(start)

    def first_iteration_from(counter: Size) -> Size:
        if step == 1:  # The ranges see through this.
            return symbolic.maximum(symbolic.minimum(counter, stop), start)  # type: ignore[no-any-return]
        iterations = symbolic.ceil_div(symbolic.minimum(counter, stop) - start, step)
        return start + symbolic.maximum(iterations, 0) * step  # type: ignore[no-any-return]

    begin = first_iteration_from(reduce(symbolic.maximum, begins, start))
    end = symbolic.maximum(first_iteration_from(reduce(symbolic.minimum, ends, stop)), begin)
    first, last = emit.scalar(begin), emit.scalar(end)
    if begins:
        # This one stays pipelined, or ptxas would run all the kernel's `wgmma`s one at a time.
        _split_off(loop, first)
    main = _split_off(loop, last) if ends else loop
    if ends:
        _unpipeline_if_short(loop, ends, stop)
    for op, answer, limit in zip(rewriting.walk(main, arith.CmpIOp), answers, limits, strict=True):
        if limit:
            with rewriting.before(op):
                rewriting.replace(op, [constant(op.result.type, bool(answer))])


def _split_off(loop: scf.ForOp, counter: ir.Value) -> scf.ForOp:
    """Move the iterations before `counter` to a new loop."""
    first = loop.operation.clone(ir.InsertionPoint(loop)).opview
    first.operands[1] = loop.operands[0] = counter
    for position, result in enumerate(first.results):
        loop.operands[3 + position] = result
    return first


def _unpipeline_if_short(loop: scf.ForOp, limits: list[Size], bound: Size) -> None:
    """A limit that moves with the loop's own bound leaves too few iterations to pipeline."""
    if all(symbolic.variables(limit) & symbolic.variables(bound) for limit in limits):
        loop.attributes["tt.num_stages"] = ir.IntegerAttr.get(integer(32), 1)


def _keeping_answers(mask: ir.Value) -> Iterator[bool]:
    """For each select of data that `mask` decides, the answer that does not pick a constant."""
    for use in mask.uses:
        user = use.owner
        if isinstance(user, arith.AndIOp | arith.OrIOp | tile.ShapeOp):
            yield from _keeping_answers(user.result)
        elif isinstance(user, arith.SelectOp) and use.operand_number == 0:
            is_data = shape_of(user.result.type) and element_of(user.result.type) != integer(64)
            if is_data:
                yield constant_value(user.true_value) is None
