"""Moving elements. Those that are out of bounds stay so."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import tilewright.builder as build
from tilewright.builder import Value, as_value, from_size, operators, shapes
from tilewright.builder.arranging import as_axes, as_axis
from tilewright.builder.casts import coerce
from tilewright.builder.promotion import promote
from tilewright.builder.sizes import as_shape
from tilewright.builder.tracing import array_rules
from tilewright.builder.values import ValueLike
from tilewright.core.errors import Error
from tilewright.language._methods import method


def _listed(items: tuple[Any, ...]) -> Sequence[Any]:
    """Sizes or axes that came as one tuple, or one by one."""
    return items[0] if len(items) == 1 and isinstance(items[0], tuple | list) else items


@method
def reshape(input: ValueLike, *shape: Any, can_reorder: bool = False) -> Value:
    """The same elements, in row-major order, with another shape. One size may be -1."""
    return shapes.reshape(as_value(input), as_shape(_listed(shape)))


@method
def view(input: ValueLike, *shape: Any) -> Value:
    """Triton's other name for `reshape`."""
    return reshape(input, *shape)


@method
def ravel(x: ValueLike, can_reorder: bool = False) -> Value:
    """All the elements along one axis."""
    return reshape(x, -1)


@method
def item(input: ValueLike) -> Value:
    """The scalar in a tile of one element."""
    return reshape(input, ())


@method
def expand_dims(input: ValueLike, axis: int | Sequence[int]) -> Value:
    """Insert axes of size 1, which become `axis` of the result."""
    value = as_value(input)
    rank = value.ndim + len(_listed((axis,)))
    return reduce(shapes.unsqueeze, sorted(as_axes(axis, rank)), value)


@method
def unsqueeze(input: ValueLike, dim: int) -> Value:
    return expand_dims(input, dim)


@method
def squeeze(input: ValueLike, dim: int | Sequence[int]) -> Value:
    """Drop axes of size 1."""
    value = as_value(input)
    axes = as_axes(dim, value.ndim)
    for axis in axes:
        if value.sizes[axis] != 1:
            raise Error(f"cannot squeeze axis {axis}: its size is {value.sizes[axis]}, not 1")
    return shapes.reshape(value, tuple(n for a, n in enumerate(value.sizes) if a not in axes))


@method
def trans(input: ValueLike, *dims: Any) -> Value:
    """Reorder the axes. By default, swap the last two."""
    return build.transpose(input, _listed(dims) if dims else None)


@method
def permute(input: ValueLike, *dims: Any) -> Value:
    """Axis `i` of the result is axis `dims[i]` of `input`."""
    return build.transpose(input, _listed(dims))


@method
def broadcast_to(input: ValueLike, *shape: Any) -> Value:
    return shapes.broadcast_to(as_value(input), as_shape(_listed(shape)))


def broadcast(input: ValueLike, other: ValueLike) -> tuple[Value, ...]:
    """Both, with the shape that they broadcast to."""
    return tuple(shapes.broadcast(as_value(input), as_value(other)))


@method
def gather(src: ValueLike, index: ValueLike, axis: int) -> Value:
    """Pick elements along `axis`, as `np.take_along_axis`. Indices count as in `src[index]`."""
    value = as_value(src)
    return shapes.take_along(value, as_value(index), as_axis(axis, value.ndim))


@method
def flip(x: ValueLike, dim: int | Sequence[int] | None = None) -> Value:
    """Reverse the elements along `dim`, by default the last axis."""
    value = as_value(x)
    for axis in as_axes(-1 if dim is None else dim, value.ndim):
        if array_rules():
            value = value[(*[slice(None)] * axis, slice(None, None, -1))]
            continue
        size = value.sizes[axis]
        elements = shapes.positions(value.sizes, axis, shapes.index_dtype(size))
        value = shapes.gather(value, from_size(size - 1) - elements, axis)
    return value


def pad(input: ValueLike, pad_width: Any, value: ValueLike = 0) -> Value:
    """Lengthen axes with `value`. As in `np.pad`, give a pair of widths for each, or for all."""
    padded = as_value(input)
    for axis, (before, after) in enumerate(_pairs(pad_width, padded.ndim)):
        if (before, after) != (0, 0):
            build.require((as_value(before) >= 0) & (as_value(after) >= 0), "a width is negative")
            size = from_size(padded.sizes[axis])
            (length,) = as_shape([as_value(before) + size + after])
            at = shapes.positions((length, *padded.sizes[axis + 1 :]), 0) - before
            nearest = operators.binary("min", operators.binary("max", at, 0), size - 1)
            inside = shapes.gather(padded, nearest, axis)
            padded = build.where((at >= 0) & (at < size), inside, coerce(value, padded.dtype))
    return padded


def _pairs(widths: Any, rank: int) -> list[Any]:
    def listed(item: Any, count: int) -> list[Any]:
        items = list(item) if isinstance(item, tuple | list) else [item]
        if len(items) not in (1, count):
            remedy = "give a width, a pair of them, or a pair for each axis"
            raise Error(f"cannot pad a tile of rank {rank} by {widths!r}", remedy=remedy)
        return items * (count // len(items))

    is_nested = isinstance(widths, tuple | list) and any(
        isinstance(w, tuple | list) for w in widths
    )
    return [listed(pair, 2) for pair in listed(widths if is_nested else [widths], rank)]


def _choose(is_first: Value, first: Value, second: Value) -> Value:
    """A `where` in which each element is out of bounds only if its own side is."""
    if not (first.partial_sizes | second.partial_sizes):
        return build.where(is_first, first, second)
    elements = build.where(is_first, operators.fill(first, first), operators.fill(second, second))
    is_data = build.where(is_first, operators.is_data(first), operators.is_data(second))
    return operators.mask(elements, is_data)


def join(a: ValueLike, b: ValueLike) -> Value:
    """Stack two tiles along a new last axis. It is out of bounds where either tile is."""
    return build.where(shapes.iota(2, shapes.index_dtype(2)) == 0, *(_last(x) for x in (a, b)))


def _last(operand: ValueLike) -> Value:
    value = as_value(operand)
    return shapes.unsqueeze(value, -1) if value.sizes else value


@method
def split(a: ValueLike) -> tuple[Value, Value]:
    """The inverse of `join`."""
    value = as_value(a)
    if value.sizes[-1:] != (2,):
        raise Error(f"split needs a last axis of size 2, not shape {list(value.sizes)}")
    return value[..., 0], value[..., 1]


def interleave(a: ValueLike, b: ValueLike) -> Value:
    """Alternate the elements of two tiles along the last axis."""
    pairs = join(a, b)
    return pairs if pairs.ndim == 1 else shapes.reshape(pairs, (*pairs.sizes[:-2], -1))


def cat(input: ValueLike, other: ValueLike, can_reorder: bool = False, dim: int = 0) -> Value:
    """One tile after the other along `dim`."""
    first, second = as_value(input), as_value(other)
    if first.ndim != second.ndim:
        raise Error(f"cannot concatenate tiles of rank {first.ndim} and {second.ndim}")
    axis, (dtype, _) = as_axis(dim, first.ndim), promote((first, second))
    if rules := array_rules():
        return as_value(rules.concatenate([first.to(dtype), second.to(dtype)], axis))
    border, total = first.sizes[axis], first.sizes[axis] + second.sizes[axis]
    sizes = (*first.sizes[:axis], total, *first.sizes[axis + 1 :])
    elements = shapes.positions(sizes, axis, shapes.index_dtype(total))
    is_first = elements < from_size(border)
    picks = (
        build.where(is_first, elements, 0),
        build.where(is_first, 0, elements - from_size(border)),
    )
    parts = (
        shapes.gather(part.to(dtype), picked, axis)
        for part, picked in zip((first, second), picks, strict=True)
    )
    return _choose(is_first, *parts)
