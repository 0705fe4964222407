"""Four kernels that say what happens to whole axes, and leave the tiles to the compiler."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... [k], [k] n, n -> b... n")
def linear_relu(x, weight, bias):
    return tl.maximum(tl.dot(x, weight) + bias, 0)


@tw.kernel("b... [d], b... [d], [d] -> b... [d], b... [d]")
def add_rms_norm(x, residual, weight, *, eps=1e-6):
    total = x.to(tl.float32) + residual
    return total * tl.rsqrt(tl.mean(total * total) + eps) * weight, total


@tw.kernel("b... [classes], b... -> b...")
def cross_entropy(logits, target):
    return tl.logsumexp(logits) - logits[target]


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def causal_attention(q, k, v):
    scores = tl.dot(q, tl.trans(k)) * tl.size("d") ** -0.5
    scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -math.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 3, 50, 24), np.float32)
    weight, bias = rng.standard_normal((24, 10), np.float32), rng.standard_normal(10, np.float32)
    target = rng.integers(0, 24, (3, 50))
    mean_square = np.mean((x + y) ** 2, -1, keepdims=True)
    scores = np.where(np.tri(50), x @ y.swapaxes(1, 2) / math.sqrt(24), -np.inf)

    for result, expected in [
        (linear_relu(x, weight, bias), np.maximum(x @ weight + bias, 0)),
        (add_rms_norm(x, y, x[0, 0])[0], (x + y) / np.sqrt(mean_square + 1e-6) * x[0, 0]),
        (cross_entropy(x, target), -np.log(softmax(x)[*np.ogrid[:3, :50], target])),
        (causal_attention(x, y, y), softmax(scores) @ y),
    ]:
        np.testing.assert_allclose(result, expected, atol=1e-4)
    print("all four agree with NumPy")
