"""Tiles that do not reach the end of a row move 16 bytes at a time, whatever the row's length."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel("n, n -> n")
def add(x, y):
    return x + y


@pytest.mark.parametrize(("size", "versions"), [(3001, 2), (3000, 1)])
def test_a_partial_tile_does_not_narrow_the_other_tiles(backend, rng, size, versions):
    kernel = add.configure(n=1024, warps=4)
    x, y = rng.standard_normal((2, 3008)).astype(np.float16)[:, :size]
    np.testing.assert_array_equal(backend.run(kernel, x, y), x + y)
    compiled = kernel.compile(*[tw.spec((size,), tw.float16)] * 2)
    assert compiled.ptx.count("ld.global.v4") == 2
    assert compiled.stages["tile-schedule"].count("tile.store") == versions
