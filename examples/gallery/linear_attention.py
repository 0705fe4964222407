"""Causal linear attention in chunks of `i` tokens. A sum over the chunks carries the past."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... ([c i]) [d], b... ([c i]) [d], b... ([c i]) e -> b... ([c i]) e")
def linear_attention(q, k, v, *, i: tl.constexpr = 64):
    keys = tl.trans(k, 0, 2, 1)
    update = tl.dot(keys, v)
    past = tl.cumsum(update, 0) - update
    scores = tl.where(tl.index("i")[:, None] >= tl.index("i"), tl.dot(q, keys), 0)
    return tl.dot(q, past.to(q.dtype)) + tl.dot(scores.to(v.dtype), v)


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).random((3, 2, 80, 12), np.float32)
    expected = np.tril(q @ k.swapaxes(1, 2)) @ v
    for kernel in (linear_attention, linear_attention.configure(interpret="lowered")):
        np.testing.assert_allclose(kernel(q, k, v, i=16), expected, rtol=1e-5)
    print("linear_attention matches NumPy")
