"""Scans and top-k along axes that do not fit a tile: loops, and parts shared among programs."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.stages import lowered, passes_over


def compose(a1, b1, a2, b2):
    return a1 * a2, a2 * b1 + b2


def recurrence(a, b, reverse=False):
    """`h = a * h + b` along the first axis, from 0."""
    states, h = np.zeros(b.shape), 0
    for t in range(len(b))[:: -1 if reverse else 1]:
        h = states[t] = a[t] * h + b[t]
    return states


@tw.kernel("[t] d, [t] d -> [t] d")
def recur(a, b, *, reverse: tl.constexpr = False):
    return tl.associative_scan((a, b), 0, compose, reverse)[1]


@pytest.mark.costly
@pytest.mark.parametrize(
    ("tile", "splits", "reverse"), [(8, 1, False), (6, 1, True), (1, 3, True), (4, 8, False)]
)
def test_a_scan_with_any_combiner_takes_an_axis_of_any_length(backend, rng, tile, splits, reverse):
    a, b = rng.uniform(-1, 1, (2, 37, 3))
    found = backend.run(recur.configure(t=tile, d=2, splits=splits), a, b, reverse=reverse)
    np.testing.assert_allclose(found, recurrence(a, b, reverse), atol=1e-12)


def test_a_scan_skips_the_elements_that_are_out_of_bounds_in_any_tile(backend):
    with tw.Builder("latest") as b:
        table, ids = b.array("table", ["r"], tw.int32), b.array("ids", ["n"], tw.int32)
        digits = tl.load(table[ids.load()])
        _, number = tl.associative_scan((digits * 0 + 10, digits), 0, compose)
        b.array("out", ["n"], tw.int32).store(tl.fill(number, -1))
    ids, out = np.int32([9, 9, 9, 1, 9, 2, 9, 9, 0]), np.zeros(9, np.int32)
    backend.run(b.kernel.configure(n=2, splits=1), np.int32([5, 6, 7]), ids, out)
    assert out.tolist() == [-1, -1, -1, 6, -1, 67, -1, -1, 675]


@pytest.mark.costly
@pytest.mark.parametrize("length", [0, 1, 50])
def test_scans_and_reductions_of_one_axis_are_shared_together(backend, rng, length):
    @tw.kernel("b... [n] -> b... [n], b... [n]")
    def shares(x):
        return tl.cumsum(x) / tl.sum(x), tl.cummax(x)

    x = rng.uniform(1, 2, (3, length))
    fractions, records = backend.run(shares.configure(n=4, b=2, splits=6), x)
    np.testing.assert_allclose(fractions, x.cumsum(1) / x.sum(1, keepdims=True))
    np.testing.assert_array_equal(records, np.maximum.accumulate(x, 1))
    assert passes_over("n", shares.configure(n=4, splits=1), np.ones((3, 50))) == 2


@pytest.mark.costly
@pytest.mark.parametrize("tile", [1, 4])
def test_an_exclusive_sum_ends_where_its_state_does(backend, rng, tile):
    @tw.kernel("[t d] -> [t]")
    def least(x):
        return tl.min(tl.cumsum(x, 0, reverse=True) - x + 1, 1)

    x = rng.integers(1, 9, (7, 3))
    found = backend.run(least.configure(t=tile, d=4, splits=2), x)
    np.testing.assert_array_equal(found, (x[::-1].cumsum(0)[::-1] - x + 1).min(1))


@pytest.mark.parametrize(("shape", "looped"), [((300_000, 5), "t"), ((5, 300_000), "d")])
def test_of_a_scanned_axis_and_a_reduced_one_either_may_be_long(shape, looped):
    @tw.kernel("[t d] -> [t]")
    def peaks(x):
        return tl.max(tl.cumsum(x, 0), 1)

    x = np.zeros(shape, np.float32)
    assert passes_over(looped, peaks.configure(splits=1), x) == 1
    with pytest.raises(tw.Error, match="axis d has to fit one tile because a scan along t carries"):
        peaks.compile(tw.spec((300_000, 300_000), tw.float32))


@pytest.mark.costly
def test_scans_that_wait_for_a_pass_are_shared(backend, rng):
    @tw.kernel("b [n] -> b [n], b")
    def twice(x):
        area = tl.cumsum(tl.cumsum(x - tl.min(x, 1)[:, None], 1), 1)
        return area, tl.sum(area < 100, 1)

    x = rng.integers(-9, 9, (3, 50))
    area, count = backend.run(twice.configure(b=2, n=4, splits=5), x)
    expected = (x - x.min(1, keepdims=True)).cumsum(1).cumsum(1)
    np.testing.assert_array_equal(area, expected)
    np.testing.assert_array_equal(count, (expected < 100).sum(1))


@pytest.mark.costly
@pytest.mark.parametrize(("tile", "splits", "grids"), [(2, 3, 3), (128, 64, 4)])
def test_a_write_that_waits_for_a_pass_is_shared(backend, rng, tile, splits, grids):
    @tw.kernel("[n] c, c -> [n] c, c")
    def normalize(x, running):
        y = (x - tl.mean(x, 0)) / tl.sqrt(tl.var(x, 0))
        return y + running, running + tl.mean(x, 0)

    x, running = rng.normal(size=(37, 5)), np.ones(5)
    expected = (x - x.mean(0)) / x.std(0) + 1, 1 + x.mean(0)
    kernel = normalize.configure(n=4, c=tile, splits=splits)
    assert lowered(kernel, x, running, until="tile-tiling")[0].count("tile.grid") == grids
    for pair in zip(backend.run(kernel, x, running), expected, strict=True):
        np.testing.assert_allclose(*pair)


@tw.kernel("b [n] -> b [k], b [k]")
def top(x, *, k):
    return tl.topk(x, k, return_indices=True)


def expected_top(x, k):
    """Python's sort is stable, and exact for any integers."""
    orders = [
        sorted(
            range(len(row)), key=lambda i: (row[i] == row[i], -row[i] if row[i] == row[i] else 0)
        )
        for row in x.tolist()
    ]
    return np.take_along_axis(x, order := np.array(orders)[:, :k], 1), order


@pytest.mark.costly
@pytest.mark.parametrize(
    ("dtype", "k", "tile", "splits"),
    [
        (np.float32, 5, 256, 1),
        (np.float16, 20, 8, 3),
        (np.float64, 1, 64, 2),
        (np.uint32, 8, 128, 7),
    ],
)
def test_the_top_of_an_axis_of_any_length(backend, rng, dtype, k, tile, splits):
    x = rng.integers(-40, 40, (5, 30 if tile == 8 else 300)).astype(dtype)
    x[0], x[1], x[2, 1::32] = np.sort(x[0]), 3, 50  # Ties, and winners in one column.
    if x.dtype.kind == "f":
        x[3], x[3, 7], x[4, [2, 29]] = -np.inf, np.inf, [np.nan, -np.nan]
    found = backend.run(top.configure(b=2, n=tile, splits=splits), x, k=k)
    for part, expected in zip(found, expected_top(x, k), strict=True):
        np.testing.assert_array_equal(part, expected)


@pytest.mark.costly
def test_the_top_of_columns_of_what_waits_for_a_reduction(backend, rng):
    @tw.kernel("[n] m -> [3] m")
    def likeliest(x):
        return tl.topk(tl.softmax(x, 0), 3, 0)

    x = rng.normal(size=(70, 3))
    found = backend.run(likeliest.configure(n=64, m=2), x)
    np.testing.assert_allclose(found, np.sort(np.exp(x) / np.exp(x).sum(0), 0)[:-4:-1])


def test_a_long_axis_with_few_rows_is_shared_unasked():
    @tw.kernel("[n] -> [n]")
    def running_total(x):
        return tl.cumsum(x)

    calls = [(running_total, (2**24,), {}), (top, (4, 128256), {"k": 50})]
    for kernel, shape, options in calls:
        assert passes_over("n", kernel, np.empty(shape, np.float32), **options) == 1 + (not options)
        assert "splits = 1 " not in kernel._specialize(np.empty(shape, np.float32), **options)[0]


def test_a_scan_that_is_stored_and_reduced_runs_once(backend, rng):
    @tw.kernel("m [n] -> m [n], m")
    def walk(x):
        places = tl.cumsum(x, 1, reverse=True)
        return places, tl.max(places, 1)

    x, kernel = rng.normal(size=(3, 21)), walk.configure(m=2, n=4, splits=1)
    expected = x[:, ::-1].cumsum(1)[:, ::-1]
    assert passes_over("n", kernel, x) == 1
    places, highest = backend.run(kernel, x)
    np.testing.assert_allclose(places, expected)
    np.testing.assert_allclose(highest, expected.max(1))


@pytest.mark.costly
def test_a_shared_scan_goes_on_from_a_state_that_it_updates(backend, rng):
    @tw.kernel("m [n], m -> m [n]")
    def resume(x, total):
        totals = tl.cumsum(x, 1) + total[:, None]
        tl.store(total, total + tl.sum(x, 1))
        return totals

    x, total = rng.normal(size=(3, 21)), rng.normal(size=3)
    expected = x.cumsum(1) + total[:, None]
    np.testing.assert_allclose(backend.run(resume.configure(n=4, splits=3), x, total), expected)
    np.testing.assert_allclose(total, expected[:, -1])


@pytest.mark.costly
@pytest.mark.parametrize("length", [0, 3, 21])
def test_with_two_stages_a_scan_loads_an_iteration_ahead(backend, rng, length):
    a, b = rng.uniform(-1, 1, (2, length, 3))
    found = backend.run(recur.configure(t=4, d=2, splits=1, stages=2), a, b, reverse=True)
    np.testing.assert_allclose(found, recurrence(a, b, reverse=True), atol=1e-12)


@pytest.mark.costly
@pytest.mark.parametrize(("dtype", "splits"), [(np.float32, 1), (np.int32, 3)])
def test_one_element_of_a_computed_axis_of_any_length(backend, rng, dtype, splits):
    @tw.kernel("b... [n], b... -> b..., b...")
    def picks(x, at):
        totals = tl.cumsum(x)
        return totals[-1], (totals > 0)[at]

    x, at = rng.integers(-9, 9, (3, 21)).astype(dtype), np.int32([-21, 20, 6])
    last, is_positive = backend.run(picks.configure(b=2, n=4, splits=splits), x, at)
    np.testing.assert_array_equal(last, x.sum(1))
    np.testing.assert_array_equal(is_positive, x.cumsum(1)[range(3), at] > 0)


@pytest.mark.costly
@pytest.mark.parametrize(("dtype", "k", "length"), [(np.float32, 300, 700), (np.int64, 512, 600)])
def test_the_parts_of_a_long_top_are_merged_in_turn(backend, rng, dtype, k, length):
    x, kernel = (
        rng.integers(-40, 40, (3, length)).astype(dtype),
        top.configure(b=2, n=256, splits=4),
    )
    for part, expected in zip(backend.run(kernel, x, k=k), expected_top(x, k), strict=True):
        np.testing.assert_array_equal(part, expected)
    assert "sorted = true" in lowered(kernel, x, k=k, until="tile-tiling")[0]
