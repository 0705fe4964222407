"""Copies of arrays on a GPU, with the strides, alignment and aliasing of the originals."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Self

from tilewright.backends.cuda import _launcher
from tilewright.backends.cuda.driver import Stream
from tilewright.compiler.invocations import Invocation
from tilewright.core.arrays import Array
from tilewright.core.overlap import spans_meet

ALIGNMENT = 256
"""The address of a copy leaves the same remainder by this as that of its original."""


class Scratch(ExitStack):
    """Memory for the work that is queued on a call's stream within a `with` block."""

    def __init__(self, call: Invocation) -> None:
        super().__init__()
        self.stream, self._pool = Stream(call.stream), call.pool
        self._blocks: dict[range, int] = {}

    def __enter__(self) -> Self:
        return self

    def allocate(self, size: int) -> range:
        """If the device has no room, it raises `MemoryError` or what the call's pool raises."""
        if self._pool:
            memory = self._pool.allocator(size)()
            self.callback(id, memory)  # Keeps it until the block ends.
            described = _launcher.describe(memory)
            assert described is not None
            address = described[0]
        else:
            address = self.enter_context(self.stream.memory(size))
        return range(address, address + size)

    def mirror(self, arrays: Iterable[Array], among: Iterable[Array] = ()) -> None:
        """Copy `arrays`, along with those of `among` whose spans meet theirs."""
        spans = [array.span for array in arrays]
        for block in _merge([*spans, *(array.span for array in among)]):
            if any(spans_meet(block, span) for span in spans):
                start = self.allocate(len(block) + ALIGNMENT).start
                self._blocks[block] = start + (block.start - start) % ALIGNMENT
                self.stream.copy(self._blocks[block], block)

    def moved(self, array: Array) -> Array:
        """The copy of `array`, or itself if it has none."""
        for block, start in self._blocks.items():
            if spans_meet(block, array.span):
                return array.replace(address=array.address - block.start + start)
        return array

    def restore(self, array: Array) -> None:
        """Make the copy of `array` equal to it again."""
        if array.size:
            self.stream.copy(self.moved(array).span.start, array.span)


def _merge(spans: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if merged and span.start < merged[-1].stop:
            span = range(merged[-1].start, max(merged.pop().stop, span.stop))
        merged.append(span)
    return merged
