"""NineToothed's `data_ptr()`: an array and an offset, which an access turns into coordinates."""

from typing import Any, NamedTuple

from tilewright.builder.casts import cast
from tilewright.builder.checks import require
from tilewright.builder.operators import binary, where
from tilewright.builder.values import Value, as_value
from tilewright.builder.views import Selection, View
from tilewright.core import dtypes
from tilewright.core.errors import Error


class Pointer(NamedTuple):
    """It is a tuple so that a loop can carry it. Where no element is, it is out of bounds."""

    array: View
    offset: Any = 0
    """In elements."""

    def __add__(self, other: Any) -> "Pointer":
        return Pointer(self.array, self.offset + _as_offset(other))

    def __sub__(self, other: Any) -> "Pointer":
        return Pointer(self.array, self.offset - _as_offset(other))

    def subscript(self, key: Any) -> "Pointer":
        """What `pointer[key]` means in a body, as in `rows[:, None] + columns`."""
        return Pointer(self.array, as_value(self.offset)[key])

    def selection(self) -> Selection:
        """The axis with the longest stride takes its share of the offset first."""
        if self.array.array.hidden_steps:
            raise Error("a jagged array has no data_ptr", remedy="index it, as in `x.source[i, j]`")
        array, rest = self.array, cast(self.offset, dtypes.int64)
        if not array.ndim:
            return Selection(array.unsqueeze(0), (rest,))
        axes = range(array.ndim)
        strides = [where(as_value(array.shape[a]) > 1, array.stride(a), 0) for a in axes]
        turns = [
            sum(cast(strides[b] + (b < a) > strides[a], dtypes.int64) for b in axes) for a in axes
        ]
        indices = [as_value(0)] * array.ndim
        _check_nested(array, strides, turns)
        for turn in axes:
            stride = sum(where(as_value(turns[a]) == turn, strides[a], 0) for a in axes)
            index = where(stride > 0, rest // binary("max", stride, 1), 0)
            rest -= index * stride
            indices = [where(as_value(turns[a]) == turn, index, indices[a]) for a in axes]
        return Selection(array, tuple(where(rest == 0, index, -1) for index in indices))


def _as_offset(operand: object) -> Value:
    if isinstance(operand, Pointer) or not (value := as_value(operand)).dtype.is_integer:
        raise Error("only integers can be added to a data_ptr, or taken from it")
    return cast(value, dtypes.int64)


def _check_nested(array: View, strides: list[Value], turns: list[Any]) -> None:
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
    message = (
        f"for its data_ptr, the axes of '{array.array.name}' must not interleave or be reversed"
    )
    for stride, turn in zip(strides, turns, strict=True):
        inner = sum(
            where(later > turn, reach, 0) for later, reach in zip(turns, reaches, strict=True)
        )
        require((stride == 0) | (stride > binary("max", inner, 0)), message, at_launch=True)
