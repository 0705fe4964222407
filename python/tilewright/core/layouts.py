"""How an array of a graph lies in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.core.dtypes import DType
from tilewright.core.guards import Values, values_at
from tilewright.core.indexing import row_major
from tilewright.core.symbolic import Size


class Layout(NamedTuple):
    """Its sizes and strides are numbers, unless it is of a graph with named sizes."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: DType

    @staticmethod
    def packed(shape: Sequence[Size], dtype: DType) -> "Layout":
        return Layout(tuple(shape), row_major(shape), dtype)

    @property
    def is_packed(self) -> bool:
        return self.is_like(Layout.packed(self.shape, self.dtype))

    def is_like(self, other: "Layout") -> bool:
        """Whether they are equal, but for the strides of axes of size 1."""
        steps = zip(self.shape, self.strides, other.strides, strict=False)
        is_same = (self.shape, self.dtype) == (other.shape, other.dtype)
        return is_same and all(size == 1 or own == theirs for size, own, theirs in steps)

    def at(self, values: Values) -> "Layout":
        return Layout(values_at(self.shape, values), values_at(self.strides, values), self.dtype)
