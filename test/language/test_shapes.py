"""Moving elements, and sorting them."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.tiles import check

INF, NAN = np.inf, np.nan

X = np.arange(30, dtype=np.int32).reshape(3, 5, 2)


def test_static_slices(backend):
    keys = [np.s_[1:], np.s_[:, ::-2, 0], np.s_[..., None, -1], np.s_[2, 4, 1], np.s_[None, :, 1:9]]
    cases = [(lambda a, b, i, key=key: a[key], X[key]) for key in keys]
    cases += [(lambda a, b, i: b[2:5] ** 2, [4, 9, 16]), (lambda a, b, i: a[i], X[2])]
    check(backend, cases, X, np.arange(8), 2)


def test_reshapes_and_transposes(backend):
    cases = [
        (lambda a: tl.reshape(a, (5, -1)), X.reshape(5, -1)),
        (lambda a: a.ravel(), X.ravel()),
        (lambda a: a.reshape(1, 15, 2).squeeze(0).T, X.reshape(15, 2).T),
        (lambda a: tl.permute(a, 2, 0, 1), X.transpose(2, 0, 1)),
        (lambda a: tl.trans(a), X.swapaxes(1, 2)),
        (lambda a: tl.expand_dims(a, (0, -1)), X[None, ..., None]),
        (lambda a: tl.broadcast_to(a[:, :1], 2, 3, 4, 2), np.broadcast_to(X[:, :1], (2, 3, 4, 2))),
        (lambda a: a[1:2, 1:2, 1:].item(), X[1, 1, 1]),
    ]
    check(backend, cases, X)


@pytest.mark.costly
def test_joining_and_splitting(backend):
    left, right = X[..., 0].copy(), X[..., 1].copy()
    cases = [
        (lambda a, b: tl.join(a, b), X),
        (lambda a, b: tl.split(tl.join(a, b))[1], right),
        (lambda a, b: tl.interleave(a, b), X.reshape(3, 10)),
        (lambda a, b: tl.cat(a, b[1:]), np.concatenate([left, right[1:]])),
        (lambda a, b: tl.cat(a, b, dim=-1), np.concatenate([left, right], -1)),
        (lambda a, b: tl.flip(a), left[:, ::-1]),
        (lambda a, b: tl.flip(a, (0, 1)), left[::-1, ::-1]),
        (lambda a, b: tl.gather(a, b[:2] % 3, 0), np.take_along_axis(left, right[:2] % 3, 0)),
    ]
    check(backend, cases, left, right)


@pytest.mark.costly
def test_out_of_bounds_moves_with_its_elements(backend):
    x = np.arange(1, 7, dtype=np.int32).reshape(2, 3)
    cases = [
        (lambda a: tl.sum(a.T + 1, 0), [9, 18]),
        (lambda a: tl.mean(a.ravel()), 3.5),
        (lambda a: tl.mean(tl.flip(a), 1), [2, 5]),
        (lambda a: tl.mean(a[:, 2:]), 4.5),
        (lambda a: tl.mean(tl.cat(a, a + 6, dim=1), 1), [5, 8]),
        (lambda a: tl.mean(tl.gather(a, tl.arange(-2, 4), 1), 1), [9 / 4, 21 / 4]),
    ]
    check(backend, cases, x, tiles={3: 4})


@pytest.mark.costly
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        (np.float32, {}),
        (np.float64, {"whole": True}),
        (ml_dtypes.bfloat16, {"tiles": {11: 16}}),
    ],
)
def test_sorting_floats(backend, rng, dtype, layout):
    exact = rng.integers(-4, 5, (3, 11)).astype(np.float64)
    exact[0, :6] = NAN, INF, -INF, 0.0, -NAN, -0.0
    x, rising = exact.astype(dtype), np.sort(exact).astype(dtype)
    falling = np.argsort(np.where(np.isnan(exact), -INF, -np.minimum(exact, 99)), kind="stable")
    cases = [
        (lambda a: tl.sort(a), rising),
        (lambda a: tl.sort(a, descending=True), rising[:, ::-1]),
        (lambda a: tl.argsort(a), np.argsort(exact, kind="stable")),
        (lambda a: tl.argsort(a, descending=True), falling),
        (lambda a: tl.topk(a, 2), rising[:, :-3:-1]),
    ]
    check(backend, cases, x, **layout)


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_sorting_integers_beside_out_of_bounds(backend, rng, dtype):
    info = np.iinfo(dtype)
    x = rng.choice(np.array([info.min, info.max, 0, 1, 7], dtype), (5, 3))
    cases = [
        (lambda a: tl.sort(a, 0), np.sort(x, 0)),
        (lambda a: tl.sort(tl.flip(a, 0), 0, descending=True), np.sort(x, 0)[::-1]),
        (lambda a: tl.argsort(a, 0), np.argsort(x, 0, kind="stable")),
        (lambda a: tl.sum(tl.sort(a, 0) > 0, 0), (x > 0).sum(0).tolist()),
    ]
    check(backend, cases, x, tiles={5: 7}, once=dtype != np.int8)


def test_sorting_every_length(backend, rng):
    with tw.Builder() as b:
        b.array("out", ["n"], tw.int32).store(tl.sort(b.array("x", ["n"], tw.int32)))
    for length in (*range(1, 20), 100, 1000):
        x, out = rng.integers(0, 50, (2, length), np.int32)
        backend.run_once(b.kernel, out, x)
        np.testing.assert_array_equal(out, np.sort(x))
