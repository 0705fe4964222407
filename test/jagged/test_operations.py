"""`tilewright.jagged` against a loop over the rows."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.jagged_rows import assert_rows, call, random_jagged, rows_of, run, skewed, with_gaps
from tilewright import ein, jagged
from tilewright.jagged import _conversions, _reductions


def padded(rows, length, fill=0):
    rows = [row[:length] for row in rows]
    gaps = [(0, 0)] * (rows[0].ndim - 1)
    return np.stack([np.pad(r, [(0, length - len(r)), *gaps], constant_values=fill) for r in rows])


@pytest.mark.costly
@pytest.mark.parametrize("shape", [(), (3, 2)])
def test_to_padded_pads_and_cuts(backend, rng, shape):
    x = with_gaps(rng, random_jagged(rng, skewed(rng, 9, 30, np.int32), *shape))
    assert (call(backend, jagged.to_padded, x, 12, -2.5) == padded(rows_of(x), 12, -2.5)).all()
    assert call(backend, jagged.to_padded, x, 0).shape == (9, 0, *shape)
    assert (run(backend, _conversions._pad, x, 7, length=12) == padded(rows_of(x), 12, 7)).all()


@pytest.mark.costly
def test_from_padded_gives_zeros_past_the_dense_length_and_outside_the_rows(backend, rng):
    offsets, dense = skewed(rng, 9, 30) + 40, rng.random((9, 12, 3))[:, :, ::-2]
    expected = np.zeros((offsets[-1] + 50, 2))
    for start, stop, row in zip(offsets, offsets[1:], dense, strict=False):
        expected[start:stop][:12] = row[: stop - start]
    assert (call(backend, jagged.from_padded, dense, offsets).values == expected[:-50]).all()
    unpad = _conversions._unpad.configure(n=16)
    assert (
        run(backend, unpad, dense, offsets, None, total=len(expected), dim=(1,)) == expected
    ).all()
    nothing = call(backend, jagged.from_padded, dense[:0], offsets[:1], 45)
    assert (len(nothing), nothing.values.tolist()) == (0, [[0, 0]] * 45)


def test_nested_jagged_axes(backend):
    outer, inner = np.array([0, 2, 2, 5]), np.array([0, 1, 4, 4, 6, 7])
    x = tw.Jagged(tw.Jagged(np.arange(1, 8), inner), outer)
    dense = call(backend, jagged.to_padded, x, (2, 2), -1)
    assert x.shape == (3, None, None)
    assert dense.tolist() == [[[1, -1], [2, 3]], [[-1, -1], [-1, -1]], [[-1, -1], [5, 6]]]
    back = call(backend, jagged.from_padded, dense, [outer, inner])
    assert back.values.values.tolist() == [1, 2, 3, 0, 5, 6, 0]


def test_inverse_offsets(backend, rng):
    inverse = call(backend, jagged.inverse_offsets, np.array([0, 3, 4, 9, 10]), 10)
    assert inverse.tolist() == [0, 0, 0, 1, 2, 2, 2, 2, 2, 3]
    offsets = skewed(rng, 127, 20, np.int32) + 2
    inverse = call(backend, jagged.inverse_offsets, offsets, offsets[-1] + 1)
    assert inverse.tolist() == [-1, -1, *np.repeat(np.arange(127), np.diff(offsets)), -1]


def test_an_inverse_is_kept_until_something_changes():
    offsets = np.array([0, 1, 3])
    first = jagged.inverse_offsets(offsets, 3)
    assert jagged.inverse_offsets(offsets, 3) is first
    first[0] = 9
    assert jagged.inverse_offsets(offsets, 3).tolist() == [0, 1, 1]
    offsets[1] = 2
    assert jagged.inverse_offsets(offsets, 3).tolist() == [0, 0, 1]


@pytest.mark.parametrize("shape", [(), (3,), (6, 1, 3), (20, 1), (6, 20, 3)])
def test_elementwise_operations_broadcast_as_if_padded(backend, rng, shape):
    x, other = random_jagged(rng, skewed(rng, 6, 20), 3), rng.random(shape, np.float32)
    whole = np.broadcast_to(other, (6, 20, 3))
    expected = [own[: len(row)] - row for row, own in zip(rows_of(x), whole, strict=True)]
    assert_rows(call(backend, lambda a, b: a - b, other, x), expected)


def test_operators(backend, rng):
    x = random_jagged(rng, skewed(rng, 6, 20), 3)
    y = with_gaps(rng, random_jagged(rng, x.offsets, 1))
    result = call(backend, lambda x, y: jagged.maximum(-x * y + 1, x / 4), x, y)
    assert_rows(
        result, [np.maximum(1 - a * b, a / 4) for a, b in zip(rows_of(x), rows_of(y), strict=True)]
    )


def test_reductions(backend):
    x = tw.Jagged(np.arange(1, 6, dtype=np.int8) * 25, np.array([0, 0, 2, 2, 5, 5]))
    assert call(backend, jagged.sum, x).tolist() == [0, 75, 0, 300, 0]
    assert call(backend, jagged.max, x).tolist() == [-128, 50, -128, 125, -128]
    assert call(backend, jagged.min, x).tolist() == [127, 25, 127, 75, 127]
    np.testing.assert_equal(call(backend, jagged.mean, x), [np.nan, 37.5, np.nan, 100, np.nan])
    assert call(backend, jagged.sum, x[:0]).shape == (0,)


def test_a_long_row_is_shared_among_programs(backend, rng):
    offsets = np.cumsum([0, 3, 0, 40_000, 1024, 1025, 1])
    x = tw.Jagged(rng.standard_normal((offsets[-1], 2)).T, offsets, dim=2)
    x.values[:, 100:3000] = -np.inf  # Whole pieces of it.
    weights = [np.exp(row) for row in rows_of(x)]
    assert_rows(
        call(backend, jagged.softmax, x), [w / w.sum(1, keepdims=True) for w in weights], 1e-12
    )
    sums = call(backend, jagged.sum, x.with_values(np.exp(x.values)))
    np.testing.assert_allclose(sums, [w.sum(1) for w in weights])


@pytest.mark.costly
def test_the_pieces_survive_every_pass(backend, rng):
    x = random_jagged(rng, np.cumsum([2, 3, 0, 2100, 1]), 2, dtype=np.float16)
    rows = [row.astype(float) for row in rows_of(x)]
    sums = run(backend, _reductions._reduce, x, how="sum")
    np.testing.assert_allclose(sums, [row.sum(0) for row in rows], rtol=1e-3)
    result = x.with_values(run(backend, _reductions._softmax.configure(n=512), x))
    assert_rows(result, [np.exp(row) / np.exp(row).sum(0) for row in rows], 1e-3)


def test_matmuls(backend, rng):
    x = random_jagged(rng, skewed(rng, 5, 40), 6)
    y, weights = random_jagged(rng, x.offsets, 7), rng.random((5, 6, 7), np.float32)
    rows = rows_of(x)
    assert_rows(call(backend, jagged.matmul, x, weights), map(np.matmul, rows, weights))
    assert_rows(call(backend, jagged.matmul, x, weights[0]), [row @ weights[0] for row in rows])
    expected = [a.T @ b for a, b in zip(rows, rows_of(y), strict=True)]
    np.testing.assert_allclose(call(backend, jagged.matmul, x, y), expected, atol=1e-4)


@pytest.mark.costly
@pytest.mark.parametrize("has_gaps", [False, True])
def test_selecting_and_slicing(backend, rng, has_gaps):
    x = random_jagged(rng, skewed(rng, 8, 12) + np.arange(9), 3)
    x = with_gaps(rng, x) if has_gaps else x
    rows, picks = rows_of(x), np.array([7, 0, 0, -3], np.int32)
    assert_rows(call(backend, lambda x, picks: x[picks], x, picks), [rows[n] for n in picks])
    assert_rows(call(backend, lambda x: x[2:-1, 1:-2, ::2], x), [r[1:-2, ::2] for r in rows[2:-1]])
    assert_rows(call(backend, lambda x: x[:, -3:], x), [row[-3:] for row in rows])
    assert (call(backend, lambda x: x[-2], x) == rows[-2]).all()
    assert np.shares_memory(x[1:4, 1:].values, x.values)


@tw.fuse
def add_padded(x, dense, bias):
    padded = jagged.to_padded(x, dense.shape[1], 1.0)
    return jagged.from_padded(tl.maximum(padded + dense, bias), x.offsets, x.values.shape[0])


def test_pad_add_unpad_is_one_kernel_with_no_padded_array(backend, rng):
    x, dense = random_jagged(rng, skewed(rng, 11, 30), 4), rng.random((11, 20, 4), np.float32)
    bias = rng.random(4, np.float32)
    whole = np.pad(np.maximum(padded(rows_of(x), 20) + dense, bias), [(0, 0), (0, 10), (0, 0)])
    result = call(backend, add_padded, x, dense, bias)
    assert_rows(result, [own[: len(row)] for row, own in zip(rows_of(x), whole, strict=True)])
    text = add_padded(x, dense, bias, graph=True)
    assert (text.count("call @"), text.count('"tile.buffer"')) == (1, 1)


def test_the_conversions_fuse_with_their_other_neighbours(backend, rng):
    @tw.fuse
    def pooled(values, offsets):
        return tl.max(jagged.to_padded(tw.Jagged(values * 2, offsets), 20, -9), axis=1)

    x = random_jagged(rng, skewed(rng, 11, 30), 4)
    expected = padded([2 * row for row in rows_of(x)], 20, -9).max(1)
    assert (call(backend, pooled, x.values, x.offsets) == expected).all()
    assert pooled(x.values, x.offsets, graph=True).count("call @") == 1


def test_other_operations_stay_launches_of_a_fused_function(backend, rng):
    fused = tw.fuse(lambda w, x: jagged.sum(ein.multiply("d, b n d", w, x) + 1) * 2)
    x, weights = random_jagged(rng, skewed(rng, 5, 9), 4), rng.random(4, np.float32)
    expected = [2 * (row * weights + 1).sum(0) for row in rows_of(x)]
    np.testing.assert_allclose(call(backend, fused, weights, x), expected, atol=1e-4)
