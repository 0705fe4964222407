"""`tile-form-folds`: a reduction joins the pass of one that it depends on."""

from collections import defaultdict

from tilewright.analysis.axes import has_overhang_of_its_own, programs_of, whole_axes
from tilewright.analysis.dependents import Centered, Tied, Weighted
from tilewright.analysis.passes import Passes
from tilewright.analysis.reductions import ended_axis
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


class FormFolds(Pass, name="tile-form-folds"):
    """Turn an online softmax, a variance or an argmax into a `tile.fold`, which takes one pass.

    Axes that the kernel's `tile.config` lets fit one tile stay as they are written.
    """

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        _allow_reciprocals(kernel)
        if not Passes(kernel).dependents:
            return
        axes, config = whole_axes(kernel, symbols := Symbols(kernel)), tile.Config.of(kernel)
        streamed = {
            a for a, axis in axes.items() if axis.is_streamed(config) and not axis.why_whole
        }
        if not streamed:
            return
        has_gaps, signs = has_overhang_of_its_own(kernel, symbols), Signs(kernel)
        separate_host(kernel)
        for program in programs_of(kernel):
            _fold(Passes(program, streamed, signs), signs, has_gaps)
        rewriting.remove_dead_code(kernel)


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
        label = ended_axis(found.reduction.op)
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
    blocks = [op.operation.block for op in (user, *rewriting.ancestors(user))][:-1]
    declarations = (op for block in blocks for op in block if isinstance(op, tile.AxisOp))
    return next(op.size for op in declarations if op.label.value == label)


def _allow_reciprocals(kernel: func.FuncOp) -> None:
    """Mark each division by the sum of a softmax, which is at least 1 and so has a reciprocal."""
    if not (divisions := rewriting.walk(kernel, arith.DivFOp)):
        return
    totals = {
        found.reduction.op.result
        for found in Passes(kernel).dependents
        if isinstance(found, Weighted) and found.peaks_at_one and not found.product
    }
    for op in divisions:
        if unmoved(op.rhs) in totals:
            fastmath.allow(op, "arcp")
