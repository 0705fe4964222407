"""The steps of a program, as the native launcher runs them. `native/programs.h` reads these."""

import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilewright.core.geometry import Shape
from tilewright.core.guards import Values, value_at
from tilewright.core.layouts import Layout
from tilewright.core.symbolic import Size
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.passed import Passed


class Operand(NamedTuple):
    """A number, or what a slot holds, or a window on that."""

    slot: int | None = None
    number: Any = None
    window: "tuple[Layout, Size] | None" = None
    is_whole: bool = True

    def at(self, values: Values) -> Any:
        """As a `Launch` has it."""
        if self.window is not None:
            return self.window[0].at(values), value_at(self.window[1], values)
        if self.slot is not None:
            return 1.0
        return (
            self.number if isinstance(self.number, float | bool) else value_at(self.number, values)
        )


class NativeCall(NamedTuple):
    kernel: Kernel
    keywords: tuple[str, ...]
    operands: tuple[tuple[int | None, Any], ...]
    """Each is a slot with a packed window or `None`, or else `None` and a constant."""
    results: tuple[tuple[int, int], ...]
    """For each to keep, its position among those that the kernel returns, and its slot."""

    @staticmethod
    def of(
        kernel: Kernel,
        passed: Passed,
        operands: Mapping[int, Operand],
        results: Mapping[int, int],
        view: type,
    ) -> "NativeCall | None":
        """`passed` has each of `operands` as a `Launch` does. A window counts as a `view`."""
        if type(kernel).__call__ is not Kernel.__call__:
            return None
        packed: list[tuple[int | None, Any]] = [(None, value) for value in passed.values]
        for position, operand in operands.items():
            if operand.slot is not None:
                window = None if operand.is_whole else _packed(passed.values[position], view)
                packed[position] = operand.slot, window
        return NativeCall(kernel, passed.keywords, tuple(packed), tuple(results.items()))


class Step(NamedTuple):
    function: Callable[..., Any]
    """It takes the slots. Or it takes nothing, and gives what the slot `target` is to hold."""
    target: int | None = None
    call: NativeCall | None = None
    """Takes the place of `function`, whenever its kernel has a plan for the arguments."""
    freed: tuple[int, ...] = ()
    """The slots to clear afterwards."""


def _packed(window: tuple[Layout, int], view: type) -> bytes:
    layout, offset = window
    words: Shape = offset * layout.dtype.itemsize, id(view), *layout.shape, *layout.strides
    return struct.pack(f"{len(words)}q", *words)
