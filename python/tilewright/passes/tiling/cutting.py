"""One op on whole axes as the same op on one tile of each."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.analysis.axes import Axis, has_out_of_bounds_of_its_own
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.limits import MAX_TILE_ELEMENTS
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.declare import create
from tilewright.ir.locations import error_at
from tilewright.ir.types import Extent, shape_of, with_shape
from tilewright.passes.emitter import Emitter, Memo
from tilewright.passes.tiling.repeats import Ledger

Values = list[ir.Value]


class Cutter:
    """Knows the role and the tile size of each axis, and the shape that each value had."""

    def __init__(
        self,
        kernel: func.FuncOp,
        axes: Mapping[str, Axis],
        tiles: Mapping[str, int],
        config: tile.Config,
        never_empty: set[str],
    ) -> None:
        self.never_empty = never_empty
        """The streamed axes whose loops run once even if it adds nothing."""
        self.axes, self.tiles, self.even = axes, tiles, config.even
        divided = {a for a in axes if a not in config.resident and not axes[a].is_fixed}
        self.parallel = {label for label in divided if axes[label].is_parallel}
        self.streamed = divided - self.parallel
        self.symbols = Symbols(kernel)
        is_scanned = any(axes[label].is_reversed is not None for label in self.streamed)
        self.has_holes = is_scanned and has_out_of_bounds_of_its_own(kernel, self.symbols)
        """Whether a scan may meet out-of-bounds elements before the end of its axis."""
        self.shapes = {value: shape_of(value.type) for value in rewriting.values_in(kernel)}
        self.sizes: dict[str, Size] = {}
        """Of the axes that are declared so far."""
        self.obsolete: list[ir.OpView] = []
        self.ledger = Ledger(rewriting.walk(kernel), tiles, self.streamed)
        self._memo: Memo = {}
        makers = rewriting.walk(kernel, tile.IotaOp | tile.BroadcastOp | tile.FillOp)
        self._to_cut = {op.tile: made for op in makers if (made := self._axes_to_cut(op))}
        for op in rewriting.walk(kernel, tile.ReshapeOp):
            self._check_reshape(op)

    def streams(self, values: Sequence[ir.Value]) -> list[str]:
        extents = (extent for value in values for extent in self.shapes.get(value, ()))
        return [extent for extent in dict.fromkeys(extents) if extent in self.streamed]

    def count(self, label: str) -> Size:
        return symbolic.ceil_div(self.sizes[label], self.tiles[label])

    def runs_if_empty(self, label: str) -> bool:
        return label in self.never_empty and not symbolic.is_at_most(1, self.axes[label].size)

    def emitter(self, user: ir.OpView, shape: Sequence[Extent] = ()) -> Emitter:
        return Emitter(self.symbols, self._memo, user, self.tile_shape(shape))

    def tile_shape(self, shape: Sequence[Extent]) -> list[int]:
        return [self.tiles[extent] if isinstance(extent, str) else extent for extent in shape]

    def retile(self, op: ir.OpView, original: ir.OpView, at: Mapping[str, Size]) -> Values:
        """Make `op` work on tiles, and give what now stands for its results."""
        self.ledger.note(original, op, at)
        for result, whole in zip(op.results, original.results, strict=True):
            self.retype(result, self.shapes[whole], op)
        match op:
            case tile.AccessOp() if not op.indices:
                self._narrow_view(op, self.shapes[original.tile], at)
            case tile.IotaOp() | tile.BroadcastOp() | tile.FillOp() if (
                original.tile in self._to_cut
            ):
                return self._cut(op, original.tile, at)
        return list(op.results)

    def retype(self, value: ir.Value, shape: Sequence[Extent], op: ir.OpView) -> None:
        sizes = self.tile_shape(shape)
        if (count := math.prod(1 << (size - 1).bit_length() for size in sizes)) > MAX_TILE_ELEMENTS:
            message = (
                f"a tile of shape {sizes} takes {count} elements; the limit is {MAX_TILE_ELEMENTS}"
            )
            raise error_at(op, message, "use smaller tiles, and loop over them")
        if sizes != list(shape):
            value.set_type(with_shape(value.type, sizes))

    def _narrow_view(self, op: tile.AccessOp, shape: Sequence[Any], at: Mapping[str, Size]) -> None:
        steps: list[geometry.Step] = []
        tiled = {}
        for axis, label in enumerate(shape):
            if label not in at:
                continue
            size, start = self.tiles[label], at[label] * self.tiles[label]
            if self.runs_if_empty(label):
                # An empty axis has no tile, and a tile out of range is out of bounds on every axis.
                steps.append(geometry.Slice(axis, start, start + size, 1))
            else:
                tiled[label] = size
        if tiled:
            whole, rank = geometry.WHOLE, len(shape)
            sizes = tuple(tiled.get(extent, whole) for extent in shape)
            steps.append(geometry.Tile(sizes, (whole,) * rank, (1,) * rank))
            steps.append(geometry.Index(tuple(at[n] if n in tiled else 0 for n in shape)))
        with rewriting.before(op):
            op.operands[0] = tile.apply_steps(op.array, steps, self.emitter(op).scalar)

    def _cut(self, op: ir.OpView, whole: ir.Value, at: Mapping[str, Size]) -> Values:
        """End the whole axes that an op makes where a load would end them."""
        shape = self.shapes[whole]
        with rewriting.before(op):
            if isinstance(op, tile.IotaOp):
                emit = self.emitter(op, shape)
                value = emit.spread(emit.size(self._index(0, shape[0], at)))
                if value.type != op.tile.type:
                    value = rewriting.emit("arith.trunci", op.tile.type, value)
            else:
                value = op.operation.clone().result
        return [self.ended(value, shape, at, op, self._to_cut[whole])]

    def ended(
        self,
        value: ir.Value,
        shape: Sequence[Any],
        at: Mapping[str, Size],
        user: ir.OpView,
        axes: Sequence[int] | None = None,
    ) -> ir.Value:
        """A tile of `shape` with the bounds of `axes`, by default of all that have an end."""
        emit = self.emitter(user, shape)
        for axis in self._open_axes(shape) if axes is None else axes:
            bound = geometry.Bound(self._index(axis, shape[axis], at), self.sizes[shape[axis]])
            for keep in emit.inside(bound):
                with rewriting.before(user):
                    value = create(tile.MaskOp, [value.type], [value, emit.spread(keep)]).result
        return value

    def _index(self, axis: int, label: str, at: Mapping[str, Size]) -> Size:
        return at.get(label, 0) * self.tiles[label] + self.symbols.element(axis, self.tiles[label])

    def _open_axes(self, shape: Sequence[Any]) -> list[int]:
        return [a for a, n in enumerate(shape) if n in self.axes and not self.axes[n].is_fixed]

    def _axes_to_cut(self, op: ir.OpView) -> list[int]:
        shape = shape_of(op.result.type)
        made = self._open_axes(shape)
        if not isinstance(op, tile.BroadcastOp):
            return made
        if _has_out_of_bounds_anyway(op.result):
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


def _has_out_of_bounds_anyway(value: ir.Value) -> bool:
    """Whether each user gets the bounds of its axes from an operand that is no broadcast."""

    def is_covered(user: ir.OpView, position: int) -> bool:
        if isinstance(user, tile.FoldOp) and position >= len(user.results):
            return _has_out_of_bounds_anyway(user.step.blocks[0].arguments[position])
        tiles = [operand for operand in user.operands if shape_of(operand.type)]
        return rewriting.is_elementwise(user) and not all(map(_is_broadcast, tiles))

    return all(is_covered(use.owner, use.operand_number) for use in value.uses)


def _is_broadcast(value: ir.Value) -> bool:
    owner = value.owner
    if isinstance(owner, ir.Block) and isinstance(fold := owner.owner, tile.FoldOp):
        is_input = owner == fold.step.blocks[0] and value.arg_number >= len(fold.results)
        return is_input and _is_broadcast(fold.operands[value.arg_number])
    return isinstance(owner, tile.BroadcastOp)
