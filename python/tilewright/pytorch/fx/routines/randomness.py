"""Routines for random numbers.

A run of a graph draws one seed from PyTorch's generator, on the device. Each op is a stream of
Philox under that seed. It has a kernel of its own, which can use all four words of each draw.
"""

from typing import Any

import torch

import tilewright as tw
import tilewright.language as tl
from tilewright.core.errors import Error
from tilewright.pytorch.fx.routines.table import Call, routine
from tilewright.pytorch.fx.rules import aten

_DIGITS = {torch.float16: 11, torch.bfloat16: 8, torch.float32: 24, torch.float64: 53}


def _words(seed: Any, stream: Any, half: int) -> Any:
    counter = tl.index("n").to(tw.int64)
    words = tl.philox(seed, counter, counter >> 32, stream, half)
    a, b, c, d = (word[:, None] for word in words)
    lane = tl.arange(0, 4)
    return tl.where(lane < 2, tl.where(lane == 0, a, b), tl.where(lane == 2, c, d))


@tw.kernel(" -> n 4")
def _random_bits(seed: Any, *, stream: int, count: int, is_wide: bool) -> Any:
    """Integers of `count` bits: up to 31, or if they are wide, 63."""
    words = _words(seed, stream, 0)
    if not is_wide:
        return (words >> 32 - count).to(tw.int32)
    words = words.to(tw.uint64) << 32 | _words(seed, stream, 1).to(tw.uint64)
    return (words >> 64 - count).to(tw.int64)


@tw.kernel(" -> n 4")
def _random_mask(seed: Any, *, stream: int, threshold: int) -> Any:
    return (_words(seed, stream, 0) >> 2).to(tw.int32) >= threshold


def _draw(call: Call, kernel: tw.Kernel, like: Any, **options: Any) -> Any:
    """With the shape and the layout of `like`, which has no gaps."""
    seed, stream = call.draw()
    flat = kernel(seed, n=(like.numel() + 3) // 4, stream=stream, **options)
    return flat.as_strided(like.shape, like.stride())


def _bits(call: Call, like: Any, count: int) -> Any:
    return _draw(call, _random_bits, like, count=count, is_wide=count > 31)


def _template(call: Call, generator: Any = None) -> Any:
    if generator is not None:
        raise Error("it has a generator of its own")
    return call.empty()


def _fractions(call: Call, like: Any, dtype: Any) -> Any:
    """In [0, 1), and exact in `dtype`, so that none is rounded up to 1."""
    if dtype not in _DIGITS:
        raise Error(f"it draws numbers of {dtype}")
    bits = _bits(call, like, _DIGITS[dtype])
    return bits.to(torch.promote_types(dtype, torch.float32)) * 2.0 ** -_DIGITS[dtype]


@routine(aten.rand.default, aten.rand_like.default)
def _rand(call: Call, _: Any, **__: Any) -> Any:
    return _fractions(call, like := _template(call), like.dtype)


@routine(aten.randn.default, aten.randn_like.default)
def _randn(call: Call, _: Any, **__: Any) -> Any:
    like = _template(call)
    dtype = torch.promote_types(like.dtype, torch.float32)
    radius, angle = (_fractions(call, like, dtype) for _ in range(2))
    return (torch.log1p(-radius) * -2).sqrt() * (angle * (2 * torch.pi)).cos()


@routine(aten.normal_functional.default)
def _normal(call: Call, x: Any, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
    _template(call, generator)
    return _randn(call, x) * std + mean


@routine(aten.randint.low)
def _randint(call: Call, low: int, high: int, *_: Any, **__: Any) -> Any:
    like, count = _template(call), high - low
    if count <= 0 or (count > 2**32 and count & (count - 1)) or count >= 2**63:
        raise Error("its range is empty, or too wide for a remainder to be uniform")
    info = None if like.is_floating_point() or like.dtype == torch.bool else torch.iinfo(like.dtype)
    if info is None or low < info.min or high > info.max + 1:
        raise Error(f"its range may not fit {like.dtype}")
    return _bits(call, like, 63) % count + low


routine(aten.randint.default)(lambda call, *args, **_: _randint(call, 0, *args))


@routine(aten.randperm.default)
def _permutation(call: Call, _: Any, **__: Any) -> Any:
    return aten.sort.default(_bits(call, _template(call), 63))[1]


def _is_kept(call: Call, like: Any, p: float) -> Any:
    if not 0 <= p <= 1:
        raise Error("its probability is out of range")
    return _draw(call, _random_mask, like, threshold=round(p * 2**30))


@routine(aten.bernoulli.p)
def _bernoulli(call: Call, _: Any, p: float = 0.5, *, generator: Any = None) -> Any:
    return _is_kept(call, _template(call, generator), 1 - p)


@routine(aten.native_dropout.default)
def _dropout(call: Call, x: Any, p: float, is_training: bool | None) -> Any:
    if is_training is False:
        return x, x.new_full(x.shape, True, dtype=torch.bool)
    mask = _is_kept(call, torch.empty_like(x), p)
    return x * mask * (0 if p == 1 else 1 / (1 - p)), mask
