"""Reductions, scans and dots, on static tiles, on whole axes, and with out-of-bounds elements."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.tiles import check
from tilewright.builder import branch

INF, NAN = np.inf, np.nan

LAYOUTS = {"static": {}, "whole": {"whole": True}, "out_of_bounds": {"tiles": {5: 6, 7: 8}}}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.mark.costly
@layouts
def test_float_reductions(backend, rng, layout):
    x = rng.uniform(-3, -1, (5, 7)).astype(np.float32)
    weights = np.exp(x.astype(np.float64))
    cases = [
        (lambda a: tl.sum(tl.exp(a), 1), np.exp(x).sum(1)),
        (lambda a: tl.prod(a, 0, keep_dims=True), x.prod(0, keepdims=True)),
        (lambda a: a.max(), x.max()),
        (lambda a: tl.min(-a, (0, -1), keep_dims=True), (-x).min(keepdims=True)),
        (lambda a: tl.mean(a, -1), x.mean(-1)),
        (lambda a: tl.var(a), x.var()),
        (lambda a: tl.std(a, 0, correction=1), x.std(0, ddof=1)),
        (lambda a: tl.argmax(a, 1), x.argmax(1)),
        (lambda a: tl.argmin(-a), (-x).argmin()),
        (lambda a: tl.softmax(a, axis=-1), np.float32(weights / weights.sum(1, keepdims=True))),
        (lambda a: tl.logsumexp(a, 0), np.float32(np.log(weights.sum(0)))),
    ]
    check(backend, cases, x, rtol=1e-5, **layout)


@pytest.mark.costly
@layouts
def test_integer_reductions_and_scans(backend, rng, layout):
    x = rng.integers(1, 256, (5, 7), np.uint8)
    cases = [
        (lambda a: tl.sum(a, 1), x.sum(1, np.uint32)),
        (lambda a: tl.min(a, 1), x.min(1)),
        (lambda a: tl.max(a.to(tl.int8), 0), x.astype(np.int8).max(0)),
        (lambda a: tl.xor_sum(a + 1, 1), np.bitwise_xor.reduce(x + 1, 1)),
        (lambda a: tl.all(a, 1), x.all(1)),
        (lambda a: tl.any(a < 30, 0), (x < 30).any(0)),
        (lambda a: tl.sum(a < 128), (x < 128).sum(dtype=np.int32)),
        (
            lambda a: tl.cumsum(a + 1, 1, reverse=True),
            (x + 1)[:, ::-1].cumsum(1, np.uint32)[:, ::-1],
        ),
        (lambda a: tl.cumprod(a), x.cumprod(0, np.uint32)),
        (lambda a: tl.cummax(a, 1), np.maximum.accumulate(x, 1)),
        (lambda a: tl.histogram(a % 4, 3), np.bincount(x.ravel() % 4)[:3].astype(np.int32)),
    ]
    check(backend, cases, x, **layout)


def test_out_of_bounds_never_leaks(backend):
    x, negative, zeros = np.array([[1, 2, 3], [-3, -1, -2], [0, 0, 0]], np.float32)
    cases = [
        (lambda a, n, z: tl.var(a), np.float32(2 / 3)),
        (lambda a, n, z: tl.max(n), -1),
        (lambda a, n, z: tl.sum(tl.exp(z)), 3),
        (lambda a, n, z: tl.argmax(z - INF), 0),
        (lambda a, n, z: tl.argmax(z - INF, tie_break_left=False), 2),
        (lambda a, n, z: tl.mean(tl.fill(a, 10)), 4),
        (lambda a, n, z: tl.sum(1 / a), np.float32(11 / 6)),
    ]
    check(backend, cases, x, negative, zeros, tiles={3: 4}, rtol=1e-6)


def test_nan_and_ties(backend):
    x = np.array([[NAN, 6, 8], [5, 5, 1], [2, NAN, NAN], [-INF] * 3], np.float16)
    cases = [
        (lambda a: tl.max(a, 1), x.max(1)),
        (lambda a: tl.argmax(a, 1), [0, 0, 1, 0]),
        (lambda a: tl.min(a, 1, return_indices=True)[1], [0, 2, 1, 0]),
        (lambda a: tl.logsumexp(a, 1)[3], -INF),
    ]
    check(backend, cases, x)


def test_narrow_sums_have_32_bits(backend):
    cases = [(lambda a: tl.mean(a), np.float32(100)), (lambda a: tl.sum(a), np.float32(102400))]
    check(backend, cases, np.full(1024, 100, np.float16))


@pytest.mark.costly
@layouts
def test_custom_combiners(backend, rng, layout):
    x = rng.permutation(35).reshape(5, 7).astype(np.int32) - 50

    def better(value, at, other, other_at):
        return branch(value > other, lambda: (value, at), lambda: (other, other_at))

    def compose(scale, shift, next_scale, next_shift):
        return scale * next_scale, shift * next_scale + next_shift

    def recurrence(a):
        return tl.associative_scan((tl.full_like(a, 2), a), 1, compose)[1]

    doubled = [[sum(row[k] * 2 ** (j - k) for k in range(j + 1)) for j in range(7)] for row in x]
    cases = [
        (lambda a: tl.reduce(a, None, tl.maximum), x.max()),
        (lambda a: tl.reduce((a, tl.arange(a.shape[1])), 1, better)[1], x.argmax(1)),
        (recurrence, doubled),
    ]
    check(backend, cases, x, **layout)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 5), (5, 1)),
        ((5,), (5, 3)),
        ((3, 5), (5,)),
        ((5,), (5,)),
        ((2, 3, 5), (5, 4)),
        ((2, 1, 3, 5), (3, 5, 4)),
    ],
)
def test_dots_of_any_size(backend, rng, left, right):
    a, b = (rng.integers(-4, 5, shape).astype(np.float16) for shape in (left, right))
    expected = np.matmul(a, b, dtype=np.float32)
    check(backend, [(lambda x, y: x @ y, expected)], a, b)


@pytest.mark.parametrize(
    ("dtype", "total"),
    [
        (np.int8, np.int32),
        (np.uint8, np.uint32),
        (np.bool_, np.int32),
        (ml_dtypes.float8_e5m2, np.float32),
        (ml_dtypes.bfloat16, np.float32),
        (np.float64, np.float64),
    ],
)
def test_dots_of_every_type(backend, rng, dtype, total):
    a, b = (rng.choice([0, 32, 96, 192], (2, 16, 16))).astype(dtype)
    expected = a.astype(total) @ b.astype(total)
    cases = [
        (lambda x, y: tl.dot(x, y, tl.dot(x, y)), 2 * expected),
        (lambda x, y: tl.dot(x, y, 1), expected + 1),
    ]
    check(backend, cases, a, b, once=True)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [
        (np.float64, (1, 3), (3, 4)),
        (np.float64, (16, 16, 1), (16, 1, 1)),
        (np.int8, (16, 3, 4), (16, 4, 1)),
        (np.float16, (8, 2, 16), (8, 16, 4)),
    ],
)
def test_dots_smaller_than_the_instruction(backend, rng, dtype, left, right):
    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in (left, right))
    with tw.Builder() as builder:
        x, y = builder.array("x", left, dtype), builder.array("y", right, dtype)
        builder.array("out", list((a @ b).shape), tw.float64).store(tl.dot(x.load(), y.load()))
    out = np.empty((a @ b).shape)
    backend.run(builder.kernel, a, b, out)
    np.testing.assert_array_equal(out, a @ b)
    assert "mma" in builder.kernel.compile(a, b, out).ptx


@pytest.mark.costly
@pytest.mark.parametrize(
    ("shape", "picks", "warps"), [((32, 4, 16), 1, 4), ((8, 16, 16), 4, 1), ((8, 128, 2), 2, 4)]
)
def test_a_scan_of_a_gather_that_shortens_an_axis(backend, rng, shape, picks, warps):
    x, at = rng.integers(9, size=shape), rng.integers(shape[1], size=(shape[0], picks, shape[2]))
    with tw.Builder() as b:
        source, indices = b.array("x", x.shape, tw.int32), b.array("at", at.shape, tw.int32)
        indices.store(tl.cumsum(tl.gather(source.load(), indices.load(), 1), 0))
    kernel, arrays = b.kernel.configure(warps=warps), (x.astype(np.int32), at.astype(np.int32))
    backend.run(kernel, *arrays)
    np.testing.assert_array_equal(arrays[1], np.take_along_axis(x, at, 1).cumsum(0))
    assert "shfl" in kernel.compile(*arrays).ptx


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_an_f64_dot_of_widened_factors(backend, rng, dtype):
    @tw.kernel("m [k], [k] n -> m n")
    def product(x, y):
        return tl.dot(x.to(tw.float64), y.to(tw.float64)).to(tw.float64)

    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((40, 72), (72, 24)))
    np.testing.assert_array_equal(backend.run(product, a, b), a.astype(np.float64) @ b)
    assert "f64" in product.compile(a, b).ptx


def test_a_dot_skips_out_of_bounds(backend):
    a, b = np.zeros((16, 17), np.float32), np.zeros((17, 16), np.float32)
    cases = [(lambda x, y: tl.dot(tl.exp(x), tl.exp(y)), np.full((16, 16), 17, np.float32))]
    check(backend, cases, a, b, tiles={17: 32})


def test_a_dot_drops_precision_only_when_asked(backend):
    a, identity = np.full((16, 16), 1 + 2**-12, np.float32), np.eye(16, dtype=np.float32)
    cases = [
        (lambda x, y: tl.dot(x, y), a),
        (lambda x, y: tl.dot(x, y, input_precision="tf32"), np.ones_like(a)),
        (lambda x, y: tl.dot(x, y, allow_tf32=True), np.ones_like(a)),
        (lambda x, y: tl.dot(x, y, input_precision="tf32x3"), a),
    ]
    check(backend, cases, a, identity)


def test_a_long_sort(backend, rng):
    x = rng.standard_normal((3, 2500)).astype(np.float32)
    kernel = tw.kernel("b... [n] -> b... [n], b... [n]")(lambda x: (tl.sort(x), tl.argsort(x)))
    values, order = backend.run_once(kernel, x)
    np.testing.assert_array_equal(values, np.sort(x))
    np.testing.assert_array_equal(order, np.argsort(x))
