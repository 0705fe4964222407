"""Inputs that break other tile compilers, where the tests of each operation do not have them."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl


def test_one_array_passed_twice(backend):
    with tw.Builder() as b:
        first, second = (b.array(name, [1], tw.int32) for name in ("first", "second"))
        first.store(1)
        second.store(second.load() + 2)
    cell = np.zeros(1, np.int32)
    backend.run(b.kernel, cell, cell)
    assert cell == 3


def test_values_reversed_onto_themselves(backend):
    with tw.Builder() as b:
        x, out = (b.array(name, ["n"], tw.int32) for name in ("x", "out"))
        (n,) = x.shape
        out.store(x[n - 1 - tl.arange(0, n)])
    x = np.arange(2**20, dtype=np.int32)
    backend.run_once(b.kernel, x, x)
    np.testing.assert_array_equal(x, np.arange(2**20)[::-1])


@pytest.mark.parametrize(("m", "k", "n"), [(3, 0, 4), (3, 5, 1)])
def test_empty_and_small_dots(backend, m, k, n):
    with tw.Builder() as b:
        x, y, out = (b.array(axes, list(axes), tw.float32) for axes in ("mk", "kn", "mn"))
        out.store(x @ y)
    out = np.full((m, n), np.nan, np.float32)
    backend.run(b.kernel, np.ones((m, k), np.float32), np.ones((k, n), np.float32), out)
    np.testing.assert_array_equal(out, k)


def test_a_slice_of_a_tile_and_a_store_as_bool(backend):
    with tw.Builder() as b:
        x = b.array("x", [8], tw.int32).load()
        b.array("squares", [3], tw.int32).store((x * x)[2:5])
        b.array("flags", [8], tw.bool).store(x * 256)
    squares, flags = np.zeros(3, np.int32), np.zeros(8, bool)
    backend.run(b.kernel, np.arange(8, dtype=np.int32), squares, flags)
    assert squares.tolist() == [4, 9, 16]
    assert flags.tolist() == [False] + [True] * 7


def test_a_kernel_from_exec(backend):
    text = "with tw.Builder() as b:\n    b.array('out', [2], tw.int32).store(7)"
    exec(text, names := {"tw": tw})
    backend.run_once(names["b"].kernel, out := np.zeros(2, np.int32))
    assert out.tolist() == [7, 7]
