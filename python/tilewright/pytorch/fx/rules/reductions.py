"""Rules for reductions and scans."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tilewright.language as tl
from tilewright.builder import Value, shapes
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
