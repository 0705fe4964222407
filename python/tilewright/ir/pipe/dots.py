"""Dots that the tensor cores compute while the warps go on."""

from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Operand, Pure, ReadsAndWrites, Result, expect
from tilewright.ir.pipe.dialect import BufferType, FragmentType, PipeOp, expect_matrix, expect_type
from tilewright.ir.tile.compute import accumulator_dtype
from tilewright.ir.types import dtype_of, shape_of


class PackOp(PipeOp, name="pack", traits=[Pure]):
    """A tile as the left operand of a dot."""

    fragment: Result
    tile: Operand

    def check(self) -> None:
        expect_type(self.fragment, FragmentType)
        expect_matrix(self.tile.type)
        expect(self.fragment.type.tile_type == self.tile.type, "keeps the tile's type")


class DotOp(PipeOp, name="dot", traits=[ReadsAndWrites]):
    """Start `lhs @ rhs + accumulator`. The dots of a partition finish in order.

    Until a `pipe.await` has seen it finish, its buffers are in use, and its result is *in flight*:
    good only as another dot's accumulator, for `pipe.await`, and to be carried by a loop.
    """

    tile: Result
    lhs: Operand
    rhs: Operand
    accumulator: Operand

    def check(self) -> None:
        expect_type(self.lhs, BufferType, FragmentType)
        expect_type(self.rhs, BufferType)
        expect_matrix(self.tile.type)
        lhs, rhs = self.lhs.type.tile_type, self.rhs.type.tile_type
        (rows, depth), (again, columns) = shape_of(lhs), shape_of(rhs)
        expect((depth, dtype_of(lhs)) == (again, dtype_of(rhs)), f"cannot multiply {lhs} by {rhs}")
        gives = shape_of(self.tile.type), dtype_of(self.tile.type)
        expect(gives == ((rows, columns), accumulator_dtype(dtype_of(lhs))), "has the wrong result")
        expect(self.accumulator.type == self.tile.type, "needs an accumulator of its result's type")
        is_fitting = not isinstance(self.lhs.type, FragmentType) or self.lhs.type.columns == columns
        expect(is_fitting, f"needs a fragment for {columns} columns")


class MixedOp(PipeOp, mixed=["inputs", "outputs"]):
    pass


class AwaitOp(MixedOp, name="await", traits=[ReadsAndWrites]):
    """Wait for all of this partition's dots but the last `pending`, and give the operands again.

    They are results of dots, which are no longer in flight if those have finished, and fragments,
    which keep their registers until here.
    """

    pending: ir.IntegerAttr

    def check(self) -> None:
        expect(get_attribute(self, "pending") >= 0, "cannot leave a negative number pending")
        is_same = [value.type for value in self.operands] == list(self.results.types)
        expect(len(self.operands) and is_same, "needs operands, and gives their types")
