"""Reducing rows with a state, one run at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.builder.casts import cast, coerce
from tilewright.builder.combining import combine_with
from tilewright.builder.regions import Region
from tilewright.builder.sizes import declare_axis
from tilewright.builder.tracing import current
from tilewright.builder.values import Value, define, type_of
from tilewright.core.mlir import arith, ir
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.interface import Effect, Kind, effects, extents
from tilewright.ir.locations import error_at
from tilewright.ir.types import shape_of

Member = Callable[..., list[Value]]


def fold(
    step: Member, merge: Member, inits: Sequence[Value], inputs: Sequence[Value]
) -> list[Value]:
    """The last states. `step` takes the states and the inputs, which are scalars and runs of rows.

    `merge` takes the states of one part, then those of another. Every state is a scalar.
    """
    tracer, rows = current(), [x for x in inputs if x.ndim]
    size = rows[0].sizes[0]
    if tracer.is_graph or isinstance(size, int):  # Nothing cuts such an axis into runs.
        return step(*inits, *inputs)
    # What `step` makes of a Python number decides the type of its state.
    trial = Region(lambda *given: step(*inits, *given), inputs)
    trial.discard()
    states = [
        cast(x, y.dtype) if x.is_weak else x for x, y in zip(inits, trial.results, strict=True)
    ]

    def advance(*given: Value) -> list[Value]:
        runs = iter(given[len(states) :])
        found = step(*given[: len(states)], *(next(runs) if x.ndim else x for x in inputs))
        return [coerce(y, x.dtype) for y, x in zip(found, states, strict=True)]

    # A run counts as partly out of bounds, so that `tl.mean` counts its elements.
    runs = [replace(row, partial_sizes=row.partial_sizes | {size}) for row in rows]
    stepping = Region(advance, [*states, *runs])
    _check_step(stepping.block, size, {x.handle for x in inputs if not x.ndim})
    parts = [Value(x.dtype, (size,)) for x in states]
    merging = Region(lambda *given: combine_with(merge, given, 0, is_scan=False), parts)
    types, operands = [type_of(x.dtype, ()) for x in states], [x.handle for x in (*states, *rows)]
    op = tracer.emit(tile.FoldOp, types, operands, label=declare_axis(size))
    stepping.move_to(op.step)
    merging.move_to(op.merge)
    return [define(result, x.dtype) for result, x in zip(op.results, states, strict=True)]


def _check_step(block: ir.Block, size: Size, scalars: set[ir.Value]) -> None:
    """A run has a length and positions of its own, which only tiling decides."""
    ops = rewriting.walk(block.owner)
    known = {*rewriting.values_in(block.owner), *scalars}
    for op in ops:
        outer = (x.owner for x in op.operands if x not in known)
        labels = {n for type in op.results.types for n in shape_of(type) if isinstance(n, str)}
        if (isinstance(op, tile.IotaOp) and labels) or str(size) in extents(op, Kind.SCANNED):
            raise error_at(op, "a step cannot know positions", "pass them as another operand")
        if not all(isinstance(owner, arith.ConstantOp) for owner in outer) or labels - {str(size)}:
            remedy = "count its elements with tl.sum(run * 0 + 1)"
            raise error_at(op, "a step cannot know the length of its run", remedy)
        if effects(op) != Effect.NONE:
            raise error_at(op, "a step cannot print, assert or index", "do that outside the op")
