"""Ops of graphs, which `tile-fuse` cuts into kernels.

A graph is a function with the attribute `tile.graph`. It has one block, and its tiles are whole
arrays of static shape, with `"0"` for an empty axis. Its arguments, and the results of its calls,
are row-major unless they have `tile.strides`. All stores to an array come before its loads.
"""

import math

from tilewright.core.mlir import ir
from tilewright.ir.attributes import from_attribute
from tilewright.ir.declare import Operand, Pure, Result, Writes, expect
from tilewright.ir.interface import Axes, Effect
from tilewright.ir.tile.dialect import ScalarOp, expect_view
from tilewright.ir.tile.shapes import ShapeOp
from tilewright.ir.types import shape_of

GRAPH = "tile.graph"
STRIDES = "tile.strides"


def array_shape(type: ir.Type) -> tuple[int, ...]:
    """The shape of a graph's value."""
    return tuple(0 if isinstance(extent, str) else extent for extent in shape_of(type))


def _integers(attribute: ir.Attribute, rank: int) -> tuple[int, ...]:
    numbers: tuple[int, ...] = from_attribute(attribute)
    expect([*map(type, numbers)] == [int] * rank, f"needs {rank} integers in {attribute}")
    return numbers


class RestrideOp(ShapeOp, name="restride"):
    """Pick lanes at regular steps, as a slice, a flip or a diagonal does. Only a graph has it.

    Lane `i` of the result is lane `offset + sum(i * strides)` of the source, in row-major order.

        %odd = "tile.restride"(%x) {offset = 1, strides = [2]} : (tensor<8xf32>) -> tensor<4xf32>
    """

    offset: ir.IntegerAttr
    strides: ir.ArrayAttr

    indexing = Axes.unrelated
    evaluate = vjp = None

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        shape, lanes = array_shape(self.tile.type), math.prod(array_shape(self.source.type))
        reaches = [
            (n - 1) * s for n, s in zip(shape, _integers(self.strides, len(shape)), strict=True)
        ]
        low, high = (self.offset.value + sum(pick(r, 0) for r in reaches) for pick in (min, max))
        expect(0 in shape or 0 <= low <= high < lanes, "reaches outside its source")


class BufferOp(ScalarOp, name="buffer", traits=[Writes], overhang="ignored"):
    """A new array of a graph, with any contents. Its `strides` leave no gaps."""

    array: Result
    strides: ir.ArrayAttr

    def effects(self) -> Effect:
        return Effect.ALLOCATE

    def check(self) -> None:
        expect_view(self.array.type)
        shape, *others = self.array.type.levels
        expect(not others and str not in map(type, shape), "needs one level of static sizes")
        _integers(self.strides, len(shape))


class WindowOp(ScalarOp, name="window", traits=[Pure], overhang="ignored"):
    """The memory of a graph's array under another `shape`, `offset` and `strides`, in elements.

    The result may have labels for its sizes, as the kernel that takes it does.
    """

    view: Result
    array: Operand
    shape: ir.ArrayAttr
    offset: ir.IntegerAttr
    strides: ir.ArrayAttr

    def check(self) -> None:
        expect_view(self.array.type)
        expect_view(self.view.type)
        expect(self.array.type.dtype == self.view.type.dtype, "must keep the element type")
        expect(not isinstance(self.array.owner, WindowOp), "needs an array, not a window on one")
        for attribute in (self.shape, self.strides):
            _integers(attribute, len(self.view.type.levels[0]))


class FreeOp(ScalarOp, name="free", traits=[Writes], overhang="ignored"):
    """A graph has no more use for `array`, and lets go of it."""

    array: Operand
