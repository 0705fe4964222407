"""What the ops share. On the host they only make views, of NumPy's, PyTorch's or traced arrays."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Annotated, Any, TypeAlias

import numpy as np

import tilewright as tw
import tilewright.language as tl

Array: TypeAlias = Annotated[Any, "array"]
Tile: TypeAlias = Any


def wide(x: Tile) -> Tile:
    """`x` in the type that its math is done in."""
    return x if x.dtype == tw.float64 else x.to(tw.float32)


def wide_beside(x: Tile, other: Tile) -> Tile:
    """`x` in the type in which to scale it, before it is added to `other`."""
    if other.dtype == tw.float64:
        return x if x.is_weak else x.to(tw.float64)
    if x.dtype.is_float or (other.dtype.is_float and not x.is_weak):
        return wide(x)
    return x if x.is_weak else x.to((x + other).dtype)


def check_factor(factor: Tile, name: str, *terms: Tile) -> None:
    """As in PyTorch, a factor cannot turn a sum of integers into floats."""
    has_floats = any(x is not None and x.dtype.is_float for x in terms)
    assert has_floats or not isinstance(factor, float), (
        f"{name} must be an integer, as the inputs are"
    )


def check_floats(x: Tile, name: str) -> None:
    """For a body whose result has the type of `x`, to which integers would be cut."""
    assert not x.is_weak, f"{name} must be an array"
    assert x.dtype.is_float, f"{name} must hold floats, not {x.dtype}"


def expanded(x: Array, shape: Sequence[int], name: str) -> Array:
    """A view of `x` that is broadcast to `shape`."""
    if x.shape == shape:
        return x
    if isinstance(x, tl.tensor):
        return tl.broadcast_to(x, tuple(shape))
    try:
        if hasattr(x, "expand"):
            return x.expand(shape)
        return getattr(x, "__array_namespace__", lambda: np)().broadcast_to(x, shape)
    except (ValueError, RuntimeError):
        message = f"{name} has shape {tuple(x.shape)}, which does not broadcast to {tuple(shape)}"
        raise tw.Error(message) from None


def common_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    """What they broadcast to, if they do. It is `expanded` that checks."""
    rank = max(len(shape) for shape in shapes)
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*padded, strict=True))


def permuted(x: Array, order: Sequence[int]) -> Array:
    return x.permute(order) if hasattr(x, "permute") else x.transpose(order)


def elementwise(kernel: tw.Kernel, first: Array, out: Array = None) -> Callable[..., Array]:
    """`kernel`, but as in PyTorch a new tensor has its axes in memory as the operands do.

    Mostly that is `kernel` itself, since to pass the arguments on would take a microsecond.
    """
    if out is not None or not hasattr(first, "is_contiguous") or first.is_contiguous():
        return kernel
    return partial(_in_order_of_memory, kernel)


def _in_order_of_memory(kernel: tw.Kernel, *arrays: Array, **options: Any) -> Array:
    if (places := _places_in_memory(arrays)) is None:
        return kernel(*arrays, **options)
    order = [places.index(place) for place in range(len(places))]
    moved = [permuted(x, order) if hasattr(x, "shape") else x for x in arrays]
    return permuted(kernel(*moved, **options), places)


def _places_in_memory(arrays: Sequence[Array]) -> list[int] | None:
    """Of the axes of the first tensor that is not broadcast, unless it is row-major."""
    for x in arrays:
        if not hasattr(x, "new_empty") or x.is_nested or x.is_contiguous():
            return None
        if any(getattr(other, "shape", x.shape) != x.shape for other in arrays):
            return None  # The kernel reports that.
        steps, axes = x.stride(), range(x.ndim)
        if all(steps[a] != 0 or x.shape[a] == 1 for a in axes):  # Symbols cannot be sorted.
            return [
                len([b for b in axes if steps[b] > steps[a] or (b < a and steps[b] == steps[a])])
                for a in axes
            ]
    return None


def integers(value: Any, name: str) -> tuple[int, ...]:
    """One integer, or a sequence of them."""
    if isinstance(value, int):
        return (value,)
    values = value if isinstance(value, tuple | list | range) else [value]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise tw.Error(f"{name} takes integers, not {value!r}") from None


def wants_gradient(*arrays: Array) -> bool:
    is_wanted = any(getattr(x, "requires_grad", False) for x in arrays)
    return is_wanted and pytorch().is_grad_enabled()


def axis_of(x: Array, dim: int) -> int:
    """As in PyTorch, an array of rank 0 has the axes 0 and -1."""
    rank: int = max(x.ndim, 1)
    if not hasattr(dim, "__index__") or not -rank <= dim < rank:
        raise tw.Error(f"an array of rank {x.ndim} has no dim {dim}")
    return dim % rank


def check_rank(x: Array, ranks: Collection[int], name: str) -> None:
    if x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise tw.Error(f"{name} must have rank {wanted}, but its shape is {tuple(x.shape)}")


def check_fraction(value: float, name: str) -> None:
    if not 0 <= value <= 1:
        raise tw.Error(f"{name} must be from 0 to 1, not {value}")


def check_choice(value: object, choices: Collection[object], name: str) -> None:
    if value not in choices:
        remedy = f"choose from {', '.join(map(repr, choices))}"
        raise tw.Error(f"{name} cannot be {value!r}", remedy=remedy)


def pytorch() -> Any:
    """For a caller that has one of its tensors, so the import costs nothing."""
    import torch

    return torch
