"""Arrays as flat memory, and the reads, writes and atomic updates of it.

Offsets count elements from an array's first one, and so may be negative.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.backends.interpreter.machine import Frame
from tilewright.backends.interpreter.shapes import spread
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.ir.numerics import NumpyType, bits_type
from tilewright.ir.upstream import arithmetic

AccessKind: TypeAlias = Literal["read", "write", "update"]


@dataclass
class Array:
    """What the host knows of an array argument. Strides count elements."""

    index: int
    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @cached_property
    def reach(self) -> tuple[int, int]:
        """The lowest offset of an element, and one more than the highest."""
        if 0 in self.shape:
            return 0, 0
        moves = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(move, 0) for move in moves), sum(max(move, 0) for move in moves) + 1

    def over(self, cells: Any) -> Any:
        """Arrange `cells`, one for each offset within `reach`, as the array's elements."""
        return strided(cells, -self.reach[0], self.shape, self.strides)


class Observer(Protocol):
    def observe(self, frame: Frame, memory: "Memory", kind: AccessKind, cells: Any) -> None:
        """Note that the running program touches the given positions of `memory.cells`."""


class Memory(Array):
    """An array argument with its data."""

    def __init__(
        self, index: int, name: str, dtype: DType, data: Any, observers: Sequence[Observer]
    ) -> None:
        sizes_and_steps = list(zip(data.shape, data.strides, strict=True))
        if any(step % data.itemsize for size, step in sizes_and_steps if size > 1):
            raise Error(
                f"the strides of {name} are not whole elements", remedy="pass a copy of the array"
            )
        strides = tuple(step // data.itemsize for step in data.strides)
        super().__init__(index, name, dtype, data.shape, strides)
        self.address: int = data.ctypes.data
        self.observers = observers
        rising = [slice(None, None, -1 if stride < 0 else 1) for stride in strides]
        lowest = data.view(bits_type(data.dtype))[(*rising, ...)]
        self.cells = as_strided(lowest, (self.reach[1] - self.reach[0],), (data.itemsize,))
        """The bits of everything within `reach`, the gaps between elements too."""

    @cached_property
    def _is_element(self) -> Any:
        """Which cells are elements, or `None` if all are."""
        moving = [(abs(s), n) for s, n in zip(self.strides, self.shape, strict=True) if s and n > 1]
        covered = 1
        for stride, size in sorted(moving):
            if stride > covered:
                is_element = np.zeros(len(self.cells), bool)
                self.over(is_element)[...] = True
                return is_element
            covered += (size - 1) * stride
        return None

    def check(self, kind: AccessKind, cells: Any) -> None:
        """Refuse an access to anything but the array's own elements."""
        stray = (cells < 0) | (cells >= len(self.cells))
        if not stray.any() and self._is_element is not None:
            stray = ~self._is_element[cells]
        if stray.any():
            raise Error(
                f"this {kind}s offset {cells[stray].flat[0] + self.reach[0]} of {self.name}, "
                f"which is not one of its elements (shape {self.shape}, strides {self.strides})"
            )

    def expect_writable(self) -> None:
        if not self.cells.flags.writeable:
            raise Error(f"cannot write to {self.name}, which is read-only")


def strided(cells: Any, start: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    return as_strided(cells[start:], shape, [stride * cells.itemsize for stride in strides])


def from_bits(bits: Any, dtype: NumpyType) -> Any:
    return bits != 0 if dtype == np.bool_ else bits.view(dtype)


def to_bits(elements: Any) -> Any:
    return elements.view(bits_type(elements.dtype))


@dataclass(frozen=True, slots=True)
class Access:
    """The cells that the active elements of a tile touch, in row-major order of the elements."""

    memory: Memory
    shape: tuple[int, ...]
    active: Any
    """Which elements touch memory, or `None` if all do."""
    cells: Any

    @staticmethod
    def of(
        frame: Frame,
        kind: AccessKind,
        memory: Memory,
        offsets: Any,
        active: Any,
        shape: tuple[int, ...],
    ) -> "Access":
        cells = spread(np.subtract(offsets, memory.reach[0], dtype=np.int64), shape)
        active = None if active.all() else spread(active, shape)
        cells = cells.reshape(-1) if active is None else cells[active]
        memory.check(kind, cells)
        if kind != "read" and cells.size:
            memory.expect_writable()
        for observer in memory.observers:
            observer.observe(frame, memory, kind, cells)
        return Access(memory, shape, active, cells)

    def read(self, other: Any) -> Any:
        return self._scatter(from_bits(self.memory.cells[self.cells], other.dtype), other)

    def write(self, elements: Any) -> None:
        if self.cells.size:
            self.memory.cells[self.cells] = to_bits(self._gather(elements))

    def update(self, combine: Callable[..., Any], *operands: Any) -> Any:
        """Replace each cell by `combine(cell, *elements)`, one by one, and give what was there."""
        memory, dtype = self.memory.cells, operands[0].dtype
        operands = tuple(map(self._gather, operands))
        previous = np.zeros(len(self.cells), dtype)
        for elements in _rounds(self.cells):
            cells = self.cells[elements]
            previous[elements] = old = memory[cells].view(dtype)
            memory[cells] = to_bits(combine(old, *(operand[elements] for operand in operands)))
        return self._scatter(previous, np.zeros((), dtype))

    def _gather(self, elements: Any) -> Any:
        elements = spread(elements, self.shape)
        return elements.reshape(-1) if self.active is None else elements[self.active]

    def _scatter(self, values: Any, other: Any) -> Any:
        if self.active is None:
            return values.reshape(self.shape)[()]
        elements = np.empty(self.shape, values.dtype)
        elements[...] = other
        elements[self.active] = values
        return elements[()]


def _rounds(cells: Any) -> list[Any]:
    """Split elements into as few groups as can be, so that no group touches a cell twice."""
    if not cells.size:
        return []
    order = np.argsort(cells, kind="stable")
    repeats = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    by_round = order[np.argsort(repeats, kind="stable")]
    return np.split(by_round, np.cumsum(np.bincount(repeats))[:-1])


_ATOMIC_OPS = {
    "add": ("addf", "addi", "addi"),
    "max": ("maximumf", "maxsi", "maxui"),
    "min": ("minimumf", "minsi", "minui"),
    "and": (None, "andi", "andi"),
    "or": (None, "ori", "ori"),
    "xor": (None, "xori", "xori"),
}
"""The `arith` op of each kind of atomic, on floats, signed and unsigned integers."""


def atomic_function(kind: str, numbers: str, dtype: NumpyType) -> Callable[..., Any]:
    """What an atomic does to a cell. `numbers` is "float", "int" or "uint"."""
    if kind == "xchg":
        return lambda old, new: new
    if kind == "cas":
        return lambda old, new, expected: np.where(to_bits(old) == to_bits(expected), new, old)
    return arithmetic(f"arith.{_ATOMIC_OPS[kind][('float', 'int', 'uint').index(numbers)]}", dtype)
