"""The values of a result that lie outside all rows are 0."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.jagged_rows import call, rows_of, run
from tilewright import ein, jagged
from tilewright.runtime import interchange

ROWS = {
    "margins": ([3, 5, 5, 9], None),
    "empty rows": ([7, 7], None),
    "no rows": ([2], None),
    "lengths": ([1, 4, 30], [2, 0, 3]),
    "lengths of no rows": ([5], []),
}


@pytest.fixture(autouse=True)
def dirty_memory(monkeypatch):
    """New arrays hold 7, where they might have held 0 by chance."""
    allocator = interchange.allocator

    def dirty(*arguments):
        def allocate():
            array = allocator(*arguments)()
            array[...] = 7
            return array

        return allocate

    monkeypatch.setattr(interchange, "allocator", dirty)


def ones(rows, dim=1):
    offsets, lengths = (v if v is None else np.array(v, np.int32) for v in ROWS[rows])
    return tw.Jagged(
        np.ones((40, 9) if dim == 1 else (9, 40), np.float32), offsets, lengths, dim=dim
    )


def filled(like, value):
    """Values that hold `value(length)` in each row of `like`, and 0 elsewhere."""
    expected = like.with_values(np.zeros_like(like.values))
    for row in rows_of(expected):
        row[...] = value(max(row.shape[like.dim - 1], 1))
    return expected.values


@pytest.mark.costly
@pytest.mark.parametrize("rows", ROWS)
def test_in_a_kernel(backend, rows):
    result = run(
        backend,
        tw.kernel("b n d -> b d n")(lambda x: tl.trans(x) + 1).configure(n=32, d=16),
        ones(rows),
    )
    np.testing.assert_array_equal(result.values, filled(ones(rows, 2), lambda _: 2))


@pytest.mark.parametrize("rows", ["margins", "no rows", "lengths"])
def test_along_the_jagged_axis(backend, rows):
    x = ones(rows)
    for result in (call(backend, jagged.softmax, x), call(backend, ein.softmax, "b [n] d", x)):
        np.testing.assert_allclose(result.values, filled(x, lambda n: 1 / n), rtol=1e-6)


def test_after_selected_rows(backend):
    result = call(backend, jagged.select, ones("margins"), np.array([2, 0]), total=8)
    assert result.values[:, 0].tolist() == [1] * 6 + [0] * 2


def test_an_output_that_is_passed_keeps_its_own(backend):
    x = ones("margins")
    result = call(backend, ein.add, "b n d, -> b n d", x, 1.0, out=x.with_values(x.values * 5))
    assert result.values[:, 0].tolist() == [5] * 3 + [2] * 6 + [5] * 31


@pytest.mark.costly
def test_it_takes_no_launch():
    compiled = tw.kernel("b n d -> b n d")(lambda x: x + 1).compile(ones("lengths"))
    assert len(compiled.cubins) == 1
