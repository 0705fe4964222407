"""Loads, stores and atomics."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tilewright.builder.casts import cast, coerce
from tilewright.builder.pointers import Pointer
from tilewright.builder.shapes import broadcast_sizes, broadcast_to
from tilewright.builder.tracing import current
from tilewright.builder.values import Sizes, Value, as_value, define, partial_sizes_of, type_of
from tilewright.builder.views import Selection, View
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir.tile import memory as ops

Groups: TypeAlias = Sequence[Sequence[Value]]
"""The operands of an access after its array, as the op groups them."""


def load(
    place: object,
    mask: object = None,
    other: object = None,
    *,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
) -> Value:
    access = _Access(place, "load from", writes=False)
    other = access.view.array.other if other is None else other
    fills = [] if other is None else [coerce(other, access.dtype)]
    hints = _hints(ops.LOAD_CACHE_MODIFIERS, cache_modifier, eviction_policy, volatile=volatile)
    fills = [broadcast_to(fill, access.sizes) if fill.sizes else fill for fill in fills]
    return access.read("tile.load", [access.indices, access.mask(mask), fills], **hints)


def store(
    place: object,
    value: object,
    mask: object = None,
    *,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
) -> None:
    access = _Access(place, "store to")
    hints = _hints(ops.STORE_CACHE_MODIFIERS, cache_modifier, eviction_policy)
    access.emit("tile.store", [], [access.fit(value), access.indices, access.mask(mask)], **hints)


def atomic(
    kind: str,
    place: object,
    operand: object,
    mask: object = None,
    *,
    compare: object = None,
    ordering: str | None = None,
    scope: str | None = None,
) -> Value:
    """Values that broadcast to one element all update it."""
    access = _Access(place, "update")
    dtype, narrowest = access.dtype, 16 if kind == "add" and access.dtype.is_float else 32
    if dtype.bits < narrowest or (kind in ("and", "or", "xor") and dtype.is_float):
        raise Error(f"there is no atomic {kind} for {dtype}", remedy="use a 32-bit or 64-bit array")
    operand, mask, compare = (x if x is None else as_value(x) for x in (operand, mask, compare))
    access.widen([value.sizes for value in (operand, mask, compare) if isinstance(value, Value)])
    compared = access.fit(compare) if kind == "cas" else []
    return access.read(
        "tile.atomic",
        [access.fit(operand), access.indices, access.mask(mask), compared],
        kind=kind,
        ordering=_choice("sem", ordering, ops.ATOMIC_ORDERINGS),
        scope=_choice("scope", scope, ops.ATOMIC_SCOPES),
    )


def barrier() -> None:
    current().needs_program()
    current().emit("tile.barrier")


class _Access:
    """A whole-axis body writes through a tile. Its front end finds the array once it is traced."""

    def __init__(self, place: Any, verb: str, *, writes: bool = True) -> None:
        place = place.selection() if isinstance(place, Pointer) else place
        is_loaded = writes and isinstance(place, Value) and current().loaded_arguments
        if not (isinstance(place, View | Selection) or is_loaded):
            kind = "a value" if isinstance(place, Value) else type(place).__name__
            raise Error(
                f"can only {verb} a view of an array, not {kind}",
                remedy="kernels have no pointers: index the array, as in `x.source[indices]`",
            )
        self.place: Any = place
        if not is_loaded:
            self.view.check_accessible()
        self.dtype: DType = self.place.dtype
        self.sizes: Sizes = self.place.sizes
        current().needs_program()

    @property
    def view(self) -> Any:
        return self.place.base if isinstance(self.place, Selection) else self.place

    @property
    def indices(self) -> list[Value]:
        indices = self.place.indices if isinstance(self.place, Selection) else ()
        return [broadcast_to(index, self.sizes) for index in indices]

    def widen(self, shapes: Sequence[Sizes]) -> None:
        if (sizes := broadcast_sizes(self.sizes, *shapes)) == self.sizes:
            return
        if isinstance(view := self.place, View):
            self.place = Selection.of(view if view.ndim else view.unsqueeze(0), {}, 0)
        elif isinstance(self.place, Value):
            self.place = broadcast_to(self.place, sizes)
        self.sizes = sizes

    def fit(self, value: object) -> list[Value]:
        return [broadcast_to(coerce(value, self.dtype), self.sizes)]

    def mask(self, mask: object) -> list[Value]:
        if mask is None:
            return []
        if (value := as_value(mask)).dtype != dtypes.bool_:
            raise Error(f"a mask must hold bools, not {value.dtype}", remedy="compare it with 0")
        return [broadcast_to(cast(value, dtypes.bool_), self.sizes)]

    def emit(
        self, op: str, results: Sequence[ir.Type], groups: Groups, **attributes: Any
    ) -> ir.OpView:
        operands = [self.view.handle, *(value.handle for group in groups for value in group)]
        segments = ir.DenseI32ArrayAttr.get([1, *map(len, groups)])
        return current().emit(op, results, operands, operandSegmentSizes=segments, **attributes)

    def read(self, op: str, groups: Groups, **attributes: Any) -> Value:
        built = self.emit(op, [type_of(self.dtype, self.sizes)], groups, **attributes)
        partial_sizes = self.place.partial_sizes.union(*map(partial_sizes_of, groups))
        return define(built.result, self.dtype, self.sizes, partial_sizes)


def _hints(
    modifiers: Sequence[str], modifier: str | None, policy: str | None, *, volatile: bool = False
) -> dict[str, object]:
    hints: dict[str, object] = {
        "cache_modifier": _choice("cache_modifier", modifier, modifiers),
        "eviction_policy": _choice("eviction_policy", policy, ops.EVICTION_POLICIES),
        "volatile": True if volatile else None,
    }
    if len(given := [name for name, hint in hints.items() if hint]) > 1:
        raise Error(f"PTX cannot combine {' and '.join(given)}", remedy="keep one of them")
    return hints


def _choice(name: str, value: str | None, allowed: Sequence[str]) -> str | None:
    if value not in (None, "", *allowed):
        raise Error(f"{name} cannot be {value!r}", remedy=f"use one of {', '.join(allowed)}")
    return value or None
