"""Ops that make tiles, move their lanes, or say which lanes are overhang."""

import math
from collections.abc import Mapping

from tilewright.core.mlir import ir
from tilewright.ir.attributes import from_attribute
from tilewright.ir.caching import remembered
from tilewright.ir.declare import Operand, Pure, Result, expect
from tilewright.ir.interface import Axes, Kind
from tilewright.ir.tile.dialect import AlignedOp, TileOp, expect_axis, expect_order, expect_tiles
from tilewright.ir.types import element_of, integer, shape_of, with_element


class IotaOp(TileOp, name="iota", traits=[Pure], overhang="ignored"):
    """The integers 0, 1, 2 and so on, as a tile of rank 1."""

    tile: Result

    indexing = Axes.aligned

    def check(self) -> None:
        expect_tiles(self.tile)
        expect(len(shape_of(self.tile.type)) == 1, "gives a tile of rank 1")
        expect(element_of(self.tile.type) in (integer(32), integer(64)), "gives i32 or i64")


class ShapeOp(TileOp, traits=[Pure], overhang="own"):
    tile: Result
    source: Operand

    @remembered
    def check(self) -> None:
        expect_tiles(self.tile, self.source)
        expect(element_of(self.tile.type) == element_of(self.source.type), "keeps the element type")
        self.check_shapes(shape_of(self.source.type), shape_of(self.tile.type))


class BroadcastOp(ShapeOp, name="broadcast"):
    """Repeat a scalar or a tile. Axis `i` of the source becomes axis `axes[i]`, in rising order.

    Source axes of size 1 may grow.

        %columns = "tile.broadcast"(%row) {axes = [1]} : (tensor<8xf32>) -> tensor<4x8xf32>
    """

    axes: ir.ArrayAttr

    def indexing(self) -> Axes:
        shape = shape_of(self.tile.type)
        given = zip(from_attribute(self.axes), shape_of(self.source.type), strict=True)
        source = tuple(axis if size == shape[axis] else None for axis, size in given)
        return Axes((Kind.PARALLEL,) * len(shape), (source,), (tuple(range(len(shape))),))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axes": _after_batch(self.axes, count)}

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        axes = from_attribute(self.axes)
        expect(result, "gives a tile, not a scalar")
        expect(
            len(axes) == len(source) and list(axes) == [a for a in range(len(result)) if a in axes],
            "needs one rising result axis for each source axis",
        )
        for size, axis in zip(source, axes, strict=True):
            expect(size in (1, result[axis]), f"cannot stretch {size} lanes to {result[axis]}")


class TransposeOp(ShapeOp, name="transpose"):
    """Reorder axes: axis `i` of the result is axis `order[i]` of the source."""

    order: ir.ArrayAttr

    def indexing(self) -> Axes:
        order = from_attribute(self.order)
        return Axes((Kind.PARALLEL,) * len(order), (tuple(range(len(order))),), (order,))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"order": _after_batch(self.order, count)}

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        order = expect_order(self.order, len(source))
        expect(result == tuple(source[axis] for axis in order), "gives the reordered shape")


class ReshapeOp(ShapeOp, name="reshape"):
    """Give the same lanes, in row-major order, another shape. One lane may become a scalar.

    Axes of size 1 aside, the axes that both shapes start or end with are kept, and the rest are
    regrouped. Regrouped axes have to be static, or follow from block sizes.
    """

    @property
    def axis_map(self) -> tuple[dict[int, int], list[int], list[int]]:
        """Where each kept axis goes, then the regrouped axes of the source and of the result."""
        shapes = shape_of(self.source.type), shape_of(self.tile.type)
        old, new = ([axis for axis, n in enumerate(shape) if n != 1] for shape in shapes)
        kept = {}
        for end in (0, -1):
            while old and new and shapes[0][old[end]] == shapes[1][new[end]]:
                kept[old[end]] = new[end]
                del old[end], new[end]
        return kept, old, new

    def indexing(self) -> Axes:
        kept, old, new = self.axis_map
        before = {axis: loop for loop, axis in enumerate([*kept, *old])}
        after = {to: before[axis] for axis, to in kept.items()}
        after |= {axis: loop for loop, axis in enumerate(new, len(before))}
        source, result = (range(len(shape_of(v.type))) for v in (self.source, self.tile))
        kinds = (Kind.PARALLEL,) * len(kept) + (Kind.INDIVISIBLE,) * len(old + new)
        return Axes(kinds, (tuple(map(before.get, source)),), (tuple(map(after.get, result)),))

    def batched(self, count: int) -> Mapping[str, object]:
        return {}

    def check_shapes(self, source: tuple[int, ...], result: tuple[int, ...]) -> None:
        if all(isinstance(n, int) for n in source + result):
            expect(math.prod(source) == math.prod(result), "must keep the number of lanes")


class GatherOp(ShapeOp, name="gather"):
    """Pick lanes along one axis, as NumPy's `take_along_axis` does.

    The result has the shape of `indices`, which match the source on the other axes. A lane is
    overhang if its index is, or if the lane that it picks is. An index that is out of range gives
    overhang, and picks lane 0.
    """

    indices: Operand
    axis: ir.IntegerAttr

    def indexing(self) -> Axes:
        loops = tuple(range(rank := len(shape_of(self.tile.type))))
        source = tuple(rank if loop == self.axis.value else loop for loop in loops)
        return Axes((*[Kind.PARALLEL] * rank, Kind.INDIVISIBLE), (source, loops), (loops,))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axis": self.axis.value + count}

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        axis = expect_axis(self.axis, len(source))
        index_types = [with_element(self.tile.type, integer(bits)) for bits in (32, 64)]
        expect(self.indices.type in index_types, "needs i32 or i64 indices of its result's shape")
        expect(
            len(source) == len(result)
            and source[:axis] + source[axis + 1 :] == result[:axis] + result[axis + 1 :],
            "needs indices that match the source on the other axes",
        )


class OverhangOp(AlignedOp, traits=[Pure], overhang="own"):
    """`tile-mask-padding` turns these ops into selects."""

    tile: Result
    source: Operand

    def check(self) -> None:
        expect_tiles(self.tile)
        expect(self.source.type == self.tile.type, "keeps the type")
        other = self.operands[1]
        expected = self.tile.type
        if isinstance(self, MaskOp):
            expected = with_element(expected, integer(1))
        expect(other.type == expected, f"expects a second operand of {expected}")


class MaskOp(OverhangOp, name="mask"):
    """Make overhang of the lanes where `keep` is false. Their values stay."""

    keep: Operand


class FillOp(OverhangOp, name="fill"):
    """Turn overhang into data, with the values of `other`."""

    other: Operand


class MergeOp(OverhangOp, name="merge"):
    """One turn of an unrolled loop: `source` where it is data, and `previous` elsewhere.

    A lane stays overhang only if it is so in both.
    """

    previous: Operand


def _after_batch(axes: ir.ArrayAttr, count: int) -> list[int]:
    return [*range(count), *(axis + count for axis in from_attribute(axes))]
