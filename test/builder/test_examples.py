"""The builder's examples against float64, on aligned, odd, transposed and empty arrays."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@functools.cache
def example(name):
    return runpy.run_path(str(EXAMPLES / f"builder_{name}.py"))[name]


def sample(rng, shape, dtype, transposed=False):
    values = rng.standard_normal(shape).astype(dtype)
    return np.asfortranarray(values) if transposed else values


@pytest.mark.costly
@pytest.mark.parametrize(("size", "step"), [(4096, 1), (1001, 1), (1001, 3), (0, 1)])
def test_add(backend, rng, size, step):
    x, y, out = sample(rng, (3, size * step), np.float32)[:, ::step]
    backend.run(example("add"), x, y, out)
    np.testing.assert_allclose(out, x.astype(np.float64) + y, rtol=1e-7)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("shape", "transposed"),
    [((8, 256), False), ((7, 781), False), ((33, 21), True), ((2, 70_001), False), ((0, 5), False)],
)
def test_softmax(backend, rng, shape, transposed):
    x, out = sample(rng, shape, np.float32, transposed) * 8, np.zeros(shape, np.float32)
    backend.run(example("softmax"), x, out)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out, weights / weights.sum(1, keepdims=True), rtol=5e-5)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("m", "k", "n", "transposed"),
    [(128, 128, 256, False), (67, 45, 131, False), (64, 96, 72, True), (3, 0, 4, False)],
)
def test_matmul(backend, rng, m, k, n, transposed):
    a, b = (sample(rng, shape, np.float16, transposed) for shape in ((m, k), (k, n)))
    out = np.ones((m, n), np.float16)
    backend.run(example("matmul"), a, b, out)
    np.testing.assert_allclose(out, a.astype(np.float64) @ b, rtol=1e-3, atol=1e-4)
