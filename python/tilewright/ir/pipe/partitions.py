"""Warps that run different code, and the barriers by which they tell each other."""

from tilewright.core.mlir import ext, ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.declare import Operand, ReadsAndWrites, Result, expect
from tilewright.ir.pipe.dialect import I32, BarriersType, PipeOp, expect_type

_HAS_BODY = [ReadsAndWrites, ir.NoTerminatorTrait]


class SpecializeOp(PipeOp, name="specialize", traits=_HAS_BODY):
    """Run the partitions in `body` at once, and wait for them all.

    They may use scalars, descriptors, pointers, rings and barriers from outside, but no tiles.
    """

    body: ir.Region

    @property
    def partitions(self) -> list["PartitionOp"]:
        return list(self.body.blocks[0].operations)

    def check(self) -> None:
        is_plain = len(self.body.blocks) == 1 and not len(self.body.blocks[0].arguments)
        expect(is_plain and self.partitions, "needs one block, with no arguments and some ops")
        expect(all(isinstance(op, PartitionOp) for op in self.partitions), "holds only partitions")


class PartitionOp(PipeOp, name="partition", traits=_HAS_BODY):
    """The code of some `warps`, each thread of which has so many `registers`."""

    warps: ir.IntegerAttr
    registers: ir.IntegerAttr
    body: ir.Region

    def check(self) -> None:
        expect(isinstance(self.parent.opview, SpecializeOp), "must stand in a pipe.specialize")
        is_plain = len(self.body.blocks) == 1 and not len(self.body.blocks[0].arguments)
        expect(is_plain, "needs one block, with no arguments")
        expect(get_attribute(self, "warps") in (1, 4), "needs one warp, or a group of four")
        registers = get_attribute(self, "registers")
        expect(registers in range(24, 257, 8), "needs from 24 to 256 registers, in steps of 8")


class InitOp(PipeOp, name="init", traits=[ReadsAndWrites]):
    """New barriers, each of which completes a phase after `count` arrivals."""

    barriers: Result
    count: ir.IntegerAttr

    def check(self) -> None:
        expect_type(self.barriers, BarriersType)
        expect(self.barriers.type.slots > 0 < get_attribute(self, "count"), "needs positive counts")


class WaitOp(PipeOp, name="wait", traits=[ReadsAndWrites]):
    """Wait until the parity of the phase that a barrier is in differs from `parity`.

    So parity 0 waits for the first phase to complete, and on a new barrier parity 1 does not wait.
    """

    barriers: Operand
    slot: ext.Operand[I32]
    parity: ext.Operand[I32]

    def check(self) -> None:
        expect_type(self.barriers, BarriersType)


class ArriveOp(PipeOp, name="arrive", traits=[ReadsAndWrites]):
    """If `condition` holds, arrive once for the whole partition, when all its warps have come."""

    barriers: Operand
    slot: ext.Operand[I32]
    condition: ext.Operand[ir.IntegerType[1]]

    def check(self) -> None:
        expect_type(self.barriers, BarriersType)
