"""Tiles whose loops differ in length are reordered, and each is still done exactly once."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl


@tw.kernel("h... m [k], h... [k] n -> h... m n")
def lower(a, b):
    return tl.dot(tl.where(tl.index("m")[:, None] >= tl.index("k"), a, 0), b)


@tw.kernel("h... m [k], h... [k] n -> h... m n")
def upper(a, b):
    return tl.dot(tl.where(tl.index("m")[:, None] <= tl.index("k"), a, 0), b)


@pytest.mark.costly
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(("kernel", "triangle"), [(lower, np.tril), (upper, np.triu)])
@pytest.mark.parametrize(("heads", "rows"), [(1, 16), (1, 70), (5, 48), (7, 90), (13, 32)])
def test_every_tile(backend, rng, persistent, kernel, triangle, heads, rows):
    """A GPU has more multiprocessors than the interpreter, and so gets more heads."""
    heads *= 43 if backend.is_gpu else 1
    a, b = (rng.integers(-2, 3, (heads, rows, n)).astype(np.float16) for n in (rows, 32))
    kernel = kernel.configure(m=16, n=16, k=16, warps=4, stages=2, splits=1, interpret="lowered")
    out = np.full(b.shape, np.nan, np.float16)
    backend.run_once(kernel.configure(persistent=persistent), a, b, out=out)
    np.testing.assert_array_equal(out, triangle(a) @ b)
