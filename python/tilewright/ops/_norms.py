"""Layer norm, and RMS norm, which is the same without the centring."""

from collections.abc import Sequence

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._autocast import widened
from tilewright.ops._common import Array, Tile, check_floats, integers, wide
from tilewright.ops._mistakes import explained
from tilewright.ops._titles import titled


def _norm(x: Tile, weight: Tile, bias: Tile, *, eps: float | None, centred: bool) -> Tile:
    check_floats(x, "input")
    if eps is None:
        eps = 2**-52 if x.dtype == tw.float64 else 2**-23
    deviation = wide(x) - tl.mean(x, 0) if centred else wide(x)
    y = deviation * tl.rsqrt(tl.mean(deviation * deviation, 0) + eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


_layer_norm, _rms_norm = (
    titled(title)(tw.kernel("b... [n...], [n...], [n...] -> b... [n...]")(_norm))
    for title in ("layer_norm", "rms_norm")
)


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
    return _layer_norm(input, weight, bias, n=_as_shape(normalized_shape), eps=eps, centred=True)


@explained
def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array = None,
    eps: float | None = None,
) -> Array:
    """Give the last axes a mean square of 1, then scale them."""
    input = widened("rms_norm", input)
    return _rms_norm(input, weight, None, n=_as_shape(normalized_shape), eps=eps, centred=False)
