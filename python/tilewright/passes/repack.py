"""`tile-repack`: operands of dots that TMA cannot read are first copied to where it can."""

from functools import reduce

from tilewright.analysis.accesses import array_of, has_aligned_rows, written_arguments
from tilewright.analysis.operands import is_box, operand_view
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.building import clone
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import integer, scalar_type, shape_of, tile_type
from tilewright.passes.base import Pass
from tilewright.passes.emitter import Emitter

ROWS, COLUMNS = 16, 128
"""The tile of a copy. It reads well along either axis."""


class Repack(Pass, name="tile-repack"):
    """Copy each unaligned or gathered operand of a dot to a scratch array, in a grid of its own.

    A dot reads each element many times, so one slow copy costs less than its slow loads would.
    """

    always: bool = False
    """Do so even if the kernel's `tile.config` does not ask for it."""

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        config = tile.Config.of(kernel)
        if not (self.always or config.repack):
            return
        symbols, written = Symbols(kernel), written_arguments(kernel)
        found = [
            (op, view)
            for op in rewriting.walk(kernel, tile.LoadOp)
            if array_of(op) not in written
            and 0 not in tile.ArrayFacts.of(symbols.view(op.array)[0]).sizes
            and (view := operand_view(op, kernel, symbols)) is not None
            and (array_of(op) in config.realign or not _is_readable(view, symbols))
        ]
        for op, view in found:
            *_, grid, _ = rewriting.ancestors(op)
            with rewriting.before(grid), op.location:
                scratch = _copy(view, op, grid, symbols)
                op.operands[0] = _rebase(op.array, view, scratch, op)
        rewriting.remove_dead_code(kernel)


def _is_readable(view: ir.Value, symbols: Symbols) -> bool:
    return is_box(view, symbols) and has_aligned_rows(symbols.view(view)[0])


def _copy(view: ir.Value, load: tile.LoadOp, user: ir.OpView, symbols: Symbols) -> ir.Value:
    """A copy of `view` with aligned rows, which run along an axis that `load` walks plainly."""
    (shape,) = symbols.view(view)[1].levels
    emit, dtype = Emitter(symbols, {}, user), view.type.dtype
    order, joined, edges = _layout_of_copy(view, load, symbols)
    turn = [geometry.Permute(order)] * (order != tuple(sorted(order)))
    type = tile.ViewType.of(dtype, [[view.type.levels[0][axis] for axis in order]])
    scratch = create(tile.AllocOp, [type], [emit.scalar(shape[axis]) for axis in order]).result
    join = [geometry.Flatten(len(order) - 1 - joined, len(order) - 1)] * (joined > 1)
    (shape,) = reduce(geometry.Layout.then, turn + join, geometry.Layout.of(shape)).levels
    rows, columns = edges
    if isinstance(shape[-2], int):  # The taps of a filter fill only a few rows.
        rows = min(rows, 1 << (shape[-2] - 1).bit_length())
    rank, box = len(shape), (*[1] * (len(shape) - 2), rows, columns)
    counts = [
        emit.scalar(symbolic.ceil_div(size, edge)) for size, edge in zip(shape, box, strict=True)
    ]
    grid = tile.GridOp.over(counts)
    grid.attributes["warps"] = ir.IntegerAttr.get(integer(64), 4)
    position = {symbolic.variable(f"${n}"): at for n, at in enumerate(grid.program.arguments)}
    cut = geometry.Tile(box, (geometry.WHOLE,) * rank, (1,) * rank), geometry.Index((*position,))
    with ir.InsertionPoint(grid.program):
        source = tile.apply_steps(view, [*turn, *join, *cut], position.__getitem__)
        other = load.other
        fill = None if other is None else constant(scalar_type(dtype), constant_value(other))
        moved = tile.LoadOp(tile_type(box, scalar_type(dtype)), source, [], other=fill)
        tile.StoreOp(tile.apply_steps(scratch, [*join, *cut], position.__getitem__), moved.tile, [])
    back = geometry.Permute(tuple(map(order.index, sorted(order))))
    return tile.apply_steps(scratch, [back] * len(turn), emit.scalar)


def _layout_of_copy(
    view: ir.Value, load: tile.LoadOp, symbols: Symbols
) -> tuple[tuple[int, ...], int, tuple[int, int]]:
    """The order of its axes, how many before the last are copied as one, and the copy's tile."""
    axes, access = range(len(view.type.levels[0])), symbols.access(load)
    steps = (step for step, _, _ in access.layout.history)
    is_window = any(isinstance(step, geometry.Boxes | geometry.Window) for step in steps)
    if not (is_window and tile.is_array(view)):
        return tuple(axes), 1, (ROWS, COLUMNS)
    edges = {symbols.element(a, n): n for a, n in enumerate(shape_of(load.tile.type)) if n > 1}
    last, columns = axes[-1], COLUMNS
    for axis, (corner, move) in enumerate(map(symbols.split, access.coordinates)):
        if move in edges and symbolic.divide(corner, edges[move])[1] == 0:
            last, columns = axis, edges[move]
    outer = [axis for axis in axes if axis != last]
    known = [symbols.stride(view, axis) for axis in outer]
    spans = [
        step * access.layout.source_shape[axis] for step, axis in zip(known, outer, strict=True)
    ]
    joined = 1
    while joined < len(outer) and known[-joined - 1] == spans[-joined]:
        joined += 1
    columns = min(columns, COLUMNS // 2)
    return (*outer, last), joined, (2 * ROWS * COLUMNS // columns, columns)


def _rebase(view: ir.Value, old: ir.Value, new: ir.Value, user: ir.OpView) -> ir.Value:
    """`view`, as the same steps from `new` instead of from `old`."""
    if view == old:
        return new
    source = _rebase(view.owner.source, old, new, user)
    with rewriting.before(user):
        return clone(view.owner, {0: source}).result
