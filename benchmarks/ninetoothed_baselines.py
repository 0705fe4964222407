"""NineToothed's side of the table. Each function takes a config, and then a row's inputs.

A config is the tile sizes, the warps and the stages.
"""

import functools

import ninetoothed
import ninetoothed.language as ntl
import torch
from ninetoothed import Tensor


@functools.cache
def _kernel(arrange, application, config, *tensors):
    """Each of `tensors` is a rank, or a shape in which `None` is any size."""

    def declare(tensor):
        if isinstance(tensor, int):
            return Tensor(tensor)
        return Tensor(len(tensor), shape_options=[size and {"constexpr": True} for size in tensor])

    Tensor.num_instances = 0  # The count gets into the code, and so into Triton's cache key.
    *tiles, warps, stages = config
    arrangement = functools.partial(arrange, tiles)
    declared = [declare(tensor) for tensor in tensors]
    return ninetoothed.make(arrangement, application, declared, num_warps=warps, num_stages=stages)


def _in_tiles(tiles, *tensors):
    return tuple(tensor.tile(tuple(tiles)) for tensor in tensors)


def _add(x, y, out):
    out = x + y


def _silu(x, out):
    wide = ntl.cast(x, ntl.float32)
    out = wide * ntl.sigmoid(wide)


def _elementwise(application, config, *inputs):
    out = torch.empty_like(inputs[0])
    flat = [tensor.view(-1) for tensor in (*inputs, out)]
    _kernel(_in_tiles, application, config, *[1] * len(flat))(*flat)
    return out


add = functools.partial(_elementwise, _add)
silu = functools.partial(_elementwise, _silu)


def _softmax(x, out):
    wide = ntl.cast(x, ntl.float32)
    weights = ntl.exp(wide - ntl.max(wide))
    out = weights / ntl.sum(weights)


def _rms_norm(x, weight, out):
    wide = ntl.cast(x, ntl.float32)
    out = wide * ntl.rsqrt(ntl.sum(wide * wide) / x.shape[-1] + 1e-6) * weight


def _by_rows(application, config, x, *vectors):
    """The rows' length must be a power of two."""
    out = torch.empty_like(x)
    arrays = x, *(vector.expand_as(x) for vector in vectors), out
    _kernel(_in_tiles, application, (1, x.shape[1], *config), *[2] * len(arrays))(*arrays)
    return out


softmax = functools.partial(_by_rows, _softmax)
rms_norm = functools.partial(_by_rows, _rms_norm)


def arrange_product(tiles, a, b, out):
    rows, columns, depth = tiles
    out = out.tile((rows, columns))
    a = a.tile((rows, depth)).tile((1, -1)).expand((-1, out.shape[1]))
    a.dtype = a.dtype.squeeze(0)
    b = b.tile((depth, columns)).tile((-1, 1)).expand((out.shape[0], -1))
    b.dtype = b.dtype.squeeze(1)
    return a, b, out


def product(a, b, out):
    total = ntl.zeros(out.shape, dtype=ntl.float32)
    for k in range(a.shape[0]):
        total += ntl.dot(a[k], b[k])
    out = total


def matmul(config, a, b):
    out = a.new_empty(a.shape[0], b.shape[1])
    _kernel(arrange_product, product, config, 2, 2, 2)(a, b, out)
    return out


def arrange_convolution(tiles, x, weight, out):
    windows = x.tile((1, *weight.shape[1:]), strides=(-1, -1, 1, 1)).squeeze(1)
    windows.dtype = windows.dtype.squeeze(0)
    windows = windows.ravel().flatten(end_dim=3).flatten(start_dim=1)
    filters = weight.flatten(start_dim=1).permute((1, 0))
    return arrange_product(tiles, windows, filters, out.permute((0, 2, 3, 1)).flatten(end_dim=3))


def conv2d(config, x, weight):
    sizes = (x.shape[axis] - weight.shape[axis] + 1 for axis in (2, 3))
    out = x.new_empty(x.shape[0], weight.shape[0], *sizes)
    _kernel(arrange_convolution, product, config, x.shape, weight.shape, out.shape)(x, weight, out)
    return out


def arrange_attention(tiles, q, k, v, out):
    rows, keys, width = tiles

    def block(x):
        x = x.tile((1, 1, rows, width))
        x.dtype = x.dtype.squeeze((0, 1))
        return x

    def every_block(x):
        x = x.tile((1, 1, keys, width)).tile((1, 1, -1, -1))
        x = x.expand((-1, -1, block(q).shape[2], -1))
        x.dtype = x.dtype.squeeze((0, 1, 3))
        x.dtype.dtype = x.dtype.dtype.squeeze((0, 1))
        return x

    return block(q), every_block(k), every_block(v), block(out)


def attend(q, k, v, scale, out):
    queries = (q * (scale * 1.4426950408889634)).to(q.dtype)
    running_max = ntl.full((q.shape[0],), float("-inf"), dtype=ntl.float32)
    total = ntl.zeros((q.shape[0],), dtype=ntl.float32)
    weighted = ntl.zeros((q.shape[0], q.shape[1]), dtype=ntl.float32)
    for j in range(k.shape[0]):
        scores = ntl.dot(queries, ntl.trans(k[j]))
        new_max = ntl.maximum(running_max, ntl.max(scores, 1))
        weights = ntl.exp2(scores - new_max[:, None])
        decay = ntl.exp2(running_max - new_max)
        weighted = weighted * decay[:, None] + ntl.dot(weights.to(v[j].dtype), v[j])
        total = total * decay + ntl.sum(weights, 1)
        running_max = new_max
    out = weighted / total[:, None]


def _attend_with_constant_scale(q, k, v, out):
    attend(q, k, v, q.shape[1] ** -0.5, out)


def attention(config, q, k, v):
    """The keys must fill whole tiles, and the width must be a power of two."""
    out = torch.empty_like(q)
    config = *config[:2], q.shape[3], *config[2:]
    _kernel(arrange_attention, _attend_with_constant_scale, config, 4, 4, 4, 4)(q, k, v, out)
    return out
