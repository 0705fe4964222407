"""Convolutions. The gradient of the input is another one, and that of the filters a long dot.

A convolution is one dot, and a depthwise one loops over the window. The input's gradient takes a
launch for each position within a stride, and the filters' uses no atomics.
"""

import math
from typing import Any

import tilewright as tw
import tilewright.language as tl
from tilewright.ops import _windows as windows
from tilewright.ops._autocast import narrowed
from tilewright.ops._common import Array, Tile, check_choice, check_rank, wide
from tilewright.ops._mistakes import explained
from tilewright.ops._reductions import sum
from tilewright.ops._windows import PIXELS, TAPS, Sizes, Slides, moved, named, positions, read

_AS_GIVEN: Any = None
"""For the axes of a window, which are constants so that a single tap takes no loop."""

_ROW = 8
"""The 16-bit channels in the shortest row that TMA copies."""


def _convolve(
    x: Tile,
    weight: Tile,
    bias: Tile,
    *,
    slides: Slides,
    channels_last: bool,
    t: tl.constexpr = _AS_GIVEN,
    r: tl.constexpr = _AS_GIVEN,
    s: tl.constexpr = _AS_GIVEN,
) -> Tile:
    patches, filters = read(x, positions(slides)), weight.shape[0]
    pixels = patches.shape[: 1 + len(slides)]
    y = tl.dot(patches.reshape(math.prod(pixels), -1), weight.reshape(filters, -1).T)
    y = (y if bias is None else y + bias).reshape(*pixels, filters)
    return (y if channels_last else moved(y, -1, 1)).to(x.dtype)


def _correlate(
    grad: Tile,
    x: Tile,
    *,
    slides: Slides,
    t: tl.constexpr = _AS_GIVEN,
    r: tl.constexpr = _AS_GIVEN,
    s: tl.constexpr = _AS_GIVEN,
) -> Tile:
    patches, (*pixels, filters) = read(x, positions(slides)), grad.shape
    total = tl.dot(grad.reshape(-1, filters).T, patches.reshape(math.prod(pixels), -1))
    return total.reshape(filters, *patches.shape[len(pixels) :])


_OPERANDS = "n g... [H c], g... k [R c], g... k"
_CONVOLUTIONS = {
    True: windows.kernels("conv{}d", f"{_OPERANDS} -> n P g... k", _convolve),
    False: windows.kernels("conv{}d", f"{_OPERANDS} -> n g... k P", _convolve),
}
"""By whether the result has its channels last."""
_FILTER_GRADIENTS = windows.kernels(
    "conv{}d_weight_gradient", "[n] g... [P] k, [n] g... [H] c -> g... k R c", _correlate
)


def _gradients(
    grad: Array, x: Array, weight: Array, bias: Array, *, slides: Slides, channels_last: bool
) -> tuple[Array, ...]:
    rank, to_x, to_weight, to_bias = len(slides), None, None, None
    has_groups = x.ndim > rank + 2

    def as_operand(image: Array) -> Array:
        if not channels_last:
            return moved(image, -1 - rank, -1)
        return moved(image, -2, 1) if has_groups else image

    def as_result(image: Array) -> Array:
        return moved(image, 1, -2) if has_groups else image

    grad = as_operand(grad)
    if x.requires_grad:
        shape = (as_result(x) if channels_last else moved(x, -1, -1 - rank)).shape
        to_x, turned = as_operand(windows.new_image(x, shape)), weight.transpose(-1, -2 - rank)
        for part, taps, own in windows.phases(to_x, slides):
            filters, out = turned[(..., *taps, slice(None))], as_result(part)
            _CONVOLUTIONS[True][rank](grad, filters, None, slides=own, channels_last=True, out=out)
    if weight.requires_grad:
        sizes = named(TAPS, [slide[0] for slide in slides])
        to_weight = _FILTER_GRADIENTS[rank](grad, x, slides=slides, **sizes)
    if bias is not None and bias.requires_grad:
        to_bias = sum(grad, (0, *range(-1 - rank, -1)), dtype=bias.dtype)
    return to_x, to_weight, to_bias


def _convolve_channels(x: Tile, weight: Tile, bias: Tile, *, slides: Slides) -> Tile:
    widen = wide if x.dtype.is_float else lambda tile: tile

    def add(total: Tile, taps: tuple[Tile, ...]) -> Tile:
        return total + widen(read(x, positions(slides, taps))) * spread(weight[:, *taps])

    def spread(row: Tile) -> Tile:
        return row[:, *[None] * len(slides)]

    assert x.dtype == weight.dtype, f"input holds {x.dtype}, but weight {weight.dtype}"
    start = 0 if bias is None else spread(bias)
    return windows.over_taps(add, start, slides, weight.shape[1:-1]).to(x.dtype)


def _correlate_channels(grad: Tile, x: Tile, *, slides: Slides) -> Tile:
    rank = len(slides)
    terms = wide(grad)[..., *[None] * rank, :] * read(x, positions(slides))
    return tl.sum(terms.reshape(terms.shape[0], -1, *terms.shape[-1 - rank :]), 1)


_DEPTHWISE = windows.kernels(
    "depthwise_conv{}d", "n g [H] c, g [R] c, g c -> n g P c", _convolve_channels
)
_DEPTHWISE_GRADIENTS = windows.kernels(
    "depthwise_conv{}d_weight_gradient", "g [n P] c, g [n H] c -> g R c", _correlate_channels
)


def _depthwise_gradients(
    grad: Array, x: Array, weight: Array, bias: Array, *, slides: Slides
) -> tuple[Array, ...]:
    rank, to_x, to_weight, to_bias = len(slides), None, None, None
    if x.requires_grad:
        for part, taps, own in windows.phases(to_x := windows.new_image(x, x.shape), slides):
            _DEPTHWISE[rank](grad, weight[:, *taps], None, slides=own, out=part)
    if weight.requires_grad:
        images, sizes = (grad.transpose(0, 1), x.transpose(0, 1)), named(TAPS, weight.shape[1:-1])
        to_weight = _DEPTHWISE_GRADIENTS[rank](*images, slides=slides, **sizes)
    if bias is not None and bias.requires_grad:
        to_bias = sum(grad, (0, *range(2, 2 + rank)), dtype=bias.dtype)
    return to_x, to_weight, to_bias


@tw.kernel("... -> ...")
def _packed(x: Tile) -> Tile:
    """A copy in row-major order, from which a tap's channels come in wide loads."""
    return x


@tw.kernel("b... [w] c -> b... q c s")
def _unfolded(x: Tile, *, slides: Slides, s: tl.constexpr) -> Tile:
    """The taps of each window along the last axis, and then zeros."""
    ((taps, *_),) = slides
    return tl.where(tl.index("s") < taps, tl.trans(read(x, positions(slides)), 0, 2, 1), 0)


def _widened(x: Array, weight: Array, slides: Slides, count: int) -> tuple[Array, Array, Slides]:
    """If there are too few channels for TMA, make the taps along the last axis into more."""
    channels, (taps, *_) = x.shape[-1], slides[-1]
    width = taps + -taps % (_ROW // math.gcd(_ROW, channels))
    if channels > _ROW or taps == 1 or channels * width > weight.shape[0]:
        return x, weight, slides
    x = _unfolded(x, slides=slides[-1:], q=count, s=width)
    weight = _unfolded(weight, slides=((taps, 1, 1, 0),), q=1, s=width)
    x, weight = (array.reshape(*array.shape[:-2], channels * width) for array in (x, weight))
    return x, weight, (*slides[:-1], (1, 1, 1, 0))


_packed.backward(lambda grad: grad)
for _rank in windows.RANKS:
    _CONVOLUTIONS[True][_rank].backward(_gradients)
    _CONVOLUTIONS[False][_rank].backward(_gradients)
    _DEPTHWISE[_rank].backward(_depthwise_gradients)


def _convolution(rank: int, x: Array, weight: Array, bias: Array, *options: Any) -> Array:
    stride, padding, dilation, groups = options
    check_rank(x, (rank + 1, rank + 2), "input")
    check_rank(weight, (rank + 2,), "weight")
    if x.ndim == rank + 1:
        return _convolution(rank, x[None], weight, bias, *options)[0]
    if isinstance(padding, str):
        check_choice(padding, ("valid", "same"), "padding")
    filters, channels, *window = weight.shape
    if groups < 1 or filters % groups or x.shape[1] != groups * channels:
        shapes = f"{x.shape[1]} channels and weights of shape {tuple(weight.shape)}"
        raise tw.Error(f"{shapes} do not make {groups} groups")
    if bias is not None and bias.shape != (filters,):
        raise tw.Error(f"bias must have shape {(filters,)}, not {tuple(bias.shape)}")
    counts, slides = windows.geometry(x, window, stride, padding, dilation, ceil=False)
    x, weight, bias = narrowed(x, weight, bias)
    is_last = windows.is_channels_last(x) or windows.is_channels_last(weight)
    if channels == 1 and filters == groups:
        weight = windows.as_planes(weight.squeeze(1)[None], is_last)[0]
        weight = _packed(weight) if is_last else weight
        bias = None if bias is None else bias[None] if is_last else bias[:, None]
        x, sizes = windows.as_planes(x, is_last), named(PIXELS, counts)
        if is_last and hasattr(x, "stride") and x.stride(-1) > 1:
            x = _packed(x)
        return windows.from_planes(
            _DEPTHWISE[rank](x, weight, bias, slides=slides, **sizes), is_last
        )
    shape = (x.shape[0], *counts, filters) if is_last else (x.shape[0], filters, *counts)
    is_pointwise = all(slide[:2] == (1, 1) for slide in slides) and counts == [*x.shape[2:]]
    if is_pointwise and hasattr(x, "is_contiguous") and x.is_contiguous():
        # TMA can read such planes as they are, if it sees each as one row.
        x, weight, counts, slides = x.flatten(2), weight.flatten(2), [math.prod(counts)], slides[:1]
    if groups > 1:
        x = x.reshape(x.shape[0], groups, channels, *x.shape[2:])
        weight = weight.reshape(groups, filters // groups, *weight.shape[1:])
        bias = None if bias is None else bias.reshape(groups, filters // groups)
    x, weight = moved(x, -1 - len(slides), -1), moved(weight, -1 - len(slides), -1)
    if groups == 1:
        x, weight, slides = _widened(x, weight, slides, counts[-1])
    kernel, sizes = _CONVOLUTIONS[is_last][len(slides)], named(PIXELS, counts)
    y = kernel(x, weight, bias, slides=slides, channels_last=is_last, **sizes)
    y = y if y.shape == shape else y.reshape(shape)
    return moved(y, -1, 1) if is_last else y


@explained
def conv1d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of (N, C, W) signals with (K, C / groups, S) filters."""
    return _convolution(1, input, weight, bias, stride, padding, dilation, groups)


@explained
def conv2d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of (N, C, H, W) images with (K, C / groups, R, S) filters."""
    return _convolution(2, input, weight, bias, stride, padding, dilation, groups)


@explained
def conv3d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of (N, C, D, H, W) volumes with (K, C / groups, T, R, S) filters."""
    return _convolution(3, input, weight, bias, stride, padding, dilation, groups)
