"""Indexing in a whole-axis kernel means what it does in NumPy."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

TABLE = np.arange(35, dtype=np.float32).reshape(7, 5)
IDS = np.array([[0, -1, 4], [2, -5, 3]])

CASES = {
    "an embedding": ("[v] d, t -> t d", lambda w, i: w[i], TABLE, IDS[0]),
    "of hidden positions": ("[v] d, t... -> t... d", lambda w, i: w[i], TABLE, IDS),
    "indices of rank 2": ("[v] d, s t -> s t d", lambda w, i: w[i], TABLE, IDS),
    "the second axis": ("d [v], s t -> d s t", lambda w, i: w[:, i], TABLE, IDS),
    "a computed table": ("[v], t -> t", lambda w, i: (w * w)[i], TABLE[1], IDS[1]),
    "unsigned indices": ("[v], t -> t", lambda w, i: w[i], TABLE[1], np.uint8([4, 0])),
    "a scalar": ("m [n], -> m", lambda x, j: x[:, j], TABLE, -2),
    "a constant": ("m [n], -> m", lambda x, j: x[:, -3] + x[:, 4] * j, TABLE, 2),
    "pairs": ("[n], ->", lambda x, j: (x[::2] * x[1::2]).sum() + j, TABLE[1, :4], 1),
}


@pytest.mark.costly
@pytest.mark.parametrize(("expression", "body", "x", "at"), CASES.values(), ids=CASES)
def test_as_in_numpy(backend, expression, body, x, at):
    np.testing.assert_array_equal(backend.run(tw.kernel(expression)(body), x, at), body(x, at))


SEVERAL = {
    "pairs": ("[a b] c, s t -> s t c", lambda x, i: x[i, i // 2]),
    "that broadcast": ("[a b] c, [s t] -> [s t] c", lambda x, i: x[i[:, 0][:, None], i[0]]),
    "in the middle": ("a [b c], s t -> a s t", lambda x, i: x[:, i, -i // 2]),
    "apart": ("[a] b [c], s t -> s t b", lambda x, i: x[i, :, i % 3]),
    "beside a number": ("[a] b [c], s t -> s t b", lambda x, i: x[-2, :, i % 3]),
    "beside a new axis": ("[a b] c, s t -> s t 1 c", lambda x, i: x[i, None, i]),
    "one after the other": ("[a b] c, s t -> s t c", lambda x, i: x[i][:, :, 1]),
    "of a transposed tile": ("a [b c], s t -> a s t", lambda x, i: x.mT[:, i % 3, i]),
    "of a computed tile": ("[a b] c, s t -> s t c", lambda x, i: (x * x)[i, 4 - i % 5]),
}


@pytest.mark.costly
@pytest.mark.parametrize(("expression", "body"), SEVERAL.values(), ids=SEVERAL)
def test_several_indices_broadcast_as_in_numpy(backend, expression, body):
    x = np.arange(90, dtype=np.float32).reshape(5, 6, 3)
    np.testing.assert_array_equal(backend.run(tw.kernel(expression)(body), x, IDS), body(x, IDS))


def test_several_indices_read_axes_of_any_length():
    kernel = tw.kernel("[p s] d, b..., b... -> b... d")(lambda k, page, slot: k[page, slot])
    at = np.zeros((3, 4), np.int32)
    assert "tile.gather" not in kernel._specialize(np.ones((2, 2, 2)), at, at)[0]


@pytest.mark.parametrize(
    ("expression", "body", "at"),
    [
        ("m [n], -> m", lambda x, j: x[:, j], 5),
        ("m [n], -> m", lambda x, j: x[:, j], -6),
        ("m [n], -> m", lambda x, j: x[:, -6] + j, 0),
        ("m [n], -> m", lambda x, j: x[:, 5] + j, 0),
        ("[v] d, t -> t d", lambda w, i: w[i], np.array([0, 7])),
    ],
)
def test_an_index_out_of_range_is_an_error(expression, body, at):
    with pytest.raises(tw.Error, match="out of range"):
        tw.kernel(expression)(body)(TABLE, at)


def test_a_where_replaces_what_a_sentinel_index_gathers(backend):
    @tw.kernel("[v], [t] ->")
    def total(table, ids):
        return tl.sum(tl.where(ids >= 0, tl.gather(table, ids, 0), 100.0))

    assert backend.run(total, np.float32([1, 3, 5]), np.array([0, -1, 2, 1])) == 1 + 100 + 5 + 3


def test_a_range_that_starts_at_a_scalar_of_each_row(backend):
    kernel = tw.kernel("b... -> b...")(lambda j: tl.sum(tl.arange(2 * j + 1, 2 * j + 5)))
    np.testing.assert_array_equal(backend.run(kernel, IDS), 8 * IDS + 10)


def test_a_slice_does_not_broadcast():
    with pytest.raises(tw.Error, match=r"a slice of axis n does not broadcast(?s:.*)index instead"):
        tw.kernel("m [n] -> m [n]")(lambda x: x - x[:, -1:])(TABLE)
