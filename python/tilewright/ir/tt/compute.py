"""Ops that compute on tensors, beyond the `arith` and `math` that Triton takes."""

import operator
from collections.abc import Sequence
from typing import Any

from tilewright.core import dtypes
from tilewright.core.functions import FUNCTIONS, Function
from tilewright.core.mlir import ir
from tilewright.ir.declare import Operand, Pure, Result, expect
from tilewright.ir.tile.dialect import expect_axis
from tilewright.ir.tt.dialect import PointerType, TritonOp, expect_cases, expect_tensors
from tilewright.ir.tt.function import MixedSinkOp
from tilewright.ir.types import dtype_of, element_of, shape_of, with_shape

DOT_PRECISIONS = {"tf32": 0, "tf32x3": 1, "ieee": 2}
ROUND_TO_NEAREST_EVEN = 1
PACKED = "tile.packed"
"""On a cast of 16 bits, or their `&`, `|` or `*` with a constant: it may take two at once."""

_ROUNDED_PRODUCT = Function("mul_rn", operator.mul, lambda y, a, b: (b, a), arity=2)
"""A product that neither LLVM nor `ptxas` contracts with a sum."""

LIBDEVICE = {
    f"__nv_{function.name}{suffix}": (function, dtype)
    for function in FUNCTIONS.values()
    for suffix, dtype in (("f", dtypes.float32), ("", dtypes.float64))
} | {
    "__nv_fmul_rn": (_ROUNDED_PRODUCT, dtypes.float32),
    "__nv_dmul_rn": (_ROUNDED_PRODUCT, dtypes.float64),
}
"""The function and the element type of each symbol."""


class MixedOp(TritonOp, mixed=["inputs", "outputs"]):
    pass


def shortest_dot(operand: dtypes.DType) -> int:
    """The fewest elements that the shared axis of a `tt.dot` may have."""
    return 32 if operand.bits == 8 else 16


class ElementwiseOp(TritonOp, traits=[Pure]):
    def check(self) -> None:
        values = [*self.results, *self.operands]
        expect_tensors(*values)
        expect(len({shape_of(value.type) for value in values}) == 1, "needs values of one shape")
        elements = [element_of(value.type) for value in values]
        expect(not any(isinstance(e, PointerType) for e in elements), "takes no pointers")
        self.check_elements(*map(dtype_of, elements))


class BitcastOp(TritonOp, name="bitcast", traits=[Pure]):
    """Read each element's bits as another type of the same width, or point to such a type."""

    tile: Result
    source: Operand

    def check(self) -> None:
        expect_tensors(self.tile, self.source)
        expect(shape_of(self.tile.type) == shape_of(self.source.type), "keeps the shape")
        result, source = element_of(self.tile.type), element_of(self.source.type)
        if isinstance(result, PointerType) and isinstance(source, PointerType):
            result, source = result.element, source.element
        expect(getattr(result, "width", 0) == getattr(source, "width", 0), "must keep the width")


class FpToFpOp(ElementwiseOp, name="fp_to_fp"):
    """Convert between fp8 and a wider float. Narrowing takes `rounding = 1`, and saturates."""

    tile: Result
    source: Operand

    def check_elements(self, result: dtypes.DType, source: dtypes.DType) -> None:
        expect(
            result.is_float and source.is_float and (result.bits == 8) != (source.bits == 8),
            "converts between fp8 and a wider float",
        )
        expect(("rounding" in self.attributes) == (result.bits == 8), "rounds only to narrow")
        expect_cases(self, rounding={"rtne": ROUND_TO_NEAREST_EVEN})


class PreciseOp(ElementwiseOp):
    tile: Result

    def check_elements(self, *elements: dtypes.DType) -> None:
        expect(set(elements) == {dtypes.float32}, "takes and gives f32")


class PreciseDivFOp(PreciseOp, name="precise_divf"):
    """IEEE division. Triton's `arith.divf` of f32 is an approximation."""

    lhs: Operand
    rhs: Operand


class PreciseSqrtOp(PreciseOp, name="precise_sqrt"):
    """The IEEE square root. Triton's `math.sqrt` of f32 is an approximation."""

    source: Operand


class ExternElementwiseOp(ElementwiseOp, name="extern_elementwise"):
    """Apply the libdevice function `symbol`, such as `__nv_tanhf`, to each element."""

    tile: Result
    arguments: Sequence[Operand]
    symbol: ir.StringAttr
    libname: ir.StringAttr
    libpath: ir.StringAttr
    pure: Any

    def check_elements(self, *elements: dtypes.DType) -> None:
        expect(self.symbol.value in LIBDEVICE, f"knows no symbol {self.symbol}")
        function, dtype = LIBDEVICE[self.symbol.value]
        expect(
            elements == (dtype,) * (1 + function.arity),
            f"needs {function.arity} operands and a result of {dtype.spelling}",
        )


class InlineAsmOp(MixedOp, name="elementwise_inline_asm", traits=[Pure]):
    """Apply PTX to each group of `packed_element` elements.

    The optional `reference` is that of `tile.inline_asm`. Triton ignores it.
    """

    asm_string: ir.StringAttr
    constraints: ir.StringAttr
    packed_element: ir.IntegerAttr
    pure: Any

    def check(self) -> None:
        expect_tensors(*self.results, *self.operands)
        shapes = {shape_of(value.type) for value in (*self.results, *self.operands)}
        expect(len(self.results) and len(shapes) == 1, "needs a result, and values of one shape")


class DotOp(TritonOp, name="dot", traits=[Pure]):
    """`lhs @ rhs + accumulator`, of rank 2 or 3. Integers are signed.

    The shared axis has at least 16 elements, or 32 for 8-bit types. `inputPrecision` is 0 for tf32,
    1 for tf32x3 and 2 for ieee.
    """

    tile: Result
    lhs: Operand
    rhs: Operand
    accumulator: Operand
    inputPrecision: ir.IntegerAttr

    def check(self) -> None:
        expect_tensors(*self.operands)
        lhs, rhs, result = (shape_of(value.type) for value in self.operands)
        expect(
            len(lhs) in (2, 3)
            and rhs[:-1] == (*lhs[:-2], lhs[-1])
            and result == lhs[:-1] + rhs[-1:],
            f"cannot add {list(lhs)} times {list(rhs)} to {list(result)}",
        )
        expect(self.tile.type == self.accumulator.type, "gives its accumulator's type")
        expect(element_of(self.lhs.type) == element_of(self.rhs.type), "multiplies equal types")
        shortest = shortest_dot(dtype_of(self.lhs.type))
        expect(lhs[-1] >= shortest, f"needs a shared axis of at least {shortest} elements")
        expect_cases(self, inputPrecision=DOT_PRECISIONS)


class ReduceReturnOp(MixedSinkOp, name="reduce_return", traits=[Pure, ir.IsTerminatorTrait]):
    """End the body of a `tt.reduce`. Triton spells it `tt.reduce.return`, which IRDL cannot."""


class ScanReturnOp(MixedSinkOp, name="scan_return", traits=[Pure, ir.IsTerminatorTrait]):
    """End the body of a `tt.scan`. Triton spells it `tt.scan.return`, which IRDL cannot."""


class CombinerOp(MixedOp, traits=[Pure]):
    axis: ir.IntegerAttr
    body: ir.Region

    def check_combiner(self, terminator: Any, *, keeps_axis: bool) -> None:
        expect_tensors(*self.operands)
        shapes = {shape_of(source.type) for source in self.operands}
        expect(len(shapes) == 1, "needs operands of one shape")
        shape = shapes.pop()
        axis = expect_axis(self.axis, len(shape))
        kept = shape if keeps_axis else shape[:axis] + shape[axis + 1 :]
        results = [with_shape(source.type, kept) for source in self.operands]
        expect(list(self.results.types) == results, f"gives results of shape {list(kept)}")
        expect(len(self.body.blocks) == 1, "needs a body of one block")
        block, elements = self.body.blocks[0], list(map(element_of, results))
        expect(
            list(block.arguments.types) == elements * 2
            and len(block.operations)
            and isinstance(block.operations[-1], terminator)
            and [value.type for value in block.operations[-1].operands] == elements,
            "needs a body that takes two of each element and returns one",
        )


class ReduceOp(CombinerOp, name="reduce"):
    """Reduce tensors together along `axis`. The body takes the left scalars, then the right."""

    def check(self) -> None:
        self.check_combiner(ReduceReturnOp, keeps_axis=False)


class ScanOp(CombinerOp, name="scan"):
    """Scan tensors together along `axis`, from its end if `reverse` is true."""

    reverse: Any

    def check(self) -> None:
        self.check_combiner(ScanReturnOp, keeps_axis=True)
