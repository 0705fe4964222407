"""The atomics that Triton lacks: the extremes of floats, and a masked compare-and-swap."""

import itertools
import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

FLOATS = [-math.inf, -2.5, -1.0, 0.0, 1.0, math.inf, math.nan, -math.nan]


@pytest.mark.costly
@pytest.mark.parametrize(
    ("atomic", "reference", "dtype"),
    [(tl.atomic_max, np.maximum, np.float32), (tl.atomic_min, np.minimum, np.float64)],
)
def test_extremes_of_floats_propagate_nan(backend, atomic, reference, dtype):
    pairs = [*itertools.product(FLOATS, repeat=2), (3.0, -3.0)]
    held, given = np.array(pairs, dtype).T.copy()
    with tw.Builder() as b:
        cells, values, old = (b.array(name, [len(pairs)], dtype) for name in ("a", "b", "c"))
        old.store(atomic(cells, values.load()))
    result, previous = held.copy(), np.zeros_like(held)
    backend.run(b.kernel, result, given, previous)
    np.testing.assert_array_equal(result, reference(held, given))
    np.testing.assert_array_equal(previous, held)
    assert "atom.global" in b.kernel.compile(held, given, previous).ptx


@pytest.mark.parametrize("active", [[], [1, 2, 4]])
def test_compare_and_swap_skips_masked_elements(backend, active):
    with tw.Builder() as b:
        cells, old = (b.array(name, [5], tw.float32) for name in ("cells", "old"))
        mask = b.array("mask", [5], tw.bool)
        old.store(tl.atomic_cas(cells, 1.0, 7.0, mask=mask.load()))
    held, is_active = np.array([1, 1, 2, 1, 1], np.float32), np.isin(range(5), active)
    result, previous = held.copy(), np.ones_like(held)
    backend.run(b.kernel, result, previous, is_active)
    np.testing.assert_array_equal(result, np.where(is_active & (held == 1), 7, held))
    np.testing.assert_array_equal(previous, held * is_active)
    assert "cas.b32" in b.kernel.compile(result, previous, is_active).ptx
