"""Which elements one program reads and writes."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.backend import Interpreted
from tilewright.backends.interpreter.machine import Frame
from tilewright.backends.interpreter.memory import AccessKind, Memory
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec
from tilewright.runtime.interchange import read_arrays
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.passed import Passed

MAX_ELEMENTS = 2**28
"""Of one array to draw."""


@dataclass(frozen=True)
class Footprint:
    """Two boolean arrays with the shape of an argument."""

    name: str
    read: Any
    written: Any


def position_in(grid: Sequence[int], program: Any) -> tuple[int, ...]:
    """The position of a program that is given by its position, or by its row-major number."""
    is_position = isinstance(program, Sequence)
    try:
        place = [*map(operator.index, program if is_position else [program])]
    except TypeError:
        raise Error(f"a program is an integer or a tuple of them, not {program!r}") from None
    sizes = grid if is_position else [math.prod(grid)]
    if len(place) != len(sizes) or not all(0 <= a < n for a, n in zip(place, sizes, strict=True)):
        raise Error(f"a grid of shape {tuple(grid)} has no program {program}")
    return tuple(place if is_position else map(int, np.unravel_index(place[0], grid)))


class _Recorder:
    def __init__(self, program: Any, footprints: Mapping[int, Footprint]) -> None:
        self._program, self._footprints = program, footprints
        self.position: tuple[int, ...] | None = None

    def positions(self, grid: Sequence[int]) -> list[tuple[int, ...]]:
        self.position = position_in(grid, self._program)
        return [self.position]

    def observe(self, frame: Frame, memory: Memory, kind: AccessKind, cells: Any) -> None:
        # The arrays are packed copies, so a cell is an element's flat index.
        footprint = self._footprints[memory.index]
        footprint.read.flat[cells] |= kind != "write"
        footprint.written.flat[cells] |= kind != "read"


def trace_program(
    kernel: Kernel, program: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Footprint], tuple[int, ...] | None]:
    """The footprint on each array argument, and the position of the program."""
    copies = {name: _packed_copy(value) for name, value in kwargs.items()}
    tiled, arguments = kernel._tiled(Passed.of(tuple(map(_packed_copy, args)), copies))
    code, parameters = tiled.code, tiled.variant.kernel.signature.parameters
    assert isinstance(code, Interpreted)
    footprints = {
        index: Footprint(parameter.name, np.zeros(value.shape, bool), np.zeros(value.shape, bool))
        for index, (parameter, value) in enumerate(zip(parameters, arguments, strict=True))
        if parameter.shape is not None
    }
    recorder = _Recorder(program, footprints)
    code.program.run(arguments, [recorder], recorder.positions)
    return list(footprints.values()), recorder.position


def _packed_copy(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_packed_copy, value))
    array = read_arrays([value])[0][0]
    if not isinstance(array, Array | ArraySpec):
        return value
    if math.prod(array.shape) > MAX_ELEMENTS:
        raise Error(f"cannot draw an array of shape {array.shape}", remedy="use smaller sizes")
    if isinstance(array, ArraySpec):
        return np.zeros(array.shape, array.dtype.numpy)
    if array.device is not None:
        raise Error(f"an array is on {array.place}", remedy="pass a copy on the CPU, or a tw.spec")
    return array.numpy().copy()
