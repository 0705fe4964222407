"""Ops that touch memory."""

from collections.abc import Sequence
from typing import Any

from tilewright.core.mlir import ext, ir
from tilewright.ir.attributes import from_attribute, get_attribute
from tilewright.ir.caching import remembered
from tilewright.ir.declare import (
    Operand,
    Reads,
    ReadsAndWrites,
    Result,
    Writes,
    expect,
)
from tilewright.ir.interface import Axes, Effect
from tilewright.ir.tile.dialect import (
    DescriptorType,
    MachineOp,
    PointerType,
    ScalarOp,
    expect_element,
    expect_tiles,
    expect_view,
)
from tilewright.ir.types import (
    element_of,
    integer,
    scalar_type,
    shape_of,
    with_element,
    without_leading_ones,
)

EVICTION_POLICIES = ("evict_first", "evict_last")
LOAD_CACHE_MODIFIERS = (".ca", ".cg", ".cv")
STORE_CACHE_MODIFIERS = (".wb", ".cg", ".cs", ".wt")
ATOMIC_KINDS = ("add", "max", "min", "and", "or", "xor", "xchg", "cas")
ATOMIC_ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
ATOMIC_SCOPES = ("cta", "gpu", "sys")
IN_BOUNDS = "in_bounds"


class AccessOp(MachineOp, out_of_bounds="own"):
    """What loads, stores and atomics share. Each has a `tile`: the value that it moves.

    `array` is a view with one level. Without `indices`, element `i` of the tile is element `i` of
    the view, and the tile may be larger than the view. With `indices`, one i64 tile for each axis
    of the view, each element goes where they say. Either way, elements outside the view are out of
    bounds and touch no memory. Nor do elements where `mask` is false, but those are data.

    After `tile-lower-views`, `array` is a pointer, and the one index is an offset in elements.
    """

    indexing = Axes.aligned

    @remembered
    def check_access(self) -> None:
        expect_tiles(self.tile)
        shape, array = shape_of(self.tile.type), self.array.type
        if isinstance(array, PointerType):
            expect_element(array)
            expect(len(self.indices) == 1, "through a pointer takes exactly one index")
            widths = [32, 64]
        else:
            expect_view(array)
            expect(len(array.levels) == 1, "needs a view with one level; index the outer ones")
            widths = [64]
            self._check_shape(array.levels[0], shape)
        element = scalar_type(array.dtype)
        expect(element_of(self.tile.type) == element, f"expects a tile of {element}")
        index_types = [with_element(self.tile.type, integer(width)) for width in widths]
        for index in self.indices:
            expect(index.type in index_types, f"expects indices of type {index_types[-1]}")
        mask_type = with_element(self.tile.type, integer(1))
        expect(self.mask is None or self.mask.type == mask_type, f"expects a mask of {mask_type}")

    def _check_shape(self, sizes: tuple[Any, ...], shape: tuple[Any, ...]) -> None:
        if self.indices:
            expect(len(self.indices) == len(sizes), f"needs {len(sizes)} indices for its view")
            return
        expect(len(shape) == len(sizes), f"moves a tile of rank {len(sizes)}, not {len(shape)}")
        for size, extent in zip(sizes, shape, strict=True):
            too_small = isinstance(size, int) and isinstance(extent, int) and extent < size
            expect(not too_small, f"has {extent} elements for an axis of size {size}")

    def check_choices(self, **choices: tuple[str, ...]) -> None:
        for name, allowed in choices.items():
            value = get_attribute(self, name)
            expect(value in (None, *allowed), f"has {name} {value!r}, not one of {allowed}")


class LoadOp(AccessOp, name="load", traits=[Reads]):
    """Read a tile. Elements that touch no memory hold `other`, a scalar or a tile, or else zero.

    Optional attributes: `cache_modifier`, `eviction_policy`, `volatile` and `in_bounds`. The last
    says that an index which is data lies in the view, or else an assertion fails. So nothing has to
    track what such an index gives, though it still touches no memory.

        %x = "tile.load"(%view) {operandSegmentSizes = array<i32: 1, 0, 0, 0>}
            : (!tile.view<f32, [[4]]>) -> tensor<4xf32>
    """

    tile: Result
    array: Operand
    indices: Sequence[Operand]
    mask: Operand | None = None
    other: Operand | None = None

    def effects(self) -> Effect:
        return Effect.READ | Effect.WRITE if "volatile" in self.attributes else Effect.READ

    def check(self) -> None:
        self.check_access()
        self.check_choices(cache_modifier=LOAD_CACHE_MODIFIERS, eviction_policy=EVICTION_POLICIES)
        fills = (self.tile.type, element_of(self.tile.type))
        expect(self.other is None or self.other.type in fills, f"expects `other` of {fills[1]}")
        hints = [name for name in ("cache_modifier", "eviction_policy") if name in self.attributes]
        expect(
            len(hints) + ("volatile" in self.attributes) <= 1,
            "takes only one of cache_modifier, eviction_policy and volatile, as PTX does",
        )


class StoreOp(AccessOp, name="store", traits=[Writes]):
    """Write a tile to exactly the view's data elements. A scatter also skips those out of bounds.

    Optional attributes: `cache_modifier`, `eviction_policy`, and `disjoint`, which promises that no
    other access touches its elements.
    """

    array: Operand
    tile: Operand
    indices: Sequence[Operand]
    mask: Operand | None = None

    def check(self) -> None:
        self.check_access()
        self.check_choices(cache_modifier=STORE_CACHE_MODIFIERS, eviction_policy=EVICTION_POLICIES)
        expect(
            not ("cache_modifier" in self.attributes and "eviction_policy" in self.attributes),
            "takes only one of cache_modifier and eviction_policy, as PTX does",
        )


class AtomicOp(AccessOp, name="atomic", traits=[ReadsAndWrites]):
    """Combine each element of `tile` into memory, atomically, and give what was there before.

    `kind` is add, max, min, and, or, xor, xchg or cas; cas writes where memory has the bits of
    `compare`. It skips the out-of-bounds elements of every operand, and skipped elements give zero.
    Optional attributes: `ordering` (default acq_rel) and `scope` (default gpu).
    """

    previous: Result
    array: Operand
    tile: Operand
    indices: Sequence[Operand]
    kind: ir.StringAttr
    mask: Operand | None = None
    compare: Operand | None = None

    def check(self) -> None:
        self.check_access()
        self.check_choices(kind=ATOMIC_KINDS, ordering=ATOMIC_ORDERINGS, scope=ATOMIC_SCOPES)
        kind, dtype = from_attribute(self.kind), self.array.type.dtype
        expect(self.previous.type == self.tile.type, "gives a value of its operand's type")
        expect((kind == "cas") == (self.compare is not None), "takes `compare` for cas alone")
        expect(self.compare is None or self.compare.type == self.tile.type, "compares equal types")
        narrowest = 16 if kind == "add" and dtype.is_float else 32
        is_bitwise = kind in ("and", "or", "xor")
        expect(
            dtype.bits >= narrowest and not (is_bitwise and dtype.is_float),
            f"has no {kind} for {dtype}",
        )


class BulkOp(MachineOp, out_of_bounds="ignored"):
    indexing = Axes.unrelated

    def check(self) -> None:
        expect(isinstance(self.descriptor.type, DescriptorType), "expects a descriptor")
        expect_tiles(self.tile)
        box = self.descriptor.type.tile_type
        is_store = isinstance(self, BulkStoreOp)
        allowed = (box, without_leading_ones(box)) if is_store else (box,)
        expect(self.tile.type in allowed, f"moves the descriptor's box, {box}")
        expect(len(self.corner) == len(shape_of(box)), "needs one coordinate for each axis")


class BulkLoadOp(BulkOp, name="bulk_load", traits=[Reads]):
    """Read the box that starts at `corner`. What lies outside the array is zero."""

    tile: Result
    descriptor: Operand
    corner: Sequence[ext.Operand[ir.IntegerType[32]]]


class BulkStoreOp(BulkOp, name="bulk_store", traits=[Writes]):
    """Write the box that starts at `corner`, except what lies outside the array.

    The tile may leave out the box's leading axes of size 1.
    """

    descriptor: Operand
    tile: Operand
    corner: Sequence[ext.Operand[ir.IntegerType[32]]]


class BarrierOp(ScalarOp, name="barrier", traits=[ReadsAndWrites], out_of_bounds="ignored"):
    """Wait until all the threads of this program have finished their earlier accesses."""
