"""Ops that compute on tiles, beyond what `arith` and `math` have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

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
from tilewright.ir.interface import SLOW, Axes, Compute, Effect, Kind, Stream, is_constant, rules
from tilewright.ir.numerics import (
    float_function,
    matrix_product,
    numpy_type,
    scalar,
    signed,
    to_float,
    unsigned,
    widen,
    wrap,
)
from tilewright.ir.tile.dialect import (
    AlignedOp,
    ElementwiseOp,
    MachineOp,
    TileOp,
    expect_axis,
    expect_flag,
    expect_tiles,
)
from tilewright.ir.types import dtype_of, element_of, shape_of, with_shape

DOT_PRECISIONS = ("ieee", "tf32", "tf32x3")


class MixedOp(TileOp, mixed=["inputs", "outputs"]):
    pass


class MixedSinkOp(MachineOp, mixed=["inputs"]):
    def indexing(self) -> Axes:
        return Axes.unrelated(self, Kind.PARALLEL)


class MixedElementwiseOp(ElementwiseOp, mixed=["inputs", "outputs"]):
    pass


@dataclass(frozen=True)
class Combiner:
    """An associative `arith` op, and the value that changes nothing under it."""

    neutral: Literal["zero", "one", "ones", "lowest", "highest"]
    ufunc: np.ufunc
    read: Compute = signed

    @property
    def on_floats(self) -> bool:
        return self.read is widen

    def identity(self, dtype: DType) -> float:
        highest = float("inf") if dtype.is_float else 2 ** (dtype.bits - 1) - 1
        lowest = -highest if dtype.is_float else -highest - 1
        values = {"zero": 0, "one": 1, "ones": -1, "lowest": lowest, "highest": highest}
        return values[self.neutral]


COMBINERS = {
    "addf": Combiner("zero", np.add, widen),
    "mulf": Combiner("one", np.multiply, widen),
    "maximumf": Combiner("lowest", np.maximum, widen),
    "minimumf": Combiner("highest", np.minimum, widen),
    "addi": Combiner("zero", np.add),
    "muli": Combiner("one", np.multiply),
    "maxsi": Combiner("lowest", np.maximum),
    "minsi": Combiner("highest", np.minimum),
    "maxui": Combiner("zero", np.maximum, unsigned),
    "minui": Combiner("ones", np.minimum, unsigned),
    "andi": Combiner("ones", np.bitwise_and),
    "ori": Combiner("zero", np.bitwise_or),
    "xori": Combiner("zero", np.bitwise_xor),
}
_TYPED = [(name, "f64" if row.on_floats else "i32") for name, row in COMBINERS.items()]
_ADDITION = """({
^bb0(%a: i32, %b: i32):
  %sum = arith.addi %a, %b : i32
  "tile.yield"(%sum) : (i32) -> ()
})"""


def accumulator_dtype(operand: DType) -> DType:
    """What a dot of `operand` gives."""
    if operand.bits == 64:
        return operand
    return dtypes.float32 if operand.is_float else dtypes.int32


class DotOp(TileOp, name="dot", traits=[Pure], out_of_bounds="own"):
    """`lhs @ rhs + accumulator`, for matrices after any number of batch axes.

    Operands of up to 32 bits accumulate in 32, and integers are signed. The optional `precision`
    of f32 operands is ieee (the default), tf32 or tf32x3.
    """

    tile: Result
    lhs: Operand
    rhs: Operand
    accumulator: Operand

    EXAMPLES = (
        ": (f64[m, k], f64[k, n], f64[m, n]) -> f64[m, n]",
        ": (f64[2, m, k], f64[2, k, n], f64[2, m, n]) -> f64[2, m, n]",
    )
    COST = 0

    def indexing(self) -> Axes:
        *batch, row, column, depth = range(len(shape_of(self.tile.type)) + 1)
        result = (*batch, row, column)
        operands = (*batch, row, depth), (*batch, depth, column), result
        return Axes((*[Kind.PARALLEL] * depth, Kind.REDUCED), operands, (result,))

    def batched(self, count: int) -> Mapping[str, object] | None:
        return {} if len(shape_of(self.tile.type)) + count <= 3 else None

    def stream(self) -> Stream:
        add = "addf" if dtype_of(self.tile.type).is_float else "addi"
        return Stream(add, total=2, idle={0: 0, 1: 0})

    def evaluate(self) -> Compute:
        types = numpy_type(self.lhs.type), numpy_type(self.tile.type)
        return matrix_product(*types, uses_tf32=get_attribute(self, "precision") == "tf32")

    def vjp(self, dy: Any, y: Any, lhs: Any, rhs: Any, accumulator: Any) -> list[Any]:
        *batch, row, column = range(len(y.shape))
        swap, same = (*batch, column, row), dict(self.attributes.items())
        lhs, rhs = (
            x.narrowed() if x.value != own else x for x, own in ((lhs, self.lhs), (rhs, self.rhs))
        )
        narrow = dy.to(lhs)
        return [
            narrow.dot(rhs.transpose(swap), **same),
            lhs.transpose(swap).dot(narrow, **same),
            dy,
        ]

    def check(self) -> None:
        expect_tiles(self.tile, *self.operands)
        lhs, rhs = shape_of(self.lhs.type), shape_of(self.rhs.type)
        expect(len(lhs) == len(rhs) >= 2, "needs two tiles of one rank, at least 2")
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


class CombinerOp(TileOp, traits=[Pure], out_of_bounds="spreads"):
    tile: Result
    source: Operand
    combiner: ir.StringAttr
    axis: ir.IntegerAttr

    @property
    def identity(self) -> float:
        return COMBINERS[self.combiner.value].identity(dtype_of(self.source.type))

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axis": self.axis.value + count}

    def stream(self) -> Stream:
        return Stream(self.combiner.value, idle={0: self.identity})

    def evaluate(self) -> Compute:
        row, dtype = COMBINERS[self.combiner.value], numpy_type(self.source.type)
        start, narrow = row.read(scalar(self.identity, dtype)), to_float if row.on_floats else wrap
        # NumPy adds in order along most axes, which in f32 loses far more than the GPU's tree does.
        working = np.float64 if self.combiner.value in ("addf", "mulf") else start.dtype
        combine = self._combine(row.ufunc, self.axis.value, working, start)
        return lambda source: narrow(combine(row.read(source)), dtype)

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
    """Combine the data elements along `axis`, in any order, and drop the axis.

    `combiner` names an `arith` op. With no data elements the result is its identity.

        %sums = "tile.reduce"(%x) {combiner = "addf", axis = 1} : (tensor<4x8xf32>) -> tensor<4xf32>
    """

    EXAMPLES = tuple(f'{{combiner = "{c}", axis = 1}} : ({t}[m, n]) -> {t}[m]' for c, t in _TYPED)
    COST = 1

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.REDUCED})

    def vjp(self, dy: Any, y: Any, x: Any) -> list[Any]:
        axis = self.axis.value

        def spread(total: Any) -> Any:
            return total.repeat(axis, x.shape[axis])

        match self.combiner.value:
            case "addf":
                return [spread(dy)]
            case "mulf":  # The product of the others, without a division by zero.
                is_zero = x == 0
                factors, zeros = is_zero.where(1, x), is_zero.to(x)
                others = spread(dy * factors.reduce("mulf", axis)) / factors
                # One other zero stays a factor, for the sake of second gradients.
                count, own = spread(zeros.sum(axis)) - zeros, is_zero.where(x, 0)
                beside = (count == 1).where(others * (spread(own.sum(axis)) - own), 0)
                return [(count == 0).where(others, beside)]
        is_extreme = x == spread(y)  # Ties share it, as in `torch.amax`.
        share = dy / is_extreme.to(x).sum(axis)
        # Another kernel may round `x` otherwise, so one of them is also known by its position.
        first = is_extreme.where(x.positions(axis), 2**62).reduce("minsi", axis)
        return [(is_extreme | (x.positions(axis) == spread(first))).where(spread(share), 0)]

    def _combine(self, ufunc: np.ufunc, axis: int, working: Any, start: Any) -> Compute:
        return lambda source: ufunc.reduce(source, axis, working, initial=start)


class ScanOp(CombinerOp, name="scan"):
    """Combine each element with the data elements before it, or after it if `reverse` is true."""

    EXAMPLES = tuple(
        f'{{combiner = "{c}", axis = 1, reverse = {way}}} : ({t}[m, n]) -> {t}[m, n]'
        for c, t in _TYPED[:5]
        for way in ("false", "true")
    )
    COST = SLOW

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.SCANNED})

    def vjp(self, dy: Any, y: Any, x: Any) -> list[Any]:
        axis, reverse = self.axis.value, get_attribute(self, "reverse", False)

        def onward(part: Any) -> Any:
            return part.scan("addf", axis, reverse=not reverse)

        match self.combiner.value:
            case "addf":
                return [onward(dy)]
            case "mulf":  # The first zero has a gradient, and the next a second gradient.
                zeros = (x == 0).to(x).scan("addf", axis, reverse=reverse)
                dx = (x == 0).where(0, onward(dy * y) / x)
                for is_nth in ((x == 0) & (zeros == n) for n in (1, 2)):
                    without = is_nth.where(1, x).scan("mulf", axis, reverse=reverse)
                    dx = is_nth.where(onward(dy * without), dx)
                return [dx]
        # Of equal extremes the latest gets it, as in `torch.cummax`.
        is_record = (x == y) | (x != x)
        return [is_record.where(dy.run_sums(is_record, axis, reverse=not reverse), 0)]

    def _combine(self, ufunc: np.ufunc, axis: int, working: Any, start: Any) -> Compute:
        step = -1 if get_attribute(self, "reverse", False) else 1
        in_order = (*[slice(None)] * axis, slice(None, None, step))
        return lambda source: ufunc.accumulate(source[in_order], axis, working)[in_order]


class CustomCombinerOp(MixedOp, traits=[Pure], out_of_bounds="own"):
    axis: ir.IntegerAttr
    body: ir.Region

    evaluate = vjp = None

    def batched(self, count: int) -> Mapping[str, object]:
        return {"axis": self.axis.value + count}

    def stream(self) -> Stream | None:
        """The body must work on tiles as it does on scalars."""
        *ops, _ = self.body.blocks[0].operations
        return Stream(self.body) if all(rules(op).is_elementwise for op in ops) else None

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
    no data elements to combine is out of bounds.
    """

    EXAMPLES = (_ADDITION + " {axis = 1} : (i32[m, n]) -> i32[m]",)
    COST = 1

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.REDUCED})


class ScanWithOp(CustomCombinerOp, name="scan_with"):
    """Scan several tiles together with an associative `body`. It takes `reverse` as `scan` does."""

    EXAMPLES = (_ADDITION + " {axis = 1} : (i32[m, n]) -> i32[m, n]",)
    COST = SLOW

    def indexing(self) -> Axes:
        return Axes.aligned(self, {self.axis.value: Kind.SCANNED})


class YieldOp(
    MixedSinkOp, name="yield", traits=[Pure, ir.IsTerminatorTrait], out_of_bounds="ignored"
):
    """End a region of a `reduce_with`, a `scan_with`, a `fold` or a `custom`."""

    def check(self) -> None:
        parent = self.parent.opview
        is_placed = isinstance(parent, TileOp) and not parent.has_trait(ir.NoTerminatorTrait)
        expect(is_placed, "must end a combiner's body, or a region of a fold or of a user's op")


class LibdeviceOp(ElementwiseOp, name="libdevice"):
    """An elementwise function of f32 or f64 for which upstream has no op."""

    tile: Result
    arguments: Sequence[Operand]
    function: ir.StringAttr

    EXAMPLES = tuple(
        f'{{function = "{row.name}"}} : ({", ".join(["f64[m, n]"] * row.arity)}) -> f64[m, n]'
        for row in FUNCTIONS.values()
        if row.op is None
    )
    COST = SLOW

    def evaluate(self) -> Compute:
        return float_function(FUNCTIONS[self.function.value], numpy_type(self.tile.type))

    def vjp(self, *terms: Any) -> list[Any]:
        return FUNCTIONS[self.function.value].vjp(*terms)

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


class StopGradientOp(ElementwiseOp, name="stop_gradient"):
    """`source`, which `tile-differentiate` takes for a constant."""

    tile: Result
    source: Operand

    EXAMPLES = (": (i32[m, n]) -> i32[m, n]",)
    COST = 0
    vjp = is_constant

    def evaluate(self) -> Compute:
        return lambda source: source

    def expand(self, source: Any) -> Any:
        return source

    def check(self) -> None:
        expect_tiles(self.tile)
        expect(self.source.type == self.tile.type, "keeps the type")


class InlineAsmOp(MixedElementwiseOp, name="inline_asm"):
    """Apply PTX to each group of `pack` elements, with LLVM's `constraints`.

    The optional `reference` names the Python function that the interpreter runs instead.
    """

    assembly: ir.StringAttr
    constraints: ir.StringAttr
    pack: ir.IntegerAttr

    _NEG = 'assembly = "neg.s32 $0, $1;", constraints = "=r,r", pack = 1, reference = "negative"'
    EXAMPLES = (f"{{{_NEG}}} : (i32[m, n]) -> i32[m, n]",)
    evaluate = vjp = None

    def check(self) -> None:
        values = [*self.results, *self.operands]
        expect_tiles(*values)
        expect(len(self.results), "needs a result")
        expect(len({shape_of(value.type) for value in values}) == 1, "needs values of one shape")
        pack = from_attribute(self.pack)
        expect(pack > 0 and pack & (pack - 1) == 0, "needs a `pack` that is a power of two")


class PrintOp(MixedSinkOp, name="print", traits=[Writes], out_of_bounds="ignored"):
    """Print `text` and then the operands. `unsigned` lists those to read as unsigned."""

    text: ir.StringAttr
    unsigned: ir.ArrayAttr

    def check(self) -> None:
        expect_tiles(*self.operands)
        expect(
            set(from_attribute(self.unsigned)) <= set(range(len(self.operands))),
            "needs positions of its operands in `unsigned`",
        )


class AssertOp(AlignedOp, name="assert", traits=[ReadsAndWrites], out_of_bounds="own"):
    """Stop with `message` unless every data element of `condition` is true.

    Outside a grid it is checked on the host, before anything is launched.

    The optional `implicit` marks a check on indices or offsets, which no user has written. It may
    leave out elements that nothing reads by, and stop without its message where that costs speed.
    """

    condition: Operand
    message: ir.StringAttr

    COST, RUNS_ON_HOST = 0, True
    evaluate = vjp = None

    def effects(self) -> Effect:
        return Effect.READ | Effect.WRITE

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
