"""A softmax of each row, op by op. A row that does not fit one tile is walked in a loop."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


def build_softmax(dtype=tw.float32):
    with tw.Builder("softmax") as b:
        x, out = (b.array(name, ["m", "n"], dtype) for name in ("x", "out"))
        rows = x.load().to(tl.float64 if dtype == tl.float64 else tl.float32)
        weights = tl.exp(rows - tl.max(rows, axis=1, keep_dims=True))
        out.store(weights / tl.sum(weights, axis=1, keep_dims=True))
    return b.kernel


softmax = build_softmax()

if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((37, 781), np.float32)
    out = np.empty_like(x)
    softmax(x, out)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out, weights / weights.sum(axis=1, keepdims=True), rtol=1e-5)
    print("softmax matches NumPy")
