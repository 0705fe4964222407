"""Kernels for training. The first two have no backward of their own, and store no logits."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("h... m [d], h... [n d], h... [n e], h..., m, [n] -> h... m [e]")
def local_attention(q, k, v, slope, query_document, key_document, *, scale, cap, window):
    """Over the last `window` keys of a query's document, with a soft cap and ALiBi."""
    distance = tl.index("m")[:, None] - tl.index("n")
    scores = cap * tl.tanh(tl.dot(q, tl.trans(k)) * (scale / cap)) - slope * distance
    is_seen = (distance >= 0) & (distance < window) & (query_document[:, None] == key_document)
    weights = tl.softmax(tl.where(is_seen, scores, -math.inf), axis=-1)
    return tl.dot(weights.to(v.dtype), v).to(v.dtype)


@tw.kernel("t [d], [v d], t -> t")
def linear_cross_entropy(x, w, label):
    logits = tl.dot(x, tl.trans(w))
    picked = tl.sum(tl.where(tl.index("v") == label[:, None], logits, 0), 1)
    return (tl.logsumexp(logits, 1) - picked).to(logits.dtype)


@tw.kernel("t [d], [v d], t, t, t -> t [d]")
def loss_gradient(x, w, label, logsumexp, cotangent):
    """That of `x`, by hand. If `d` is too wide for a tile, the first product goes to scratch."""
    to_logits = tl.exp(tl.dot(x, tl.trans(w)) - logsumexp[:, None])
    to_logits -= tl.index("v") == label[:, None]
    return tl.dot((to_logits * cotangent[:, None]).to(w.dtype), w).to(x.dtype)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, w, label = rng.normal(size=(9, 8)), rng.normal(size=(20, 8)), rng.integers(20, size=9)
    _, pullback = tw.vjp(linear_cross_entropy, x, w, label)
    to_x, to_w, _ = pullback(np.ones(9))
    to_logits = np.exp(x @ w.T) / np.exp(x @ w.T).sum(1, keepdims=True) - np.eye(20)[label]
    np.testing.assert_allclose(to_x, to_logits @ w)
    np.testing.assert_allclose(to_w, to_logits.T @ x)
    logsumexp = np.log(np.exp(x @ w.T).sum(1))
    np.testing.assert_allclose(loss_gradient(x, w, label, logsumexp, np.ones(9)), to_logits @ w)

    # Each query's weights add up to 1, and so do the gradients of the values that it sees.
    (q, k, v), document = rng.normal(size=(3, 2, 24, 8)), np.arange(24) // 10
    options = {"scale": 0.3, "cap": 2.0, "window": 4}
    y, pullback = tw.vjp(local_attention, q, k, v, np.ones(2), document, document, **options)
    to_v = pullback(np.ones_like(y))[2]
    np.testing.assert_allclose(to_v[:, :10].sum(1), 10)
    print("the gradients match NumPy")
