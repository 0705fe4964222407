"""Rewrites the ops on whole axes to work on one tile of each."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilewright._core import geometry, symbolic
from tilewright._core.limits import MAX_TILE_ELEMENTS
from tilewright._core.mlir import func, ir
from tilewright._core.symbolic import Size
from tilewright._dialects import tile
from tilewright._dialects.attributes import from_attribute
from tilewright._dialects.declare import create
from tilewright._dialects.locations import error_at
from tilewright._dialects.types import Extent, element_of, shape_of, with_shape
from tilewright._passes import rewriting
from tilewright._passes.analysis.axes import Axis, labels_of
from tilewright._passes.analysis.symbols import Symbols
from tilewright._passes.emitter import Emitter, Memo

Values = list[ir.Value]


@dataclass
class Scope:
    """A place where some axes stand at one of their tiles."""

    anchor: ir.OpView
    """New ops go before this one."""
    positions: Mapping[str, Size]
    axis: str | None = None
    """The streamed axis that the loop around this scope walks."""
    outer: "Scope | None" = None
    copies: dict[ir.Value, ir.Value] = field(default_factory=dict)


class Tiler:
    """Ops on parallel, resident and fixed axes change in place.

    An op whose result spans a streamed axis waits. Whatever ends that axis (a reduction, a dot or
    a write) becomes a loop, and the waiting ops that it needs are copied into the loop.
    """

    def __init__(
        self,
        kernel: func.FuncOp,
        axes: Mapping[str, Axis],
        tiles: Mapping[str, Any],
        resident: Collection[str],
    ) -> None:
        self.kernel = kernel
        self.axes = axes
        self.tiles = tiles
        self.symbols = Symbols(kernel)
        self.memo: Memo = {}
        self.shapes = {value: shape_of(value.type) for value in rewriting.values_in(kernel)}
        makers = rewriting.walk(kernel, tile.IotaOp | tile.BroadcastOp | tile.FillOp)
        self.to_cut = {op.tile: made for op in makers if (made := self._axes_to_cut(op))}
        self.sizes: dict[str, Size] = {}
        self.obsolete: list[ir.OpView] = []
        split = {a for a in axes if a not in resident and not axes[a].is_fixed}
        self.parallel = {label for label in split if axes[label].is_parallel}
        self.streamed = split - self.parallel

    def run(self) -> None:
        for op in rewriting.walk(self.kernel, tile.ReshapeOp):
            self._check_reshape(op)
        self._tile_block(self.kernel.entry_block, {})
        rewriting.erase(self.obsolete)

    def _tile_block(self, block: ir.Block, positions: Mapping[str, Size]) -> None:
        for argument in block.arguments:
            self._retype(argument, self.shapes.get(argument, ()), block.owner)
        for op in list(block.operations):
            if isinstance(op, tile.AxisOp):
                self._declare(op)
            elif isinstance(op, tile.GridOp):
                self._tile_grid(op)
            elif self._streams(op.results) and not isinstance(op, tile.AtomicOp):
                self.obsolete.append(op)
            elif self._streams(op.operands):
                results = self._copy(op, Scope(op, positions))
                if not isinstance(op, tile.AtomicOp):
                    self._replace(op, results)
                self.obsolete.append(op)
            else:
                self._replace(op, self._retile(op, op, positions))
                for inner in rewriting.blocks_of(op):
                    self._tile_block(inner, positions)

    def _replace(self, op: ir.OpView, values: Values) -> None:
        for result, value in zip(op.results, values, strict=True):
            if value != result:
                self.shapes[value] = self.shapes[result]
                result.replace_all_uses_with(value)

    def _declare(self, op: tile.AxisOp) -> None:
        label = op.label.value
        size = self.sizes[label] = self.symbols.size(op.size)
        self.obsolete.append(op)
        limit = self.tiles[label]
        if label not in self.parallel | self.streamed and not self.symbols.proves(size, limit):
            emit = self._emitter(op)
            fits = emit.compare("sle", emit.size(size), emit.size(limit)).value
            with rewriting.before(op):
                create(tile.AssertOp, [], [fits], message=f"{label} must be at most {limit}")

    def _tile_grid(self, grid: tile.GridOp) -> None:
        """Add the parallel axes to the grid, in the order in which it writes them."""
        writes = rewriting.walk(grid, tile.StoreOp | tile.AtomicOp)
        ordered = labels_of([*(op.tile for op in writes), *rewriting.values_in(grid)])
        labels = [label for label in ordered if label in self.parallel]
        counts = [self._emitter(grid).scalar(self._count(label)) for label in labels]
        with rewriting.before(grid):
            larger = tile.GridOp.over([*grid.operands, *counts])
        rewriting.move_ops(grid.program.operations, larger.program)
        position = iter(larger.program.arguments)
        self.shapes |= dict.fromkeys(larger.program.arguments, ())
        for old in grid.program.arguments:
            old.replace_all_uses_with(next(position))
        self.obsolete.append(grid)
        self._tile_block(larger.program, {a: self.symbols.size(next(position)) for a in labels})

    def _copy(self, op: ir.OpView, scope: Scope) -> Values:
        """Emit `op` for the tiles at which `scope` stands, with loops over the axes that it ends."""
        if not len(op.results) or isinstance(op, tile.AtomicOp):
            pending = [a for a in self._streams(op.operands) if a not in scope.positions]
            if pending:
                with self._loop(pending[0], scope) as inner:
                    return self._copy(op, inner)
        elif ended := self._ended_by(op):
            accumulate = self._stream_dot if isinstance(op, tile.DotOp) else self._stream_reduction
            return accumulate(op, ended, scope)
        return self._clone(op, [self._value(operand, scope) for operand in op.operands], scope)

    def _stream_dot(self, op: tile.DotOp, axis: str, scope: Scope) -> Values:
        with self._loop(axis, scope, [self._value(op.accumulator, scope)]) as inner:
            loop = inner.anchor.parent.opview
            factors = [self._value(op.lhs, inner), self._value(op.rhs, inner)]
            inner.anchor.operands[0] = self._clone(op, [*factors, *loop.inner_iter_args], inner)[0]
        return list(loop.results)

    def _stream_reduction(self, op: tile.ReduceOp, axis: str, scope: Scope) -> Values:
        """Combine lane by lane in the loop, so that lanes meet only once, after it."""
        emit = self._emitter(scope.anchor, self.shapes[op.source])
        identity = emit.spread(emit.constant(element_of(op.source.type), op.identity))
        with self._loop(axis, scope, [identity]) as inner:
            loop = inner.anchor.parent.opview
            operands = [*loop.inner_iter_args, self._value(op.source, inner)]
            with ir.InsertionPoint(inner.anchor), op.location:
                combined = rewriting.emit(f"arith.{op.combiner.value}", identity.type, *operands)
            inner.anchor.operands[0] = combined
        return self._clone(op, list(loop.results), scope)

    @contextmanager
    def _loop(self, axis: str, scope: Scope, inits: Sequence[ir.Value] = ()) -> Iterator[Scope]:
        emit, anchor = self._emitter(scope.anchor), scope.anchor
        start, stop, step = (emit.scalar(size) for size in (0, self._count(axis), 1))
        with rewriting.before(anchor):
            loop = rewriting.counted_loop(start, stop, step, inits)
        positions = {**scope.positions, axis: self.symbols.size(loop.induction_variable)}
        scope.anchor = loop
        yield Scope(rewriting.terminator(loop.body), positions, axis, scope)
        scope.anchor = anchor

    def _value(self, value: ir.Value, scope: Scope) -> ir.Value:
        """The tile of `value` at which `scope` stands, computed as far out as possible."""
        pending = [value]
        while self._is_missing(value, scope):
            op = pending[-1].owner
            home = self._home(pending[-1], scope)
            needs = [] if self._ended_by(op) else op.operands
            if not self._is_missing(pending[-1], scope):
                pending.pop()
            elif missing := [operand for operand in needs if self._is_missing(operand, scope)]:
                pending += missing
            else:
                home.copies.update(zip(op.results, self._copy(op, home), strict=True))
        return self._home(value, scope).copies.get(value, value)

    def _is_missing(self, value: ir.Value, scope: Scope) -> bool:
        return bool(self._streams([value])) and value not in self._home(value, scope).copies

    def _home(self, value: ir.Value, scope: Scope) -> Scope:
        while scope.outer is not None and scope.axis not in self.shapes.get(value, ()):
            scope = scope.outer
        return scope

    def _clone(self, op: ir.OpView, operands: list[ir.Value], scope: Scope) -> Values:
        copy = op.operation.clone(ir.InsertionPoint(scope.anchor)).opview
        for position, operand in enumerate(operands):
            copy.operands[position] = operand
        return self._retile(copy, op, scope.positions)

    def _retile(self, op: ir.OpView, original: ir.OpView, at: Mapping[str, Size]) -> Values:
        """Make `op` work on tiles, and give what now stands for its results."""
        for result, whole in zip(op.results, original.results, strict=True):
            self._retype(result, self.shapes[whole], op)
        match op:
            case tile.AccessOp() if not op.indices:
                self._narrow_view(op, self.shapes[original.tile], at)
            case tile.IotaOp() | tile.BroadcastOp() | tile.FillOp() if original.tile in self.to_cut:
                return self._cut(op, original.tile, at)
        return list(op.results)

    def _retype(self, value: ir.Value, shape: Sequence[Extent], op: ir.OpView) -> None:
        sizes = self._tile_shape(shape)
        if (lanes := math.prod(1 << (size - 1).bit_length() for size in sizes)) > MAX_TILE_ELEMENTS:
            message = (
                f"a tile of shape {sizes} takes {lanes} lanes; the limit is {MAX_TILE_ELEMENTS}"
            )
            raise error_at(op, message, "use smaller tiles, and loop over them")
        if sizes != list(shape):
            value.set_type(with_shape(value.type, sizes))

    def _narrow_view(self, op: tile.AccessOp, shape: Sequence[Any], at: Mapping[str, Size]) -> None:
        if not at.keys() & set(shape):
            return
        whole, rank = geometry.WHOLE, len(shape)
        sizes = tuple(self.tiles[extent] if extent in at else whole for extent in shape)
        view, emit = op.array, self._emitter(op)
        declared = [symbolic.variable(n) if isinstance(n, str) else n for n in view.type.levels[0]]
        layout = geometry.Layout.of(declared)
        for step in (
            geometry.Tile(sizes, (whole,) * rank, (1,) * rank),
            geometry.Index(tuple(at.get(extent, 0) for extent in shape)),
        ):
            layout = layout.then(step)
            with rewriting.before(op):
                view = tile.apply_step(view, step, 0, layout.levels, emit.scalar)
        op.operands[0] = view

    def _cut(self, op: ir.OpView, whole: ir.Value, at: Mapping[str, Size]) -> Values:
        """End the whole axes that an op makes where a load would end them."""
        shape = self.shapes[whole]
        emit = self._emitter(op, shape)
        indices = {
            axis: at.get(label, 0) * self.tiles[label] + self.symbols.lane(axis, self.tiles[label])
            for axis, label in enumerate(shape)
            if axis in self.to_cut[whole]
        }
        with rewriting.before(op):
            if isinstance(op, tile.IotaOp):
                value = emit.spread(emit.size(indices[0]))
                if value.type != op.tile.type:
                    value = rewriting.emit("arith.trunci", op.tile.type, value)
            else:
                value = op.operation.clone().result
            for axis, index in indices.items():
                for keep in emit.inside(geometry.Bound(index, self.sizes[shape[axis]])):
                    value = create(tile.MaskOp, [value.type], [value, emit.spread(keep)]).result
        self.obsolete.append(op)
        return [value]

    def _axes_to_cut(self, op: ir.OpView) -> list[int]:
        shape = shape_of(op.result.type)
        made = [a for a, n in enumerate(shape) if n in self.axes and not self.axes[n].is_fixed]
        if not isinstance(op, tile.BroadcastOp):
            return made
        if all(_has_overhang_anyway(use.owner) for use in op.result.uses):
            return []
        given = zip(from_attribute(op.axes), shape_of(op.source.type), strict=True)
        return sorted(set(made) - {axis for axis, extent in given if extent != 1})

    def _check_reshape(self, op: tile.ReshapeOp) -> None:
        _, old, new = op.axis_map
        for value, axes in ((op.source, old), (op.tile, new)):
            for extent in (shape_of(value.type)[axis] for axis in axes):
                if isinstance(extent, str) and not self.axes[extent].is_fixed:
                    message = f"cannot regroup axis {extent}, whose size only the launch knows"
                    raise error_at(op, message, "reshape the view, or make the size a constant")

    def _ended_by(self, op: ir.OpView) -> str | None:
        kept = self._streams(op.results)
        return next((label for label in self._streams(op.operands) if label not in kept), None)

    def _streams(self, values: Sequence[ir.Value]) -> list[str]:
        extents = (extent for value in values for extent in self.shapes.get(value, ()))
        return [extent for extent in dict.fromkeys(extents) if extent in self.streamed]

    def _count(self, label: str) -> Size:
        return symbolic.ceil_div(self.sizes[label], self.tiles[label])

    def _emitter(self, user: ir.OpView, shape: Sequence[Any] = ()) -> Emitter:
        return Emitter(self.symbols, self.memo, user, self._tile_shape(shape))

    def _tile_shape(self, shape: Sequence[Extent]) -> list[int]:
        return [self.tiles[extent] if isinstance(extent, str) else extent for extent in shape]


def _has_overhang_anyway(user: ir.OpView) -> bool:
    """Whether an op gets the overhang of its axes from an operand that is no broadcast."""
    tiles = [operand for operand in user.operands if shape_of(operand.type)]
    return rewriting.is_elementwise(user) and not all(
        isinstance(operand.owner, tile.BroadcastOp) for operand in tiles
    )
