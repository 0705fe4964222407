"""Routines for sorts and top-k."""

from typing import Any, cast

import torch

import tilewright as tw
import tilewright.language as tl
from tilewright.core.errors import Error
from tilewright.pytorch.fx.routines.table import Call, routine
from tilewright.pytorch.fx.rules import aten

LONGEST = 1024
"""Of a row that is sorted, and of a top-k. One program does that, by a sorting network."""


@tw.kernel("a... [n] -> a... [n], a... [n]")
def _sort(x: Any, *, descending: bool) -> Any:
    order = tl.argsort(x, descending=descending)
    return x[order], order


@tw.kernel("a... [n] -> a... [k], a... [k]")
def _topk(x: Any, *, k: tl.constexpr, largest: bool) -> Any:
    top, order = tl.topk(x if largest else _reversed(x), cast(int, k), return_indices=True)
    return top if largest else x[order], order


def _reversed(x: Any) -> Any:
    """Integers in the opposite order. To negate a float would leave NaN the largest."""
    if not x.dtype.is_float:
        return ~x
    x = x if x.dtype == tw.float64 else x.to(tw.float32)
    bits = x.to(f"int{x.dtype.bits}", bitcast=True)
    most = bits.dtype.get_int_max_value()
    return ~tl.where(tl.isnan(x), most, tl.where(bits < 0, -(bits & most), bits))


def _along(kernel: tw.Kernel, x: Any, axis: int, count: Any, **options: Any) -> Any:
    if not x.ndim or not x.numel() or not count:
        raise Error("it has rank 0, or no elements")
    if count > LONGEST:
        raise Error(f"it sorts more than {LONGEST} elements, which ours does in one program")
    shape = [*x.shape[:axis], count, *x.shape[axis:][1:]]
    results = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    kernel(x.movedim(axis, -1), out=tuple(y.movedim(axis, -1) for y in results), **options)
    return results


@routine(aten.sort.default, aten.sort.stable)
def _sorted(_: Call, x: Any, dim: int = -1, descending: bool = False, **__: Any) -> Any:
    return _along(_sort, x, dim, x.ndim and x.shape[dim], descending=descending)


@routine(aten.topk.default)
def _top(_: Call, x: Any, k: int, dim: int = -1, largest: bool = True, __: bool = True) -> Any:
    return _along(_topk, x, dim, int(k), k=int(k), largest=largest)
