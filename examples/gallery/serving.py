"""Two kernels for serving: decoding from a cache of 8 bits, and a LoRA for each request."""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel(
    "b... h... g [d], b... h... [n d], b... h... [n e], b... h... [n], b... h... [n], b... "
    "-> b... h... g [e]"
)
def quantized_cache(q, k, v, k_scales, v_scales, length, *, scale):
    """Keys and values are int8 or fp8, with a scale for each token."""
    scores = q @ tl.trans(k.to(q.dtype)) * (k_scales * scale)
    weights = tl.softmax(tl.where(tl.index("n") < length, scores, -math.inf), axis=-1)
    return ((weights * v_scales).to(q.dtype) @ v.to(q.dtype)).to(q.dtype)


@tw.kernel("s... m [k], [a k r], [a r] n, s... -> s... m n")
def multi_lora(x, down, up, adapter):
    """Each request has a jagged row of tokens, and names its adapter."""
    return (x @ down[adapter]).to(x.dtype) @ up[adapter]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    q, (k, v) = (
        rng.standard_normal((2, 2, 3, 8), np.float32),
        rng.integers(-9, 9, (2, 2, 2, 20, 8), np.int8),
    )
    k_scales, v_scales = rng.random((2, 2, 2, 20), np.float32)
    lengths = np.int32([20, 7])
    found = quantized_cache(q, k, v, k_scales, v_scales, lengths, scale=0.1)
    weights = np.exp(q @ (k * k_scales[..., None]).swapaxes(2, 3) * 0.1)
    weights *= np.arange(20) < lengths[:, None, None, None]
    expected = weights / weights.sum(-1, keepdims=True) @ (v * v_scales[..., None])
    np.testing.assert_allclose(found, expected, atol=1e-5)

    x, down, up = (rng.standard_normal(s, np.float32) for s in ((9, 20), (3, 20, 4), (3, 4, 6)))
    adapter, counts = np.int32([2, 0, 2]), [4, 0, 5]
    found = multi_lora(tw.Jagged(x, np.cumsum([0, *counts])), down, up, adapter)
    expected = np.einsum("tk,tkn->tn", x, (down @ up)[adapter.repeat(counts)])
    np.testing.assert_allclose(found.values, expected, atol=1e-4)
    print("both match NumPy")
