"""Loads, stores and atomics of the `tile` dialect, through views and through pointers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.analysis.involvement import index_axes
from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.memory import (
    Access,
    AccessKind,
    Memory,
    atomic_function,
    from_bits,
    to_bits,
)
from tilewright.backends.interpreter.out_of_bounds import (
    Condition,
    conditions_of,
    elements_of,
    union,
    with_out_of_bounds,
)
from tilewright.backends.interpreter.shapes import spread
from tilewright.backends.interpreter.views import View
from tilewright.core.errors import Error
from tilewright.ir.attributes import get_attribute
from tilewright.ir.numerics import numpy_type, scalar
from tilewright.ir.tile import AccessOp
from tilewright.ir.types import Extent, shape_of


@dataclass(frozen=True, slots=True)
class _Site:
    """What loads, stores and atomics know before they run."""

    kind: AccessKind
    extents: tuple[Extent, ...]
    index_axes: tuple[frozenset[int], ...]
    mask_axes: frozenset[int] | None

    @staticmethod
    def of(op: AccessOp, kind: AccessKind) -> "_Site":
        axes = tuple(map(index_axes, op.indices))
        mask_axes = None if op.mask is None else index_axes(op.mask)
        return _Site(kind, shape_of(op.tile.type), axes, mask_axes)

    @property
    def has_mask(self) -> bool:
        return self.mask_axes is not None

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Any, Sequence[Any]]:
        """The indices, the mask, and what follows them."""
        count = len(self.index_axes)
        mask = operands[count] if self.has_mask else np.True_
        return operands[:count], mask, operands[count + self.has_mask :]

    def window(self, frame: Frame, array: View | Memory) -> Any:
        if self.index_axes or self.has_mask or not isinstance(array, View):
            return None
        return array.window(frame.shape(self.extents))

    def resolve(
        self,
        frame: Frame,
        array: View | Memory,
        indices: Sequence[Any],
        mask: Any,
        skipped: Sequence[Condition],
    ) -> tuple[Access, list[Condition]]:
        """The cells to touch, and the out-of-bounds conditions, which include `skipped`."""
        shape = frame.shape(self.extents)
        indices = [elements_of(index) for index in indices]
        if isinstance(array, Memory):
            memory, offsets, conditions, active = array, indices[0], [*skipped], elements_of(mask)
        else:
            assert isinstance(array.array, Memory)
            off = np.zeros((1,) * len(shape), bool)
            if indices and self.kind == "read" and self.mask_axes is not None:
                off = ~_along(elements_of(mask), self.mask_axes, shape)
            if indices:
                indices = [
                    _along(*pair, shape) for pair in zip(indices, self.index_axes, strict=True)
                ]
            else:
                _expect_room(array, shape)
                indices = list(np.indices(shape, sparse=True))[: len(array.shape)]
            offsets, conditions, padded = array.locate(indices, off)
            memory, active = array.array, elements_of(mask) & ~padded
            conditions += skipped
        active = active & ~union(conditions)
        return Access.of(frame, self.kind, memory, offsets, active, shape), conditions


def _along(index: Any, axes: frozenset[int], shape: tuple[int, ...]) -> Any:
    """`index` at full length along `axes`, which its conditions then involve."""
    return spread(index, tuple(n if axis in axes else 1 for axis, n in enumerate(shape)))


def _expect_room(view: View, shape: tuple[int, ...]) -> None:
    if any(elements < size for elements, size in zip(shape, view.shape, strict=True)):
        raise Error(f"a tile of shape {list(shape)} cannot hold a view of shape {list(view.shape)}")


@rule("tile.load")
def _load(op: AccessOp, decoder: Decoder) -> Evaluate:
    site, dtype = _Site.of(op, "read"), numpy_type(op.tile.type)
    zero, tracks_bounds = scalar(0, dtype), decoder.tracks_bounds

    def evaluate(frame: Frame, array: Any, *operands: Any) -> Any:
        if (window := site.window(frame, array)) is not None:
            return from_bits(window.copy(), dtype)
        indices, mask, other = site.split(operands)
        skipped = conditions_of(*indices, mask)
        access, conditions = site.resolve(frame, array, indices, mask, skipped)
        elements = access.read(elements_of(other[0]) if other else zero)
        return with_out_of_bounds(elements, conditions) if tracks_bounds else elements

    return evaluate


@rule("tile.store")
def _store(op: AccessOp, decoder: Decoder) -> Evaluate:
    site = _Site.of(op, "write")

    def evaluate(frame: Frame, array: Any, value: Any, *operands: Any) -> None:
        if (window := site.window(frame, array)) is not None:
            array.array.expect_writable()
            window[...] = to_bits(elements_of(value))
            return
        indices, mask, _ = site.split(operands)
        skipped = conditions_of(value, *indices, mask) if indices else []
        access, _ = site.resolve(frame, array, indices, mask, skipped)
        access.write(elements_of(value))

    return evaluate


@rule("tile.atomic")
def _atomic(op: AccessOp, decoder: Decoder) -> Evaluate:
    site, kind = _Site.of(op, "update"), get_attribute(op, "kind")
    combine = atomic_function(kind, op.array.type.dtype.kind, numpy_type(op.tile.type))
    tracks_bounds = decoder.tracks_bounds

    def evaluate(frame: Frame, array: Any, value: Any, *operands: Any) -> Any:
        indices, mask, compare = site.split(operands)
        skipped = conditions_of(value, *operands)
        access, conditions = site.resolve(frame, array, indices, mask, skipped)
        previous = access.update(combine, *map(elements_of, (value, *compare)))
        return with_out_of_bounds(previous, conditions) if tracks_bounds else previous

    return evaluate
