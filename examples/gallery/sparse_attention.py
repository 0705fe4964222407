"""Attention over some of the keys: those in pages, in listed blocks, or in the same document."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


def attend(scores, v):
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v).to(v.dtype)


@tw.kernel("b... h... g [d], [p s] h... [d], [p s] h... [e], b... [j], b... -> b... h... g [e]")
def paged(q, k, v, table, length, *, scale, s: tl.constexpr):
    """One step of decoding. The cache has `p` pages of `s` keys, and `g` queries share a head."""
    n = tl.arange(0, length)
    page, slot = table[n // s], n % s
    return attend(tl.dot(q, tl.trans(k[page, slot])) * scale, v[page, slot])


@tw.kernel("h... i... m [d], h... [t d], h... [t e], h... i... [j], h... i... -> h... i... m [e]")
def block_sparse(q, k, v, blocks, count, *, scale, size: tl.constexpr):
    """Each block of queries lists `count` blocks of `size` keys."""
    n = tl.arange(0, count * size)
    row = blocks[n // size] * size + n % size
    return attend(tl.dot(q, tl.trans(k[row])) * scale, v[row])


@tw.kernel("h... m [d], h... [n d], h... [n e], h..., m, [n] -> h... m [e]")
def documents(q, k, v, slope, query_document, key_document, *, scale, cap):
    """Causal attention within each of some packed documents, with a soft cap and ALiBi."""
    m, n = tl.index("m")[:, None], tl.index("n")
    scores = cap * tl.tanh(tl.dot(q, tl.trans(k)) * (scale / cap)) + slope * (n - m)
    is_seen = (n <= m) & (query_document[:, None] == key_document)
    return attend(tl.where(is_seen, scores, -math.inf), v)


def check(found, scores, is_seen, v):
    weights = np.exp(scores) * is_seen
    np.testing.assert_allclose(found, weights / weights.sum(-1, keepdims=True) @ v, atol=1e-5)


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 24, 8), np.float32)
    scores, n = q @ k.swapaxes(1, 2) / 4, np.arange(24)

    cache = (x.swapaxes(0, 1).reshape(6, 4, 2, 8) for x in (k, v))
    found = paged(q[None], *cache, np.int32([[5, 0, 2, 9]]), np.int32([9]), scale=0.25)
    check(found[0], scores, (n >= 20) | (n < 4) | (n == 8), v)

    blocks, count = np.int32([[[2, 0], [1, 9], [0, 1]]] * 2), np.int32([[2, 1, 2]] * 2)
    found = block_sparse(q.reshape(2, 3, 8, 8), k, v, blocks, count, scale=0.25, size=8)
    is_listed = np.kron([[1, 0, 1], [0, 1, 0], [1, 1, 0]], np.ones((8, 8)))
    check(found.reshape(q.shape), scores, is_listed, v)

    slopes, document = np.float32([0.5, 0.25]), n // 10
    found = documents(q, k, v, slopes, document, document, scale=0.25, cap=2.0)
    biased = 2 * np.tanh(scores / 2) + slopes[:, None, None] * (n - n[:, None])
    check(found, biased, np.tril(document[:, None] == document), v)
    print("all three match NumPy")
