"""Rules for ops on windows that need no kernel of their own, and so fuse with their neighbours.

An adaptive pool, and the gradient of any pool, sums a short run of pixels along each axis.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import tilewright.language as tl
from tilewright.builder import Value, shapes
from tilewright.core.errors import Error
from tilewright.frontend.graphs import arrays
from tilewright.pytorch.fx.rules.dots import dot
from tilewright.pytorch.fx.rules.table import Result, aten, rule

UNROLLED_TAPS = 4
MOST_PHASES = 8
"""The positions within a stride. The routine for a max pool's gradient has a launch for each."""

Read = Callable[[Value], Value]


class Run(NamedTuple):
    """For each position along an axis of the result, some neighbours along that of the source."""

    bounds: Callable[[Value], tuple[Any, Any]]
    """The first, and the one after the last."""
    most: int


def _sum_runs(result: Result, runs: Sequence[Run], term: Callable[[Read, Value], Any]) -> Any:
    """`term` takes a way to read a source, which gives 0 past a run, and the pixel's number."""
    rank, counts = len(runs), [run.most for run in runs]
    is_unrolled = math.prod(counts) <= UNROLLED_TAPS
    shape = tuple(result.shape) if is_unrolled else (*result.shape, *counts)
    at, end = [shapes.positions(shape, axis) for axis in range(len(shape))], len(result.shape)
    batch, own = at[: end - rank], at[end - rank : end]
    image, taps = result.shape[-rank:], []
    number = shapes.reshape(shapes.iota(math.prod(image)), (*image, *[1] * (len(shape) - end)))
    for axis, run in enumerate(runs):
        first, stop = run.bounds(own[axis])
        places = [first + step for step in (range(run.most) if is_unrolled else [at[end + axis]])]
        taps.append([(place, place < stop) for place in places])

    def tap(picks: Sequence[tuple[Value, Value]]) -> Any:
        places, tests = zip(*picks, strict=True)
        is_inside = reduce(operator.and_, tests)
        return term(lambda source: arrays.take(source, [*batch, *places], is_inside), number)

    total = reduce(operator.add, map(tap, product(*taps)))
    return total if is_unrolled else tl.sum(total, tuple(range(end, len(shape))))


def _pixels(shape: Sequence[int], rank: int) -> list[Value]:
    return [shapes.positions(tuple(shape), axis) for axis in range(len(shape) - rank, len(shape))]


def _span(inner: int, outer: int, at: Value) -> tuple[Value, Value]:
    """The pixels, of `inner`, that one of `outer` overlaps if both are spread over one length."""
    return at * inner // outer, ((at + 1) * inner + outer - 1) // outer


def _overlaps(inner: Sequence[int], outer: Sequence[int]) -> list[Run]:
    pairs = [(int(n), int(m)) for n, m in zip(inner, outer, strict=True)]
    return [Run(partial(_span, n, m), (n + 2 * m - 1 - math.gcd(n, m)) // m) for n, m in pairs]


def _areas(image: Sequence[int], pooled: Sequence[int]) -> Any:
    spans = map(_span, image, pooled, _pixels(pooled, len(pooled)))
    return math.prod(stop - first for first, stop in spans)


def _check_floats(x: Value) -> None:
    if not x.dtype.is_float or 0 in x.shape:
        raise Error("it has no elements, or they are integers")


@rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_pool(result: Result, x: Value, pooled: Sequence[int]) -> Any:
    _check_floats(x)
    rank = len(pooled)
    image = x.shape[-rank:]
    if all(m and n % m == 0 for n, m in zip(image, pooled, strict=True)):
        split = [size for n, m in zip(image, pooled, strict=True) for size in (m, n // m)]
        windows = shapes.reshape(result.operand(x), (*x.shape[:-rank], *split))
        return tl.mean(windows, tuple(range(1 - 2 * rank, 0, 2)))
    if 0 in pooled:
        return 0
    total = _sum_runs(result, _overlaps(image, pooled), lambda read, _: result.operand(read(x)))
    return total / _areas(image, pooled)


def _adaptive_pool_gradient(rank: int, result: Result, grad: Value, x: Value) -> Any:
    _check_floats(grad)
    image, pooled = x.shape[-rank:], grad.shape[-rank:]
    shares = result.operand(grad) / _areas(image, pooled)
    return _sum_runs(result, _overlaps(pooled, image), lambda read, _: read(shares))


def _per_axis(rank: int, *options: Sequence[int]) -> list[tuple[int, ...]]:
    """For each axis, its entry of each option."""
    return [*zip(*([*sizes] * (rank // len(sizes)) for sizes in options), strict=True)]


def _reaching(count: int, taps: int, stride: int, padding: int, dilation: int = 1) -> Run:
    """The windows, of `count`, that span a pixel."""
    reach = (taps - 1) * dilation + 1

    def bounds(at: Value) -> tuple[Value, Value]:
        first = tl.maximum(at + (padding - reach + stride), 0) // stride
        return first, tl.minimum((at + padding) // stride + 1, count)

    return Run(bounds, -(-reach // stride))


def _max_pool_gradient(rank: int, result: Result, grad: Value, __: Value, *rest: Any) -> Any:
    size, stride, padding, dilation, _, winners = rest
    _check_floats(grad)
    axes = _per_axis(rank, size, stride or size, padding, dilation)
    runs = [_reaching(count, *axis) for count, axis in zip(grad.shape[-rank:], axes, strict=True)]
    is_static = all(isinstance(size, int) for size in result.shape[-rank:])
    phases, taps = math.prod(axis[1] for axis in axes), math.prod(run.most for run in runs)
    if is_static and phases <= MOST_PHASES and taps > 2:
        raise Error("its windows overlap")  # Its routine then reads in vectors what this gathers.

    def term(read: Read, number: Value) -> Any:
        return tl.where(read(winners) == number, result.operand(read(grad)), 0)

    return _sum_runs(result, runs, term)


def _average_pool_gradient(rank: int, result: Result, grad: Value, x: Value, *rest: Any) -> Any:
    size, stride, padding, rounds_up, counts_padding, divisor = rest
    _check_floats(grad)
    axes = _per_axis(rank, size, stride or size, padding)
    runs = [_reaching(count, *axis) for count, axis in zip(grad.shape[-rank:], axes, strict=True)]

    def counted(at: Value, length: int, axis: Sequence[int]) -> Any:
        (taps, step, pad), margin = axis, axis[2] if counts_padding else 0
        first = at * step - pad
        return tl.minimum(first + taps, length + margin) - tl.maximum(first, -margin)

    if not divisor and (rounds_up or not counts_padding):
        areas = math.prod(map(counted, _pixels(grad.shape, rank), x.shape[-rank:], axes))
        shares = result.operand(grad) / areas
        return _sum_runs(result, runs, lambda read, _: read(shares))
    total = _sum_runs(result, runs, lambda read, _: result.operand(read(grad)))
    return total / (divisor or math.prod(axis[0] for axis in axes))


rule(aten._adaptive_avg_pool2d_backward.default)(partial(_adaptive_pool_gradient, 2))
rule(aten._adaptive_avg_pool3d_backward.default)(partial(_adaptive_pool_gradient, 3))
rule(aten.avg_pool2d_backward.default)(partial(_average_pool_gradient, 2))
rule(aten.avg_pool3d_backward.default)(partial(_average_pool_gradient, 3))
rule(aten.max_pool2d_with_indices_backward.default)(partial(_max_pool_gradient, 2))
rule(aten.max_pool3d_with_indices_backward.default)(partial(_max_pool_gradient, 3))


@rule(aten.convolution.default)
def _patches(result: Result, x: Value, weight: Value, bias: Value | None, *window: Any) -> Value:
    """Windows that tile the image are the rows of a matmul, as in a vision transformer's stem."""
    stride, padding, dilation, is_transposed, _, groups = window
    (filters, channels, *taps), (batch, _, *pixels) = weight.shape, result.shape
    axes = _per_axis(rank := len(taps), stride, padding, dilation)
    is_tiled = axes == [(n, 0, 1) for n in taps] and not is_transposed and groups == 1
    is_narrow = x.dtype.is_float and x.dtype.bits == 16 and 0 not in (*x.shape, filters)
    # A single tap is a matmul's row only if the channels are last, as they then are in the result.
    if not (is_tiled and is_narrow and (math.prod(taps) > 1 or result.strides[1] == 1)):
        raise Error("it is no matmul")
    x = arrays.subscript(x, (..., *(slice(n * r) for n, r in zip(pixels, taps, strict=True))))
    split = [size for pair in zip(pixels, taps, strict=True) for size in pair]
    order = [0, *range(2, 2 * rank + 2, 2), 1, *range(3, 2 * rank + 2, 2)]
    rows = shapes.transpose(shapes.reshape(x, (batch, channels, *split)), order)
    rows = shapes.reshape(rows, (batch, *pixels, depth := channels * math.prod(taps)))
    y = dot(rows, shapes.reshape(weight, (filters, depth)).mT)
    return shapes.transpose(y if bias is None else y + bias, [0, rank + 1, *range(1, rank + 1)])
