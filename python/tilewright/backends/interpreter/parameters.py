"""A kernel's parameters, and the check that its arguments are what the IR says they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.memory import Array, Memory, Observer
from tilewright.backends.interpreter.views import View
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.numerics import NumpyType, numpy_type, scalar
from tilewright.ir.types import Extent


@dataclass(frozen=True)
class ScalarParameter:
    dtype: NumpyType

    def describe(self, value: Any) -> Any:
        return scalar(value, self.dtype)

    def bind(self, value: Any, labels: dict[str, int], observers: Sequence[Observer]) -> Any:
        return self.describe(value)


@dataclass(frozen=True)
class ArrayParameter:
    index: int
    name: str
    dtype: DType
    extents: tuple[Extent, ...]
    facts: tile.ArrayFacts
    has_small_indices: bool

    def describe(self, value: Any) -> View:
        """A view with no memory behind it, of anything with a shape and strides in elements."""
        array = Array(self.index, self.name, self.dtype, tuple(value.shape), tuple(value.strides))
        return View(array, Layout.of(array.shape))

    def bind(self, value: Any, labels: dict[str, int], observers: Sequence[Observer]) -> View:
        """A view of a NumPy array. `labels` holds the sizes that earlier arguments have fixed."""
        rank = len(self.extents)
        if not isinstance(value, np.ndarray) or (value.dtype, value.ndim) != (
            self.dtype.numpy,
            rank,
        ):
            raise Error(f"{self.name} must be an array of {self.dtype} with {rank} axes")
        for axis, (extent, size) in enumerate(zip(self.extents, value.shape, strict=True)):
            expected = extent if isinstance(extent, int) else labels.setdefault(extent, size)
            if size != expected and extent != "?":
                raise Error(f"axis {axis} of {self.name} has size {size}, not {expected}")
        memory = Memory(self.index, self.name, self.dtype, value, observers)
        if claim := next(self._false_claims(memory), None):
            raise Error(
                f"the kernel relies on {claim}, but {self.name} has shape {memory.shape} and "
                f"strides {memory.strides}, at address {memory.address:#x}"
            )
        return View(memory, Layout.of(memory.shape))

    def _false_claims(self, memory: Memory) -> Iterator[str]:
        facts, shape, strides = self.facts, memory.shape, memory.strides
        if self.has_small_indices and max(shape, default=0) > SMALL_INDEX:
            yield f"sizes of at most {SMALL_INDEX}"
        for axis, size in enumerate(shape):
            if facts.sizes and (
                size < 2 if facts.sizes[axis] is None else size != facts.sizes[axis]
            ):
                yield f"size {facts.sizes[axis] or 'of at least 2'} along axis {axis}"
            if size % facts.size_multiples[axis]:
                yield f"a multiple of {facts.size_multiples[axis]} elements along axis {axis}"
        if 0 in shape:
            return
        if memory.address % facts.alignment:
            yield f"an alignment of {facts.alignment} bytes"
        if max(-memory.reach[0], memory.reach[1]) > 2 ** (facts.offset_bits - 1):
            yield f"offsets of {facts.offset_bits} bits"
        # Nothing is ever multiplied by the stride of an axis of size 1, so any claim will do.
        for axis in (axis for axis, size in enumerate(shape) if size > 1):
            claimed, multiple = facts.strides[axis], facts.stride_multiples[axis]
            if claimed not in (None, "packed", strides[axis]) or (
                claimed == "packed" and strides[axis] != self._packed_stride(memory, axis)
            ):
                yield f"stride {claimed} along axis {axis}"
            if multiple > 1 and (strides[axis] <= 0 or strides[axis] % multiple):
                yield f"a stride that is a positive multiple of {multiple} along axis {axis}"

    def _packed_stride(self, memory: Memory, axis: int) -> int:
        claimed = self.facts.strides[axis + 1]
        if claimed == "packed":
            claimed = self._packed_stride(memory, axis + 1)
        return memory.shape[axis + 1] * (
            claimed if isinstance(claimed, int) else memory.strides[axis + 1]
        )


def parameter_of(argument: ir.BlockArgument) -> ArrayParameter | ScalarParameter:
    type, index = argument.type, argument.arg_number
    if not isinstance(type, tile.ViewType):
        return ScalarParameter(numpy_type(type))
    name = tile.argument_attributes(argument).get("tile.name", f"argument {index}")
    has_small_indices = tile.SMALL_INDICES in argument.owner.owner.attributes
    facts = tile.ArrayFacts.of(argument)
    return ArrayParameter(index, name, type.dtype, type.levels[0], facts, has_small_indices)
