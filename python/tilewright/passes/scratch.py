"""Moving part of a grid's work to an earlier grid, which hands it on through scratch."""

from collections.abc import Iterable, Mapping, Sequence

from tilewright.core import geometry, symbolic
from tilewright.core.mlir import ir
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.types import Extent, dtype_of, integer, shape_of, with_shape


def copy_before(grid: tile.GridOp) -> tuple[tile.GridOp, dict[ir.Value, ir.Value]]:
    """A copy that runs first, and its twin of each value."""
    copy = grid.operation.clone(ir.InsertionPoint(grid)).opview
    return copy, dict(zip(rewriting.values_in(grid), rewriting.values_in(copy), strict=True))


def store_in_scratch(
    value: ir.Value,
    grid: tile.GridOp,
    rank: int,
    sizes: Mapping[Extent, ir.Value],
    parts: Sequence[int] = (),
) -> ir.Value:
    """A new array with each program's `value`. `sizes` has those of the whole axes.

    It has the first `rank` axes of `grid`, then `parts` for its next ones, and then the value's.
    """
    rows, shape = list(grid.operands)[:rank], [*parts, *shape_of(value.type)]
    with rewriting.before(grid):
        lengths = [sizes.get(n) or constant(integer(64), n) for n in shape]
        type = tile.ViewType.of(dtype_of(value.type), [["?"] * rank + shape])
        scratch = create(tile.AllocOp, [type], [*rows, *lengths]).result
    with ir.InsertionPoint(grid.program), value.owner.location:
        tile.StoreOp(part_at(scratch, list(grid.program.arguments)[: rank + len(parts)]), value, [])
    return scratch


def part_at(scratch: ir.Value, position: Iterable[ir.Value]) -> ir.Value:
    """The part of `scratch` that belongs to the program at `position`."""
    layout = tile.declared_layout(scratch)
    names = {symbolic.variable(f"${n}"): at for n, at in enumerate(position)}
    if not names:
        return scratch
    step = geometry.Index((*names, *[None] * (len(layout.levels[0]) - len(names))))
    levels = layout.then(step).levels
    return tile.apply_step(scratch, step, 0, levels, names.__getitem__)


def rename_axes(values: Iterable[ir.Value], names: Mapping[str, Extent]) -> None:
    for value in values:
        if shape := shape_of(value.type):
            renamed = [names.get(n, n) if isinstance(n, str) else n for n in shape]
            value.set_type(with_shape(value.type, renamed))
