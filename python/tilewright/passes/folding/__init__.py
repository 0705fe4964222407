"""`tile-form-folds`: a reduction joins the pass of one that it depends on.

No program is matched. `analysis/separation.py` follows a summand through whatever keeps a product,
and an exponent through whatever keeps a line. The rules are `softmax`, `ties` and `moments`.
No rule moves a factor out of a sum that no exponential bounds, since the sum might overflow.
"""

from collections import defaultdict

from tilewright.analysis.axes import has_out_of_bounds_of_its_own, programs_of, whole_axes
from tilewright.analysis.dependents import Centered, Tied, Weighted
from tilewright.analysis.passes import Passes
from tilewright.analysis.reductions import reduced_axis
from tilewright.analysis.separation import unmoved
from tilewright.analysis.symbols import Symbols
from tilewright.core.mlir import arith, func, ir
from tilewright.ir import fastmath, rewriting, tile
from tilewright.passes.base import Pass
from tilewright.passes.folding.moments import fold_moments
from tilewright.passes.folding.signs import Signs
from tilewright.passes.folding.softmax import Softmax
from tilewright.passes.folding.ties import fold_ties
from tilewright.passes.programs import separate_host
from tilewright.passes.remarks import name_of, remark

_METHODS = {
    Weighted: "as an online softmax",
    Tied: "by starting again at each new extremum",
    Centered: "by moving its sums to the mean so far",
}


class FormFolds(Pass, name="tile-form-folds"):
    """Turn an online softmax, a variance or an argmax into a `tile.fold`, which takes one pass.

    Axes that the kernel's `tile.config` lets fit one tile stay as they are written.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        kinds = tile.ReduceOp, tile.DotOp, tile.ReduceWithOp, tile.FoldOp
        return any(map(reduced_axis, (op for k in kinds for op in ir.get_ops_of_type(module, k))))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        hoped = Passes(kernel)
        _allow_reciprocals(kernel, hoped)
        if not (hoped.dependents or hoped.later):
            return
        axes, config = whole_axes(kernel, symbols := Symbols(kernel)), tile.Config.of(kernel)
        streamed = {a for a in axes if axes[a].is_streamed(config) and not axes[a].why_whole}
        if not streamed:
            return
        has_gaps, signs = has_out_of_bounds_of_its_own(kernel, symbols), Signs(kernel)
        separate_host(kernel)
        for program in programs_of(kernel):
            passes = Passes(program, streamed, signs)
            # A softmax over two axes is one over the outer axis, once the inner one is a fold.
            blamed = (why.op for *_, why in passes.later if why)
            inner = {reduced_axis(op) for op in blamed if isinstance(op, tile.ReduceOp)}
            if labels := {a for a in inner if a and not axes[a].why_whole}:
                _fold(Passes(program, labels, signs), signs, has_gaps)
                rewriting.remove_dead_code(kernel)
                passes = Passes(program, streamed, signs)
            _explain(passes, streamed)
            _fold(passes, signs, has_gaps)
        rewriting.remove_dead_code(kernel)


def _explain(passes: Passes, streamed: set[str]) -> None:
    for found in passes.dependents:
        op = found.reduction.op
        shares = f"this {name_of(op)} shares an earlier pass over {reduced_axis(op)}"
        remark(op, f"{shares}, {_METHODS[type(found)]}")
    for op, label, count, why in passes.later:
        if label in streamed:
            waits = f"this {name_of(op)} needs an earlier result"
            remark(op, f"{waits}, so it takes pass {count} over {label}")
            if why and isinstance(why.op, ir.OpView):
                remark(why.op, f"this {name_of(why.op)} keeps two passes apart: {why.reason}")


def _fold(passes: Passes, signs: Signs, has_gaps: bool) -> None:
    softmaxes: dict[ir.Value, list[Weighted]] = defaultdict(list)
    for found in passes.dependents:
        if isinstance(found, Weighted):
            softmaxes[found.extremum.result].append(found)
    # The analysis does not know what the rewrites make, so each reads it before any begins.
    planned = [Softmax(sums, passes.facts, signs) for sums in softmaxes.values()]
    for softmax in planned:
        _hoist([value for found in softmax.sums for value in found.early], softmax.extremum)
        softmax.build(_size(softmax.label, softmax.extremum), has_gaps)
    for found in passes.dependents:
        label = reduced_axis(found.reduction.op)
        assert label is not None
        if isinstance(found, Tied):
            _hoist(found.early, found.extremum)
            fold_ties(found, label)
        elif isinstance(found, Centered):
            fold_moments(found, label)


def _hoist(values: list[ir.Value], anchor: ir.OpView) -> None:
    needed, ops = rewriting.sources_of(values), list(anchor.operation.block.operations)
    for op in ops[ops.index(anchor) + 1 :]:
        if not needed.isdisjoint(op.results):
            op.move_before(anchor)


def _size(label: str, user: ir.OpView) -> ir.Value:
    """Each grid may have its own size for a label."""
    blocks = rewriting.blocks_around(user)
    declarations = (op for block in blocks for op in block if isinstance(op, tile.AxisOp))
    return next(op.size for op in declarations if op.label.value == label)


def _allow_reciprocals(kernel: func.FuncOp, passes: Passes) -> None:
    """Mark each division by the sum of a softmax, which is at least 1 and so has a reciprocal."""
    totals = {
        found.reduction.op.result
        for found in passes.dependents
        if isinstance(found, Weighted)
        and found.is_one_at_maximum
        and found.slope
        and not found.product
    }
    for op in rewriting.walk(kernel, arith.DivFOp) if totals else ():
        if unmoved(op.rhs) in totals:
            fastmath.allow(op, "arcp")
