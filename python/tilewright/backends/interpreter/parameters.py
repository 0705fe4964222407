"""A kernel's parameters, and the check that its arguments are what the IR says they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.memory import Array, Memory, Observer
from tilewright.backends.interpreter.views import View
from tilewright.compiler.facts import false_claim
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout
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
        if claim := false_claim(self.facts, self.has_small_indices, memory):
            raise Error(
                f"the kernel relies on {claim}, but {self.name} has shape {memory.shape} and "
                f"strides {memory.strides}, at address {memory.address:#x}"
            )
        return View(memory, Layout.of(memory.shape))


def parameter_of(argument: ir.BlockArgument) -> ArrayParameter | ScalarParameter:
    type, index = argument.type, argument.arg_number
    if not isinstance(type, tile.ViewType):
        return ScalarParameter(numpy_type(type))
    name = tile.argument_attributes(argument).get("tile.name", f"argument {index}")
    has_small_indices = tile.SMALL_INDICES in argument.owner.owner.attributes
    facts = tile.ArrayFacts.of(argument)
    return ArrayParameter(index, name, type.dtype, type.levels[0], facts, has_small_indices)
