"""Whole axes that do not fit a tile: loops, the running rescale, skipped tiles and splits."""

import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.stages import passes_over, stages


def rows_kernel(function, *outputs, dtype=tw.float32):
    """A kernel that writes `function(x)` of an m by n array. `outputs` are the results' axes."""
    with tw.Builder("rows") as b:
        x = b.array("x", ["m", "n"], dtype)
        views = [b.array(f"out{i}", list(axes), dtype) for i, axes in enumerate(outputs)]
        results = function(x.load())
        for view, result in zip(views, results if len(views) > 1 else [results], strict=True):
            view.store(result)
    return b.kernel


def attention_kernel(keep=None, dtype=tw.float32):
    with tw.Builder("attention") as b:
        q, k = b.array("q", ["m", "d"], dtype), b.array("k", ["n", "d"], dtype)
        v, out = b.array("v", ["n", "e"], dtype), b.array("out", ["m", "e"], dtype)
        scores = tl.dot(q.load(), tl.trans(k.load())) * b.scalar("scale", tw.float32)
        if keep:
            rows, columns = tl.arange(0, q.shape[0])[:, None], tl.arange(0, k.shape[0])[None, :]
            scores = tl.where(keep(rows, columns), scores, -math.inf)
        out.store(tl.dot(tl.softmax(scores, axis=1).to(dtype), v.load()))
    return b.kernel


def softmax(x):
    with np.errstate(invalid="ignore"):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)


def count_loops(kernel, *arguments):
    return kernel.compile(*arguments).stages["tile-tiling"].count("scf.for")


def log_sum_exp(x):
    row_max = tl.max(x, 1)
    return row_max + tl.log(tl.sum(tl.exp(x - row_max[:, None]), 1))


@pytest.mark.costly
def test_independent_reductions_share_a_loop(backend, rng):
    kernel = rows_kernel(lambda x: (tl.max(x, 1), tl.sum(x * 3.0, 1)), "m", "m")
    kernel = kernel.configure(m=2, n=16, splits=1)
    x, high, total = rng.standard_normal((5, 70), np.float32) - 9, *np.zeros((2, 5), np.float32)
    backend.run(kernel, x, high, total)
    np.testing.assert_array_equal(high, x.max(1))
    np.testing.assert_allclose(total, 3 * x.sum(1), rtol=1e-5)
    assert count_loops(kernel, x, high, total) == 1


@pytest.mark.costly
@pytest.mark.parametrize("splits", [1, 3])
def test_log_sum_exp_takes_one_pass(backend, rng, splits):
    kernel = rows_kernel(log_sum_exp, "m").configure(m=2, n=16, splits=splits)
    x, out = 30 * rng.standard_normal((5, 70), np.float32), np.zeros(5, np.float32)
    x[0, :40], x[1], x[2, 50] = -np.inf, -np.inf, np.nan
    backend.run(kernel, x, out)
    with np.errstate(invalid="ignore"):
        expected = x.max(1) + np.log(np.exp(x - x.max(1, keepdims=True)).sum(1))
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    assert count_loops(kernel, x, out) == 1


@pytest.mark.costly
def test_a_sum_that_waits_for_a_second_maximum_is_split(backend, rng):
    kernel = rows_kernel(lambda x: tl.sum(tl.softmax(x, 1) * tl.softmax(2 * x, 1), 1), "m")
    x, out = rng.standard_normal((3, 70), np.float32), np.zeros(3, np.float32)
    backend.run(kernel.configure(m=2, n=16, splits=3), x, out)
    np.testing.assert_allclose(out, (softmax(x) * softmax(2 * x)).sum(1), rtol=1e-5)


@pytest.mark.costly
def test_softmax_takes_two_passes(backend, rng):
    kernel = rows_kernel(lambda x: tl.softmax(x, axis=1), "mn").configure(m=1, n=32)
    x, out = 10 * rng.standard_normal((3, 70), np.float32), np.zeros((3, 70), np.float32)
    backend.run(kernel, x, out)
    np.testing.assert_allclose(out, softmax(x), rtol=2e-5, atol=1e-30)
    assert count_loops(kernel, x, out) == 2


MASKS = {
    "full": None,
    "causal": lambda m, n: m >= n,
    "window": lambda m, n: (m >= n) & (n > m - 20),
    "future": lambda m, n: ~(n < m),
}


@pytest.mark.costly
@pytest.mark.parametrize(
    ("mask", "scale", "splits"),
    [
        ("full", -0.3, 1),
        ("causal", 0.0, 1),
        ("window", 0.3, 1),
        ("future", 0.3, 1),
        ("causal", 1, 3),
    ],
)
def test_attention_is_one_loop(backend, rng, mask, scale, splits):
    keep = MASKS[mask]
    kernel = attention_kernel(keep).configure(m=16, n=16, d=16, e=16, splits=splits)
    q, k, v = (rng.standard_normal(shape, np.float32) for shape in ((70, 12), (75, 12), (75, 20)))
    out = np.zeros((70, 20), np.float32)
    backend.run(kernel, q, k, v, out, scale)
    scores = q.astype(np.float64) @ k.T * scale
    scores = np.where(keep(*np.ogrid[:70, :75]), scores, -np.inf) if keep else scores
    np.testing.assert_allclose(out, softmax(scores) @ v, atol=2e-5)
    assert count_loops(kernel, q, k, v, out, scale) == 1


@pytest.mark.costly
def test_wholly_masked_tiles_are_not_read(backend, rng):
    kernel = attention_kernel(MASKS["window"]).configure(m=16, n=16, d=16, e=16, splits=1)
    q, k, v = rng.standard_normal((3, 96, 16), np.float32)
    v[:16] = v[80:] = np.nan
    out = np.zeros_like(q)
    backend.run_once(kernel, q, k, v, out, 1.0) if backend.is_gpu else run_lowered(
        kernel, q, k, v, out, 1.0
    )
    assert np.isfinite(out[48:80]).all()
    assert np.isnan(out[:16]).all()


def run_lowered(kernel, *arguments):
    text, values = kernel._specialize(*arguments)
    stages(text)[-1][1].run(values)


def test_attention_over_no_keys_is_zero(backend):
    q, out = np.ones((3, 4), np.float32), np.ones((3, 4), np.float32)
    none = np.ones((0, 4), np.float32)
    backend.run(attention_kernel(), q, none, none, out, 1.0)
    np.testing.assert_array_equal(out, 0)


@pytest.mark.costly
@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_scan_streams(backend, rng, reverse):
    kernel = rows_kernel(lambda x: tl.cumsum(x, 1, reverse=reverse), "mn", dtype=tw.int32)
    x, out = rng.integers(-9, 9, (3, 70), np.int32), np.zeros((3, 70), np.int32)
    backend.run(kernel.configure(m=2, n=16), x, out)
    step = -1 if reverse else 1
    np.testing.assert_array_equal(out, x[:, ::step].cumsum(1)[:, ::step])


def test_a_custom_combiner_streams(backend, rng):
    kernel = rows_kernel(lambda x: tl.reduce(x, 1, lambda a, b: a + b + 1), "m", dtype=tw.int32)
    x, out = rng.integers(-9, 9, (3, 70), np.int32), np.zeros(3, np.int32)
    backend.run(kernel.configure(m=2, n=16), x, out)
    np.testing.assert_array_equal(out, x.sum(1) + 69)


def test_a_sum_with_one_result_is_split_by_default(backend, rng):
    with tw.Builder("total") as b:
        x, out = b.array("x", ["n"], tw.int32), b.array("out", [1], tw.int32)
        out.store(tl.sum(x.load(), 0))
    x, out = rng.integers(-9, 9, 2**21 + 5, np.int32), np.zeros(1, np.int32)
    backend.run_once(b.kernel, x, out)
    assert out[0] == x.sum()
    assert b.kernel.compile(x, out).config["splits"] > 1


@pytest.mark.costly
@pytest.mark.parametrize(("splits", "repack"), [(3, False), (1, True), (8, True)])
def test_a_matmul_is_split_or_repacked(backend, rng, splits, repack):
    with tw.Builder("matmul") as b:
        x, y = b.array("x", ["m", "k"], tw.float16), b.array("y", ["k", "n"], tw.float16)
        bias, out = b.array("bias", ["n"], tw.float16), b.array("out", ["m", "n"], tw.float16)
        out.store(tl.dot(x.load(), y.load()) + bias.load())
    kernel = b.kernel.configure(m=64, n=32, k=32, splits=splits, repack=repack)
    shapes = (70, 131), (131, 45), (45,), (70, 45)
    x, y, bias, out = (rng.standard_normal(shape).astype(np.float16) for shape in shapes)
    backend.run(kernel, x, y, bias, out)
    np.testing.assert_allclose(out, x.astype(np.float64) @ y + bias, rtol=2e-3, atol=2e-3)
    assert ("tile.bulk_load" in kernel.compile(x, y, bias, out).stages["tile-schedule"]) == repack


@pytest.mark.costly
@pytest.mark.parametrize("lengths", [[0, 0], [0, 9]])
def test_the_sum_of_an_empty_row_is_data(backend, lengths):
    with tw.Builder("empty") as b:
        x = b.jagged("x", ["batch", "n", "k"], tw.float32)
        y, out = (b.array(name, ["batch", "k"], tw.float32) for name in ("y", "out"))
        with b.grid(x.batch) as (row,):
            tl.atomic_add(out[row], tl.sum(x[row].load() - y[row].load(), 0) + 5)
    x = tw.Jagged(np.zeros((sum(lengths), 6), np.float32), np.cumsum([0, *lengths]))
    y, out = np.ones((2, 2, 6), np.float32)
    backend.run(b.kernel.configure(n=4), x, y, out)
    assert out.tolist() == [[6 - length] * 6 for length in lengths]


@pytest.mark.costly
@pytest.mark.parametrize("tiles", [{"n": 4, "m": 8}, {"n": 4, "m": 2}])
def test_a_loop_with_no_iterations_keeps_the_ends_of_the_other_axes(backend, tiles):
    @tw.kernel("b... [n m] -> b...")
    def total(x):
        return tl.sum(tl.sum(x, 0) + 1, 0)

    rows = tw.Jagged(np.ones((9, 5), np.int32), np.array([0, 0, 9]))
    assert backend.run(total.configure(**tiles), rows).tolist() == [5, 50]

    @tw.kernel("[n m] ->")
    def total_before(x, *, limit):
        return tl.sum(tl.sum(tl.where(tl.index("n")[:, None] < limit, x, 0), 0) + 1, 0)

    assert backend.run(total_before.configure(**tiles), rows.values, limit=0) == 5


def test_a_tile_of_one_element_sums_bad_indices_to_zero(backend):
    with tw.Builder() as b:
        table, ids = b.array("table", [None], tw.int32), b.array("ids", ["m", "n"], tw.int32)
        b.array("out", ["m"], tw.int32).store(tl.fill(tl.sum(table[ids.load()].load(), 1), 77))
    arrays = np.int32([5, 6]), np.int32([[0, 9, 1], [9, 9, 9]]), np.ones(2, np.int32)
    backend.run(b.kernel.configure(n=1), *arrays)
    assert arrays[2].tolist() == [11, 0]


def test_a_widened_tile_need_not_divide_a_nested_axis(backend):
    with tw.Builder() as b:
        table, ids = b.array("table", [None], tw.int32), b.array("ids", ["m", "n"], tw.int32)
        b.array("out", [], tw.int32).store(tl.max(tl.sum(table[ids.load()].load(), 1), 0))
    arrays = np.int32([5, 6]), np.int32([[0, 1, 1]] * 5), np.zeros((), np.int32)
    backend.run(b.kernel.configure(m=1, n=1), *arrays)
    assert arrays[2] == 17


def test_a_store_shares_a_later_pass_with_a_sum_and_skips_no_tile(backend, rng):
    @tw.kernel("m [n] -> m [n], m")
    def deviations(x):
        centered = x - tl.mean(x, 1, keep_dims=True)
        return centered, tl.sum(tl.where(tl.index("n") < 6, tl.abs(centered), 0), 1)

    x, kernel = rng.normal(size=(3, 21)), deviations.configure(m=2, n=4, splits=1)
    centered, total = backend.run(kernel, x)
    np.testing.assert_allclose(centered, x - x.mean(1, keepdims=True))
    np.testing.assert_allclose(total, np.abs(x - x.mean(1, keepdims=True))[:, :6].sum(1))
    assert passes_over("n", kernel, x) == 2
