"""Softmax over rows. A size of -1 is the whole row, which the compiler streams if it is long."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.jit
def softmax(x: tw.Tensor(2).tile((1, -1)), out: tw.Tensor(2).tile((1, -1))):
    row = x.to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    out = weights / tl.sum(weights)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((7, 781), np.float32)
    out = np.empty_like(x)
    softmax(x, out)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    print("softmax matches NumPy")
