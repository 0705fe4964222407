"""`tile-stage-products`: a product that every tile of another would repeat goes through scratch."""

from tilewright.analysis.accesses import array_of, written_arguments
from tilewright.analysis.axes import has_out_of_bounds_of_its_own, labels_of
from tilewright.analysis.symbols import Symbols
from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.declare import create
from tilewright.ir.locations import error_at
from tilewright.ir.types import shape_of
from tilewright.passes.base import Pass
from tilewright.passes.remarks import remark
from tilewright.passes.scratch import copy_before, part_at, rename_axes, store_in_scratch


class StageProducts(Pass, name="tile-stage-products"):
    """Give the first dots of `f(x @ a) @ b`, with `f` as far as it is elementwise, their own grid.

    It acts where the kernel's `tile.config` says `scratch`. The new grid has axes of its own, whose
    labels end in a prime, so that each grid gets the tiles that suit it.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        return any(tile.Config.of(kernel).scratch for kernel in tile.kernels(module))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        if tile.Config.of(kernel).scratch and not stage_products(kernel):
            remedy = "leave `scratch` unset"
            raise error_at(kernel, "this kernel has no product to put in scratch", remedy)


def stage_products(kernel: func.FuncOp) -> bool:
    """Whether there were any."""
    grids = rewriting.walk(kernel, tile.GridOp)
    values = _repeated_values(grids[0]) if len(grids) == 1 else []
    if not values or not _can_stage(values, grids[0], kernel):
        return False
    (grid,), sizes = grids, {op.label.value: op.size for op in rewriting.walk(kernel, tile.AxisOp)}
    first, twins = copy_before(grid)
    needed = rewriting.sources_of(twins[value] for value in values)
    rewriting.erase([op for op in first.program.operations if needed.isdisjoint(op.results)])
    for value in values:
        scratch = store_in_scratch(twins[value], first, len(grid.operands), sizes)
        remark(value.owner, "this goes through scratch, so that no tile computes it again")
        with rewriting.before(value.owner):
            view = part_at(scratch, list(grid.program.arguments))
            value.replace_all_uses_with(tile.LoadOp(value.type, view, []).tile)
    rewriting.remove_dead_code(kernel)
    own = [value for value in rewriting.values_in(first) if shape_of(value.type)]
    names = {label: f"{label}'" for label in labels_of(own)}
    with rewriting.before(first):
        for label, name in names.items():
            create(tile.AxisOp, [], [sizes[label]], label=name)
    rename_axes(own, names)
    return True


def _repeated_values(grid: tile.GridOp) -> list[ir.Value]:
    """The last values that are elementwise in first dots, on their way to a dot with more axes."""
    early: dict[ir.Value, None] = {}
    late: set[ir.Value] = set()
    for op in grid.program.operations:
        inputs = set(rewriting.inputs_of(op))
        follows, is_dot = not inputs.isdisjoint(early), isinstance(op, tile.DotOp)
        keeps_places = rewriting.is_elementwise(op) or isinstance(op, tile.TransposeOp)
        if not inputs.isdisjoint(late) or (follows and not keeps_places):
            late.update(op.results)
        elif follows or is_dot:
            early.update(dict.fromkeys(op.results))
    last = [v for v in early if any(not late.isdisjoint(use.owner.results) for use in v.uses)]
    dots = [value.owner for value in late if isinstance(value.owner, tile.DotOp)]
    return [value for value in last if any(_repeats(dot, value) for dot in dots)]


def _repeats(dot: tile.DotOp, value: ir.Value) -> bool:
    is_wider = not set(labels_of(dot.results)) <= set(shape_of(value.type))
    return is_wider and value in rewriting.sources_of([dot.lhs, dot.rhs])


def _can_stage(values: list[ir.Value], grid: tile.GridOp, kernel: func.FuncOp) -> bool:
    """Whether one grid can give them all, from arrays that stay as they are."""
    shapes = {frozenset(shape_of(value.type)) for value in values}
    ops = [v.owner for v in rewriting.sources_of(values) if not isinstance(v.owner, ir.Block)]
    inside = (inner for op in ops for inner in (op, *rewriting.walk(op)))
    accessed = {array_of(op) for op in inside if isinstance(op, tile.AccessOp)}
    return (
        len(shapes) == 1
        and all(len(labels_of([value])) == len(shape_of(value.type)) for value in values)
        and accessed.isdisjoint(written_arguments(kernel))
        and not any("label" in op.attributes for op in rewriting.walk(grid))
        and not any("parts" in op.attributes for op in rewriting.walk(kernel, tile.AxisOp))
        and not rewriting.walk(kernel, tile.BlockSizeOp)
        and not has_out_of_bounds_of_its_own(kernel, Symbols(kernel))
    )
