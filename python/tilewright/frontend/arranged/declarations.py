"""The arguments of `Tensor`, checked."""

from collections.abc import Iterable, Mapping
from typing import Any

from tilewright.builder.arranging import as_integer
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.limits import MAX_RANK
from tilewright.core.symbolic import Size
from tilewright.core.symbols import as_size

_SHAPE_OPTIONS = ("constexpr", "lower_bound", "upper_bound", "power_of_two")


def element_type(dtype: object) -> DType | type | None:
    """`int` and `float` stand for every type of their kind."""
    if dtype is None or dtype is int or dtype is float:
        return dtype
    return dtypes.as_dtype(dtype)


def shape(ndim: int | None, shape: object) -> list["Size | None"]:
    if ndim is None and shape is None:
        raise Error("a tensor needs `ndim` or `shape`")
    entries = None if shape is None else _items("the shape", shape)
    rank = len(entries or ()) if ndim is None else as_integer(ndim, "the rank")
    if not 0 <= rank <= MAX_RANK:
        raise Error(f"a tensor has from 0 to {MAX_RANK} axes, not {rank}")
    if entries is not None and len(entries) != rank:
        raise Error(f"the shape {shape} does not have rank {rank}")
    declared = [None if size is None else as_size(size) for size in entries or [None] * rank]
    if any(isinstance(size, int) and size < 0 for size in declared):
        raise Error(f"the shape {shape} has a negative size")
    return declared


def constant_axes(options: object, rank: int) -> list[bool]:
    """Which axes are constexpr. Bounds are hints for a tuner that cannot see the true size."""
    is_shared = options is None or isinstance(options, Mapping)
    per_axis: list[Any] = [options] * rank if is_shared else _items("shape_options", options)
    if len(per_axis) != rank:
        raise Error(f"shape_options has {len(per_axis)} entries, but the tensor has {rank} axes")
    for entry in filter(None, per_axis):
        if not isinstance(entry, Mapping) or not set(entry) <= set(_SHAPE_OPTIONS):
            remedy = f"use a dictionary with some of {', '.join(_SHAPE_OPTIONS)}"
            raise Error(f"invalid shape_options {entry!r}", remedy=remedy)
    return [bool(entry and entry.get("constexpr")) for entry in per_axis]


def _items(what: str, values: object) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, str | Mapping):
        raise Error(f"{what} must be a tuple, not {values!r}")
    return list(values)
