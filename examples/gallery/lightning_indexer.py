"""DeepSeek's lightning indexer, which picks the keys that sparse attention then reads."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... [h d], b... [n d], b... [h], b... -> b... [k], b... [k]")
def lightning_indexer(q, keys, head_weights, length, *, k: tl.constexpr):
    scores = tl.sum(tl.maximum(q @ keys.T, 0) * head_weights[:, None], 0)
    scores = tl.where(tl.index("n") < length, scores, -math.inf)
    top, positions = tl.topk(scores, k, return_indices=True)
    return top.to(tl.float32), positions


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    q, keys = (rng.standard_normal((2, n, 8), np.float32) for n in (5, 150))
    weights, lengths = rng.random((2, 5), np.float32), np.int32([150, 41])
    scores = np.einsum("bhn,bh->bn", np.maximum(q @ keys.swapaxes(1, 2), 0), weights)
    scores[np.arange(150) >= lengths[:, None]] = -np.inf
    shared = lightning_indexer.configure(interpret="lowered", n=32, splits=2)
    for kernel in (lightning_indexer, shared):
        top, positions = kernel(q, keys, weights, lengths, k=8)
        np.testing.assert_array_equal(positions, np.argsort(-scores)[:, :8])
        np.testing.assert_allclose(top, np.take_along_axis(scores, positions, 1), rtol=1e-5)
    print("lightning_indexer matches NumPy")
