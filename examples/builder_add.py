"""Add two vectors, op by op. The compiler cuts the axis `n` into tiles and spreads them."""

import numpy as np

import tilewright as tw


def build_add(dtype=tw.float32):
    with tw.Builder("add") as b:
        x, y, out = (b.array(name, ["n"], dtype) for name in ("x", "y", "out"))
        out.store(x.load() + y.load())
    return b.kernel


add = build_add()

if __name__ == "__main__":
    x, y = np.random.default_rng(0).standard_normal((2, 1000), np.float32)
    out = np.empty_like(x)
    add(x, y, out)
    np.testing.assert_array_equal(out, x + y)
    print("add matches NumPy")
