"""Rules for reductions and scans."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tilewright.language as tl
from tilewright.builder import Value, shapes
from tilewright.frontend.graphs import arrays
from tilewright.pytorch.fx.rules.table import Result, aten, rule


def _axes(x: Value, axes: int | Sequence[int] | None) -> Any:
    return None if not x.ndim or axes in (None, [], ()) else axes


def _reduction(
    function: Callable[..., Any],
    result: Result,
    x: Value,
    dim: Any = None,
    keepdim: bool = False,
    dtype: object = None,
) -> Any:
    is_summed = function in (tl.sum, tl.prod, tl.mean)
    return function(result.operand(x) if is_summed else x, _axes(x, dim), keep_dims=keepdim)


_REDUCTIONS: dict[Callable[..., Any], Sequence[Any]] = {
    tl.sum: (aten.sum.default, aten.sum.dim_IntList),
    tl.prod: (aten.prod.default, aten.prod.dim_int),
    tl.mean: (aten.mean.default, aten.mean.dim),
    tl.max: (aten.amax.default, aten.max.default),
    tl.min: (aten.amin.default, aten.min.default),
    tl.any: (aten.any.default, aten.any.dim),
    tl.argmax: (aten.argmax.default,),
    tl.argmin: (aten.argmin.default,),
    partial(tl.max, return_indices=True): (aten.max.dim,),
    partial(tl.min, return_indices=True): (aten.min.dim,),
}
for _function, _ops in _REDUCTIONS.items():
    rule(*_ops)(partial(_reduction, _function))


@rule(aten.any.dims)
def _any(_: Result, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False) -> Any:
    """Unlike other reductions, it takes an empty list for no axes."""
    return x != 0 if dim is not None and not dim else tl.any(x, _axes(x, dim), keep_dims=keepdim)


def _norm(differences: Value, p: float) -> Any:
    sizes = abs(differences)
    if not sizes.shape[-1] or p == 0:
        return tl.sum(sizes != 0, -1)
    if p in (1, math.inf):
        return (tl.sum if p == 1 else tl.max)(sizes, -1)
    return tl.sqrt(tl.sum(sizes * sizes, -1)) if p == 2 else tl.sum(sizes**p, -1) ** (1 / p)


@rule(aten._cdist_forward.default)
def _distances(result: Result, x: Value, y: Value, p: float, _: Any) -> Any:
    x, y = result.operand(x), result.operand(y)
    return _norm(shapes.unsqueeze(x, x.ndim - 1) - shapes.unsqueeze(y, y.ndim - 2), p)


@rule(aten._pdist_forward.default)
def _distances_of_pairs(result: Result, x: Value, p: float = 2) -> Any:
    if 0 in (*x.shape, *result.shape):
        return 0
    # Counted from the end, row `r` of the triangle of pairs starts at `r * (r + 1) / 2`.
    last, back = x.shape[0] - 1, result.shape[0] - 1 - shapes.iota(result.shape[0])
    row = (tl.sqrt((8 * back + 1).to(tl.float64)).to(tl.int64) - 1) // 2
    pair = last - 1 - row, last - (back - row * (row + 1) // 2)
    first, second = (result.operand(arrays.index(x, {0: at}, wraps=False)) for at in pair)
    return _norm(first - second, p)


@rule(aten.var.correction, aten.var_mean.correction)
def _moments(
    result: Result, x: Value, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Value, Value]:
    x, axes = result.operand(x), _axes(x, dim)
    mean = tl.mean(x, axes, keep_dims=True)
    distance, count = x - mean, math.prod(x.shape) // max(math.prod(mean.shape), 1)
    freedom = max(count - (1 if correction is None else correction), 0)
    variance = tl.sum(distance * distance, axes, keepdim) / freedom
    return variance, shapes.reshape(mean, variance.sizes)


@rule(aten._softmax)
def _softmax(result: Result, x: Value, axis: int, _: bool) -> Value:
    return tl.softmax(result.operand(x), axis=axis if x.ndim else ())


@rule(aten._log_softmax)
def _log_softmax(result: Result, x: Value, axis: int, _: bool) -> Any:
    x, axes = result.operand(x), _axes(x, axis)
    shifted = x - tl.max(x, axes, keep_dims=True)
    return shifted - tl.log(tl.sum(tl.exp(shifted), axes, keep_dims=True))


def _scan(function: Callable[..., Value], result: Result, x: Value, axis: int, **_: Any) -> Value:
    return function(result.operand(x), axis) if x.ndim else x


rule(aten.cumsum.default)(partial(_scan, tl.cumsum))
rule(aten.cumprod.default)(partial(_scan, tl.cumprod))
