"""Reports of elements that are written by two programs, or by none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Frame
from tilewright.backends.interpreter.memory import AccessKind, Memory
from tilewright.core.errors import Error, Span

_wanted: ContextVar[tuple[bool, bool] | None] = ContextVar("checks", default=None)


@contextmanager
def check_writes(*, races: bool = True, gaps: bool = True) -> Iterator[None]:
    """Make the kernels that the interpreter runs in this block raise `Error` for a bad write.

    With `races`, for an element that two programs write, or one store writes twice, unless both
    writes are atomic. With `gaps`, for an element that nothing writes, in an array that the kernel
    stores to. Kernels that run on a GPU are not checked.
    """
    token = _wanted.set((races, gaps))
    try:
        yield
    finally:
        _wanted.reset(token)


class _Writers:
    """For each cell of an array, a program that has stored to it and one that has updated it.

    Programs are numbered from 1 through all the grids, in the order in which they first write.
    """

    def __init__(self, memory: Memory) -> None:
        self.stored, self.updated = np.zeros((2, len(memory.cells)), np.int64)


@dataclass(frozen=True)
class _Writer:
    launch: int
    position: tuple[int, ...] | None


class WriteChecker:
    def __init__(self, races: bool, gaps: bool) -> None:
        self._races, self._gaps = races, gaps
        self._arrays: dict[int, _Writers] = {}
        self._programs = [_Writer(-1, None)]
        self._first_of_launch = 1

    @staticmethod
    def if_wanted() -> "WriteChecker | None":
        wanted = _wanted.get()
        return None if wanted is None else WriteChecker(*wanted)

    def observe(self, frame: Frame, memory: Memory, kind: AccessKind, cells: Any) -> None:
        if kind == "read":
            return
        program, writers = self._number(frame), self._writers(memory)
        if self._races:
            self._check_programs(memory, cells, writers.stored)
        if self._races and kind == "write":
            self._check_programs(memory, cells, writers.updated)
            _check_elements(memory, cells)
        marks = writers.stored if kind == "write" else writers.updated
        # The first of this launch stays, so that a later program cannot hide it by an update.
        marks[cells[marks[cells] < self._first_of_launch]] = program

    def check_output(self, memory: Memory, spans: Sequence[Span]) -> None:
        """After the run, check an array that the kernel has a store to, at `spans`."""
        if not self._gaps or 0 in memory.shape:
            return
        writers = self._writers(memory)
        missed = memory.over(writers.stored + writers.updated) == 0
        if missed.any():
            first = _element_name(memory, np.unravel_index(missed.argmax(), missed.shape))
            raise Error(
                f"no program writes {first} ({missed.sum()} of {missed.size} elements are left)",
                remedy="make the tiles cover the array, or pass gaps=False if this is meant",
                spans=spans,
            )

    def _writers(self, memory: Memory) -> _Writers:
        if memory.index not in self._arrays:
            self._arrays[memory.index] = _Writers(memory)
        return self._arrays[memory.index]

    def _number(self, frame: Frame) -> int:
        if frame.launches != self._programs[-1].launch:
            self._first_of_launch = len(self._programs)
        if (writer := _Writer(frame.launches, frame.position)) != self._programs[-1]:
            self._programs.append(writer)
        return len(self._programs) - 1

    def _check_programs(self, memory: Memory, cells: Any, marks: Any) -> None:
        earlier = marks[cells]
        clashes = (earlier >= self._first_of_launch) & (earlier < len(self._programs) - 1)
        if clashes.any():
            element = clashes.argmax()
            first, second = (list(self._programs[n].position or ()) for n in (earlier[element], -1))
            raise Error(
                f"programs {first} and {second} both write {_cell_name(memory, cells[element])}",
                remedy="give each element to one program, or combine the writes with an atomic",
            )


def _check_elements(memory: Memory, cells: Any) -> None:
    ordered = np.sort(cells)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeated.size:
        raise Error(
            f"two elements of this store both write {_cell_name(memory, repeated[0])}",
            remedy="write each element once, or combine the writes with an atomic",
        )


def _cell_name(memory: Memory, cell: int) -> str:
    is_it = memory.over(np.arange(len(memory.cells)) == cell)
    return _element_name(memory, np.unravel_index(is_it.argmax(), memory.shape))


def _element_name(memory: Memory, index: Sequence[Any]) -> str:
    return f"{memory.name}[{', '.join(map(str, index)) or '()'}]"
