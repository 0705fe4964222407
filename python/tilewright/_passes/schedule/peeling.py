"""Splitting a loop where a comparison on its counter stops being true in every lane."""

from functools import reduce

from tilewright._core import symbolic
from tilewright._core.mlir import arith, func, ir, scf
from tilewright._core.symbolic import Size, Variable
from tilewright._dialects import tile
from tilewright._dialects.constants import constant
from tilewright._dialects.types import element_of, integer, shape_of
from tilewright._passes import rewriting
from tilewright._passes.analysis.symbols import Lane, Lanes, Symbols
from tilewright._passes.emitter import Emitter

_MARGINS = {
    arith.CmpIPredicate.slt: lambda a, b: b - a - 1,
    arith.CmpIPredicate.sle: lambda a, b: b - a,
    arith.CmpIPredicate.sgt: lambda a, b: a - b - 1,
    arith.CmpIPredicate.sge: lambda a, b: a - b,
}
"""What is at least zero exactly where a comparison is true."""


def peel_loops(kernel: func.FuncOp) -> None:
    """Give each innermost loop a first part in which its selects have nothing to do."""
    loops = rewriting.walk(kernel, scf.ForOp)
    for loop in loops:
        if loop.induction_variable.type == integer(64) and not rewriting.walk(loop, scf.ForOp):
            _peel(loop, Symbols(kernel))


def _peel(loop: scf.ForOp, symbols: Symbols) -> None:
    comparisons = rewriting.walk(loop, arith.CmpIOp)
    if not any(_decides_a_select(op.result) for op in comparisons):
        return
    ends = {op: end for op in comparisons if (end := _end(op, loop, symbols)) is not None}
    decisive = [end for op, end in ends.items() if _decides_a_select(op.result)]
    if not decisive:
        return
    start, stop, step = map(symbols.size, list(loop.operands)[:3])
    last = reduce(symbolic.minimum, decisive, stop)
    turns = symbolic.maximum(symbolic.ceil_div(last - start, step), 0)
    middle = Emitter(symbols, {}, loop).scalar(start + turns * step)
    first = loop.operation.clone(ir.InsertionPoint(loop)).opview
    first.operands[1] = loop.operands[0] = middle
    for position, result in enumerate(first.results):
        loop.operands[3 + position] = result
    for op, copy in zip(comparisons, rewriting.walk(first, arith.CmpIOp), strict=True):
        if op in ends and ends[op] in decisive:
            with rewriting.before(copy):
                rewriting.replace(copy, [constant(copy.result.type, 1)])
    if any(symbolic.variables(end) & symbolic.variables(stop) for end in decisive):
        # The rest is then a turn or two, which a pipeline would only make longer.
        loop.attributes["tt.num_stages"] = ir.IntegerAttr.get(integer(32), 1)


def _decides_a_select(mask: ir.Value) -> bool:
    return any(
        use.operand_number == 0 and element_of(use.owner.result.type) != integer(64)
        if isinstance(use.owner, arith.SelectOp)
        else isinstance(use.owner, arith.AndIOp | tile.ShapeOp)
        and _decides_a_select(use.owner.result)
        for use in mask.uses
    )


def _end(op: arith.CmpIOp, loop: scf.ForOp, symbols: Symbols) -> "Size | None":
    """A value of the counter below which `op` is true in every lane."""
    margin = _MARGINS.get(arith.CmpIPredicate(op.predicate.value))
    if margin is None or element_of(op.lhs.type) != integer(64):
        return None
    counter, slope = symbols.size(loop.induction_variable), 0
    least: Size = 0
    for atoms, factor in symbolic.terms(margin(symbols.size(op.lhs), symbols.size(op.rhs))):
        term = symbolic.from_terms([(atoms, factor)])
        match atoms:
            case _ if term == factor * counter:
                slope = factor
            case (Variable(name),) if isinstance(symbols.meanings[name], Lane):
                least += symbolic.interval(term)[0]
            case _ if _is_steady(term, loop, symbols):
                least += term
            case _:
                return None
    return symbolic.floor_div(least, -slope) + 1 if slope < 0 else None


def _is_steady(term: Size, loop: scf.ForOp, symbols: Symbols) -> bool:
    meanings = [symbols.meanings[name] for name in symbolic.variables(term)]
    values = [meaning.value for meaning in meanings if isinstance(meaning, Lanes)]
    is_inside = any(rewriting.is_defined_in(value, loop) for value in values)
    is_scalar = not symbols.axes(term) and not any(shape_of(value.type) for value in values)
    return is_scalar and not is_inside
