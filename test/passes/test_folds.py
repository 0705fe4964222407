"""Reductions that share the pass of one that they wait for, however they are spelled."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import attentions
from support.spellings import Spelling
from support.stages import passes_over
from tilewright.passes import ReductionOp

ROWS = "b... [n] -> b..."
ATTENTION = "m [d], [n d], [n e] -> m [e]"


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(12))
def test_a_random_spelling(backend, seed):
    Spelling.random(seed).check(backend)


@pytest.mark.costly
@pytest.mark.parametrize("body", attentions.PLAIN + attentions.WITH_A_SINK)
def test_attention_is_one_loop_of_multiply_adds(backend, rng, body):
    q, k, v = (rng.standard_normal((n, 16)).astype(np.float16) for n in (20, 70, 70))
    kernel = tw.kernel(ATTENTION)(body).configure(n=32, splits=1)
    scores, has_sink = q.astype(np.float64) @ k.T * 0.6, body in attentions.WITH_A_SINK
    expected = softmax(np.pad(scores, [(0, 0), (0, has_sink)]))[:, :70] @ v
    lowered = kernel.configure(interpret="lowered")
    np.testing.assert_allclose(backend.run_once(lowered, q, k, v, scale=0.6), expected, atol=3e-3)
    assert passes_over("n", kernel, q, k, v, scale=0.6) == 1


@pytest.mark.costly
@pytest.mark.parametrize("body", [attentions.log_sum_exp, attentions.all_transposed])
def test_a_spelling_costs_no_tma_and_no_registers(body):
    x = tw.spec((4096, 128), "float16")
    compiled = tw.kernel(ATTENTION)(body).configure(splits=1).compile(x, x, x, scale=0.1)
    assert compiled.stages["tile-tiling"].count("scf.for") == 1
    assert compiled.stages["tile-schedule"].count("tile.bulk_load") == 3
    assert "math.fma" in compiled.stages["tile-tiling"]
    assert compiled.spills == 0


def zeroed_by_the_mask(x):
    return tl.sum(tl.where(x > 0, tl.softmax(tl.where(x > 0, x, -math.inf)), 0), 0)


def zeroed_by_the_maximum(x):
    top = tl.max(logits := tl.where(x > 0, x, -math.inf))
    weights = tl.exp(logits - top)
    return tl.sum(tl.where(top == -math.inf, 0, weights / tl.sum(weights)))


def beside_a_far_sink(x):
    top = tl.maximum(tl.max(logits := tl.where(x > 0, x, -math.inf)), -200.0)
    total = tl.sum(tl.exp(logits - top))
    return total / (total + tl.exp(-200.0 - top))


@pytest.mark.costly
@pytest.mark.parametrize("body", [zeroed_by_the_mask, zeroed_by_the_maximum, beside_a_far_sink])
def test_a_row_that_is_masked_wholly_gives_what_is_written(backend, body):
    x = np.float32([[-1] * 20, [-1] * 19 + [300], [5] * 20])
    kernel = tw.kernel(ROWS)(body).configure(n=8, splits=2)
    np.testing.assert_allclose(backend.run(kernel, x), [0, 1, 1], rtol=1e-6)


@pytest.mark.costly
def test_each_row_may_have_a_temperature_of_any_sign(backend, rng):
    @tw.kernel("b... [n], b... -> b...")
    def total(x, t):
        return tl.sum(tl.exp((x - tl.max(x)) * t))

    x, t = rng.standard_normal((4, 50), np.float32), np.float32([2, 0, -3, 1e4])
    expected = np.exp((x - x.max(1, keepdims=True)).astype(np.float64) * t[:, None]).sum(1)
    np.testing.assert_allclose(backend.run(total.configure(n=8, splits=3), x, t), expected, 1e-5)


@pytest.mark.costly
@pytest.mark.parametrize("t", [40.0, -40.0])
def test_a_shift_that_follows_the_sign_never_overflows(backend, rng, t):
    @tw.kernel(ROWS)
    def total(x, *, t):
        return tl.sum(tl.exp((x - tl.where(t > 0, tl.max(x), tl.min(x))) * t))

    x = 3 * rng.standard_normal((3, 50), np.float32)
    expected = np.exp(x.astype(np.float64) * t - (x * np.float64(t)).max(1, keepdims=True)).sum(1)
    np.testing.assert_allclose(backend.run(total.configure(n=8), x, t=t), expected, rtol=1e-4)


@pytest.mark.costly
def test_a_maximum_of_something_else_takes_its_own_pass(backend):
    @tw.kernel("[n], [n] ->")
    def total(x, y):
        return tl.sum(tl.exp(x - tl.max(y)))

    x, y = np.full(20, 200, np.float32), np.float32([0] * 19 + [200])
    assert backend.run(total.configure(n=8), x, y) == 20
    assert passes_over("n", total.configure(n=8), x, y) == 2


def test_a_scan_in_a_step_is_refused():
    class Ramp(ReductionOp):
        def init(self):
            return 0.0

        def step(self, state, run):
            return state + tl.sum(tl.cumsum(run))

        def merge(self, a, b):
            return a + b

    with pytest.raises(tw.Error, match="a step cannot know positions"):
        tw.kernel(ROWS)(lambda x: Ramp()(x))(np.ones((2, 9), np.float32))


@pytest.mark.costly
@pytest.mark.parametrize("n", [4, 16])
def test_a_softmax_over_two_axes_takes_one_pass(backend, rng, n):
    @tw.kernel("b... [k n] -> b...")
    def mean(x):
        weights = tl.exp(x - tl.max(x))
        return tl.sum(weights / tl.sum(weights) * tl.maximum(x, 0))

    x, kernel = 40 * rng.standard_normal((3, 19, 11), np.float32), mean.configure(k=4, n=n)
    x[0, :5], x[1], flat = -np.inf, -np.inf, x.reshape(3, -1)
    with np.errstate(invalid="ignore"):
        expected = (softmax(flat.astype(np.float64)) * np.maximum(flat, 0)).sum(1)
    np.testing.assert_allclose(backend.run(kernel, x), expected, 1e-5)
    assert passes_over("k", kernel, x) == 1


def clamped(x):
    return tl.sum(tl.where(x < 9, tl.exp(x - tl.minimum(tl.max(x), 2.0)), 0))


def renormalized(x):
    x -= tl.logsumexp(x, 0)
    return tl.sum(tl.where(x < -9, tl.exp(x - tl.max(tl.where(x < -9, x, -1e9))), 0))


@pytest.mark.costly
@pytest.mark.parametrize("body", [clamped, renormalized])
def test_a_maximum_that_the_sum_leaves_out_does_not_flush_it(backend, body):
    x = np.float32([[2] * 19 + [512]])
    np.testing.assert_allclose(backend.run(tw.kernel(ROWS)(body).configure(n=8), x), 19, 1e-6)


@pytest.mark.costly
def test_a_factor_that_needs_the_division_does_not_overflow_f16(backend):
    kernel = tw.kernel(ROWS)(lambda x: tl.sum((tl.softmax(x) * 2.0**17).to(tw.float16)))
    x = np.zeros((2, 32), np.float32)
    np.testing.assert_allclose(backend.run(kernel.configure(n=8), x), 2**17)
    assert passes_over("n", kernel.configure(n=8), x) == 1


@pytest.mark.costly
def test_weights_that_are_raised_into_the_range_of_fp8_stay_there(backend):
    kernel = tw.kernel(ROWS)(lambda x: tl.sum(tl.exp2(x - tl.max(x) + 8).to(tw.float8_e4m3fn)))
    x = np.float32([[0] + [-12] * 16])
    np.testing.assert_allclose(backend.run(kernel.configure(n=8), x), 257)


@pytest.mark.costly
def test_a_shift_may_pass_through_a_branch(backend):
    @tw.kernel(ROWS)
    def total(x, *, lowers):
        top = tl.max(x)
        if lowers > 0:
            top += 1
        return tl.sum(tl.exp2(x - top))

    x = np.full((2, 20), 300, np.float32)
    np.testing.assert_allclose(backend.run(total.configure(n=8), x, lowers=1.0), 10, 1e-6)
    assert passes_over("n", total.configure(n=8), x, lowers=1.0) == 1


@pytest.mark.costly
def test_a_mask_that_is_added_leaves_out_tiles(backend, rng):
    @tw.kernel("m [n] -> m")
    def causal(x):
        is_past = tl.index("n")[None, :] <= tl.index("m")[:, None]
        return tl.logsumexp(x + tl.where(is_past, 0.0, -math.inf), 1)

    x, kernel = rng.standard_normal((20, 20), np.float32), causal.configure(m=4, n=4, splits=1)
    np.testing.assert_allclose(backend.run(kernel, x), np.log(np.tril(np.exp(x)).sum(1)), 1e-5)
    assert "leaves out the tiles of n" in kernel.compile(x).explain()


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_a_softmax_in_another_type(backend, rng, dtype):
    @tw.kernel(ROWS)
    def mean(x):
        weights = tl.exp(x - tl.max(x))
        return tl.sum(weights / tl.sum(weights).to(x.dtype) * x)

    x = (rng.standard_normal((3, 50)) + 3).astype(dtype)
    found = backend.run(mean.configure(n=8, splits=2), x).astype(np.float64)
    wide, tolerance = x.astype(np.float64), 8 * float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(found, (softmax(wide) * wide).sum(1), rtol=tolerance)


@pytest.mark.costly
@pytest.mark.parametrize("splits", [1, 5])
def test_a_variance_in_one_pass_loses_nothing_to_its_mean(backend, rng, splits):
    kernel = tw.kernel(ROWS)(lambda x: tl.var(x, correction=1)).configure(n=16, splits=splits)
    x = rng.standard_normal((4, 203), np.float32) + np.float32([[0], [1e4], [-3e3], [0]])
    x[3] = 0.5
    np.testing.assert_allclose(backend.run(kernel, x), x.var(1, np.float64, ddof=1), rtol=1e-3)
    assert passes_over("n", kernel, x) == 1


def test_deviations_of_no_elements_sum_to_zero(backend):
    kernel = tw.kernel(ROWS)(lambda x: tl.sum((x - tl.mean(x)) * (tl.mean(x) - x))).configure(n=4)
    rows = tw.Jagged(np.float32([1, 3, 7, 7, 7, 7, 12]), np.array([0, 0, 2, 7]))
    np.testing.assert_allclose(backend.run(kernel, rows), [0, -2, -20], rtol=1e-6)


@pytest.mark.costly
@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_an_argmax_in_one_pass_keeps_ties_and_nans(backend, rng, dtype, splits):
    @tw.kernel("b... [n] -> b..., b..., b...")
    def positions(x):
        return (
            tl.argmax(x),
            tl.argmax(x, tie_break_left=False),
            tl.sum(tl.where(x == x.max(), 1, 0)),
        )

    x = rng.integers(0, 4, (5, 41)).astype(dtype)
    x[0], x[1, 33] = -np.inf if dtype == np.float32 else np.iinfo(dtype).min, 9
    if dtype == np.float32:
        x[2, [12, 30]] = np.nan
    first, last, count = backend.run(kernel := positions.configure(n=8, splits=splits), x)
    np.testing.assert_array_equal(first, x.argmax(1))
    np.testing.assert_array_equal(last, 40 - x[:, ::-1].argmax(1))
    np.testing.assert_array_equal(count, (x == x.max(1, keepdims=True)).sum(1))
    assert passes_over("n", kernel, x) == 1


@pytest.mark.costly
@pytest.mark.parametrize("splits", [2, 4, 9])
def test_a_combiner_with_no_identity_is_split(backend, rng, splits):
    kernel = tw.kernel(ROWS)(lambda x: tl.reduce(x, 0, lambda a, b: a + b + 1))
    x = rng.integers(-9, 9, (3, 70), np.int32)
    found = backend.run(kernel.configure(n=16, splits=splits), x)
    np.testing.assert_array_equal(found, x.sum(1) + 69)
