"""Differential attention: two causal softmaxes share their values, and a norm follows."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


def attend(q, k, v, scale):
    is_seen = tl.index("m")[:, None] >= tl.index("n")
    return tl.softmax(tl.where(is_seen, q @ k.T * scale, -math.inf), axis=-1).to(v.dtype) @ v


@tw.kernel("b... m [d], b... [n d], b... m [d], b... [n d], b... [n e] -> b... m [e]")
def differential_attention(q1, k1, q2, k2, v, *, scale, weight, eps=1e-5):
    y = attend(q1, k1, v, scale) - weight * attend(q2, k2, v, scale)
    return y * tl.rsqrt(tl.mean(y * y, 1, keep_dims=True) + eps)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    q1, k1, q2, k2 = rng.standard_normal((4, 2, 21, 4), np.float32)
    v = rng.standard_normal((2, 21, 8), np.float32)
    first, second = (np.tril(np.exp(q @ k.swapaxes(1, 2) / 2)) for q, k in ((q1, k1), (q2, k2)))
    y = (first / first.sum(2, keepdims=True) - 0.8 * second / second.sum(2, keepdims=True)) @ v
    expected = y / np.sqrt((y * y).mean(2, keepdims=True) + 1e-5)
    tiled = differential_attention.configure(interpret="lowered", m=16, n=16)
    for kernel in (differential_attention, tiled):
        found = kernel(q1, k1, q2, k2, v, scale=0.5, weight=0.8)
        np.testing.assert_allclose(found, expected, atol=1e-4)
    print("differential_attention matches NumPy")
