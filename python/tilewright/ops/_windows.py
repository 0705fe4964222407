"""Convolution and pooling. An arrangement lays the windows out, and no data moves for that."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._autocast import narrowed
from tilewright.ops._common import Array, Tile, check_choice, check_rank, empty, integers
from tilewright.ops._mistakes import explained

Pair: TypeAlias = int | Sequence[int]


def _symbols(*names: str) -> tuple[tw.Symbol, ...]:
    return tuple(tw.Symbol(name, constexpr=True) for name in names)


WINDOW = _symbols("window_y", "window_x")
STRIDE = _symbols("stride_y", "stride_x")
DILATION = _symbols("dilation_y", "dilation_x")
PADDING = _symbols("top", "bottom"), _symbols("left", "right")
BLOCK_M, BLOCK_N, BLOCK_K = (tw.Symbol(f"BLOCK_{axis}", meta=True) for axis in "MNK")


def _image(other: float = 0) -> tw.Tensor:
    """Constant sizes make the divisions that find a window's elements cheap."""
    constant = {"constexpr": True}
    return tw.Tensor(4, other=other, shape_options=(None, constant, constant, constant))


def _windows(x: Any, channels: Any, window: Sequence[Any]) -> Any:
    """From (N, C, H, W) to (N, groups of `channels`, P, Q, `channels`, R, S)."""
    padded = x.pad(((0, 0), (0, 0), *PADDING))
    tiles = padded.tile((1, channels, *window), (-1, -1, *STRIDE), (1, 1, *DILATION), True)
    tiles.dtype = tiles.dtype.squeeze(0)
    return tiles.ravel()


def _by_group(x: Any, filters: Any) -> Any:
    """From (K, columns) to (groups, `filters`, columns)."""
    x = x.tile((filters, -1), floor_mode=True).squeeze(1)
    return x.ravel()


def _blocks(x: Any, rows: Any, columns: Any) -> Any:
    x = x.tile((1, rows, columns))
    x.dtype = x.dtype.squeeze(0)
    return x


def _arrange_convolution(x: Any, weight: Any, out: Any, bias: Any = None) -> tuple[Any, ...]:
    """Each group is a product of its filters, (K, C R S), and its windows, (C R S, N P Q)."""
    (filters,) = _symbols("filters")
    x = _windows(x, weight.shape[1], weight.shape[2:]).permute((1, 4, 5, 6, 0, 2, 3))
    x = _blocks(x.flatten(4).flatten(1, 4), BLOCK_K, BLOCK_N)
    weight = _blocks(_by_group(weight.flatten(1), filters), BLOCK_M, BLOCK_K)
    pixels = _by_group(out.permute((1, 0, 2, 3)).flatten(1), filters)
    out = _blocks(pixels, BLOCK_M, BLOCK_N)

    x = x.tile((1, -1, 1)).expand((-1, out.shape[1], -1))
    x.dtype = x.dtype.squeeze((0, 2))
    weight = weight.tile((1, 1, -1)).expand((-1, -1, out.shape[2]))
    weight.dtype = weight.dtype.squeeze((0, 1))
    if bias is None:
        return x, weight, out
    bias = _blocks(_by_group(bias[:, None], filters), BLOCK_M, 1)
    return x, weight, out, bias.expand((-1, -1, out.shape[2]))


def _convolve(x: Tile, weight: Tile, out: Tile, bias: Tile = None) -> None:
    total: Tile = 0
    for k in range(x.shape[0]):
        total += tl.dot(weight[k], x[k])
    out = total if bias is None else total + bias  # noqa: F841


_IMAGES = _image(), _image(), _image()
_conv2d = tw.make(_arrange_convolution, _convolve, _IMAGES)
_conv2d_with_bias = tw.make(_arrange_convolution, _convolve, (*_IMAGES, tw.Tensor(1)))


def _arrange_pooling(x: Any, out: Any, *options: Any) -> tuple[Any, ...]:
    rows = _windows(x, 1, WINDOW).flatten(end_dim=4).flatten(start_dim=1)
    return rows.tile((-1, -1)), out.flatten().tile((-1,)), *options


def _largest(x: Tile, out: Tile) -> None:
    out = tl.max(x, 1)  # noqa: F841


def _position(x: Tile, out: Tile) -> None:
    """Where in its image each window's first maximum is."""
    element, place = tl.argmax(x, 1), 0
    for axis, step in enumerate((element // WINDOW[1], element % WINDOW[1])):
        at = out.offsets(2 + axis) * STRIDE[axis] - PADDING[axis][0] + step * DILATION[axis]
        # Padding comes first in a tie at -inf. Then the first pixel is as large.
        place = place * x.source.shape[2 + axis] + tl.where(at < 0, at % DILATION[axis], at)
    out = place


def _average(x: Tile, out: Tile, divisor: int | None, margin: tuple[int, int]) -> None:
    """With no divisor, it counts the elements that are at most `margin` outside the image."""
    assert x.dtype.is_float, f"input must hold floats, not {x.dtype}"
    count: Tile = 1
    for axis, reach in enumerate(margin):
        start = out.offsets(2 + axis) * STRIDE[axis] - PADDING[axis][0]
        stop = tl.minimum(start + WINDOW[axis], x.source.shape[2 + axis] + reach)
        count *= stop - tl.maximum(start, -reach)
    out = tl.sum(x, 1) / (divisor or count)


_OPTIONS = tw.Tensor(0, constexpr=True), tw.Tensor(0, constexpr=True)
_max_pool2d = tw.make(_arrange_pooling, _largest, (_image(other=-math.inf), _image()))
_max_positions = tw.make(_arrange_pooling, _position, (_image(other=-math.inf), _image()))
_avg_pool2d = tw.make(_arrange_pooling, _average, (_image(), _image(), *_OPTIONS))


def _pair(value: Pair, name: str, least: int) -> tuple[int, int]:
    sizes = integers(value, name)
    if len(sizes) not in (1, 2) or min(sizes) < least:
        raise tw.Error(f"{name} must be one or two integers of at least {least}, not {value!r}")
    return sizes[0], sizes[-1]


def _geometry(
    x: Array, window: Sequence[int], stride: Pair, padding: Pair | str, dilation: Pair, ceil: bool
) -> tuple[list[int], dict[str, int]]:
    """The height and the width of the result, and the values of the symbols."""
    strides, dilations = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1)
    if padding == "same" and strides != (1, 1):
        raise tw.Error("padding='same' needs a stride of 1")
    pads = (0, 0) if isinstance(padding, str) else _pair(padding, "padding", 0)
    sizes: list[int] = []
    symbols: dict[str, int] = {}
    for axis, (name, first, last) in enumerate([("y", "top", "bottom"), ("x", "left", "right")]):
        size, step = x.shape[2 + axis], strides[axis]
        reach = dilations[axis] * (window[axis] - 1)
        before, after = (reach // 2, reach - reach // 2) if padding == "same" else [pads[axis]] * 2
        count = (before + size + after - reach - 1 + ceil * (step - 1)) // step + 1
        if ceil and (count - 1) * step >= before + size:
            count -= 1  # That window would hold nothing of the image.
        if count < 1:
            raise tw.Error(f"a window of {reach + 1} does not fit {before + size + after} pixels")
        after = max(0, (count - 1) * step + reach + 1 - before - size)
        sizes.append(count)
        symbols |= {first: before, last: after}
        symbols |= {f"stride_{name}": step, f"dilation_{name}": dilations[axis]}
    return sizes, symbols


@explained
def conv2d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of (N, C, H, W) images with (K, C / groups, R, S) filters."""
    check_rank(input, (3, 4), "input")
    check_rank(weight, (4,), "weight")
    if input.ndim == 3:
        return conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    if isinstance(padding, str):
        check_choice(padding, ("valid", "same"), "padding")
    filters, channels = weight.shape[:2]
    if groups < 1 or filters % groups or input.shape[1] != groups * channels:
        shapes = f"{input.shape[1]} channels and weights of shape {tuple(weight.shape)}"
        raise tw.Error(f"{shapes} do not make {groups} groups")
    if bias is not None and bias.shape != (filters,):
        raise tw.Error(f"bias must have shape {(filters,)}, not {tuple(bias.shape)}")
    sizes, symbols = _geometry(input, weight.shape[2:], stride, padding, dilation, ceil=False)
    input, weight, bias = narrowed(input, weight, bias)
    out = empty(input, (input.shape[0], filters, *sizes))
    if bias is None:
        _conv2d(input, weight, out, filters=filters // groups, **symbols)
    else:
        _conv2d_with_bias(input, weight, out, bias, filters=filters // groups, **symbols)
    return out


def _pool(
    kernel: tw.Kernel,
    x: Array,
    size: Pair,
    stride: Pair | None,
    padding: Pair,
    dilation: Pair,
    ceil: bool,
    *options: Any,
) -> Array:
    check_rank(x, (3, 4), "input")
    if x.ndim == 3:
        return _pool(kernel, x[None], size, stride, padding, dilation, ceil, *options)[0]
    window, pads = _pair(size, "kernel_size", 1), _pair(padding, "padding", 0)
    if 2 * pads[0] > window[0] or 2 * pads[1] > window[1]:
        raise tw.Error(f"a padding of {padding} is more than half of a window of {size}")
    stride = integers(() if stride is None else stride, "stride") or window
    sizes, symbols = _geometry(x, window, stride, pads, dilation, ceil)
    out = empty(x, (*x.shape[:2], *sizes), "int64" if kernel is _max_positions else None)
    kernel(x, out, *options, window_y=window[0], window_x=window[1], **symbols)
    return out


@explained
def max_pool2d(
    input: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The maximum of each window of (N, C, H, W) images, and on request its place, `y W + x`."""
    arguments = input, kernel_size, stride, padding, dilation, ceil_mode
    largest = _pool(_max_pool2d, *arguments)
    return (largest, _pool(_max_positions, *arguments)) if return_indices else largest


@explained
def avg_pool2d(
    input: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of (N, C, H, W) images."""
    if divisor_override == 0:
        raise tw.Error("divisor_override cannot be 0")
    margin = _pair(padding, "padding", 0) if count_include_pad else (0, 0)
    options = divisor_override, margin
    return _pool(_avg_pool2d, input, kernel_size, stride, padding, 1, ceil_mode, *options)
