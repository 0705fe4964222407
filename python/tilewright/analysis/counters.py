"""The iterations of a loop in which a comparison on its counter holds."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.analysis.symbols import Position, Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import arith, ir, scf
from tilewright.core.symbolic import Size, Variable
from tilewright.ir.rewriting import is_defined_in
from tilewright.ir.types import element_of, integer, shape_of

FAR = 2**56
"""Beyond any index, and near enough that sums do not wrap."""

MARGINS = {
    arith.CmpIPredicate.slt: lambda a, b: b - a - 1,
    arith.CmpIPredicate.sle: lambda a, b: b - a,
    arith.CmpIPredicate.sgt: lambda a, b: a - b - 1,
    arith.CmpIPredicate.sge: lambda a, b: a - b,
}
"""What is at least zero exactly where a comparison is true."""


@dataclass(frozen=True)
class Threshold:
    """The values of a counter below `at`, or else those from `at` on."""

    at: Size
    is_below: bool


def threshold(
    op: arith.CmpIOp,
    answer: bool,
    loop: scf.ForOp,
    symbols: Symbols,
    *,
    every_element: bool,
    extreme: Callable[[ir.Value, str], ir.Value] | None = None,
) -> Threshold | None:
    """The iterations in which `op` gives `answer` in every element, or else in some element.

    `extreme` reduces a tile from before the loop to a scalar, with "minsi" or "maxsi".
    """
    rule = MARGINS.get(arith.CmpIPredicate(op.predicate.value))
    if rule is None or element_of(op.lhs.type) != integer(64):
        return None
    margin = rule(symbols.size(op.lhs), symbols.size(op.rhs))
    counter, slope, wide = symbols.size(loop.induction_variable), 0, 0
    rest: Size = 0
    for atoms, factor in symbolic.terms(margin if answer else -margin - 1):
        term = symbolic.from_terms([(atoms, factor)])
        low, high = symbolic.interval(term)
        if extreme and len(atoms) == 1 and isinstance(atoms[0], Variable):
            for value in symbols.values_in(term):
                if shape_of(value.type) and not is_defined_in(value, loop):
                    combiner = "minsi" if every_element == (factor > 0) else "maxsi"
                    term = factor * symbols.size(extreme(value, combiner))
        match atoms:
            case _ if term == factor * counter:
                slope = factor
            case (Variable(name),) if isinstance(symbols.meanings[name], Position):
                rest += low if every_element else high
            case _ if _is_steady(term, loop, symbols):
                wide += max(-low, high) > FAR
                rest += symbolic.minimum(symbolic.maximum(term, -FAR), FAR)
            case _:
                return None
    if slope == 0 or wide > 1:
        return None
    if slope < 0:
        return Threshold(symbolic.floor_div(rest, -slope) + 1, is_below=True)
    return Threshold(symbolic.ceil_div(-rest, slope), is_below=False)


def _is_steady(term: Size, loop: scf.ForOp, symbols: Symbols) -> bool:
    values = symbols.values_in(term)
    is_scalar = not symbols.axes(term) and not any(shape_of(value.type) for value in values)
    return is_scalar and not any(is_defined_in(value, loop) for value in values)
