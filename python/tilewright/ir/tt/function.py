"""Device functions, and what a program does besides computing."""

from typing import Any

from tilewright.core.mlir import ext, ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Operand, Pure, ReadsAndWrites, Writes, expect
from tilewright.ir.tt.dialect import TritonOp, expect_tensors
from tilewright.ir.types import element_of, integer

I32: Any = ir.IntegerType[32]


class MixedSinkOp(TritonOp, mixed=["inputs"]):
    pass


class FuncOp(TritonOp, name="func", traits=[ir.IsIsolatedFromAboveTrait]):
    """What each program of a `tile.launch` runs. It takes scalars, pointers and descriptors.

    The optional `arg_attrs` may give a parameter a `tt.divisibility`: a power of two that divides
    an integer, or a pointer's address in bytes.
    """

    sym_name: ir.StringAttr
    function_type: ir.TypeAttr
    body: ir.Region

    @property
    def program(self) -> ir.Block:
        return self.body.blocks[0]

    def check(self) -> None:
        expect(len(self.body.blocks) == 1, "needs a body of one block")
        signature = ir.FunctionType.get(list(self.program.arguments.types), [])
        expect(self.function_type.value == signature, f"has a body of type {signature}")
        operations = self.program.operations
        expect(len(operations) and isinstance(operations[-1], ReturnOp), "must end with tt.return")


class ReturnOp(TritonOp, name="return", traits=[Pure, ir.IsTerminatorTrait]):
    """End a program."""


class ProgramIdOp(TritonOp, name="get_program_id", traits=[Pure]):
    """This program's position in the launch. Our launches have the one axis 0."""

    id: ext.Result[I32]
    axis: ir.IntegerAttr

    def check(self) -> None:
        expect(get_attribute(self, "axis") == 0, "needs axis 0")


class BarrierOp(TritonOp, name="barrier", traits=[ReadsAndWrites]):
    """Wait for all the threads of this program.

    It stands for `gpu.barrier` in Triton 3.6 and for `ttg.barrier` in later versions.
    """


class PrintOp(MixedSinkOp, name="print", traits=[Writes]):
    """Print `prefix` and then each element. `isSigned` has a 0 or a 1 for each operand."""

    prefix: ir.StringAttr
    hex: Any
    isSigned: Any

    def check(self) -> None:
        expect_tensors(*self.operands)
        signs = get_attribute(self, "isSigned")
        expect(isinstance(signs, tuple) and len(signs) == len(self.operands), "needs `isSigned`")


class AssertOp(TritonOp, name="assert", traits=[ReadsAndWrites]):
    """Stop the launch with `message` unless every element of `condition` is true.

    With the optional `faults`, it stops by an illegal access, and has no message.
    """

    condition: Operand
    message: ir.StringAttr

    def check(self) -> None:
        expect_tensors(self.condition)
        expect(element_of(self.condition.type) == integer(1), "needs a condition of i1")
