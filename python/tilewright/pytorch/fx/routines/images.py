"""Routines for convolutions and pools, which are those of `tilewright.ops`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tilewright import ops
from tilewright.core.errors import Error
from tilewright.ops._convolutions import _gradients
from tilewright.ops._pools import pool_geometry, unpool
from tilewright.ops._windows import geometry
from tilewright.pytorch.fx.routines.table import Call, routine
from tilewright.pytorch.fx.rules import aten


@routine(aten.convolution.default)
def _convolution(_: Call, x: Any, weight: Any, bias: Any, *window: Any) -> Any:
    """The cases in which ours has been measured to beat cuDNN, as in docs/benchmarks.md."""
    stride, padding, dilation, is_transposed, _, groups = window
    if x.dtype not in (torch.float16, torch.bfloat16):
        raise Error("ours is faster than cuDNN's only in 16 bits")
    if is_transposed or x.ndim != 4 or not x.numel() or not weight.numel():
        raise Error("ours is known to be faster than cuDNN's only for plain ones of images")
    is_depthwise = groups == x.shape[1] == weight.shape[0]
    if groups > 1 and not (is_depthwise and x.stride(1) == 1):
        raise Error("with groups, ours is known to be faster only if depthwise and channels-last")
    stride, padding, dilation = map(_plain, (stride, padding, dilation))
    return ops.conv2d(x, weight, bias, stride, padding, dilation, int(groups))


@routine(aten.convolution_backward.default)
def _convolution_gradients(_: Call, grad: Any, x: Any, weight: Any, __: Any, *rest: Any) -> Any:
    stride, padding, dilation, is_transposed, _, groups, wanted = rest
    is_plain = x.ndim == 4 and groups == 1 and not is_transposed and x.numel() and weight.numel()
    is_last = is_plain and x.stride(1) == grad.stride(1) == 1 and x.shape[1] > 8
    if not is_last or x.dtype not in (torch.float16, torch.bfloat16):
        raise Error("ours are known to be faster only in 16 bits, channels-last and with one group")
    stride, padding, dilation = map(_plain, (stride, padding, dilation))
    slides = geometry(x, weight.shape[2:], stride, padding, dilation, ceil=False)[1]
    to_bias = grad.sum((0, 2, 3)) if wanted[2] else None
    pairs = zip((x, weight), wanted, strict=False)
    x, weight = (each.movedim(1, -1).detach().requires_grad_(flag) for each, flag in pairs)
    found = _gradients(grad.movedim(1, -1), x, weight, None, slides=slides, channels_last=True)
    return *(each if each is None else each.movedim(-1, 1) for each in found[:2]), to_bias


def _max_pool(pool: Any, call: Call, x: Any, *window: Any) -> Any:
    _check(x)
    return pool(x, *window, return_indices=call.results[1] is not None)


def _max_pool_gradient(rank: int, call: Call, grad: Any, x: Any, *rest: Any) -> Any:
    *window, indices = rest
    _check(grad)
    to_x = call.empty()
    grad, indices, images = (t if t.ndim > rank + 1 else t[None] for t in (grad, indices, to_x))
    unpool(grad, indices, images, pool_geometry(rank, images, *window)[1])
    return to_x


def _average_pool(pool: Any, _: Call, x: Any, *window: Any) -> Any:
    _check(x)
    return pool(x, *window)


def _check(x: Any) -> None:
    if not (x.numel() and x.is_floating_point()):
        raise Error("it has no elements, or they are integers")


def _plain(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(int, sizes))


routine(aten.max_pool2d_with_indices.default)(partial(_max_pool, ops.max_pool2d))
routine(aten.max_pool3d_with_indices.default)(partial(_max_pool, ops.max_pool3d))
routine(aten.max_pool2d_with_indices_backward.default)(partial(_max_pool_gradient, 2))
routine(aten.max_pool3d_with_indices_backward.default)(partial(_max_pool_gradient, 3))
routine(aten.avg_pool2d.default)(partial(_average_pool, ops.avg_pool2d))
routine(aten.avg_pool3d.default)(partial(_average_pool, ops.avg_pool3d))
