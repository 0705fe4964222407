"""Sums and softmaxes."""

from collections.abc import Sequence
from typing import Any

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._autocast import result_type
from tilewright.ops._common import (
    Array,
    Tile,
    axis_of,
    check_floats,
    expanded,
    integers,
    permuted,
    wide,
)
from tilewright.ops._mistakes import explained


def _as_asked(x: Tile, dtype: Any) -> Tile:
    """`x` in the type of the result, unless that would only round it to a narrower float."""
    if dtype is None:
        return x
    cast = x.to(dtype)
    if x.dtype.is_float and cast.dtype.is_integer and cast.dtype.bits < 32:
        return x.to(tw.int64).to(dtype)  # PyTorch wraps, where our cast saturates.
    return x if x.dtype.is_float and cast.dtype.is_float and cast.dtype != tw.float64 else cast


@tw.kernel("a... [n...] -> a...")
def _sum(x: Tile, *, dtype: Any) -> Tile:
    x = _as_asked(x, dtype)
    return tl.sum(x, 0, dtype=None if x.dtype.is_float else tw.int64)


@_sum.backward
def _(grad: Array, x: Array) -> Array:
    """A view, where a derived one would take a launch."""
    return expanded(grad[(..., *[None] * (x.ndim - grad.ndim))], x.shape, "the gradient")


@explained
def sum(
    input: Array,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Array:
    """The sum over some axes, or by default over all. Integers and bools give int64."""
    dims = integers(() if dim is None else dim, "dim") or range(input.ndim)
    axes = sorted(axis_of(input, each) for each in dims)
    if len(set(axes)) < len(axes):
        raise tw.Error(f"dim names an axis twice: {dim}")
    kept = [axis for axis in range(input.ndim) if axis not in axes]
    moved = permuted(input, [*kept, *axes[: input.ndim]])
    sizes = tuple(input.shape[axis] for axis in kept)
    dtype = result_type("sum", input) if dtype is None else dtype
    result = _sum(moved, a=sizes, dtype=dtype, out_dtype=dtype)
    if keepdim:
        return result.reshape([n if axis in kept else 1 for axis, n in enumerate(input.shape)])
    return result


@tw.kernel("a... [n] b... -> a... [n] b...")
def _softmax(x: Tile, *, dtype: Any) -> Tile:
    x = _as_asked(x, dtype)
    check_floats(x, "input")
    return tl.softmax(x, 0)


@tw.kernel("a... [n] b... -> a... [n] b...")
def _log_softmax(x: Tile, *, dtype: Any) -> Tile:
    x = _as_asked(x, dtype)
    check_floats(x, "input")
    x = wide(x)
    shifted = x - tl.max(x, 0)
    return shifted - tl.log(tl.sum(tl.exp(shifted), 0))


def _along(kernel: tw.Kernel, x: Array, dim: int, dtype: Any) -> Array:
    axis = axis_of(x, dim)
    if not x.ndim:
        return kernel(x[None], b=(), dtype=dtype, out_dtype=dtype).reshape(())
    return kernel(x, b=tuple(x.shape[axis + 1 :]), dtype=dtype, out_dtype=dtype)


@explained
def softmax(input: Array, dim: int, dtype: Any = None) -> Array:
    """`exp(input)` over its sum along `dim`."""
    dtype = result_type("softmax.int", input) if dtype is None else dtype
    return _along(_softmax, input, dim, dtype)


@explained
def log_softmax(input: Array, dim: int, dtype: Any = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    dtype = result_type("log_softmax.int", input) if dtype is None else dtype
    return _along(_log_softmax, input, dim, dtype)
