"""Softmaxes and exponentials at the ends of their range, and with every kind of scale."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.costly

ATTENTION = "m [d], [n d], [n e] -> m [e]"


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@tw.kernel(ATTENTION)
def attention(q, k, v, *, scale):
    return tl.dot(tl.softmax(tl.dot(q, tl.trans(k)) * scale, axis=-1).to(v.dtype), v)


@tw.kernel(ATTENTION)
def unscaled_attention(q, k, v):
    return tl.dot(tl.softmax(tl.dot(q, tl.trans(k)), axis=-1).to(v.dtype), v)


@pytest.mark.parametrize("splits", [1, 3])
def test_attention_needs_no_scale(backend, rng, splits):
    q, k, v = (rng.standard_normal((n, 16)).astype(np.float16) for n in (20, 1024, 1024))
    kernel = unscaled_attention.configure(n=128, splits=splits)
    expected = softmax(q.astype(np.float64) @ k.T) @ v
    np.testing.assert_allclose(backend.run(kernel, q, k, v), expected, atol=4e-3)
    assert kernel.compile(q, k, v).stages["tile-tiling"].count("scf.for") == 1


def test_log_sum_exp_of_a_dot(backend, rng):
    kernel = tw.kernel("m [d], [n d] -> m")(lambda x, w: tl.logsumexp(tl.dot(x, tl.trans(w)), 1))
    x, w = (rng.standard_normal((n, 16), np.float32) for n in (5, 5000))
    expected = np.log(np.exp(x.astype(np.float64) @ w.T).sum(1))
    np.testing.assert_allclose(backend.run(kernel, x, w), expected, rtol=1e-5)
    assert kernel.compile(x, w).stages["tile-tiling"].count("scf.for") == 1


@pytest.mark.parametrize("scale", [-0.1, 0.0])
def test_any_scale_keeps_tma(backend, rng, scale):
    q, k, v = (rng.standard_normal((n, 64)).astype(np.float16) for n in (64, 200, 200))
    kernel = attention.configure(m=64, n=64, splits=1, bulk_copies=True)
    expected = softmax(q.astype(np.float64) @ k.T * scale) @ v
    np.testing.assert_allclose(backend.run(kernel, q, k, v, scale=scale), expected, atol=2e-3)
    compiled = kernel.compile(q, k, v, scale=scale, target="sm_90")
    assert "cp.async.bulk" in compiled.ptx
    assert ("math.fma" in compiled.stages["tile-tiling"]) == (scale != 0)


@pytest.mark.parametrize(
    "scale",
    [lambda d: d**-0.5, lambda d: -(d**-0.5), lambda d: -2 / d, lambda d: 1 / (d * 1.0 + -1.0)],
)
def test_the_sign_of_a_computed_scale_is_guessed_at_once(scale):
    @tw.kernel("m [d], [n d] -> m")
    def kernel(q, k):
        return tl.logsumexp(tl.dot(q, tl.trans(k)) * scale(tl.size("d")), -1)

    x = tw.spec((64, 16), tw.float16)
    stages = kernel.configure(n=16, splits=1).compile(x, x).stages
    assert 'claim = "scale 0' in stages["tile-form-folds"]
    assert "tile.refuted" not in stages["source"]


@pytest.mark.parametrize("scale", [1e3, 3e6, -3e13, 7e28])
@pytest.mark.parametrize("splits", [1, 2])
def test_attention_with_huge_logits_picks_the_best_key(backend, rng, scale, splits):
    q, k, v = (rng.standard_normal((n, 16)).astype(np.float16) for n in (20, 150, 150))
    out = backend.run(attention.configure(n=32, splits=splits), q, k, v, scale=scale)
    np.testing.assert_allclose(out, softmax(q.astype(np.float64) @ k.T * scale) @ v, atol=2e-2)


@pytest.mark.parametrize("scale", [1e5, 3e6, 3e13])
def test_a_streamed_softmax_of_huge_products_sums_to_one(backend, rng, scale):
    kernel = tw.kernel("m [d], [n d] -> m [n]")(
        lambda q, k: tl.softmax(tl.dot(q, tl.trans(k)) * scale, axis=1)
    )
    q, k = (rng.standard_normal((n, 16), np.float32) for n in (20, 150))
    np.testing.assert_allclose(backend.run(kernel.configure(n=32), q, k).sum(1), 1, rtol=1e-5)


def by_the_scaled_extreme(x, s):
    weights = tl.exp(x * s - tl.min(x, 0) * s)
    return weights / tl.sum(weights, 0)


SPELLINGS = {
    "softmax": lambda x, s: tl.softmax(x * s),
    "negated": lambda x, s: tl.softmax(-(x * -s)),
    "log-sum-exp": lambda x, s: tl.exp(x * s - tl.logsumexp(x * s, 0)),
    "gap to the maximum": lambda x, s: tl.where(tl.max(x * s, 0) - x * s == 0, 1.0, 0.0),
    "scaled extreme": by_the_scaled_extreme,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("dtype", "tile"), [(np.float32, 16), (np.float32, 128), (np.float64, 16)])
def test_a_product_and_its_maximum_round_alike(backend, rng, spelling, dtype, tile):
    kernel = tw.kernel("b... [n], b... -> b... [n]")(SPELLINGS[spelling]).configure(n=tile)
    x, s = rng.standard_normal((5, 70)).astype(dtype), np.full(5, -3e23, dtype)
    np.testing.assert_allclose(backend.run(kernel, x, s), x == x.min(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("tile", [2, 8])
def test_a_maximum_costs_no_exponential_its_subnormals(backend, tile):
    x = np.array([[0, -90, -200, -200, -200]], np.float32)
    both = tw.kernel("b... [n] -> b... [n], b...")(lambda x: (tl.exp(x), tl.max(x, 0)))
    powers, _ = backend.run(both.configure(n=tile), x)
    np.testing.assert_allclose(powers[0, :2], np.exp([0, -90.0]), rtol=1e-5)
    logs = tw.kernel("b... [n] -> b... [n]")(lambda x: tl.log(tl.softmax(x)))
    np.testing.assert_allclose(backend.run(logs.configure(n=tile), x)[0, :2], [0, -90], atol=1e-4)
    mean = tw.kernel("b... [n] -> b...")(lambda x: tl.sum(tl.softmax(x) * x, 0))
    expected = -90 * np.exp(-90.0)
    np.testing.assert_allclose(backend.run(mean.configure(n=tile), x), [expected], rtol=1e-4)


def test_rounding_to_16_bits_hides_no_subnormal_that_matters(backend):
    x = np.array([-90, -91], np.float32)
    narrow = tw.kernel("n -> n")(lambda x: tl.exp(x).to(tw.bfloat16))
    expected = np.exp(x).astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(backend.run(narrow, x).astype(np.float32), expected)
    naive = tw.kernel("[n] -> [n]")(lambda x: (tl.exp(x) / tl.sum(tl.exp(x), 0)).to(tw.float16))
    np.testing.assert_allclose(backend.run(naive, x), softmax(x), rtol=1e-3)
