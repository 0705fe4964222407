"""`tile-repack`: operands of dots that TMA cannot read are first copied to where it can."""

from tilewright.analysis.accesses import array_of, has_aligned_rows, written_arguments
from tilewright.analysis.operands import is_box, operand_view
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.building import clone
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import integer, scalar_type, tile_type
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
                scratch = _copy(view, op.other, grid, symbols)
                op.operands[0] = _rebase(op.array, view, scratch, op)
        rewriting.remove_dead_code(kernel)


def _is_readable(view: ir.Value, symbols: Symbols) -> bool:
    return is_box(view, symbols) and has_aligned_rows(symbols.view(view)[0])


def _copy(view: ir.Value, other: ir.Value | None, user: ir.OpView, symbols: Symbols) -> ir.Value:
    (shape,) = symbols.view(view)[1].levels
    emit, rank, dtype = Emitter(symbols, {}, user), len(shape), view.type.dtype
    sizes = [emit.scalar(size) for size in shape]
    scratch = create(tile.AllocOp, [view.type], sizes).result
    box = (*[1] * (rank - 2), ROWS, COLUMNS)
    counts = [
        emit.scalar(symbolic.ceil_div(size, edge)) for size, edge in zip(shape, box, strict=True)
    ]
    grid = tile.GridOp.over(counts)
    grid.attributes["warps"] = ir.IntegerAttr.get(integer(64), 4)
    position = {symbolic.variable(f"${n}"): at for n, at in enumerate(grid.program.arguments)}
    steps = geometry.Tile(box, (geometry.WHOLE,) * rank, (1,) * rank), geometry.Index((*position,))

    def tile_of(whole: ir.Value) -> ir.Value:
        layout = tile.declared_layout(whole)
        for step in steps:
            layout = layout.then(step)
            whole = tile.apply_step(whole, step, 0, layout.levels, position.__getitem__)
        return whole

    with ir.InsertionPoint(grid.program):
        fill = None if other is None else constant(scalar_type(dtype), constant_value(other))
        moved = tile.LoadOp(tile_type(box, scalar_type(dtype)), tile_of(view), [], other=fill)
        tile.StoreOp(tile_of(scratch), moved.tile, [])
    return scratch


def _rebase(view: ir.Value, old: ir.Value, new: ir.Value, user: ir.OpView) -> ir.Value:
    """`view`, as the same steps from `new` instead of from `old`."""
    if view == old:
        return new
    source = _rebase(view.owner.source, old, new, user)
    with rewriting.before(user):
        return clone(view.owner, {0: source}).result
