"""Ops that describe a launch. A kernel's function runs on the host, and its grids on the device."""

import math
from collections.abc import Sequence
from typing import Any

from tilewright.core.mlir import ext, func, ir
from tilewright.core.targets import WARPS
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Operand, Pure, ReadsAndWrites, Result, Writes, expect
from tilewright.ir.interface import Effect
from tilewright.ir.tile.dialect import (
    ArgumentType,
    DescriptorType,
    PointerType,
    ScalarOp,
    expect_axis,
    expect_flag,
    expect_order,
    expect_view,
)
from tilewright.ir.types import element_of, integer, is_tile, scalar_type, shape_of

I64: Any = ir.IntegerType[64]


class GridOp(
    ScalarOp, name="grid", traits=[ReadsAndWrites, ir.NoTerminatorTrait], out_of_bounds="own"
):
    """Run `body` once for each point below `counts`, in any order or at once.

    Each run is a program, and the body's arguments are its position. `tile-schedule` leaves one
    axis, and sets `warps` and `stages`.

        "tile.grid"(%rows, %columns) ({
        ^bb0(%i: i64, %j: i64):
          ...
        }) : (i64, i64) -> ()
    """

    counts: Sequence[ext.Operand[I64]]
    body: ir.Region

    def effects(self) -> Effect:
        return Effect.ANY

    @staticmethod
    def over(counts: Sequence[ir.Value]) -> "GridOp":
        """A grid with an empty body."""
        grid = GridOp(list(counts))
        grid.body.blocks.append(*[integer(64)] * len(counts))
        return grid

    @property
    def program(self) -> ir.Block:
        return self.body.blocks[0]

    def check(self) -> None:
        expect(
            len(self.body.blocks) == 1
            and list(self.program.arguments.types) == [integer(64)] * len(self.operands),
            "needs a body of one block, with an i64 argument for each count",
        )
        expect(ir.get_parent_of_type(self, GridOp) is None, "cannot be inside another grid")


class AxisOp(ScalarOp, name="axis", traits=[Writes], out_of_bounds="ignored"):
    """Give a run-time size a name, so that the tiles after it can span it whole.

    `tile-tiling` replaces such axes with static tiles. An axis that merges others in boxes names
    them in `parts`, and has the edges in `box`.

        "tile.axis"(%n) {label = "n"} : (i64) -> ()
        %indices = "tile.iota"() : () -> tensor<?xi64, ["n"]>
    """

    size: ext.Operand[I64]
    label: ir.StringAttr

    RUNS_ON_HOST = True


class RaggedOp(ScalarOp, name="ragged", traits=[Writes], out_of_bounds="ignored"):
    """Say that the whole axis `label` is as long as row `row` of `rows` jagged ones.

    Row `i` lies between `starts[i]`, or 0 for the first, and the next start, or `total`.
    `tile-tiling` sizes its tiles for the mean row. If the axis is parallel and `row` is a position
    in the grid, it gives each tile of each row a program.

        "tile.axis"(%length) {label = "n"} : (i64) -> ()
        "tile.ragged"(%offsets, %row, %batch, %total) {label = "n"}
            : (!tile.view<i32, [["?"]]>, i64, i64, i64) -> ()
    """

    starts: Operand
    row: ext.Operand[I64]
    rows: ext.Operand[I64]
    total: ext.Operand[I64]
    label: ir.StringAttr

    def check(self) -> None:
        expect_view(self.starts.type)
        ranks, dtype = [*map(len, self.starts.type.levels)], self.starts.type.dtype
        is_index = dtype.kind == "int" and dtype.bits >= 32
        expect(ranks == [1] and is_index, "needs a vector of i32 or i64 starts")


class BlockSizeOp(ScalarOp, name="block_size", traits=[Pure], out_of_bounds="ignored"):
    """A tile size between `low` and `high` that the tuner picks, as `tiles[label]` of the config.

    `tile-tiling` makes it a constant, and gives a static size to the axes that it determines.
    The optional `power_of_two` defaults to true.
    """

    size: ext.Result[I64]
    label: ir.StringAttr
    low: ir.IntegerAttr
    high: ir.IntegerAttr

    RUNS_ON_HOST = True

    @property
    def choices(self) -> Sequence[int]:
        sizes = range(self.low.value, self.high.value + 1)
        if get_attribute(self, "power_of_two", True):
            return [2**bit for bit in range(32) if 2**bit in sizes]
        return sizes

    def check(self) -> None:
        expect_flag(self, "power_of_two")
        expect(self.low.value > 0 and self.choices, "needs bounds with a valid size between them")


class SizeOp(ScalarOp, name="size", traits=[Pure], out_of_bounds="ignored"):
    """The size of one axis of a view's outermost level."""

    size: ext.Result[I64]
    view: Operand
    axis: ir.IntegerAttr

    RUNS_ON_HOST = True

    def check(self) -> None:
        expect_view(self.view.type)
        expect_axis(self.axis, len(self.view.type.levels[0]))


class AllocOp(ScalarOp, name="alloc", traits=[Writes], out_of_bounds="ignored"):
    """A scratch array, through which one grid passes values to a later one.

    It starts with any contents. It is row-major, except that each row starts at a multiple of
    128 bytes. Under `tile.small_indices` its offsets fit 32 bits, or else a guard fails.
    """

    array: Result
    sizes: Sequence[ext.Operand[I64]]

    def effects(self) -> Effect:
        return Effect.ALLOCATE

    def check(self) -> None:
        expect_view(self.array.type)
        ranks = [len(level) for level in self.array.type.levels]
        expect(ranks == [len(self.operands)] != [0], "needs one level, with a size for each axis")
        expect(isinstance(self.parent.opview, func.FuncOp), "must stand directly in its function")


def is_array(view: ir.Value) -> bool:
    """Whether `view` is an argument or a scratch array, and not a view of one."""
    return isinstance(view.owner, ir.Block | AllocOp)


def array_number(array: ir.Value) -> int:
    """An argument's position. Scratch arrays follow the arguments, in the order of their ops."""
    if isinstance(array.owner, ir.Block):
        return int(array.arg_number)
    block = array.owner.operation.block
    allocated = [op.array for op in block.operations if isinstance(op, AllocOp)]
    return len(block.arguments) + allocated.index(array)


class ArrayOp(ScalarOp, traits=[Pure], out_of_bounds="ignored"):
    def check_array(self) -> int:
        """Check that `array` is a whole array, and give its rank."""
        expect_view(self.array.type)
        expect(is_array(self.array), "needs an argument, not a view of one")
        return len(self.array.type.levels[0])


class StrideOp(ArrayOp, name="stride"):
    """The distance, in elements, between neighbours along one axis of an array."""

    stride: ext.Result[I64]
    array: Operand
    axis: ir.IntegerAttr

    RUNS_ON_HOST = True

    def check(self) -> None:
        expect_axis(self.axis, self.check_array())


class AddressOp(ArrayOp, name="address"):
    """A pointer to an array's first element."""

    pointer: Result
    array: Operand

    def check(self) -> None:
        self.check_array()
        expected = PointerType.get(self.array.type.element)
        expect(self.pointer.type == expected, f"gives {expected}")


class DescribeOp(ArrayOp, name="describe"):
    """Describe an array to TMA. Axis `i` of the box is its axis `order[i]`.

    The last of them has unit stride, and the address and the other strides are multiples of
    16 bytes.

    With the optional `cut`, an outer axis of the array, each copy says where that axis ends. The
    box then has two more axes at the front, and the corner is `(2**30, end, ...)`, with
    `2**30 - end` added along `cut`. To TMA that axis is `2**30` long, so it stops at `end`, and the
    two new strides take the addition back out of the address, modulo `2**64`.

    With the optional `rows`, the rows of a matrix are themselves a box of the outer axes, with
    these edges, in row-major order. Neighbours in it are `steps` apart in the array.
    """

    descriptor: Result
    array: Operand
    order: ir.ArrayAttr

    def check(self) -> None:
        rank = self.check_array()
        expect_order(self.order, rank)
        expect(isinstance(self.descriptor.type, DescriptorType), "gives a descriptor")
        box, cut = self.descriptor.type.tile_type, get_attribute(self, "cut")
        expect(cut in (None, *get_attribute(self, "order")[:-1]), "can only cut an outer axis")
        expect(
            is_tile(box)
            and len(shape_of(box)) == rank + 2 * (cut is not None)
            and element_of(box) == scalar_type(self.array.type.dtype),
            "needs a box of the array's rank and element type",
        )
        if rows := get_attribute(self, "rows"):
            fits = shape_of(box)[:-1] == (*[1] * (rank - 2), math.prod(rows))
            is_whole = len(rows) == len(get_attribute(self, "steps", ())) == rank - 1
            expect(fits and is_whole, "needs an edge and a step for each outer axis of a matrix")


class MultiprocessorsOp(ScalarOp, name="multiprocessors", traits=[Pure], out_of_bounds="ignored"):
    """How many multiprocessors the device has."""

    count: ext.Result[I64]


class AssumeOp(ScalarOp, name="assume", traits=[Writes], out_of_bounds="spreads"):
    """`source`, which is known to lie between `low` and `high`, both included.

    Outside a grid it is a guard: the host checks it, and if it fails, the kernel is compiled
    again, with its optional `claim` in `tile.refuted` or else without `tile.small_indices`. It
    counts as a write so that it outlives its last use.
    """

    value: Result
    source: Operand
    low: ir.IntegerAttr
    high: ir.IntegerAttr

    RUNS_ON_HOST = True

    def check(self) -> None:
        expect(self.source.type in (integer(32), integer(64)), "needs an i32 or an i64")
        expect(self.value.type == self.source.type, "keeps the type")
        expect(self.low.value <= self.high.value, "needs `low` to be at most `high`")


class BindOp(ScalarOp, name="bind", traits=[Pure], out_of_bounds="ignored"):
    """Pass a scalar, a pointer or a descriptor to a launch."""

    argument: ext.Result[ArgumentType]
    source: Operand

    def check(self) -> None:
        type = self.source.type
        is_scalar = is_tile(type) and not shape_of(type)
        expect(is_scalar or isinstance(type, PointerType | DescriptorType), f"cannot pass {type}")


class LaunchOp(ScalarOp, name="launch", traits=[ReadsAndWrites], out_of_bounds="ignored"):
    """Run `programs` programs of the device function `kernel`. It is what a grid lowers to."""

    programs: ext.Operand[I64]
    arguments: Sequence[ext.Operand[ArgumentType]]
    kernel: ir.StringAttr
    warps: ir.IntegerAttr
    stages: ir.IntegerAttr

    def effects(self) -> Effect:
        return Effect.ANY

    def check(self) -> None:
        expect(get_attribute(self, "warps") in WARPS, "needs 1, 2, ... 32 warps")
        expect(get_attribute(self, "stages") >= 1, "needs at least one stage")
