"""Tiles that do not reach the end of a row move 16 bytes at a time, whatever the row's length."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel("n, n -> n")
def add(x, y):
    return x + y


@pytest.mark.costly
@pytest.mark.parametrize(("size", "versions"), [(3001, 2), (3000, 1)])
def test_a_partial_tile_does_not_narrow_the_other_tiles(backend, rng, size, versions):
    kernel = add.configure(n=1024, warps=4)
    x, y = rng.standard_normal((2, 3008)).astype(np.float16)[:, :size]
    np.testing.assert_array_equal(backend.run(kernel, x, y), x + y)
    compiled = kernel.compile(*[tw.spec((size,), tw.float16)] * 2)
    assert compiled.ptx.count("ld.global.v4") == 2
    assert compiled.stages["tile-schedule"].count("tile.store") == versions


def test_packed_rows_of_odd_length_are_walked_as_one(backend, rng):
    kernel = tw.kernel("... -> ...")(lambda x: x + 1)
    x = rng.standard_normal((37, 91)).astype(np.float16)
    np.testing.assert_array_equal(backend.run(kernel, x), x + 1)
    assert "ld.global.v4" in kernel.compile(tw.spec((4095, 4097), tw.float16)).ptx
