"""Scratch arrays, through which one grid passes values to a later one."""

from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.memory import Array, Memory, strided
from tilewright.backends.interpreter.views import View
from tilewright.compiler.launches import SCRATCH_ALIGNMENT, Allocation, GuardFailed
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout
from tilewright.core.mlir import ir
from tilewright.ir import tile

_JUNK = 0xFF
"""As a float of any width it is NaN, so that a read before a write shows."""


@rule("tile.alloc")
def _alloc(op: ir.OpView, decoder: Decoder) -> Evaluate:
    number, dtype = tile.array_number(op.array), op.array.type.dtype
    has_small_indices = tile.SMALL_INDICES in op.parent.attributes

    def evaluate(frame: Frame, *sizes: Any) -> View:
        shape = tuple(map(int, sizes))
        if min(shape) < 0:
            raise Error(f"a scratch array cannot have shape {shape}")
        strides, count = _strides(shape, SCRATCH_ALIGNMENT // dtype.itemsize)
        if has_small_indices and count >= 2**31:
            raise GuardFailed(f"a scratch array of shape {shape} needs 64-bit offsets")
        size, name = count * dtype.itemsize, "a scratch array"
        if frame.plan is not None:
            frame.plan.append(Allocation(number, size))
            return View(Array(number, name, dtype, shape, strides), Layout.of(shape))
        memory = np.full(size + SCRATCH_ALIGNMENT, _JUNK, np.uint8)
        cells = memory[-memory.ctypes.data % SCRATCH_ALIGNMENT :][:size].view(dtype.numpy)
        data = strided(cells, 0, shape, strides)
        return View(Memory(number, name, dtype, data, observers=()), Layout.of(shape))

    return evaluate


def _strides(shape: tuple[int, ...], row_multiple: int) -> tuple[tuple[int, ...], int]:
    """Also gives the elements to allocate, for which a size of 0 counts as 1."""
    strides, count = [1], -(-max(shape[-1], 1) // row_multiple) * row_multiple
    for size in reversed(shape[:-1]):
        strides.insert(0, count)
        count *= max(size, 1)
    return tuple(strides), count
