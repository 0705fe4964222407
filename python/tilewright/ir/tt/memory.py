"""Ops on pointers and descriptors."""

from collections.abc import Sequence

from tilewright.core.mlir import ext, ir
from tilewright.ir.declare import (
    Operand,
    Pure,
    Reads,
    ReadsAndWrites,
    Result,
    Writes,
    expect,
)
from tilewright.ir.tt.dialect import (
    DescriptorType,
    PointerType,
    TritonOp,
    expect_cases,
    expect_tensors,
)
from tilewright.ir.tt.function import I32
from tilewright.ir.types import (
    element_of,
    integer,
    shape_of,
    with_element,
    without_leading_ones,
)

CACHE_MODIFIERS = {"none": 1, "ca": 2, "cg": 3, "wb": 4, "cs": 5, "wt": 6, "cv": 7}
EVICTION_POLICIES = {"evict_normal": 1, "evict_first": 2, "evict_last": 3}
ATOMIC_ORDERINGS = {"relaxed": 1, "acquire": 2, "release": 3, "acq_rel": 4}
ATOMIC_SCOPES = {"gpu": 1, "cta": 2, "sys": 3}
ATOMIC_KINDS = {
    kind: number
    for number, kind in enumerate(
        ("and", "or", "xor", "add", "fadd", "max", "min", "umax", "umin", "exch"), start=1
    )
}


class AddPtrOp(TritonOp, name="addptr", traits=[Pure]):
    """Move each pointer by a signed `offset`, in elements."""

    moved: Result
    pointer: Operand
    offset: Operand

    def check(self) -> None:
        expect_tensors(*self.operands)
        expect(isinstance(element_of(self.pointer.type), PointerType), "expects pointers")
        expect(self.moved.type == self.pointer.type, "keeps the type")
        offsets = [with_element(self.pointer.type, integer(bits)) for bits in (32, 64)]
        expect(self.offset.type in offsets, "needs an i32 or i64 offset for each pointer")


class AccessOp(TritonOp):
    """What loads, stores and atomics share: each element has a pointer, and maybe a mask."""

    def check_access(self, mask: ir.Value | None, *tiles: ir.Value | None) -> None:
        expect_tensors(*self.operands)
        pointer = element_of(self.pointer.type)
        expect(isinstance(pointer, PointerType), "expects pointers")
        moved = with_element(self.pointer.type, pointer.element)
        expect(all(tile is None or tile.type == moved for tile in tiles), f"moves {moved}")
        mask_type = with_element(moved, integer(1))
        expect(mask is None or mask.type == mask_type, f"expects a mask of {mask_type}")
        expect_cases(self, cache=CACHE_MODIFIERS, evict=EVICTION_POLICIES)
        expect_cases(self, atomic_rmw_op=ATOMIC_KINDS, sem=ATOMIC_ORDERINGS, scope=ATOMIC_SCOPES)


class LoadOp(AccessOp, name="load", traits=[Reads]):
    """Read through pointers. Where `mask` is false, the element is `other`, or else undefined.

    Optional attributes: `cache`, `evict` and `isVolatile`.
    """

    tile: Result
    pointer: Operand
    mask: Operand | None = None
    other: Operand | None = None

    def check(self) -> None:
        self.check_access(self.mask, self.tile, self.other)
        expect(self.other is None or self.mask is not None, "takes `other` only with a mask")


class StoreOp(AccessOp, name="store", traits=[Writes]):
    """Write through pointers, where `mask` is true. Optional attributes: `cache` and `evict`."""

    pointer: Operand
    tile: Operand
    mask: Operand | None = None

    def check(self) -> None:
        self.check_access(self.mask, self.tile)


class AtomicRMWOp(AccessOp, name="atomic_rmw", traits=[ReadsAndWrites]):
    """Combine each element into memory, and give what was there. Masked elements are undefined.

    `atomic_rmw_op` counts from 1 through and, or, xor, add, fadd, max, min, umax, umin and exch.
    """

    previous: Result
    pointer: Operand
    tile: Operand
    atomic_rmw_op: ir.IntegerAttr
    sem: ir.IntegerAttr
    scope: ir.IntegerAttr
    mask: Operand | None = None

    def check(self) -> None:
        self.check_access(self.mask, self.previous, self.tile)


class AtomicCASOp(AccessOp, name="atomic_cas", traits=[ReadsAndWrites]):
    """Write each element where memory has the bits of `compare`, and give what was there."""

    previous: Result
    pointer: Operand
    compare: Operand
    tile: Operand
    sem: ir.IntegerAttr
    scope: ir.IntegerAttr

    def check(self) -> None:
        self.check_access(None, self.previous, self.compare, self.tile)


class DescriptorOp(TritonOp):
    def check(self) -> None:
        expect_tensors(self.tile)
        expect(isinstance(self.descriptor.type, DescriptorType), "expects a descriptor")
        box = self.descriptor.type.tile_type
        expect(self.tile.type in (box, without_leading_ones(box)), "moves its descriptor's box")
        expect(len(self.corner) == len(shape_of(box)), "needs a coordinate per axis")


class DescriptorLoadOp(DescriptorOp, name="descriptor_load", traits=[Reads]):
    """Read the box that starts at `corner`. What lies outside the array is zero."""

    tile: Result
    descriptor: Operand
    corner: Sequence[ext.Operand[I32]]


class DescriptorStoreOp(DescriptorOp, name="descriptor_store", traits=[Writes]):
    """Write the box that starts at `corner`, except what lies outside the array."""

    descriptor: Operand
    tile: Operand
    corner: Sequence[ext.Operand[I32]]
