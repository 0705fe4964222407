"""Decoding with multi-head latent attention (MLA): all heads share one cache of wide rows."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... h [c], b... h [r], b... [n c], b... [n r], b... -> b... h [c]")
def decode(query, query_position, latent, key_position, length, *, scale):
    """Each row of `latent` is a value, and with its rotary part also a key."""
    scores = query @ tl.trans(latent) + query_position @ tl.trans(key_position)
    scores = tl.where(tl.index("n") < length, scores * scale, -math.inf)
    return tl.softmax(scores, axis=-1).to(latent.dtype) @ latent


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    q, cache = (rng.standard_normal(shape, np.float32) for shape in ((2, 3, 12), (2, 20, 12)))
    lengths = np.int32([20, 7])
    found = decode(q[..., :8], q[..., 8:], cache[..., :8], cache[..., 8:], lengths, scale=0.3)
    weights = np.exp(q @ cache.swapaxes(1, 2) * 0.3) * (np.arange(20) < lengths[:, None, None])
    expected = weights / weights.sum(-1, keepdims=True) @ cache[..., :8]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    print("it matches NumPy")
