"""Ops that make tiles, move their elements, or say which elements are out of bounds."""

import math
from collections.abc import Mapping
from typing import Any

from tilewright.core.mlir import ir
from tilewright.ir.attributes import from_attribute
from tilewright.ir.caching import remembered
from tilewright.ir.declare import Operand, Pure, Result, expect
from tilewright.ir.interface import Axes, Compute, Kind, is_constant
from tilewright.ir.tile.dialect import AlignedOp, TileOp, expect_axis, expect_order, expect_tiles
from tilewright.ir.types import element_of, integer, shape_of, with_element


class IotaOp(TileOp, name="iota", traits=[Pure], out_of_bounds="ignored"):
    """The integers 0, 1, 2 and so on, as a tile of rank 1."""

    tile: Result

    EXAMPLES = (": () -> i64[n]",)
    COST = 0
    stream = None
    indexing, evaluate, vjp = Axes.aligned, None, is_constant

    def check(self) -> None:
        expect_tiles(self.tile)
        expect(len(shape_of(self.tile.type)) == 1, "gives a tile of rank 1")
        expect(element_of(self.tile.type) in (integer(32), integer(64)), "gives i32 or i64")


class ShapeOp(TileOp, traits=[Pure], out_of_bounds="own"):
    tile: Result
    source: Operand

    COST = 0
    stream = None

    @remembered
    def check(self) -> None:
        expect_tiles(self.tile, self.source)
        expect(element_of(self.tile.type) == element_of(self.source.type), "keeps the element type")
        self.check_shapes(shape_of(self.source.type), shape_of(self.tile.type))


class BroadcastOp(ShapeOp, name="broadcast", out_of_bounds="spreads"):
    """Repeat a scalar or a tile. Axis `i` of the source becomes axis `axes[i]`, in rising order.

    Source axes of size 1 may grow.

        %columns = "tile.broadcast"(%row) {axes = [1]} : (tensor<8xf32>) -> tensor<4x8xf32>
    """

    axes: ir.ArrayAttr

    EXAMPLES = (
        "{axes = [1]} : (f64[n]) -> f64[m, n]",
        "{axes = [0, 2]} : (f64[m, 1]) -> f64[m, 3, n]",
    )

    def indexing(self) -> Axes:
        shape = shape_of(self.tile.type)
        given = zip(from_attribute(self.axes), shape_of(self.source.type), strict=True)
        source = tuple(axis if size == shape[axis] else None for axis, size in given)
        return Axes((Kind.PARALLEL,) * len(shape), (source,), (tuple(range(len(shape))),))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axes": _after_batch(self.axes, count)}

    def evaluate(self) -> Compute:
        axes, rank = from_attribute(self.axes), len(shape_of(self.tile.type))
        index = tuple(slice(None) if axis in axes else None for axis in range(rank))
        return lambda source: source[index]

    def vjp(self, dy: Any, y: Any, x: Any) -> list[Any]:
        kept = self.indexing().places().values()
        return [dy.sum(*(a for a in range(len(y.shape)) if a not in kept)).reshape(x.shape)]

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        axes = from_attribute(self.axes)
        expect(result, "gives a tile, not a scalar")
        expect(
            len(axes) == len(source) and list(axes) == [a for a in range(len(result)) if a in axes],
            "needs one rising result axis for each source axis",
        )
        for size, axis in zip(source, axes, strict=True):
            expect(size in (1, result[axis]), f"cannot stretch {size} elements to {result[axis]}")


class TransposeOp(ShapeOp, name="transpose", out_of_bounds="spreads"):
    """Reorder axes: axis `i` of the result is axis `order[i]` of the source."""

    order: ir.ArrayAttr

    EXAMPLES = ("{order = [2, 0, 1]} : (f64[m, 3, n]) -> f64[n, m, 3]",)
    KEEPS_ZERO = True

    def indexing(self) -> Axes:
        order = from_attribute(self.order)
        return Axes((Kind.PARALLEL,) * len(order), (tuple(range(len(order))),), (order,))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"order": _after_batch(self.order, count)}

    def evaluate(self) -> Compute:
        order = from_attribute(self.order)
        return lambda source: source.transpose(order)

    def vjp(self, dy: Any, y: Any, x: Any) -> list[Any]:
        return [dy.transpose([*self.indexing().places().values()])]

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        order = expect_order(self.order, len(source))
        expect(result == tuple(source[axis] for axis in order), "gives the reordered shape")


class ReshapeOp(ShapeOp, name="reshape"):
    """Give the same elements, in row-major order, another shape. One element may become a scalar.

    Axes of size 1 aside, the axes that both shapes start or end with are kept, and the rest are
    regrouped. Regrouped axes have to be static, or follow from block sizes.
    """

    EXAMPLES = (": (f64[m, 6]) -> f64[m, 2, 3]", ": (f64[m, 1, n]) -> f64[m, n]")
    evaluate = None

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

    def vjp(self, dy: Any, y: Any, x: Any) -> list[Any]:
        return [dy.reshape(x.shape)]

    def check_shapes(self, source: tuple[int, ...], result: tuple[int, ...]) -> None:
        if all(isinstance(n, int) for n in source + result):
            expect(math.prod(source) == math.prod(result), "must keep the number of elements")


class GatherOp(ShapeOp, name="gather"):
    """Pick elements along one axis, as NumPy's `take_along_axis` does.

    The result has the shape of `indices`, which match the source on the other axes. An element is
    out of bounds if its index is, or if the element that it picks is. An index that is out of range
    picks element 0, and the result there is out of bounds.
    """

    indices: Operand
    axis: ir.IntegerAttr

    EXAMPLES = ("{axis = 1} : (f64[m, n], i32[m, k]) -> f64[m, k]",)
    evaluate = None

    def indexing(self) -> Axes:
        loops = tuple(range(rank := len(shape_of(self.tile.type))))
        source = tuple(rank if loop == self.axis.value else loop for loop in loops)
        return Axes((*[Kind.PARALLEL] * rank, Kind.INDIVISIBLE), (source, loops), (loops,))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axis": self.axis.value + count}

    def vjp(self, dy: Any, y: Any, x: Any, indices: Any) -> list[Any]:
        return [dy.scatter(indices, self.axis.value, x.shape[self.axis.value]), None]

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        axis = expect_axis(self.axis, len(source))
        index_types = [with_element(self.tile.type, integer(bits)) for bits in (32, 64)]
        expect(self.indices.type in index_types, "needs i32 or i64 indices of its result's shape")
        expect(
            len(source) == len(result)
            and source[:axis] + source[axis + 1 :] == result[:axis] + result[axis + 1 :],
            "needs indices that match the source on the other axes",
        )


class OutOfBoundsOp(AlignedOp, traits=[Pure], out_of_bounds="own"):
    """`tile-mask-padding` turns these ops into selects."""

    tile: Result
    source: Operand

    EXAMPLES = (": (f64[m, n], f64[m, n]) -> f64[m, n]",)
    COST = 0
    evaluate = None

    def vjp(self, dy: Any, y: Any, x: Any, other: Any) -> list[Any]:
        is_data = x.is_data()
        return [is_data.where(dy, 0), is_data.where(0, dy)]

    def check(self) -> None:
        expect_tiles(self.tile)
        expect(self.source.type == self.tile.type, "keeps the type")
        other = self.operands[1]
        expected = self.tile.type
        if isinstance(self, MaskOp):
            expected = with_element(expected, integer(1))
        expect(other.type == expected, f"expects a second operand of {expected}")


class MaskOp(OutOfBoundsOp, name="mask"):
    """Put the elements where `keep` is false out of bounds. Their values stay."""

    keep: Operand

    EXAMPLES = (": (f64[m, n], i1[m, n]) -> f64[m, n]",)

    def vjp(self, dy: Any, y: Any, x: Any, other: Any) -> list[Any]:
        return [dy, None]


class FillOp(OutOfBoundsOp, name="fill"):
    """Turn out-of-bounds elements into data, with the values of `other`."""

    other: Operand


class MergeOp(OutOfBoundsOp, name="merge"):
    """One iteration of an unrolled loop: `source` where it is data, and `previous` elsewhere.

    An element stays out of bounds only if it is so in both.
    """

    previous: Operand


def _after_batch(axes: ir.ArrayAttr, count: int) -> list[int]:
    return [*range(count), *(axis + count for axis in from_attribute(axes))]
