"""Ops of graphs, which `tile-fuse` cuts into kernels.

A graph is a function with the attribute `tile.graph`. It has one block, and its tiles are whole
arrays. Its arguments, and the results of its calls, are row-major unless they have `tile.strides`.
All stores to an array come before its loads.

A size, a stride or an offset is an integer, or a string such as `"4*n + 1"` over the graph's named
sizes. An empty axis is `"0"`. `tile.sizes = {n = 100}` gives each name an example value of at least
2. The graph is right for all values that meet its `tile.guards`, such as `["n - 64 >= 0"]`.
"""

from typing import Any

from tilewright.core import guards
from tilewright.core.geometry import Shape
from tilewright.core.guards import Example, Guard
from tilewright.core.indexing import IndexMap, Strided, reach
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size, product
from tilewright.ir import interface
from tilewright.ir.attributes import from_attribute, get_attribute, to_attribute
from tilewright.ir.caching import by_type
from tilewright.ir.declare import Operand, Pure, Result, Writes, expect
from tilewright.ir.interface import Axes, Effect
from tilewright.ir.locations import error_at
from tilewright.ir.tile.compute import AssertOp, CombinerOp, DotOp
from tilewright.ir.tile.dialect import ScalarOp, ViewType, expect_view
from tilewright.ir.tile.memory import LoadOp
from tilewright.ir.tile.shapes import BroadcastOp, IotaOp, ReshapeOp, ShapeOp, TransposeOp
from tilewright.ir.types import integer, shape_of

GRAPH = "tile.graph"
STRIDES = "tile.strides"
UPDATED = "tile.updated"
"""Marks an argument that the graph stores to, once and as a whole."""
FRESH = "tile.fresh"
"""Marks a declared function whose results share memory with nothing else."""
_SIZES = "tile.sizes"
_GUARDS = "tile.guards"


@by_type
def array_shape(type: ir.Type) -> Shape:
    """The shape of a graph's value, or of its array."""
    return as_sizes(type.levels[0] if isinstance(type, ViewType) else shape_of(type))


def as_sizes(spelled: Any) -> Shape:
    expect({*map(type, spelled)} <= {int, str}, f"needs integers or strings in {list(spelled)}")
    return tuple(map(guards.parse, spelled))


def example_of(graph: func.FuncOp) -> Example:
    values, texts = get_attribute(graph, _SIZES, {}), get_attribute(graph, _GUARDS, ())
    if not isinstance(values, dict) or not all(
        type(value) is int and value >= guards.LEAST for value in values.values()
    ):
        raise error_at(graph, f"{_SIZES} needs an integer of at least 2 for each name")
    if not isinstance(texts, tuple) or {*map(type, texts)} - {str}:
        raise error_at(graph, f"{_GUARDS} needs a list of strings")
    return Example(values, guards=map(Guard.parse, texts))


def set_example(graph: func.FuncOp, example: Example) -> None:
    if example.values:
        graph.attributes[_SIZES] = to_attribute(example.values)
        graph.attributes[_GUARDS] = to_attribute([*map(str, example.guards)])


def strided_of(op: ir.OpView) -> Strided:
    """The `strides` and the `offset` of a restride, a buffer or a window."""
    (offset,) = as_sizes([get_attribute(op, "offset", 0)])
    return Strided(as_sizes(from_attribute(op.strides)), offset)


def _expect_rank(sizes: Shape, rank: int) -> None:
    expect(len(sizes) == rank, f"needs {rank} integers in {list(sizes)}")


class ExtentOp(ScalarOp, name="extent", traits=[Pure], out_of_bounds="ignored"):
    """The value of a size of a graph.

    It may be any expression in the graph's named sizes.

        %count = "tile.extent"() {size = "4*n"} : () -> i64
    """

    value: Result
    size: ir.StringAttr

    @property
    def symbolic(self) -> Size:
        return guards.parse(self.size.value)

    def check(self) -> None:
        expect(self.value.type == integer(64), "gives an i64")
        guards.parse(self.size.value)


class RestrideOp(ShapeOp, name="restride"):
    """Pick elements at regular steps, as a slice, a flip or a diagonal does. Only a graph has it.

    Element `i` of the result is element `offset + sum(i * strides)` of the source, in row-major
    order.

        %odd = "tile.restride"(%x) {offset = 1, strides = [2]} : (tensor<8xf32>) -> tensor<4xf32>
    """

    offset: ir.IntegerAttr | ir.StringAttr
    strides: ir.ArrayAttr

    indexing = Axes.unrelated
    evaluate = vjp = None

    def check_shapes(self, source: tuple[object, ...], result: tuple[object, ...]) -> None:
        shape, elements = array_shape(self.tile.type), product(array_shape(self.source.type))
        strides, offset = strided = strided_of(self)
        _expect_rank(strides, len(shape))
        if 0 not in shape and {*map(type, (*shape, *strides, offset, elements))} == {int}:
            least, most = reach(shape, strided)
            is_inside = guards.at_most(0, least) and guards.at_most(most + 1, elements)
            expect(is_inside, "reaches outside its source")


REGROUPINGS = (ReshapeOp, RestrideOp)
VIEWS = (BroadcastOp, TransposeOp, *REGROUPINGS)
"""The ops of a graph that only pick elements, by an index map."""

_FUSIBLE = (*VIEWS, IotaOp, ExtentOp, LoadOp, DotOp, CombinerOp, AssertOp)


def is_fusible(op: ir.OpView) -> bool:
    """Whether a graph can compute with it."""
    return isinstance(op, _FUSIBLE) or (interface.rules(op).is_elementwise and len(op.results) == 1)


def index_map(op: ir.OpView) -> IndexMap:
    """Of one of `VIEWS`. That of a regrouping leads into its flattened source."""
    shape, source = array_shape(op.result.type), array_shape(op.source.type)
    if isinstance(op, REGROUPINGS):
        strided = strided_of(op) if isinstance(op, RestrideOp) else None
        return IndexMap.restriding(shape, product(source), strided)
    places = interface.axes(op).places()
    return IndexMap.following(shape, source, [*map(places.get, range(len(source)))])


class BufferOp(ScalarOp, name="buffer", traits=[Writes], out_of_bounds="ignored"):
    """A new array of a graph, with any contents. Its `strides` leave no gaps."""

    array: Result
    strides: ir.ArrayAttr

    def effects(self) -> Effect:
        return Effect.ALLOCATE

    def check(self) -> None:
        expect_view(self.array.type)
        expect(len(self.array.type.levels) == 1, "needs one level of sizes")
        _expect_rank(strided_of(self).strides, len(array_shape(self.array.type)))


class WindowOp(ScalarOp, name="window", traits=[Pure], out_of_bounds="ignored"):
    """The memory of a graph's array under another `shape`, `offset` and `strides`, in elements.

    The result may have labels for its sizes, as the kernel that takes it does.
    """

    view: Result
    array: Operand
    shape: ir.ArrayAttr
    offset: ir.IntegerAttr | ir.StringAttr
    strides: ir.ArrayAttr

    def check(self) -> None:
        expect_view(self.array.type)
        expect_view(self.view.type)
        expect(self.array.type.dtype == self.view.type.dtype, "must keep the element type")
        expect(not isinstance(self.array.owner, WindowOp), "needs an array, not a window on one")
        for sizes in (as_sizes(from_attribute(self.shape)), strided_of(self).strides):
            _expect_rank(sizes, len(self.view.type.levels[0]))


class FreeOp(ScalarOp, name="free", traits=[Writes], out_of_bounds="ignored"):
    """A graph has no more use for `array`, and lets go of it."""

    array: Operand
