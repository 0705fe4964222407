"""Sharing a long reduction among programs. A second grid joins their parts, in a fixed order.

A scan is shared by both grids. The first finds what each part ends with, and the second scans each
part again, from what those before it come to.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tilewright.analysis.axes import Axis, early_checks, labels_of
from tilewright.analysis.reductions import reduced_axis, scanned_axis
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import func, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import apply, broadcast, filled
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.types import dtype_of, integer, shape_of, with_shape
from tilewright.passes.tiling import scans

JOINED_ELEMENTS = 4096
"""How many partial results one program of the second grid reads."""


@dataclass(frozen=True)
class Share:
    """Each of the grids' `positions` says which of `count` parts of an axis a program takes."""

    label: str
    positions: tuple[ir.Value, ...]
    count: int


def split(
    kernel: func.FuncOp,
    label: str,
    count: int,
    axes: dict[str, Axis],
    tiles: dict[str, int],
) -> Share:
    """Split the kernel's one grid. The second grid's own axes are added to `axes` and `tiles`."""
    (grid,) = rewriting.walk(kernel, tile.GridOp)
    sizes = {op.label.value: op.size for op in rewriting.walk(kernel, tile.AxisOp)}
    second = grid.operation.clone(ir.InsertionPoint.after(grid)).opview
    twins = dict(zip(rewriting.values_in(grid), rewriting.values_in(second), strict=True))
    ops = list(grid.program.operations)
    members = [op for op in ops if reduced_axis(op) == label]
    scanning = [op for op in ops if scanned_axis(op) == label]
    checks = [] if scanning else early_checks(label, ops)
    rewriting.erase([second.program.operations[ops.index(op)] for op in checks])
    ops = ops[: max(map(ops.index, members + scanning + checks)) + 1]
    # The second grid makes the other assertions, some of which need the parts joined.
    ops = [op for op in ops if op in checks or not isinstance(op, tile.AssertOp)]
    first = _with_parts(grid, count, ops)
    if scanning:
        second = _with_parts(second, count, second.program.operations)
    *rows, position = list(second.program.arguments) + [None] * (not scanning)

    def handed_on(result: ir.Value) -> ir.Value:
        """The view in which the second grid finds what each part has given."""
        shape = shape_of(result.type)
        with rewriting.before(first):
            extents = [sizes[n] if isinstance(n, str) else constant(integer(64), n) for n in shape]
            levels = [["?"] * len(rows) + [count, *shape]]
            type = tile.ViewType.of(dtype_of(result.type), levels)
            scratch = create(tile.AllocOp, [type], [*first.operands, *extents]).result
        with ir.InsertionPoint(first.program), result.owner.location:
            tile.StoreOp(part_at(scratch, first.program.arguments), result, [])
        return part_at(scratch, rows)

    parts = {}
    for result in (result for op in members for result in op.results):
        with rewriting.before(twins[result].owner):
            type = with_shape(result.type, (count, *shape_of(result.type)))
            parts[result] = tile.LoadOp(type, handed_on(result), []).tile
    for number, op in enumerate(scanning):
        with ir.InsertionPoint(first.program), op.location:
            ends = scans.final_state(op, op.operands, op.results)
        name, twin = f"{label} (parts {number})", twins[op.results[0]].owner
        axes[name] = Axis(name, count, axes[label].spans, False, False, is_reversed=False)
        state = math.prod(tiles.get(n, n) for n in shape_of(ends[0].type))
        tiles[name] = 1 << (min(count, max(JOINED_ELEMENTS // state, 1)) - 1).bit_length()
        with rewriting.before(twin):
            create(tile.AxisOp, [], [position], label=name)
            earlier = [_loaded_before(position, handed_on(end), end, name) for end in ends]
            scans.resume(twin, earlier, building.compare("sgt", position, filled(position, 0)))
    for op in members:
        twin, stacked = twins[op.results[0]].owner, [parts[result] for result in op.results]
        with rewriting.before(twin):
            if isinstance(op.stream().combiner, ir.Region):
                size = twins.get(sizes[label], sizes[label])
                stacked = _without_empty_parts(stacked, size, tiles[label])
            rewriting.replace(twin, _merge(twin, stacked))
        if (total := op.stream().total) is not None:
            with rewriting.before(op):
                op.operands[total] = filled(op.result, 0)
        elif isinstance(op, tile.TopKOp):
            with rewriting.before(op):
                op.operands[0], op.operands[1] = map(filled, op.results, op.vacancy)
    if scanning:
        return Share(label, (first.program.arguments[len(rows)], position), count)
    whole = math.prod(tiles[a] for a in labels_of(parts) if not axes[a].is_parallel)
    _relabel(
        second, sizes, max(JOINED_ELEMENTS // whole >> (count - 1).bit_length(), 1), axes, tiles
    )
    return Share(label, (first.program.arguments[len(rows)],), count)


def _with_parts(grid: tile.GridOp, count: int, ops: Iterable[ir.OpView]) -> tile.GridOp:
    """Replace `grid` with one that has a last axis of `count` programs, and some of its ops."""
    with rewriting.before(grid):
        larger = tile.GridOp.over([*grid.operands, constant(integer(64), count)])
    rewriting.move_ops(ops, larger.program)
    for old, new in zip(grid.program.arguments, larger.program.arguments, strict=False):
        old.replace_all_uses_with(new)
    grid.erase()
    return larger


def _loaded_before(position: ir.Value, parts: ir.Value, like: ir.Value, label: str) -> ir.Value:
    levels = [["?", *shape_of(like.type)]]
    step = geometry.Slice(0, 0, symbolic.variable("$position"), 1)
    view = tile.apply_step(parts, step, 0, levels, lambda _: position)
    return tile.LoadOp(with_shape(like.type, (label, *shape_of(like.type))), view, []).tile


def part_at(scratch: ir.Value, position: Iterable[ir.Value]) -> ir.Value:
    """The part of `scratch` that belongs to the program at `position`."""
    layout = tile.declared_layout(scratch)
    names = {symbolic.variable(f"${n}"): at for n, at in enumerate(position)}
    if not names:
        return scratch
    step = geometry.Index((*names, *[None] * (len(layout.levels[0]) - len(names))))
    levels = layout.then(step).levels
    return tile.apply_step(scratch, step, 0, levels, names.__getitem__)


def _merge(op: ir.OpView, parts: list[ir.Value]) -> Sequence[ir.Value]:
    """The results of `op`, from those of its `parts`, which are stacked along the first axis."""
    combiner, total, _ = op.stream()
    if isinstance(op, tile.TopKOp):
        last = [building.transpose(part, [*range(1, op.batch_rank + 2), 0]) for part in parts]
        return list(building.clone(op, dict(enumerate(last, len(parts)))).results)
    if combiner is None:
        return _merge_states(op, parts)
    if isinstance(combiner, ir.Region):
        joined = create(tile.ReduceWithOp, op.results.types, parts, axis=0)
        combiner.blocks[0].append_to(joined.body)  # The op itself is about to go.
        return list(joined.results)
    merged = building.reduce(combiner, parts[0], 0)
    return [merged if total is None else apply(f"arith.{combiner}", op.operands[total], merged)]


def _merge_states(op: tile.FoldOp, parts: list[ir.Value]) -> Sequence[ir.Value]:
    label, count = op.label.value, shape_of(parts[0].type)[0]
    placed = [
        building.transpose(part, [*range(1, at + 1), 0, *range(at + 1, len(shape_of(part.type)))])
        for part, at in zip(parts, op.part_axes, strict=True)
    ]
    copies, merged = building.inline(op.merge, placed)
    for value in (v for copy in copies for v in (*copy.results, *rewriting.values_in(copy))):
        if label in (shape := shape_of(value.type)):
            value.set_type(with_shape(value.type, [count if n == label else n for n in shape]))
    return merged


def _without_empty_parts(parts: list[ir.Value], size: ir.Value, width: int) -> list[ir.Value]:
    """A combiner with no identity must not see the programs that had no tile of the axis."""
    count = shape_of(parts[0].type)[0]

    def divided(value: ir.Value, divisor: int) -> ir.Value:
        raised = apply("arith.addi", value, filled(value, divisor - 1))
        return apply("arith.divui", raised, filled(value, divisor))

    share = apply("arith.muli", divided(divided(size, width), count), filled(size, width))
    numbers = create(tile.IotaOp, [with_shape(size.type, [count])]).result
    starts = apply("arith.muli", numbers, broadcast(share, numbers))
    keep = broadcast(building.compare("slt", starts, broadcast(size, starts)), parts[0], [0])
    return [create(tile.MaskOp, [part.type], [part, keep]).result for part in parts]


def _relabel(
    grid: tile.GridOp,
    sizes: dict[str, ir.Value],
    room: int,
    axes: dict[str, Axis],
    tiles: dict[str, int],
) -> None:
    """Give the second grid parallel axes of its own, whose tiles have `room` elements in all."""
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
