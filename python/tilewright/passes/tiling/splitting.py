"""Sharing a long axis among programs. Each pass over it becomes a grid that gives partial results.

The grids after it join those parts, in a fixed order. For a scan, the parts are what each program
ends with, and later grids scan again from what the parts before their own come to.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.analysis.axes import JOINED_ELEMENTS, Axis, early_checks, labels_of
from tilewright.analysis.reductions import reduced_axis, scanned_axis
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import func, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.building import apply, broadcast, filled
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.interface import Effect, effects, has_output
from tilewright.ir.types import integer, shape_of, with_shape
from tilewright.passes.scratch import copy_before, part_at, rename_axes, store_in_scratch
from tilewright.passes.tiling import scans

LONG_TOP = 512
"""From this k on, the parts of a top-k are too large to sort together in registers."""


@dataclass(frozen=True)
class Share:
    """Each of the grids' `positions` says which of `count` parts of an axis a program takes."""

    label: str
    positions: tuple[ir.Value, ...]
    count: int


class Splitter:
    """Peels grids off the front of the kernel's one. Their own axes go into `axes` and `tiles`."""

    def __init__(
        self,
        kernel: func.FuncOp,
        label: str,
        count: int,
        axes: dict[str, Axis],
        tiles: dict[str, int],
    ) -> None:
        self.label, self.count, self.axes, self.tiles = label, count, axes, tiles
        self.sizes = {op.label.value: op.size for op in rewriting.walk(kernel, tile.AxisOp)}
        (grid,) = rewriting.walk(kernel, tile.GridOp)
        with rewriting.before(grid):
            self.rest = _moved(grid, [*grid.operands, constant(integer(64), count)])
        self.positions: list[ir.Value] = []
        self._resumed: set[ir.Value] = set()
        """The results of the scans that see only their own part."""

    def split(self) -> Share:
        is_scanned = self.axes[self.label].is_reversed is not None
        checks = [] if is_scanned else early_checks(self.label, self._ops)
        room = JOINED_ELEMENTS
        while members := self._next_pass():
            joined = self._peel(members, checks)
            checks, room = [], self._room(joined)
            is_wide = any(self._elements(value) * self.count > JOINED_ELEMENTS for value in joined)
            if is_wide and (self._next_pass() or any(map(self._writes_along, self._ops))):
                self._join_once(joined, room)
        if any(map(self._writes_along, self._ops)):
            self.positions.append(self.rest.program.arguments[-1])
            if not any(has_output(op) and not self._writes_along(op) for op in self._ops):
                return Share(self.label, tuple(self.positions), self.count)
            along = self.rest
            self.rest = along.operation.clone(ir.InsertionPoint.after(along)).opview
            once = (op for op in along.program.operations if not self._writes_along(op))
            rewriting.erase([op for op in once if has_output(op)])
            rewriting.erase([op for op in self._ops if self._writes_along(op)])
        self._unshare(self.rest, room)
        return Share(self.label, tuple(self.positions), self.count)

    @property
    def _ops(self) -> list[ir.OpView]:
        return list(self.rest.program.operations)

    def _writes_along(self, op: ir.OpView) -> bool:
        writes = (o for o in (op, *rewriting.walk(op)) if Effect.WRITE in effects(o))
        return any(self.label in labels_of(write.operands) for write in writes)

    def _next_pass(self) -> list[ir.OpView]:
        """The reductions and scans that are left, and need none of the others."""
        ops = [op for op in self._ops if self.label in (reduced_axis(op), scanned_axis(op))]
        ops = [op for op in ops if op.results[0] not in self._resumed]
        late = {result for op in ops for result in op.results}
        return [op for op in ops if late.isdisjoint(rewriting.sources_of(rewriting.inputs_of(op)))]

    def _start(self, ends: Sequence[ir.OpView]) -> tuple[tile.GridOp, dict[ir.Value, ir.Value]]:
        """A grid before the rest, with its ops up to `ends`, and its twin of each value."""
        (grid, twins), ops = copy_before(self.rest), self._ops
        last = max(map(ops.index, ends))
        # The rest makes the other assertions, some of which need the parts joined.
        spare = [
            copy
            for at, (op, copy) in enumerate(zip(ops, grid.program.operations, strict=True))
            if at > last or (isinstance(op, tile.AssertOp) and op not in ends)
        ]
        rewriting.erase(spare)
        return grid, twins

    def _peel(self, members: list[ir.OpView], checks: list[ir.OpView]) -> list[ir.Value]:
        """Give `members` a grid. The rest joins its parts, and this gives what reductions give."""
        first, twins = self._start(members + checks)
        rewriting.erase(checks)
        self.positions.append(first.program.arguments[-1])
        joined: list[ir.Value] = []
        for op in members:
            twin = twins[op.results[0]].owner
            if scanned_axis(op):
                self._resume(op, twin, first)
                continue
            with rewriting.before(op):
                views = [self._handed_on(result, first, [self.count]) for result in twin.results]
                rewriting.replace(op, merged := self._join(op, views))
            op.erase()
            joined += merged
            with rewriting.before(twin):
                if (total := twin.stream().total) is not None:
                    twin.operands[total] = filled(twin.result, 0)
                elif isinstance(twin, tile.TopKOp):
                    twin.operands[0], twin.operands[1] = map(filled, twin.results, twin.vacancy)
        return joined

    def _join(self, op: ir.OpView, views: list[ir.Value]) -> Sequence[ir.Value]:
        if isinstance(op, tile.TopKOp):
            k = shape_of(op.best.type)[-1]
            if (self.tiles[k] if isinstance(k, str) else k) >= LONG_TOP:
                return _merge_in_turn(op, views, self.count)
        types = (with_shape(t, (self.count, *shape_of(t))) for t in op.results.types)
        parts = [tile.LoadOp(*pair, []).tile for pair in zip(types, views, strict=True)]
        if isinstance(op.stream().combiner, ir.Region):
            parts = _without_empty_parts(parts, self.sizes[self.label], self.tiles[self.label])
        return _merge(op, parts)

    def _resume(self, op: ir.OpView, twin: ir.OpView, first: tile.GridOp) -> None:
        with ir.InsertionPoint(first.program), op.location:
            ends = scans.final_state(twin, twin.operands, twin.results)
        name, position = self._new_name(self.label, "parts"), self.rest.program.arguments[-1]
        spans = self.axes[self.label].spans
        self.axes[name] = Axis(name, self.count, spans, False, False, is_reversed=False)
        most = min(self.count, max(JOINED_ELEMENTS // self._elements(ends[0]), 1))
        self.tiles[name] = 1 << (most - 1).bit_length()
        with rewriting.before(op):
            create(tile.AxisOp, [], [position], label=name)
            views = ((self._handed_on(end, first, [self.count]), end) for end in ends)
            earlier = [_loaded_before(position, *pair, name) for pair in views]
            scans.resume(op, earlier, building.compare("sgt", position, filled(position, 0)))
        self._resumed.add(op.results[0])

    def _join_once(self, joined: list[ir.Value], room: int) -> None:
        """In a grid of its own, as there are too many parts for each program to read them all."""
        grid, twins = self._start([value.owner for value in joined])
        for value in joined:
            with rewriting.before(value.owner):
                view = self._handed_on(twins[value], grid, [])
                value.replace_all_uses_with(tile.LoadOp(value.type, view, []).tile)
        self._unshare(grid, room)

    def _handed_on(self, value: ir.Value, grid: tile.GridOp, parts: list[int]) -> ir.Value:
        """Make `grid` store `value`, for each part or once. Give the rest's view of that."""
        scratch = store_in_scratch(value, grid, len(grid.operands) - 1, self.sizes, parts)
        return part_at(scratch, list(self.rest.program.arguments)[:-1])

    def _unshare(self, grid: tile.GridOp, room: int) -> None:
        """Give `grid` no parts, and parallel axes whose tiles have `room` elements in all."""
        with rewriting.before(grid):
            grid.program.arguments[-1].replace_all_uses_with(constant(integer(64), 0))
            grid = _moved(grid, list(grid.operands)[:-1])
        rewriting.remove_dead_code(grid)
        writes = rewriting.walk(grid, tile.StoreOp | tile.AtomicOp)
        values, names = list(rewriting.values_in(grid)), {}
        for label in reversed(labels_of([*(op.tile for op in writes), *values])):
            if self.axes[label].is_parallel:
                name = names[label] = self._new_name(label, "joined")
                self.axes[name] = replace(self.axes[label], label=name)
                self.tiles[name] = min(self.tiles[label], room)
                room //= self.tiles[name]
                with rewriting.before(grid):
                    create(tile.AxisOp, [], [self.sizes[label]], label=name)
        rename_axes(values, names)

    def _room(self, joined: list[ir.Value]) -> int:
        whole = math.prod(self.tiles[a] for a in labels_of(joined) if not self.axes[a].is_parallel)
        return max(JOINED_ELEMENTS // whole >> (self.count - 1).bit_length(), 1)

    def _elements(self, value: ir.Value) -> int:
        return math.prod(self.tiles[n] if isinstance(n, str) else n for n in shape_of(value.type))

    def _new_name(self, label: str, role: str) -> str:
        names = (f"{label} ({role}{f' {n}' * bool(n)})" for n in range(len(self.axes) + 1))
        return next(name for name in names if name not in self.axes)


def _moved(grid: tile.GridOp, counts: Sequence[ir.Value]) -> tile.GridOp:
    """Replace `grid` with one that has a last axis more, or less."""
    other = tile.GridOp.over(counts)
    rewriting.move_ops(grid.program.operations, other.program)
    for old, new in zip(grid.program.arguments, other.program.arguments, strict=False):
        old.replace_all_uses_with(new)
    grid.erase()
    return other


def _loaded_before(position: ir.Value, parts: ir.Value, like: ir.Value, label: str) -> ir.Value:
    levels = [["?", *shape_of(like.type)]]
    step = geometry.Slice(0, 0, symbolic.variable("$position"), 1)
    view = tile.apply_step(parts, step, 0, levels, lambda _: position)
    return tile.LoadOp(with_shape(like.type, (label, *shape_of(like.type))), view, []).tile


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


def _merge_in_turn(op: tile.TopKOp, views: list[ir.Value], count: int) -> Sequence[ir.Value]:
    """Each part is in order already, so it takes one bitonic merge and no sort."""
    loop = scf.ForOp(*(constant(integer(64), n) for n in (0, count, 1)), list(op.inits))
    with ir.InsertionPoint(loop.body):
        own = (part_at(view, [loop.induction_variable]) for view in views)
        part = [tile.LoadOp(*pair, []).tile for pair in zip(op.results.types, own, strict=True)]
        merged = building.clone(op, dict(enumerate([*loop.inner_iter_args, *part])))
        merged.attributes["sorted"] = to_attribute(True)
        scf.YieldOp(list(merged.results))
    return list(loop.results)


def _merge_states(op: tile.FoldOp, parts: list[ir.Value]) -> Sequence[ir.Value]:
    label, count = op.label.value, shape_of(parts[0].type)[0]
    placed = [
        building.transpose(part, [*range(1, at + 1), 0, *range(at + 1, len(shape_of(part.type)))])
        for part, at in zip(parts, op.part_axes, strict=True)
    ]
    copies, merged = building.inline(op.merge, placed)
    values = (v for copy in copies for v in (*copy.results, *rewriting.values_in(copy)))
    rename_axes(values, {label: count})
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
