"""A whole-axis kernel writes its arguments, through any index that it could read them by."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

LABELS = np.array([4, 0, -1, 2, 2, 0, 4, 4, 1, -5, 3] * 7)


def add_rows(x, label, total):
    tl.atomic_add(total[label], x)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("m d, m, [c] d ->", (77,)),
        ("b... d, b..., [c] d ->", (7, 11)),
        ("a b [d], a b, [c d] ->", (11, 7)),
        ("[m] d, [m], [c] d ->", (77,)),
    ],
)
def test_a_scatter_adds_every_row(backend, rng, expression, shape):
    x, labels = rng.integers(-9, 9, (*shape, 19)).astype(np.float32), LABELS.reshape(shape)
    total, expected = np.ones((2, 5, 19), np.float32)
    np.add.at(expected, labels, x)
    assert backend.run(tw.kernel(expression)(add_rows), x, labels, total) is None
    np.testing.assert_array_equal(total, expected)


def test_each_hidden_position_writes_what_does_not_depend_on_it(backend):
    @tw.kernel("b..., [c], ->")
    def histogram(label, counts, rows):
        counts[label].atomic_add(1, mask=label != 2)
        tl.atomic_add(rows, 1)

    counts, rows = np.zeros(5, np.int32), np.zeros((), np.int64)
    backend.run(histogram, LABELS.reshape(7, 11), counts, rows)
    np.testing.assert_array_equal(counts, np.bincount(LABELS % 5) * (np.arange(5) != 2))
    assert rows == 77


def test_an_update_broadcasts_its_target(backend, rng):
    x, highest = rng.integers(-99, 99, (70, 9), np.int32), np.full(9, -50, np.int32)
    backend.run(tw.kernel("m d, d ->")(lambda x, top: tl.atomic_max(top, x)), x, highest)
    np.testing.assert_array_equal(highest, np.maximum(x.max(0), -50))


def test_two_scatters_into_one_array_need_no_order(backend):
    @tw.kernel("m, m, [c] ->")
    def degrees(source, target, counts):
        tl.atomic_add(counts[source], 1)
        tl.atomic_add(counts[target], 1)

    counts = np.zeros(5, np.int32)
    backend.run(degrees.configure(m=16), LABELS, LABELS // 2, counts)
    np.testing.assert_array_equal(counts, np.bincount(np.r_[LABELS, LABELS // 2] % 5))


def test_assigning_to_picked_elements_stores_them(backend, rng):
    @tw.kernel("t h d, t, [p s] h d ->")
    def append(new, at, cache):
        cache[at // 4, at % 4] = new

    new, at = rng.normal(size=(5, 2, 3)), np.array([9, 0, 3, 4, 10])
    cache, expected = np.zeros((2, 3, 4, 2, 3))
    expected.reshape(12, 2, 3)[at] = new
    backend.run(append, new, at, cache)
    np.testing.assert_array_equal(cache, expected)


def test_reads_see_earlier_writes_and_copies_do_not(backend):
    def body(x, at):
        old, picked = x + 0, x[:, at]
        x[:, at] = 100
        x[:, 0] += 7
        return x - old, picked[:, ::-1]

    x, at = np.arange(15).reshape(3, 5), np.array([3, 1])
    expected = body(after := x.copy(), at)
    found = backend.run(tw.kernel("m [n], [j] -> m [n], m [j]")(body), x, at)
    np.testing.assert_equal((x, found), (after, expected))


def test_an_atomic_gives_what_was_there(backend):
    kernel = tw.kernel("t, [c] -> t")(lambda label, counts: tl.atomic_add(counts[label], 1))
    ranks = backend.run_once(kernel, LABELS, np.zeros(5, np.int32))
    for label in range(5):
        own = ranks[label == LABELS % 5]
        assert sorted(own) == list(range(len(own)))


@pytest.mark.costly
def test_a_scatter_takes_jagged_rows(backend, rng):
    @tw.kernel("e m, e m d, [t] d ->")
    def combine(token, y, out):
        tl.atomic_add(out[token], y)

    y, offsets = rng.integers(-9, 9, (77, 3)).astype(np.float32), np.array([0, 40, 40, 77])
    total, expected = np.zeros((2, 5, 3), np.float32)
    np.add.at(expected, LABELS, y)
    tokens = tw.Jagged(LABELS, offsets)
    backend.run(combine, tokens, tokens.with_values(y), out=total)
    np.testing.assert_array_equal(total, expected)


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(tw.Error, match="out of range"):
        tw.kernel("m d, m, [c] d ->")(add_rows)(np.ones((77, 2)), LABELS, np.zeros((4, 2)))


def assigns_to_a_copy(x, at):
    rows = x[at]
    rows[0] = 1


def does_nothing(x, at):
    pass


@pytest.mark.parametrize(
    ("expression", "body", "message"),
    [
        ("[n], m ->", lambda x, at: tl.atomic_add((2 * x)[at], 1), "only the elements of an arg"),
        ("[n], [m] ->", assigns_to_a_copy, "cannot be changed in place"),
        ("[n], [m] ->", does_nothing, "no result, and updates no argument"),
        ("n, m ->", lambda x, at: tl.atomic_add(x[at], 1), r"write \[n\]"),
        ("[n], m ->", lambda x, at: x[at], "a result cannot leave it out"),
        ("[n], m -> (m + m)", lambda x, at: (tl.atomic_add(x[at], 1), at), "once for each part"),
    ],
)
def test_what_cannot_be_written_is_refused(expression, body, message):
    with pytest.raises(tw.Error, match=message):
        tw.kernel(expression)(body)(np.zeros(5, np.int64), LABELS)


def test_scatters_into_separate_parts_of_an_array_are_tiled(backend, rng):
    @tw.kernel("t d, t d, t, [2 s] d ->")
    def append(k, v, slot, cache):
        cache[0, slot] = k
        cache[1, slot] = v

    (k, v), cache = rng.normal(size=(2, 5, 3)), rng.normal(size=(2, 7, 3))
    slot, expected = np.int32([3, -1, 0, 2, 5]), cache.copy()
    expected[:, slot] = k, v
    backend.run(append.configure(t=2, d=2), k, v, slot, cache)
    np.testing.assert_array_equal(cache, expected)


def centered_twice(x):
    return x - tl.mean(x, 0) - tl.mean(x, 1)[:, None]


def test_a_result_in_place_is_not_reduced_after_it_is_overwritten(rng):
    x = rng.normal(size=(7, 9))
    expected = x - x.mean(0) - x.mean(1)[:, None]
    tw.kernel("[m n] -> [m n]")(centered_twice).configure(interpret="lowered", m=2, n=4)(x, out=x)
    np.testing.assert_allclose(x, expected)


def test_an_update_that_reduces_its_array_in_an_inner_loop_holds_it_in_one_tile(backend, rng):
    @tw.kernel("m [n], [n k] ->")
    def project(x, w):
        tl.store(x, x - (x @ w) @ w.T)

    x, w = rng.normal(size=(3, 20)), rng.normal(size=(20, 18))
    expected = x - x @ w @ w.T
    with pytest.raises(tw.Error, match="n has to fit one tile because its array is reduced again"):
        backend.run(project.configure(n=16, k=16), x, w)
    backend.run(project.configure(k=16), x, w)
    np.testing.assert_allclose(x, expected)


@pytest.mark.costly
@pytest.mark.parametrize("splits", [1, 3])
def test_a_long_row_is_overwritten_by_a_kernel_with_a_result(backend, rng, splits):
    @tw.kernel("m [n] -> m")
    def normalize(x):
        total = tl.logsumexp(x, 1)
        tl.store(x, tl.exp(x - total[:, None]))
        return total

    x = rng.normal(size=(3, 21))
    weights = np.exp(x)
    found = backend.run(normalize.configure(m=2, n=4, splits=splits), x)
    np.testing.assert_allclose(found, np.log(weights.sum(1)))
    np.testing.assert_allclose(x, weights / weights.sum(1, keepdims=True))
