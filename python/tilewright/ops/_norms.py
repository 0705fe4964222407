"""Layer norm, and RMS norm, which is the same without the centring."""

from collections.abc import Sequence
from typing import Any

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._autocast import widened
from tilewright.ops._common import Array, Tile, check_floats, integers, wide
from tilewright.ops._mistakes import explained


def _statistics(x: Tile, eps: float | None, centred: bool) -> tuple[Tile, Tile]:
    """What to subtract from a row, and what to multiply it by then."""
    if eps is None:
        eps = 2**-52 if x.dtype == tw.float64 else 2**-23
    mean = tl.mean(x, 0) if centred else 0
    deviation = wide(x) - mean
    return mean, tl.rsqrt(tl.mean(deviation * deviation, 0) + eps)


@tw.kernel("b... [n...], [n...], [n...] -> b... [n...]")
def _norm(x: Tile, weight: Tile, bias: Tile, *, eps: float | None, centred: bool) -> Tile:
    check_floats(x, "input")
    mean, scale = _statistics(x, eps, centred)
    y = (wide(x) - mean) * scale
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


@tw.kernel("b... [n...], b... [n...], [n...] -> b... [n...], b..., b...")
def _input_gradient(
    grad: Tile, x: Tile, weight: Tile, *, eps: float | None, centred: bool
) -> tuple[Tile, Tile, Tile]:
    mean, scale = _statistics(x, eps, centred)
    deviation = wide(x) - mean
    pull = wide(grad) if weight is None else wide(grad) * weight
    along = deviation * (tl.mean(pull * deviation, 0) * scale * scale)
    across = pull - along - (tl.mean(pull, 0) if centred else 0)
    return (across * scale).to(x.dtype), tl.cast(mean, scale.dtype), scale.to(scale.dtype)


@tw.kernel("[b...] n..., [b...] n..., [b...], [b...] -> n..., n...")
def _parameter_gradients(grad: Tile, x: Tile, mean: Tile, scale: Tile) -> tuple[Tile, Tile]:
    return tl.sum((wide(x) - mean) * scale * grad, 0), tl.sum(grad, 0)


@_norm.backward
def _(grad: Array, x: Array, weight: Array, bias: Array, **options: Any) -> tuple[Array, ...]:
    to_x, mean, scale = _input_gradient(grad, x, weight, **options)
    if weight is None and bias is None:
        return (to_x,)
    dtype = (bias if weight is None else weight).dtype
    return to_x, *_parameter_gradients(grad, x, mean, scale, out_dtype=dtype)


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, tuple) else integers(shape, "normalized_shape")


@explained
def layer_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
) -> Array:
    """Give the last axes a mean of 0 and a variance of 1, then scale and shift them."""
    input = widened("layer_norm", input)
    return _norm(input, weight, bias, n=_as_shape(normalized_shape), eps=eps, centred=True)


@explained
def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array = None,
    eps: float | None = None,
) -> Array:
    """Give the last axes a mean square of 1, then scale them."""
    input = widened("rms_norm", input)
    return _norm(input, weight, None, n=_as_shape(normalized_shape), eps=eps, centred=False)
