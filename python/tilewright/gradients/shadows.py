"""The cotangents of a program's arrays, of which its kernels see windows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.core import dtypes
from tilewright.core.arrays import offsets_of
from tilewright.core.dtypes import DType
from tilewright.core.layouts import Layout
from tilewright.gradients import plain
from tilewright.runtime.libraries import Library, layout_of, repeats


class Place(NamedTuple):
    """A window on the array that a slot of a program holds."""

    slot: int
    layout: Layout
    offset: int = 0


class Shadows:
    """Each lies in memory as its array does, so a window on the one is a window on the other."""

    def __init__(self, library: Library, layouts: Mapping[int, Layout]) -> None:
        self._library, self._layouts = library, layouts
        self._memory: dict[int, Any] = {}
        """By slot, a row-major array that reaches from the lowest element to the highest."""
        self._borrowed: set[int] = set()
        """The slots whose memory someone else may still read."""

    def get(self, place: Place) -> Any:
        """`None` stands for zeros."""
        return self._window(place) if place.slot in self._memory else None

    def release(self, slot: int) -> None:
        self._memory.pop(slot, None)

    def add(self, place: Place, part: Any) -> None:
        if self._fills(place):
            self.replace(place, part)
        elif repeats(place.layout):
            self._scatter(place, part)
        else:
            self._own(place)
            plain.add(part, self._window(place))

    def replace(self, place: Place, part: Any) -> None:
        own = part is not None and layout_of(part)
        is_alike = (
            own and own.is_packed and place.layout.is_packed and own.dtype == place.layout.dtype
        )
        if is_alike and self._fills(place):
            self._memory[place.slot] = part
            self._borrowed.add(place.slot)
            return
        self._own(place, is_cleared=not self._fills(place))
        if part is None:
            plain.clear(self._window(place))
        else:
            plain.copy(part, self._window(place))

    def gradient(self, slot: int) -> Any:
        """Of a whole array, as one of its library."""
        layout, memory = self._layouts[slot], self._memory.get(slot)
        if layout.is_packed and memory is not None and tuple(memory.shape) == layout.shape:
            return memory
        if (found := self.get(Place(slot, layout))) is None:
            return self.zeros(layout)
        return plain.copy(found, self._new(layout.shape, layout.dtype))

    def zeros(self, layout: Layout) -> Any:
        return plain.clear(self._new(layout.shape, layout.dtype))

    def _new(self, shape: Sequence[int], dtype: DType) -> Any:
        return self._library.allocator(Layout.packed(shape, dtype))()

    def _span(self, slot: int) -> range:
        return offsets_of(*self._layouts[slot][:2])

    def _fills(self, place: Place) -> bool:
        """Whether it is the first to reach its slot, and reaches each element there once."""
        is_all = math.prod(place.layout.shape) == len(self._span(place.slot))
        is_first = place.slot not in self._memory
        return is_first and is_all and not repeats(place.layout)

    def _window(self, place: Place) -> Any:
        memory, offset = self._memory[place.slot], place.offset - self._span(place.slot).start
        if not offset and layout_of(memory) == place.layout:
            return memory
        return self._library.viewer(place.layout, offset)(memory)

    def _own(self, place: Place, *, is_cleared: bool = True) -> None:
        slot, old = place.slot, self._memory.get(place.slot)
        if old is None:
            layout = self._layouts[slot]
            shape = layout.shape if layout.is_packed else (len(self._span(slot)),)
            memory = self._new(shape, layout.dtype)
            self._memory[slot] = plain.clear(memory) if is_cleared else memory
        elif slot in self._borrowed:
            self._memory[slot] = plain.copy(old, self._new(*layout_of(old)[::2]))
        self._borrowed.discard(slot)

    def _scatter(self, place: Place, part: Any) -> None:
        shape, strides, dtype = place.layout
        span, wide = offsets_of(shape, strides), dtype if dtype.bits > 32 else dtypes.float32
        totals = self.zeros(Layout.packed([len(span)], wide))
        plain.scatter(part, totals, shape, strides, -span.start)
        run = Place(place.slot, Layout.packed([len(span)], dtype), place.offset + span.start)
        self._own(run)
        plain.add(totals, self._window(run))
