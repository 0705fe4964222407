"""An extremum and a reduction over the elements that equal it, as one fold."""

from tilewright.analysis.dependents import Tied
from tilewright.core.mlir import ir
from tilewright.ir import building, rewriting
from tilewright.ir.building import apply, compare, filled, select
from tilewright.ir.types import dtype_of
from tilewright.passes.folding.rows import Rows

Values = list[ir.Value]


def fold_ties(found: Tied, label: str) -> None:
    """The states are the extremum so far, the result under it, and the result once it is beaten."""
    extremum, op, rows = found.extremum, found.reduction.op, Rows(label)
    pick, combine = extremum.combiner.value, op.combiner.value

    def ties(value: ir.Value, best: ir.Value) -> ir.Value:
        best = best if best.type == value.type else rows.spread(best, value)
        is_equal = compare("oeq" if dtype_of(value.type).is_float else "eq", value, best)
        is_nan = found.counts_nan and compare("une", value, value)
        return apply("arith.ori", is_equal, is_nan) if found.counts_nan else is_equal

    def step(states: Values, inputs: Values) -> Values:
        (old, result, beaten), (x, payload, other) = states, inputs
        best = apply(f"arith.{pick}", old, rows.reduce(pick, x))
        part = rows.reduce(combine, select(ties(x, best), payload, other))
        result = apply(f"arith.{combine}", select(ties(old, best), result, beaten), part)
        return [best, result, filler]

    def merge(parts: Values) -> Values:
        bests, results, beaten = parts
        best = rows.reduce(pick, bests)
        result = rows.reduce(combine, select(ties(bests, best), results, beaten))
        return [best, result, rows.reduce(combine, beaten)]

    with rewriting.before(extremum):
        filler, nothing = rows.of(found.choice.filler), filled(op.result, op.identity)
        inits = filled(extremum.result, extremum.identity), nothing, nothing
        fold = building.fold(label, inits, [extremum.source, *found.early], step, merge)
    rewriting.replace(extremum, [fold.results[0]])
    rewriting.replace(op, [fold.results[1]])
