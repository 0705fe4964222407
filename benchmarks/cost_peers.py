"""The peers of costs.py. Each function defines a kernel, and gives a way to call it like ours."""

import functools

import ninetoothed
import ninetoothed.language as ntl
import triton
import triton.language as tl
from ninetoothed import Tensor, block_size
from ninetoothed_peers import arrange_convolution, arrange_product, product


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


def _attend(q, k, v, scale, out):
    queries = (q * (scale * 1.4426950408889634)).to(q.dtype)
    peak = ntl.full((q.shape[0],), float("-inf"), dtype=ntl.float32)
    total = ntl.zeros((q.shape[0],), dtype=ntl.float32)
    weighted = ntl.zeros((q.shape[0], q.shape[1]), dtype=ntl.float32)
    for j in range(k.shape[0]):
        scores = ntl.dot(queries, ntl.trans(k[j]))
        new_peak = ntl.maximum(peak, ntl.max(scores, 1))
        weights = ntl.exp2(scores - new_peak[:, None])
        decay = ntl.exp2(peak - new_peak)
        weighted = weighted * decay[:, None] + ntl.dot(weights.to(v[j].dtype), v[j])
        total = total * decay + ntl.sum(weights, 1)
        peak = new_peak
    out = weighted / total[:, None]


def attention():
    rows, keys = block_size(), block_size()

    def block(x):
        x = x.tile((1, 1, rows, -1))
        x.dtype = x.dtype.squeeze((0, 1))
        return x

    def every_block(x, count):
        x = x.tile((1, 1, keys, -1)).tile((1, 1, -1, -1)).expand((-1, -1, count, -1))
        x.dtype = x.dtype.squeeze((0, 1, 3))
        x.dtype.dtype = x.dtype.dtype.squeeze((0, 1))
        return x

    def arrange(q, k, v, scale, out):
        q = block(q)
        return q, every_block(k, q.shape[2]), every_block(v, q.shape[2]), scale, block(out)

    options = None, None, None, {"constexpr": True, "upper_bound": 128}
    q, k, v, out = (Tensor(4, shape_options=options) for _ in range(4))
    return ninetoothed.make(arrange, _attend, (q, k, v, Tensor(0), out))
