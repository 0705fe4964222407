"""Ops that make tensors or move their elements."""

import math
from typing import Any

from tilewright.core.mlir import ir
from tilewright.ir.attributes import from_attribute
from tilewright.ir.declare import Operand, Pure, Result, expect
from tilewright.ir.tile.dialect import expect_axis
from tilewright.ir.tt.dialect import TritonOp, expect_tensors
from tilewright.ir.types import element_of, integer, shape_of, tile_type, with_element

Shape = tuple[int, ...]


class MakeRangeOp(TritonOp, name="make_range", traits=[Pure]):
    """The i32 values from `start` up to, but not including, `end`."""

    tile: Result
    start: ir.IntegerAttr
    end: ir.IntegerAttr

    def check(self) -> None:
        expect_tensors(self.tile)
        elements = self.end.value - self.start.value
        expect(
            elements > 0 and self.tile.type == tile_type([elements], integer(32)),
            f"gives {elements} elements of i32",
        )


class ShapeOp(TritonOp, traits=[Pure]):
    tile: Result
    source: Operand

    def check(self) -> None:
        expect_tensors(self.tile, *self.operands)
        expect(element_of(self.tile.type) == element_of(self.source.type), "keeps the element type")
        self.check_shapes(shape_of(self.source.type), shape_of(self.tile.type))


class SplatOp(ShapeOp, name="splat"):
    """A tensor with one scalar, or one pointer, in every element."""

    def check_shapes(self, source: Shape, result: Shape) -> None:
        expect(result and not source, "makes a tensor of a scalar")


class UnsplatOp(ShapeOp, name="unsplat"):
    """The only element of a tensor, as a scalar."""

    def check_shapes(self, source: Shape, result: Shape) -> None:
        expect(set(source) == {1} and not result, "makes a scalar of a tensor with one element")


class ExpandDimsOp(ShapeOp, name="expand_dims"):
    """Give a tensor a new axis of size 1, at `axis`."""

    axis: ir.IntegerAttr

    def check_shapes(self, source: Shape, result: Shape) -> None:
        axis = expect_axis(self.axis, len(source) + 1)
        expect(source and result == (*source[:axis], 1, *source[axis:]), "adds an axis of size 1")


class BroadcastOp(ShapeOp, name="broadcast"):
    """Stretch a tensor's axes of size 1. The rank stays."""

    def check_shapes(self, source: Shape, result: Shape) -> None:
        expect(
            0 < len(source) == len(result)
            and all(old in (1, new) for old, new in zip(source, result, strict=True)),
            f"cannot stretch {list(source)} to {list(result)}",
        )


class TransOp(ShapeOp, name="trans"):
    """Reorder axes: axis `i` of the result is axis `order[i]` of the source."""

    order: Any

    def check_shapes(self, source: Shape, result: Shape) -> None:
        expect(isinstance(self.order, ir.DenseI32ArrayAttr), "needs an array<i32> `order`")
        order = from_attribute(self.order)
        expect(sorted(order) == list(range(len(source))), "needs an order of all the axes")
        expect(result == tuple(source[axis] for axis in order), "gives the reordered shape")


class ReshapeOp(ShapeOp, name="reshape"):
    """Give a tensor's elements, in row-major order, another shape."""

    def check_shapes(self, source: Shape, result: Shape) -> None:
        expect(source and result, "takes and gives tensors")
        expect(math.prod(source) == math.prod(result), "must keep the number of elements")


class GatherOp(ShapeOp, name="gather"):
    """Pick elements along `axis`, as NumPy's `take_along_axis` does. Indices must be in range."""

    indices: Operand
    axis: ir.IntegerAttr

    def check_shapes(self, source: Shape, result: Shape) -> None:
        axis = expect_axis(self.axis, len(source))
        expect(
            self.indices.type == with_element(self.tile.type, integer(32)),
            "needs i32 indices of its result's shape",
        )
        expect(
            result == (*source[:axis], *result[axis : axis + 1], *source[axis + 1 :])
            and len(result) == len(source),
            "needs indices that match the source on the other axes",
        )
