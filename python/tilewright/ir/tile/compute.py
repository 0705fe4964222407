"""Ops that compute on tiles, beyond what `arith` and `math` have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.functions import FUNCTIONS
from tilewright.core.mlir import ir
from tilewright.ir.attributes import from_attribute, get_attribute
from tilewright.ir.declare import (
    Operand,
    Pure,
    ReadsAndWrites,
    Result,
    Writes,
    expect,
)
from tilewright.ir.interface import Axes, Kind
from tilewright.ir.tile.dialect import (
    AlignedOp,
    ElementwiseOp,
    TileOp,
    expect_axis,
    expect_flag,
    expect_tiles,
)
from tilewright.ir.types import dtype_of, element_of, shape_of, with_shape

DOT_PRECISIONS = ("ieee", "tf32", "tf32x3")


class MixedOp(TileOp, mixed=["inputs", "outputs"]):
    pass


class MixedSinkOp(TileOp, mixed=["inputs"]):
    def indexing(self) -> Axes:
        return Axes.unrelated(self, Kind.PARALLEL)


class MixedElementwiseOp(ElementwiseOp, mixed=["inputs", "outputs"]):
    pass


@dataclass(frozen=True)
class Combiner:
    """An associative `arith` op, and the value that changes nothing under it."""

    neutral: Literal["zero", "one", "ones", "lowest", "highest"]
    on_floats: bool = False

    def identity(self, dtype: DType) -> float:
        highest = float("inf") if dtype.is_float else 2 ** (dtype.bits - 1) - 1
        lowest = -highest if dtype.is_float else -highest - 1
        values = {"zero": 0, "one": 1, "ones": -1, "lowest": lowest, "highest": highest}
        return values[self.neutral]


COMBINERS = {
    "addf": Combiner("zero", on_floats=True),
    "mulf": Combiner("one", on_floats=True),
    "maximumf": Combiner("lowest", on_floats=True),
    "minimumf": Combiner("highest", on_floats=True),
    "addi": Combiner("zero"),
    "muli": Combiner("one"),
    "maxsi": Combiner("lowest"),
    "minsi": Combiner("highest"),
    "maxui": Combiner("zero"),
    "minui": Combiner("ones"),
    "andi": Combiner("ones"),
    "ori": Combiner("zero"),
    "xori": Combiner("zero"),
}


def accumulator_dtype(operand: DType) -> DType:
    """What a dot of `operand` gives."""
    if operand.bits == 64:
        return operand
    return dtypes.float32 if operand.is_float else dtypes.int32


class DotOp(TileOp, name="dot", traits=[Pure], overhang="own"):
    """`lhs @ rhs + accumulator`, for tiles of rank 2, or of rank 3 with a leading batch axis.

    Operands of up to 32 bits accumulate in 32, and integers are signed. The optional `precision`
    of f32 operands is ieee (the default), tf32 or tf32x3.
    """

    tile: Result
    lhs: Operand
    rhs: Operand
    accumulator: Operand

    def indexing(self) -> Axes:
        *batch, row, column, depth = range(len(shape_of(self.tile.type)) + 1)
        result = (*batch, row, column)
        operands = (*batch, row, depth), (*batch, depth, column), result
        return Axes((*[Kind.PARALLEL] * depth, Kind.REDUCED), operands, (result,))

    def batched(self, count: int) -> Mapping[str, object] | None:
        return {} if len(shape_of(self.tile.type)) + count <= 3 else None

    def check(self) -> None:
        expect_tiles(self.tile, *self.operands)
        lhs, rhs = shape_of(self.lhs.type), shape_of(self.rhs.type)
        expect(len(lhs) == len(rhs) and len(lhs) in (2, 3), "needs two tiles of rank 2, or of 3")
        expect((*lhs[:-2], lhs[-1]) == rhs[:-1], f"cannot multiply {list(lhs)} by {list(rhs)}")
        dtype = dtype_of(self.lhs.type)
        expect(dtype == dtype_of(self.rhs.type), "needs operands of one element type")
        expect(dtype != dtypes.bool_, "cannot multiply bools")
        shape, element = (*lhs[:-1], rhs[-1]), accumulator_dtype(dtype)
        expect(
            (shape_of(self.tile.type), dtype_of(self.tile.type)) == (shape, element),
            f"gives {list(shape)} of {element.spelling}",
        )
        expect(self.accumulator.type == self.tile.type, "needs an accumulator of its result's type")
        precision = get_attribute(self, "precision", "ieee")
        expect(precision in DOT_PRECISIONS, f"has precision {precision!r}, not {DOT_PRECISIONS}")


class CombinerOp(TileOp, traits=[Pure], overhang="own"):
    tile: Result
    source: Operand
    combiner: ir.StringAttr
    axis: ir.IntegerAttr

    @property
    def identity(self) -> float:
        return COMBINERS[self.combiner.value].identity(dtype_of(self.source.type))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axis": self.axis.value + count}

    def check(self) -> None:
        expect_tiles(self.tile, self.source)
        name, dtype = self.combiner.value, dtype_of(self.source.type)
        expect(name in COMBINERS, f"has combiner {name!r}, not one of {', '.join(COMBINERS)}")
        expect(
            COMBINERS[name].on_floats == dtype.is_float and (dtype.bits > 8 or not dtype.is_float),
            f"cannot apply {name} to {dtype.spelling}",
        )
        _expect_combined(self, [self.source], isinstance(self, ReduceOp))


class ReduceOp(CombinerOp, name="reduce"):
    """Combine the data lanes along `axis`, in any order, and drop the axis.

    `combiner` names an `arith` op. With no data lanes the result is its identity.

        %sums = "tile.reduce"(%x) {combiner = "addf", axis = 1} : (tensor<4x8xf32>) -> tensor<4xf32>
    """

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.REDUCED})


class ScanOp(CombinerOp, name="scan"):
    """Combine each lane with the data lanes before it, or after it if `reverse` is true."""

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.SCANNED})


class CustomCombinerOp(MixedOp, traits=[Pure], overhang="own"):
    axis: ir.IntegerAttr
    body: ir.Region

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axis": self.axis.value + count}

    def check(self) -> None:
        sources = list(self.operands)
        expect_tiles(*sources)
        expect(len({shape_of(s.type) for s in sources}) == 1, "needs operands of one shape")
        _expect_combined(self, sources, isinstance(self, ReduceWithOp))
        elements = [element_of(source.type) for source in sources]
        expect(len(self.body.blocks) == 1, "needs a body of one block")
        block = self.body.blocks[0]
        expect(list(block.arguments.types) == elements * 2, "needs a body that takes two of each")
        last = block.operations[-1] if len(block.operations) else None
        expect(
            isinstance(last, YieldOp) and [value.type for value in last.operands] == elements,
            "needs a body that yields one of each",
        )


class ReduceWithOp(CustomCombinerOp, name="reduce_with"):
    """Reduce several tiles together, with an associative and commutative `body` over scalars.

    The body takes the left values, then the right ones. It needs no identity: a result that has
    no data lanes to combine is overhang.
    """

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.REDUCED})


class ScanWithOp(CustomCombinerOp, name="scan_with"):
    """Scan several tiles together with an associative `body`. It takes `reverse` as `scan` does."""

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.SCANNED})


class YieldOp(MixedSinkOp, name="yield", traits=[Pure, ir.IsTerminatorTrait], overhang="ignored"):
    """End the body of a `reduce_with` or a `scan_with`."""

    def check(self) -> None:
        expect(isinstance(self.parent.opview, CustomCombinerOp), "must end a combiner's body")


class LibdeviceOp(ElementwiseOp, name="libdevice"):
    """An elementwise function of f32 or f64 for which upstream has no op."""

    tile: Result
    arguments: Sequence[Operand]
    function: ir.StringAttr

    def check(self) -> None:
        expect_tiles(self.tile)
        function = FUNCTIONS.get(self.function.value)
        expect(function, f"knows no function {self.function}")
        assert function is not None
        expect(dtype_of(self.tile.type) in (dtypes.float32, dtypes.float64), "needs f32 or f64")
        expect(
            [operand.type for operand in self.operands] == [self.tile.type] * function.arity,
            f"needs {function.arity} operands of its result's type",
        )


class InlineAsmOp(MixedElementwiseOp, name="inline_asm"):
    """Apply PTX to each group of `pack` lanes, with LLVM's `constraints`.

    The optional `reference` names the Python function that the interpreter runs instead.
    """

    assembly: ir.StringAttr
    constraints: ir.StringAttr
    pack: ir.IntegerAttr

    def check(self) -> None:
        values = [*self.results, *self.operands]
        expect_tiles(*values)
        expect(len(self.results), "needs a result")
        expect(len({shape_of(value.type) for value in values}) == 1, "needs values of one shape")
        pack = from_attribute(self.pack)
        expect(pack > 0 and pack & (pack - 1) == 0, "needs a `pack` that is a power of two")


class PrintOp(MixedSinkOp, name="print", traits=[Writes], overhang="ignored"):
    """Print `text` and then the operands. `unsigned` lists those to read as unsigned."""

    text: ir.StringAttr
    unsigned: ir.ArrayAttr

    def check(self) -> None:
        expect_tiles(*self.operands)
        expect(
            set(from_attribute(self.unsigned)) <= set(range(len(self.operands))),
            "needs positions of its operands in `unsigned`",
        )


class AssertOp(AlignedOp, name="assert", traits=[ReadsAndWrites], overhang="own"):
    """Stop with `message` unless every data lane of `condition` is true.

    Outside a grid it is checked on the host, before anything is launched.
    """

    condition: Operand
    message: ir.StringAttr

    def check(self) -> None:
        expect_tiles(self.condition)
        expect(dtype_of(self.condition.type) == dtypes.bool_, "needs a condition of i1")


def _expect_combined(op: TileOp, sources: list[ir.Value], drops_axis: bool) -> None:
    expect_flag(op, "reverse")
    shape = shape_of(sources[0].type)
    axis = expect_axis(op.axis, len(shape))
    if drops_axis:
        shape = shape[:axis] + shape[axis + 1 :]
    expected = [with_shape(source.type, shape) for source in sources]
    expect(list(op.results.types) == expected, f"gives {', '.join(map(str, expected))}")
