"""Pools. A tile is pixels by channels, and the window is a loop."""

import math
from typing import Any, TypeAlias

import tilewright as tw
import tilewright.language as tl
from tilewright.ops import _windows as windows
from tilewright.ops._common import Array, Tile, check_floats, check_rank, integers, wide
from tilewright.ops._mistakes import explained
from tilewright.ops._windows import PIXELS, Sizes, Slides, named, over_taps, positions, read

Divisor: TypeAlias = int | tuple[tuple[int, int, int, int, int], ...]
"""A number. Or for each axis a window's taps, stride and start, and the span that counts."""

_POOL = "n g [H] c -> n g P c"


def _lowest(x: Tile) -> float:
    return -math.inf if x.dtype.is_float else x.dtype.get_int_min_value()


def _largest(x: Tile, *, slides: Slides) -> Tile:
    def step(largest: Tile, taps: tuple[Tile, ...]) -> Tile:
        return tl.maximum(largest, read(x, positions(slides, taps), _lowest(x)))

    return over_taps(step, tl.cast(_lowest(x), x.dtype), slides)


def _winner(x: Tile, *, slides: Slides, in_image: bool) -> Tile:
    """Where the first maximum or the last NaN is in its image, or else in its window."""

    def step(state: tuple[Tile, Tile], taps: tuple[Tile, ...]) -> tuple[Tile, Tile]:
        largest, winner = state
        value = read(x, places := positions(slides, taps), _lowest(x))
        wins = windows.inside(x, places) & ((value > largest) | (value != value) | (winner < 0))
        if in_image:
            number = _numbered(places, x.shape[2:-1])[..., None]
        else:
            number = tl.cast(_numbered(taps, [slide[0] for slide in slides]), tl.int32)
        return tl.where(wins, value, largest), tl.where(wins, number, winner)

    return over_taps(step, (tl.cast(_lowest(x), x.dtype), tl.cast(-1, tl.int32)), slides)[1]


def _numbered(coordinates: Any, sizes: Any) -> Tile:
    number: Tile = 0
    for at, size in zip(coordinates, sizes, strict=True):
        number = number * size + at
    return number


def _won(grad: Tile, winner: Tile, *, slides: Slides, taps: tuple[Any, ...]) -> Tile:
    """`taps` has the start, the stop and the step of those of the pool that these stand for."""

    def add(total: Tile, own: tuple[Tile, ...]) -> Tile:
        pooled = [start + at * step for at, (start, _, step) in zip(own, taps, strict=True)]
        number, places = _numbered(pooled, [size for _, size, _ in taps]), positions(slides, own)
        return total + tl.where(read(winner, places) == number, wide(read(grad, places)), 0)

    return over_taps(add, 0.0, slides).to(grad.dtype)


def _picked(grad: Tile, indices: Tile, *, slides: Slides, pixels: Slides, image: Any) -> Tile:
    """As `_won`, with the winners' places in the `image`, of which this gives some `pixels`."""
    number = _numbered(positions(pixels, [0] * len(pixels)), image)[..., None]

    def add(total: Tile, taps: tuple[Tile, ...]) -> Tile:
        places = positions(slides, taps)
        return total + tl.where(read(indices, places) == number, wide(read(grad, places)), 0)

    return over_taps(add, 0.0, slides).to(grad.dtype)


def _mean(x: Tile, *, slides: Slides, divisor: Divisor, is_turned: bool = False) -> Tile:
    """In the gradient, which `is_turned`, each tap is a window of the pool and has its divisor."""

    def add(total: Tile, taps: tuple[Tile, ...]) -> Tile:
        term = wide(read(x, places := positions(slides, taps)))
        return total + (term / _count(places, divisor) if is_turned else term)

    check_floats(x, "input")
    total, rank = over_taps(add, 0.0, slides), len(slides)
    pixels = positions(((1, 1, 1, 0),) * rank, [0] * rank)
    return total if is_turned else total / _count(pixels, divisor)


def _count(pixels: list[Tile], divisor: Divisor) -> Tile:
    if isinstance(divisor, int):
        return divisor
    count: Tile = 1
    for at, (taps, stride, start, low, high) in zip(pixels, divisor, strict=True):
        first = at * stride + start
        count *= tl.maximum(tl.minimum(first + taps, high) - tl.maximum(first, low), 1)
    return count[..., None]


_MAXIMA = windows.kernels("max_pool{}d", _POOL, _largest)
_WINNERS = windows.kernels("max_pool{}d_indices", _POOL, _winner)
_MEANS = windows.kernels("avg_pool{}d", _POOL, _mean)
_MEAN_GRADIENTS = windows.kernels("avg_pool{}d_backward", _POOL, _mean)
_MAXIMUM_GRADIENTS = windows.kernels("max_pool{}d_backward", f"n g [H] c, {_POOL}", _won)
_UNPOOLINGS = windows.kernels("max_unpool{}d", f"n g [H] c, {_POOL}", _picked)


def _maximum_gradient(grad: Array, x: Array, *, slides: Slides) -> Array:
    rank, sizes = len(slides), named(PIXELS, grad.shape[2:-1])
    winner = _WINNERS[rank](x.detach(), slides=slides, in_image=False, **sizes)
    for part, taps, own in windows.phases(to_x := windows.new_image(x, x.shape), slides):
        spans = tuple([(span.start, span.stop, span.step) for span in taps])
        _MAXIMUM_GRADIENTS[rank](grad, winner, slides=own, taps=spans, out=part)
    return to_x


def unpool(grad: Array, indices: Array, to_x: Array, slides: Slides) -> None:
    """Fill `to_x` with the gradient of a max pool that has given `indices`."""
    is_last, image = windows.is_channels_last(to_x), tuple(to_x.shape[2:])
    grad, indices, to_x = (windows.as_planes(x, is_last) for x in (grad, indices, to_x))
    for part, taps, own in windows.phases(to_x, slides):
        pixels = tuple(
            (1, stride, 1, first * stride + tap.start * dilation + start)
            for (_, stride, dilation, start), tap, (*_, first) in zip(
                slides, taps, own, strict=True
            )
        )
        _UNPOOLINGS[len(slides)](grad, indices, slides=own, pixels=pixels, image=image, out=part)


def _mean_gradient(grad: Array, x: Array, *, slides: Slides, divisor: Divisor) -> Array:
    for part, _, own in windows.phases(to_x := windows.new_image(x, x.shape), slides):
        _MEAN_GRADIENTS[len(slides)](grad, slides=own, divisor=divisor, is_turned=True, out=part)
    return to_x


for _rank in windows.RANKS:
    _MAXIMA[_rank].backward(_maximum_gradient)
    _MEANS[_rank].backward(_mean_gradient)


def pool_geometry(
    rank: int, x: Array, size: Sizes, stride: Sizes | None, padding: Sizes, *more: Any
) -> tuple[list[int], Slides]:
    window = windows.per_axis(size, rank, "kernel_size", 1)
    pads = windows.per_axis(padding, rank, "padding", 0)
    if any(2 * pad > taps for pad, taps in zip(pads, window, strict=True)):
        raise tw.Error(f"a padding of {padding} is more than half of a window of {size}")
    stride = integers(() if stride is None else stride, "stride") or window
    return windows.geometry(x, window, stride, pads, *more)


def _pool(kernel: tw.Kernel, x: Array, counts: list[int], **options: Any) -> Array:
    is_last = windows.is_channels_last(x)
    y = kernel(windows.as_planes(x, is_last), **named(PIXELS, counts), **options)
    return windows.from_planes(y, is_last)


def _max_pool(rank: int, x: Array, return_indices: bool, *window: Any) -> Array:
    check_rank(x, (rank + 1, rank + 2), "input")
    images = x if x.ndim > rank + 1 else x[None]
    counts, slides = pool_geometry(rank, images, *window)
    results = [_pool(_MAXIMA[rank], images, counts, slides=slides)]
    if return_indices:
        images = images.detach() if hasattr(images, "detach") else images
        results.append(_pool(_WINNERS[rank], images, counts, slides=slides, in_image=True))
    results = results if x.ndim > rank + 1 else [y[0] for y in results]
    return tuple(results) if return_indices else results[0]


def _avg_pool(rank: int, x: Array, *options: Any) -> Array:
    *window, ceil, counts_padding, override = options
    check_rank(x, (rank + 1, rank + 2), "input")
    if x.ndim == rank + 1:
        return _avg_pool(rank, x[None], *options)[0]
    if override == 0:
        raise tw.Error("divisor_override cannot be 0")
    counts, slides = pool_geometry(rank, x, *window, 1, ceil)
    divisor: Divisor = int(override or math.prod([slide[0] for slide in slides]))
    if not override and (ceil or not (counts_padding or all(slide[3] == 0 for slide in slides))):
        rows = []
        for size, (taps, stride, _, start) in zip(x.shape[2:], slides, strict=True):
            margin = -start if counts_padding else 0
            rows.append((taps, stride, start, -margin, int(size) + margin))
        divisor = tuple(rows)
    return _pool(_MEANS[rank], x, counts, slides=slides, divisor=divisor)


@explained
def max_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The maximum of each window of (N, C, W) signals, and on request its row-major place."""
    return _max_pool(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@explained
def avg_pool1d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of (N, C, W) signals."""
    counting = count_include_pad, divisor_override
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, *counting)


@explained
def max_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The maximum of each window of (N, C, H, W) images, and on request its row-major place."""
    return _max_pool(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@explained
def avg_pool2d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of (N, C, H, W) images."""
    counting = count_include_pad, divisor_override
    return _avg_pool(2, input, kernel_size, stride, padding, ceil_mode, *counting)


@explained
def max_pool3d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The maximum of each window of (N, C, D, H, W) volumes, and on request its row-major place."""
    return _max_pool(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@explained
def avg_pool3d(
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of (N, C, D, H, W) volumes."""
    counting = count_include_pad, divisor_override
    return _avg_pool(3, input, kernel_size, stride, padding, ceil_mode, *counting)
