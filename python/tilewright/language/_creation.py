"""Making tiles."""

import copy
from collections.abc import Sequence

from tilewright.builder import Operand, Value, as_size, as_value, current, from_size, shapes
from tilewright.builder.casts import coerce
from tilewright.builder.sizes import as_extent, as_shape
from tilewright.builder.values import SizeLike, ValueLike
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error


def full(shape: Sequence[SizeLike] | SizeLike, value: ValueLike, dtype: object = None) -> Value:
    """A tile with `value` in every element."""
    filler = shapes.strong(as_value(value)) if dtype is None else coerce(value, as_dtype(dtype))
    return copy.copy(shapes.broadcast_to(filler, as_shape(shape)))  # No view of `value`.


def zeros(shape: Sequence[SizeLike] | SizeLike, dtype: object = dtypes.float32) -> Value:
    return full(shape, 0, dtype)


def ones(shape: Sequence[SizeLike] | SizeLike, dtype: object = dtypes.float32) -> Value:
    return full(shape, 1, dtype)


def full_like(input: ValueLike, value: ValueLike, dtype: object = None) -> Value:
    """A tile with the shape of `input`, and by default its type. All of it is data."""
    model = input if isinstance(input, Operand) else as_value(input)
    return full(model.shape, value, model.dtype if dtype is None else dtype)


def zeros_like(input: ValueLike, dtype: object = None) -> Value:
    return full_like(input, 0, dtype)


def ones_like(input: ValueLike, dtype: object = None) -> Value:
    return full_like(input, 1, dtype)


def arange(start: SizeLike, end: SizeLike | None = None, dtype: object = dtypes.int64) -> Value:
    """The integers from `start` up to, but without, `end`. With one argument, from 0 up to it."""
    first, last = (0, as_size(start)) if end is None else (as_size(start), as_size(end))
    target = as_dtype(dtype)
    count = as_extent(from_size(last - first))
    elements = shapes.iota(count, dtypes.int32 if target == dtypes.int32 else dtypes.int64)
    return (elements + from_size(first)).to(target)


def size(name: str) -> int | Value:
    """The full length of the axis `name`."""
    if not isinstance(name, str):
        raise Error(f"an axis is named by a string, not by {name!r}", remedy="use `x.shape[axis]`")
    if name not in current().shape_variables:
        raise Error(f"the kernel has no axis named '{name}'")
    return from_size(as_extent(symbolic.variable(name)))


def index(name: str) -> Value:
    """The coordinates along the axis `name`, as a tile of rank 1."""
    return arange(size(name))
