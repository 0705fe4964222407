"""Attention with an online softmax. A program gets a block of queries, and walks the keys."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl

BLOCK_M = tw.Symbol("BLOCK_M", meta=True)
BLOCK_N = tw.Symbol("BLOCK_N", meta=True)


def arrangement(q, k, v, scale, out, causal):
    def block(x):
        x = x.tile((1, 1, BLOCK_M, -1))
        x.dtype = x.dtype.squeeze((0, 1))
        return x

    def every_block(x):
        x = x.tile((1, 1, BLOCK_N, -1)).tile((1, 1, -1, -1)).expand((-1, -1, block(q).shape[2], -1))
        x.dtype = x.dtype.squeeze((0, 1, 3))
        x.dtype.dtype = x.dtype.dtype.squeeze((0, 1))
        return x

    return block(q), every_block(k), every_block(v), scale, block(out), causal


def application(q, k, v, scale, out, causal):
    queries, rows = q, q.offsets(2)
    running_max = tl.full((BLOCK_M,), -math.inf, tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    acc = tl.zeros(out.shape, tl.float32)

    blocks = k.shape[0]
    if causal:
        blocks = min(blocks, tl.max(rows) // BLOCK_N + 1)

    for j in range(blocks):
        scores = tl.dot(queries, tl.trans(k[j])) * (scale * math.log2(math.e))
        if causal:
            scores = tl.where(rows[:, None] >= k[j].offsets(2)[None, :], scores, -math.inf)
        new_max = tl.maximum(running_max, tl.max(scores, axis=1))
        weights, decay = tl.exp2(scores - new_max[:, None]), tl.exp2(running_max - new_max)
        acc = tl.dot(weights.to(v[j].dtype), v[j], acc * decay[:, None])
        running_max, total = new_max, total * decay + tl.sum(weights, axis=1)

    out = acc / total[:, None]


batch, heads, length, keys = map(tw.Symbol, ("batch", "heads", "length", "keys"))
width = tw.Symbol("width", constexpr=True)
q, k, v, out = (tw.Tensor(shape=(batch, heads, n, width)) for n in (length, keys, keys, length))
tensors = q, k, v, tw.Tensor(0), out, tw.Tensor(0, constexpr=True, value=False)
attention = tw.make(arrangement, application, tensors, kernel_name="attention")

if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 3, 100, 32), np.float32)
    out = np.empty_like(q)
    attention(q, k, v, 32**-0.5, out, causal=True)
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) * 32**-0.5))
    np.testing.assert_allclose(out, weights @ v / weights.sum(3, keepdims=True), atol=1e-5)
    print("attention matches NumPy")
