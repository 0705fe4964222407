"""Indices that walk neighbouring rows keep TMA, however they are spelled, and are still checked."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.stages import in_loops, lowered, tile_of_range

PAGE = 32
ROWS = {
    "quotient and remainder": lambda table, n: table[n // PAGE] * PAGE + n % PAGE,
    "a displacement": lambda table, n: n + (table[n // PAGE] - n // PAGE) * PAGE,
    "bits": lambda table, n: table[n >> 5].to(tl.int64) << 5 | n & 31,
    "a start": lambda table, n: (n - (n & -PAGE)) + PAGE * tl.gather(table, n // PAGE, 0),
    "32 bits": lambda table, n: table[n.to(tl.int32) // PAGE] * PAGE + n.to(tl.int32) % PAGE,
    "two lookups": lambda table, n: table[table[table[n // 2 // 16]]] * PAGE + n % PAGE,
}
TABLE = np.array([[2, -1, 0, 1], [1, 0, 3, -2]], np.int32)


def gathered_dot(rows):
    @tw.kernel("b... m [d], [t d], b... [j], b... -> b... m [d]")
    def kernel(q, k, table, length):
        keys = k[rows(table, tl.arange(0, length))]
        return tl.dot(tl.dot(q, tl.trans(keys)).to(k.dtype), keys)

    return kernel.configure(interpret="lowered")


def inputs(rng, lengths):
    q, k = (rng.integers(-1, 2, shape).astype(np.float16) for shape in ((2, 64, 16), (128, 16)))
    return q, k, TABLE.copy(), np.array(lengths, np.int32)


def expected(q, k, pages, lengths):
    pairs = zip(pages, lengths, strict=True)
    keys = [k.reshape(-1, PAGE, 16)[own].reshape(-1, 16)[:n] for own, n in pairs]
    return [np.float32(rows) @ own.T @ own for rows, own in zip(q, keys, strict=True)]


@pytest.mark.costly
@pytest.mark.parametrize("name", ROWS)
def test_a_run_of_rows_keeps_tma(backend, rng, name):
    args = q, k, table, lengths = inputs(rng, [77, 128])
    kernel = tile_of_range(gathered_dot(ROWS[name]), args, 16).configure(warp_specialize=False)
    pages = [own[own[own]] if name == "two lookups" else own for own in table]
    np.testing.assert_array_equal(backend.call(kernel, *args), expected(q, k, pages, lengths))
    assert "this load of 'k' uses TMA" in lowered(kernel, *args, until="tile-lower-views")[1]


@pytest.mark.costly
@pytest.mark.parametrize("lengths", [[0, 1], [33, 127]])
@pytest.mark.parametrize(
    ("tile", "options"), [(64, {}), (32, {"warp_specialize": True}), (16, {"bulk_copies": False})]
)
def test_rows_past_the_length_never_reach_the_result(backend, rng, tile, options, lengths):
    args = q, k, table, _ = inputs(rng, lengths)
    table[1] = table[0]
    k[table[0, max(lengths) // PAGE] * PAGE + max(lengths) % PAGE] = np.nan
    table[0, -(-lengths[0] // PAGE) :] = 10**6
    kernel = tile_of_range(gathered_dot(ROWS["bits"]), args, tile).configure(**options)
    np.testing.assert_array_equal(backend.call(kernel, *args), expected(q, k, table % 4, lengths))


@pytest.mark.costly
@pytest.mark.parametrize("tile", [16, 64])
def test_a_bad_index_is_found_at_either_end_of_a_run(rng, tile):
    q, k, table, lengths = args = inputs(rng, [128, 100])
    kernel = tile_of_range(gathered_dot(ROWS["a start"]), args, tile)
    low = np.where(table == 3, -5, table)
    for bad in ((k, low, lengths), (k[:-1], table, lengths), (k, table, lengths + 1)):
        with pytest.raises(tw.Error, match="out of range"):
            kernel(q, *bad)
    kernel(q, k[:100], np.int32([[0, 1, 2, 3]] * 2), np.int32([100, 99]))


@pytest.mark.costly
def test_a_counter_needs_no_assertion_and_a_loaded_index_keeps_tma(backend, rng):
    @tw.kernel("m [g k], [e k] n, [g] -> m n")
    def blocks(x, w, expert):
        total = 0.0
        for g in range(tl.size("g")):
            total += tl.dot(x[:, g, :], w[expert[g]])
        return total

    x, w = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((70, 3, 32), (4, 32, 24)))
    expert = np.array([3, -4, 3])
    found = backend.run(blocks, x, w, expert)
    np.testing.assert_array_equal(found, np.einsum("mgk,gkn->mn", x, w[expert]))
    text, remarks = lowered(blocks, x, w, expert, until="tile-schedule")
    assert {"this load of 'x' uses TMA", "this load of 'w' uses TMA"} <= set(remarks)
    assert text.count("an index is out of range") == 1
    assert "tile.assert" not in in_loops(text)


@pytest.mark.costly
def test_gathered_rows_are_pipelined_into_a_dot_that_no_call_slows_down():
    kernel = tw.kernel("m, [t k], [k] n -> m n")(lambda ids, x, w: tl.dot(x[ids], w))
    matrix = tw.spec((4096, 4096), tw.float16)
    ptx = kernel.compile(tw.spec((4096,), tw.int32), matrix, matrix).ptx
    assert "cp.async.cg" in ptx
    assert "wgmma.mma_async" in ptx
    assert "__assertfail" not in ptx
