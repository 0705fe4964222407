"""A loop leaves out the tiles that data hides, and programs share one whose length is loaded.

A NaN in a hidden tile shows that no dot has seen it, since it would spread through a weight of 0.
"""

import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.stages import lowered, tile_of_range

M, N = 40, 1100
KEYS = np.repeat(np.int32([7, 3, 4, 5, 1, 9]), [300, 150, 3, 200, 147, 300])
QUERIES = np.repeat(np.int32([3, 4, 5]), [16, 7, 17])


def masked_attention(keep):
    @tw.kernel("m [d], [n d], [n] e, m, [n] -> m e")
    def kernel(q, k, v, own, theirs):
        is_kept = keep(own[:, None], theirs, tl.index("m")[:, None], tl.index("n"))
        scores = tl.where(is_kept, tl.dot(q, tl.trans(k)), -math.inf)
        return tl.dot(tl.softmax(scores, axis=-1), v)

    return kernel.configure(m=32, n=128, e=16, splits=1, interpret="lowered")


def attend(q, k, v, keep=True):
    weights = np.exp(q @ k.T.astype(np.float64)) * keep
    return weights / weights.sum(-1, keepdims=True) @ v


def normal(rng, *rows):
    return [rng.normal(0, 0.5, (count, 16)).astype(np.float32) for count in rows]


MASKS = {
    "documents": lambda a, b, m, n: a == b,
    "by what differs": lambda a, b, m, n: ~((b != a) | (n < m + 300)),
    "an interval": lambda a, b, m, n: (b >= a) & (b < 6),
    "padding": lambda a, b, m, n: (b == 4) | (b == 5) | (b < 0),
    "a length for each row": lambda a, b, m, n: (n < a * 150) & (n >= 256),
    "chunks": lambda a, b, m, n: (m + 400) // 210 == n // 210,
    "a document or a prefix": lambda a, b, m, n: ((a == b) | (n < 290)) & (n > 255),
}


@pytest.mark.costly
@pytest.mark.parametrize("keep", MASKS.values(), ids=MASKS)
def test_tiles_that_data_hides_are_never_multiplied(backend, rng, keep):
    q, k, v = normal(rng, M, N, N)
    is_kept = keep(QUERIES[:, None], KEYS, np.arange(M)[:, None], np.arange(N))
    expected = attend(q, k, v, is_kept)
    v[:128] = v[896:] = np.nan
    found = backend.call(masked_attention(keep), q, k, v, QUERIES, KEYS)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.costly
@pytest.mark.parametrize(("length", "splits"), [(N, 3), (700, 1)])
def test_documents_in_any_order_lose_no_key(backend, rng, length, splits):
    q, k, v = normal(rng, M, length, length)
    theirs = np.full(length, 2**31 - 1, np.int32)
    theirs[[0, 500, 501, length - 1]] = 5, 3, -(2**31), 4
    kernel = masked_attention(MASKS["documents"]).configure(splits=splits)
    found = backend.call(kernel, q, k, v, QUERIES, theirs)
    np.testing.assert_allclose(found, attend(q, k, v, QUERIES[:, None] == theirs), atol=1e-5)


def test_a_sum_stops_at_the_longest_row_of_its_tile(backend):
    @tw.kernel("b... [n], b... -> b...")
    def total(x, length):
        return tl.sum(tl.where(tl.index("n") < length, x, 0))

    x, lengths = np.ones((5, 100), np.int32), np.array([-(2**63), 0, 33, 2**63 - 1, 1])
    kernel = total.configure(b=2, n=16, splits=1, interpret="lowered")
    np.testing.assert_array_equal(backend.call(kernel, x, lengths), lengths.clip(0, 100))
    remarks = lowered(kernel, x, lengths, until="tile-tiling")[1]
    assert "the loop leaves out the tiles of n that are masked" in remarks


@tw.kernel("b... g [d], [t d], [t e], b... [j], b... -> b... g [e]")
def paged(q, k, v, table, length):
    n = tl.arange(0, length)
    row = table[n // 8] * 8 + n % 8
    return tl.dot(tl.softmax(tl.dot(q, tl.trans(k[row])), axis=-1), v[row])


@pytest.mark.costly
def test_programs_share_a_loop_whose_length_is_loaded(backend, rng):
    q, k, v = normal(rng, 12, 104, 104)
    table, lengths = np.int32([rng.permutation(13) for _ in range(4)]), np.int32([104, 1, 49, 0])
    args = q.reshape(4, 3, 16), k, v, table, lengths
    kernel = tile_of_range(paged, args, 16).configure(splits=3, interpret="lowered")
    rows = (table[:, :, None] * 8 + np.arange(8)).reshape(4, -1)
    cases = zip(args[0], rows, lengths, strict=True)
    expected = [attend(own, k[at[:n]], v[at[:n]]) for own, at, n in cases]
    np.testing.assert_allclose(backend.call(kernel, *args), expected, atol=1e-5)
    assert any("split among 3" in r for r in lowered(kernel, *args, until="tile-tiling")[1])
    table[0, -1] = 13
    with pytest.raises(tw.Error, match="out of range"):
        kernel(*args)


@pytest.mark.parametrize(("rows", "pages", "is_split"), [(8, 4096, True), (8, 4, False)])
def test_the_model_splits_where_the_table_is_long_and_rows_are_few(rows, pages, is_split):
    cache, table = np.empty((2**15, 128), np.float32), np.empty((rows, pages), np.int32)
    args = np.empty((rows, 4, 128), np.float32), cache, cache, table, table[:, 0]
    remarks = lowered(paged, *args, until="tile-tiling")[1]
    assert any("split among" in remark for remark in remarks) == is_split


def test_an_assertion_sees_a_shared_sum_only_when_it_is_whole(backend):
    @tw.kernel("[n] ->")
    def mean_square(x):
        count = tl.sum(x != 0)
        assert count > 0
        return tl.sum(x * x) / count

    x = np.float32([0] * 60 + [3, 1])
    assert backend.call(mean_square.configure(n=8, splits=4, interpret="lowered"), x) == 5


@pytest.mark.costly
@pytest.mark.parametrize("window", [-(2**40), 0, 5, 2**31, 2**32 + 3, 2**40])
def test_a_window_of_any_size_is_compared_exactly(backend, window):
    @tw.kernel("m, [n] -> m")
    def local_sum(rows, x, *, window):
        distance = tl.index("m")[:, None] - tl.index("n")
        return tl.sum(tl.where((distance >= 0) & (distance < window), x, 0), 1) + rows

    x, distance = np.arange(21, dtype=np.int32), np.arange(21)[:, None] - np.arange(21)
    found = backend.run(local_sum.configure(m=4, n=4), 0 * x, x, window=window)
    np.testing.assert_array_equal(found, (x * (distance >= 0) * (distance < window)).sum(1))
