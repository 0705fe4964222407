"""Add two vectors. Each program gets one tile of each, and the tuner picks its size."""

import numpy as np

import tilewright as tw

BLOCK = tw.Symbol("BLOCK", meta=True)


def arrangement(x, y, out):
    return x.tile((BLOCK,)), y.tile((BLOCK,)), out.tile((BLOCK,))


def application(x, y, out):
    out = x + y


add = tw.make(arrangement, application, (tw.Tensor(1), tw.Tensor(1), tw.Tensor(1)))

if __name__ == "__main__":
    x, y = np.random.default_rng(0).standard_normal((2, 1000), np.float32)
    out = np.empty_like(x)
    add(x, y, out)
    np.testing.assert_array_equal(out, x + y)
    print("add matches NumPy")
