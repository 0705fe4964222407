"""Sharing a long reduction among programs. A second grid joins their parts, in a fixed order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.analysis.axes import Axis, labels_of
from tilewright.analysis.reductions import ended_axis
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import func, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import apply, broadcast
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.types import dtype_of, integer, shape_of, with_shape
from tilewright.passes.tiling.rescaling import Running, like_elements, rows_of, shift_for

JOINED_LANES = 4096
"""How many partial results one program of the second grid reads."""


@dataclass(frozen=True)
class Share:
    """The grid's argument `position` says which of `count` parts of an axis a program takes."""

    label: str
    position: ir.Value
    count: int


def split(
    kernel: func.FuncOp,
    label: str,
    count: int,
    running: Sequence[Running],
    axes: dict[str, Axis],
    tiles: dict[str, int],
) -> Share:
    """Split the kernel's one grid. The second grid's own axes are added to `axes` and `tiles`."""
    (grid,) = rewriting.walk(kernel, tile.GridOp)
    sizes = {op.label.value: op.size for op in rewriting.walk(kernel, tile.AxisOp)}
    second = grid.operation.clone(ir.InsertionPoint.after(grid)).opview
    twins = dict(zip(rewriting.values_in(grid), rewriting.values_in(second), strict=True))
    with rewriting.before(grid):
        first = tile.GridOp.over([*grid.operands, constant(integer(64), count)])
    ops = list(grid.program.operations)
    members = [op for op in ops if ended_axis(op) == label]
    rewriting.move_ops(ops[: ops.index(members[-1]) + 1], first.program)
    for old, new in zip(grid.program.arguments, first.program.arguments, strict=False):
        old.replace_all_uses_with(new)
    grid.erase()
    parts = {}
    for op in members:
        shape = shape_of(op.result.type)
        with rewriting.before(first):
            extents = [sizes[n] if isinstance(n, str) else constant(integer(64), n) for n in shape]
            levels = [["?"] * (len(first.operands) - 1) + [count, *shape]]
            type = tile.ViewType.of(dtype_of(op.result.type), levels)
            scratch = create(tile.AllocOp, [type], [*first.operands, *extents]).result
        with ir.InsertionPoint(first.program), op.location:
            tile.StoreOp(_indexed(scratch, first), op.result, [])
        with rewriting.before(twins[op.result].owner):
            parts[op.result] = tile.LoadOp(
                with_shape(op.result.type, (count, *shape)), _indexed(scratch, second), []
            ).tile
    _join(members, parts, twins, running)
    whole = math.prod(tiles[a] for a in labels_of(parts) if not axes[a].is_parallel)
    _relabel(second, sizes, max(JOINED_LANES // whole >> (count - 1).bit_length(), 1), axes, tiles)
    return Share(label, first.program.arguments[len(first.operands) - 1], count)


def _indexed(scratch: ir.Value, grid: tile.GridOp) -> ir.Value:
    """The part of `scratch` that belongs to a program of `grid`."""
    layout = tile.declared_layout(scratch)
    names = {symbolic.variable(f"${n}"): at for n, at in enumerate(grid.program.arguments)}
    if not names:
        return scratch
    step = geometry.Index((*names, *[None] * (len(layout.levels[0]) - len(names))))
    levels = layout.then(step).levels
    return tile.apply_step(scratch, step, 0, levels, names.__getitem__)


def _join(
    members: Sequence[ir.OpView],
    parts: dict[ir.Value, ir.Value],
    twins: dict[ir.Value, ir.Value],
    running: Sequence[Running],
) -> None:
    totals: dict[ir.Value, ir.Value] = {}
    for op in members:
        twin, part = twins[op.result].owner, parts[op.result]
        with rewriting.before(twin):
            for own in (r for r in running if op.result in r.followers):
                peaks, rank = parts[own.peak], len(shape_of(parts[own.peak].type))
                shift = broadcast(shift_for(totals[own.peak]), peaks, range(1, rank))
                rate = None if own.rate is None else twins.get(own.rate, own.rate)
                decay = like_elements(replace(own, rate=rate).decay(peaks, shift), part)
                rows = [0, *(axis + 1 for axis in rows_of(op, own))]
                part = apply("arith.mulf", part, broadcast(decay, part, rows))
            if isinstance(op, tile.DotOp):
                add = "addf" if dtype_of(part.type).is_float else "addi"
                total = apply(f"arith.{add}", twin.accumulator, building.reduce(add, part, 0))
                with rewriting.before(op):
                    op.operands[2] = building.filled(op.tile, 0)
            else:
                total = building.reduce(op.combiner.value, part, 0)
        totals[op.result] = total
        rewriting.replace(twin, [total])


def _relabel(
    grid: tile.GridOp,
    sizes: dict[str, ir.Value],
    room: int,
    axes: dict[str, Axis],
    tiles: dict[str, int],
) -> None:
    """Give the second grid parallel axes of its own, whose tiles have `room` lanes in all."""
    writes = rewriting.walk(grid, tile.StoreOp | tile.AtomicOp)
    values = list(rewriting.values_in(grid))
    names = {}
    for label in reversed(labels_of([*(op.tile for op in writes), *values])):
        if axes[label].is_parallel:
            name = names[label] = f"{label} (joined)"
            axes[name], tiles[name] = replace(axes[label], label=name), min(tiles[label], room)
            room //= tiles[name]
            with rewriting.before(grid):
                create(tile.AxisOp, [], [sizes[label]], label=name)
    for value in values:
        if shape := shape_of(value.type):
            value.set_type(with_shape(value.type, [names.get(n, n) for n in shape]))
