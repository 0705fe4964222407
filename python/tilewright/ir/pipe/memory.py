"""Shared memory, and the copies that TMA makes to and from it."""

from collections.abc import Sequence

from tilewright.core.mlir import ext
from tilewright.ir.declare import Operand, Pure, Reads, ReadsAndWrites, Result, expect
from tilewright.ir.pipe.dialect import (
    I32,
    BarriersType,
    BufferType,
    PipeOp,
    RingType,
    expect_matrix,
    expect_type,
)
from tilewright.ir.types import shape_of, with_shape, without_leading_ones


class AllocOp(PipeOp, name="alloc", traits=[ReadsAndWrites]):
    """A new ring, whose slots hold nothing yet."""

    ring: Result

    def check(self) -> None:
        expect_type(self.ring, RingType)
        expect_matrix(self.ring.type.tile_type, or_vector=True)
        expect(self.ring.type.slots > 0, "needs a slot")


class SlotOp(PipeOp, name="slot", traits=[Pure]):
    """One slot of a ring. The result's type says whether it is seen transposed."""

    buffer: Result
    ring: Operand
    slot: ext.Operand[I32]

    def check(self) -> None:
        expect_type(self.ring, RingType)
        expect_type(self.buffer, BufferType)
        held, step = self.ring.type.tile_type, -1 if self.buffer.type.is_transposed else 1
        seen = with_shape(held, shape_of(held)[::step])
        expect(self.buffer.type.tile_type == seen, f"gives a buffer of {seen}")


class ReadOp(PipeOp, name="read", traits=[Reads]):
    """What a buffer holds, in registers. Along one axis, each element may come several times."""

    tile: Result
    buffer: Operand

    def check(self) -> None:
        expect_type(self.buffer, BufferType)
        held, shape = self.buffer.type.tile_type, shape_of(self.tile.type)
        is_alike = len(shape) == len(shape_of(held)) and with_shape(held, shape) == self.tile.type
        pairs = zip(shape, shape_of(held), strict=False)
        changes = [size % own for size, own in pairs if size != own]
        expect(is_alike and changes in ([], [0]), "gives its buffer's tile")


class WriteOp(PipeOp, name="write", traits=[ReadsAndWrites]):
    """Fill a buffer from registers, so that this partition's later stores and dots see it."""

    buffer: Operand
    tile: Operand

    def check(self) -> None:
        expect_type(self.buffer, BufferType)
        expect(self.tile.type == self.buffer.type.tile_type, "takes its buffer's tile")


class TransferOp(PipeOp, traits=[ReadsAndWrites]):
    def check_box(self) -> None:
        expect_type(self.buffer, BufferType)
        expect(hasattr(self.descriptor.type, "tile_type"), "expects a descriptor")
        box, buffer = self.descriptor.type.tile_type, self.buffer.type
        is_box = buffer.tile_type == without_leading_ones(box) and not buffer.is_transposed
        expect(is_box, f"moves the descriptor's box, {box}, less its leading axes of size 1")
        expect(len(self.corner) == len(shape_of(box)), "needs one coordinate for each axis")


class LoadOp(TransferOp, name="load"):
    """Start a `tile.bulk_load` into `buffer`. When it is done, it arrives at the barrier."""

    descriptor: Operand
    buffer: Operand
    barriers: Operand
    slot: ext.Operand[I32]
    corner: Sequence[ext.Operand[I32]]

    def check(self) -> None:
        expect_type(self.barriers, BarriersType)
        self.check_box()


class StoreOp(TransferOp, name="store"):
    """Start a `tile.bulk_store` from `buffer`, which is in use until the next `pipe.drain`."""

    descriptor: Operand
    buffer: Operand
    corner: Sequence[ext.Operand[I32]]

    def check(self) -> None:
        self.check_box()


class DrainOp(PipeOp, name="drain", traits=[ReadsAndWrites]):
    """Wait until this partition's stores have read their buffers. It must do so before it ends."""
