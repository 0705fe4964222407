"""The kernels of examples/, against NumPy in float64."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return lambda name: getattr(importlib.import_module(name), name)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def poisoned(*shape, dtype=np.float32):
    return np.full(shape, np.nan, dtype)


@pytest.mark.costly
@pytest.mark.parametrize("size", [0, 1, 5003])
def test_add(backend, example, rng, size):
    x, y, out = normal(rng, size), normal(rng, 2 * size)[::2], poisoned(size)
    backend.run(example("add"), x, y, out)
    np.testing.assert_array_equal(out, x + y)


@pytest.mark.costly
@pytest.mark.parametrize("shape", [(5, 781), (2, 70001), (3, 1)])
def test_softmax(backend, example, rng, shape):
    x, out = normal(rng, *shape), poisoned(*shape)
    backend.run(example("softmax"), x, out)
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out, weights / weights.sum(1, keepdims=True), rtol=1e-4)


def test_layer_norm(backend, example, rng):
    x, out = normal(rng, 5, 333, dtype=np.float16) + 3, poisoned(5, 333, dtype=np.float16)
    weight, bias = normal(rng, 2, 333, dtype=np.float16)
    backend.run(example("layer_norm"), x, weight, bias, 1e-5, out)
    exact = x.astype(np.float64)
    normed = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, normed * weight + bias, rtol=2e-3, atol=2e-3)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [(200, 136, 168, np.float16), (33, 71, 19, np.float32), (3, 0, 4, np.float32)],
)
def test_matmul(backend, example, rng, m, k, n, dtype):
    a, b, out = normal(rng, m, k, dtype=dtype), normal(rng, n, k, dtype=dtype).T, poisoned(m, n)
    backend.run(example("matmul"), a, b, out)
    np.testing.assert_allclose(out, a.astype(np.float64) @ b, atol=1e-3)


@pytest.mark.costly
def test_matmul_takes_the_tensor_core_path(example):
    matrix = tw.spec((4096, 4096), tw.float16)
    ptx = example("matmul").compile(matrix, matrix, matrix, target="sm_90").ptx
    assert "cp.async.bulk.tensor" in ptx
    assert "wgmma.mma_async" in ptx


@pytest.mark.costly
def test_conv2d(backend, example, rng):
    x, weight, bias = normal(rng, 2, 5, 9, 8), normal(rng, 7, 5, 3, 2), normal(rng, 7)
    out = poisoned(2, 7, 5, 5)
    backend.run(example("conv2d"), x, weight, bias, out, stride=2, padding=1)
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2, ::2]
    expected = np.einsum("ncpqrs,kcrs->nkpq", windows, weight) + bias[:, None, None]
    np.testing.assert_allclose(out, expected, atol=1e-4)


def test_max_pool2d(backend, example, rng):
    x, out = -abs(normal(rng, 2, 3, 9, 11)), poisoned(2, 3, 4, 5)
    backend.run(example("max_pool2d"), x, out, window=3, stride=2)
    windows = sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2]
    np.testing.assert_array_equal(out, windows.max((4, 5)))


@pytest.mark.costly
@pytest.mark.parametrize("causal", [False, True])
def test_attention(backend, example, rng, causal):
    q, (k, v) = (
        normal(rng, 1, 2, 70, 32, dtype=np.float16),
        normal(rng, 2, 1, 2, 75, 32, dtype=np.float16),
    )
    out = poisoned(*q.shape, dtype=np.float16)
    kernel = example("attention").configure(BLOCK_M=32, BLOCK_N=16)
    backend.run(kernel, q, k, v, 0.2, out, causal=causal)
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) * 0.2)
    weights = np.tril(weights) if causal else weights
    np.testing.assert_allclose(out, weights @ v / weights.sum(3, keepdims=True), atol=3e-3)
