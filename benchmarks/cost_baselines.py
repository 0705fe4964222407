"""The baselines of costs.py. Each defines a kernel, and gives a way to call it like ours."""

import functools

import ninetoothed
import triton
import triton.language as tl
from ninetoothed import Tensor, block_size
from ninetoothed_baselines import (
    arrange_attention,
    arrange_convolution,
    arrange_product,
    attend,
    product,
)


def triton_add():
    # It is no global, because NineToothed copies those into the code that it generates.
    @triton.jit
    def kernel(x, y, out, size, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < size) + tl.load(y + at, at < size), at < size)

    def launch(x, y, out):
        size = out.numel()
        kernel[((size + 1023) // 1024,)](x, y, out, size, 1024)

    return launch


def _add(x, y, out):
    out = x + y


def add():
    """With one tile size, so that a launch does not pay for a look at the tuner."""
    tensors = [Tensor(1) for _ in range(3)]
    return ninetoothed.make(lambda *ts: tuple(t.tile((1024,)) for t in ts), _add, tensors)


def _tuned_product(arrange, tensors):
    tiles = block_size(), block_size(), block_size()
    return ninetoothed.make(functools.partial(arrange, tiles), product, tensors)


def matmul():
    return _tuned_product(arrange_product, [Tensor(2) for _ in range(3)])


def conv2d():
    """It has no bias, stride or padding, which makes it the easier kernel to compile."""
    tensors = [Tensor(4, shape_options={"constexpr": True}) for _ in range(3)]
    kernel = _tuned_product(arrange_convolution, tensors)
    return lambda x, weight, bias, out, **_: kernel(x, weight, out)


def attention():
    tiles = block_size(), block_size(), -1

    def arrange(q, k, v, scale, out):
        q, k, v, out = arrange_attention(tiles, q, k, v, out)
        return q, k, v, scale, out

    options = None, None, None, {"constexpr": True, "upper_bound": 128}
    q, k, v, out = (Tensor(4, shape_options=options) for _ in range(4))
    return ninetoothed.make(arrange, attend, (q, k, v, Tensor(0), out))
