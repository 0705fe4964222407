"""Routines for the ops that write by index. Each makes a copy, which a kernel then updates."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

import tilewright as tw
import tilewright.language as tl
from tilewright.core.errors import Error
from tilewright.pytorch.fx.routines.table import Call, routine
from tilewright.pytorch.fx.rules import aten

_WRITES: dict[str, Any] = {
    "set": tl.store,
    "sum": tl.atomic_add,
    "amax": tl.atomic_max,
    "amin": tl.atomic_min,
}


def _write(
    values: Any, index: Any, target: Any, *, how: str, wraps: bool, skip: int | None
) -> None:
    if not wraps:
        tl.device_assert(index >= 0, "an index is out of range")
    _WRITES[how](target[index], values.to(target.dtype), None if skip is None else index != skip)


_WRITE_ROWS = tw.kernel("i... r..., i..., [n] r... ->")(_write)
_WRITE_ELEMENTS = tw.kernel("i r..., i r..., [n] r... ->")(_write)


def _check(how: str, x: Any) -> None:
    if how not in (*_WRITES, "mean"):
        raise Error("there is no atomic for its reduction")
    if not x.ndim:
        raise Error("it indexes a tensor of rank 0")
    depends_on_order = how == "set" or (how in ("sum", "mean") and x.is_floating_point())
    if depends_on_order and torch.are_deterministic_algorithms_enabled():
        raise Error("deterministic algorithms are on, and our writes come in any order")


def _copy(x: Any, how: str, order: Sequence[int] | None = None) -> Any:
    """In a type that has atomics, and in which a sum is rounded only once."""
    dtype = x.dtype
    if how != "set" and dtype.itemsize < 4:
        dtype = torch.float32 if dtype.is_floating_point else torch.int32
    if order is None:
        return x.to(dtype, copy=True)
    return aten.copy.default(torch.empty_permuted(x.shape, order, dtype=dtype, device=x.device), x)


def _constant(number: Any, dtype: Any, like: Any) -> Any:
    """A view of one element, in the shape of `like`."""
    return torch.full((), number, dtype=dtype, device=like.device).expand(like.shape)


def _update(
    kernel: tw.Kernel,
    _: Call,
    x: Any,
    axis: int,
    index: Any,
    values: Any,
    reduce: str = "set",
    *,
    include_self: bool = True,
    wraps: bool = False,
) -> Any:
    how = {"add": "sum"}.get(reduce, reduce)
    _check(how, x)
    if not index.numel() or not x.numel() + values.numel():
        return x
    index, values = _aligned(kernel, x, axis, index, values)

    def write(target: Any, values: Any, how: str) -> Any:
        part = target.movedim(axis, 0)[(slice(None), *map(slice, values.shape[1:]))]
        kernel(values, index, part, how=how, wraps=wraps, skip=None)
        return target

    result = _copy(x, how)
    if not include_self:
        write(result, _constant(_identity(how, result.dtype), result.dtype, values), "set")
    if how != "mean":
        return write(result, values, how)
    counts = torch.full(x.shape, int(include_self), dtype=torch.int32, device=x.device)
    counts = write(counts, _constant(1, torch.int32, values), "sum").clamp(min=1)
    total = write(result, values, "sum")
    if x.is_floating_point():
        return total / counts
    return total.to(x.dtype).div(counts, rounding_mode="floor")  # PyTorch's sum wraps round.


def _aligned(kernel: tw.Kernel, x: Any, axis: int, index: Any, values: Any) -> tuple[Any, Any]:
    """With the indexed axis in front, and as many values as are written."""
    if kernel is _WRITE_ELEMENTS:
        if index.ndim != x.ndim or values.ndim not in (0, x.ndim):
            raise Error("its tensors differ in rank")
        values = values[(*map(slice, index.shape),)] if values.ndim else values.expand(index.shape)
        return index.movedim(axis, 0), values.movedim(axis, 0)
    shape = list(x.shape)
    shape[axis] = index.numel()
    return index.reshape(-1), values.expand(shape).movedim(axis, 0)


def _identity(how: str, dtype: Any) -> Any:
    if how not in ("amax", "amin"):
        return 0
    if dtype.is_floating_point:
        return -math.inf if how == "amax" else math.inf
    return torch.iinfo(dtype).min if how == "amax" else torch.iinfo(dtype).max


_scatter, _by_rows = partial(_update, _WRITE_ELEMENTS), partial(_update, _WRITE_ROWS)
routine(aten.scatter.src, aten.scatter.reduce, aten.scatter_reduce.two)(_scatter)
routine(aten.scatter_add.default)(partial(_scatter, reduce="sum"))
routine(aten.index_copy.default, aten.index_reduce.default)(_by_rows)


@routine(aten.scatter.value, aten.scatter.value_reduce)
def _scatter_number(call: Call, x: Any, axis: int, index: Any, number: Any, **how: Any) -> Any:
    return _scatter(call, x, axis, index, x.new_full((), number), **how)


@routine(aten.index_add.default)
def _index_add(call: Call, x: Any, axis: int, index: Any, values: Any, *, alpha: Any = 1) -> Any:
    if alpha != 1:
        values = values * (bool(alpha) if x.dtype == torch.bool else alpha)
    return _by_rows(call, x, axis, index, values, "sum")


@routine(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(call: Call, x: Any, axis: int, index: Any, value: Any) -> Any:
    value = value if isinstance(value, torch.Tensor) else x.new_full((), value)
    return _by_rows(call, x, axis, index, value, wraps=True)


@routine(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(_: Call, x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    picks = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in picks.values()):
        return _put_where(x, picks, values, accumulate)
    _check(how := "sum" if accumulate else "set", x)
    if not x.numel():
        raise Error("its target is empty")
    rest = [axis for axis in range(x.ndim) if axis not in picks]
    result = _copy(x, how, [*picks, *rest] if len(picks) > 1 else None)
    count, sizes = math.prod(x.shape[axis] for axis in picks), [x.shape[axis] for axis in rest]
    target, index = result.permute(*picks, *rest).view(count, *sizes), _flattened(picks, x.shape)
    # The axes of the indices stand in front, unless the indexed axes follow each other.
    start = min(picks) if max(picks) - min(picks) < len(picks) else 0
    values = values[(0,) * max(values.ndim - index.ndim - len(rest), 0)]
    values = values.expand((*sizes[:start], *index.shape, *sizes[start:]))
    own = range(index.ndim)
    values = values.movedim([start + axis for axis in own], [*own])
    _WRITE_ROWS(values, index, target, how=how, wraps=True, skip=None)
    return result


def _flattened(picks: dict[int, Any], shape: Sequence[Any]) -> Any:
    """One index for several axes, which is out of range if any of theirs is."""
    if len(picks) == 1:
        return next(iter(picks.values()))
    total: Any = 0
    is_inside: Any = True
    for axis, index in picks.items():
        index, size = index.long(), shape[axis]
        is_inside = (index >= -size) & (index < size) & is_inside
        total = torch.where(index < 0, index + size, index) + total * size
    return torch.where(is_inside, total, math.prod(shape[axis] for axis in picks))


def _put_where(x: Any, masks: dict[int, Any], value: Any, accumulate: bool) -> Any:
    (axis, mask), *others = masks.items()
    if others or value.numel() != 1:
        raise Error("its masks pick a number of elements that depends on data")
    mask, value = mask.view(*mask.shape, *[1] * (x.ndim - axis - mask.ndim)), value.view(())
    return torch.where(mask != 0, x + value if accumulate else value, x)


@routine(aten.embedding_dense_backward.default)
def _embedding_gradient(
    _: Call, grad: Any, rows: Any, count: int, padding: int, scales_by_frequency: bool
) -> Any:
    _check("sum", grad)
    table = _copy(grad.new_full((count, grad.shape[-1]), 0), "sum")
    options = {"how": "sum", "wraps": False, "skip": None if padding < 0 else padding}
    _WRITE_ROWS(grad.reshape(*rows.shape, grad.shape[-1]), rows, table, **options)
    if not scales_by_frequency:
        return table
    counts = table.new_full((count, 1), 0, dtype=torch.int32)
    _WRITE_ROWS(_constant(1, torch.int32, rows[..., None]), rows, counts, **options)
    return table / counts.clamp(min=1)


@routine(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    call: Call,
    table: Any,
    rows: Any,
    starts: Any,
    _: bool = False,
    mode: int = 0,
    __: bool = False,
    weights: Any = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    if any(result is not None for result in call.results[1:]):
        raise Error("its backward needs results that only PyTorch's kernel gives")
    _check(how := ("sum", "mean", "amax")[mode], table)
    count = starts.shape[0] - int(has_last_offset)
    marks = rows.new_full((rows.shape[0] + 1,), 0, dtype=torch.int32)
    bags = _by_rows(call, marks, 0, starts, marks.new_full((), 1), "sum").cumsum(0)[:-1] - 1
    # One more bag takes the padding, and what lies after the last offset.
    bags, picked = torch.where(rows == padding, count, bags), aten.embedding.default(table, rows)
    picked = picked if weights is None else picked * weights[:, None]
    totals = table.new_full((count + 1, table.shape[1]), 0)
    return _by_rows(call, totals, 0, bags, picked, how, include_self=False)[:count]
