"""A division by a number that the host knows becomes products, and stays exact."""

import numpy as np
import pytest

import tilewright as tw

DIVIDE = """
func.func @divide(%x: !tile.view<ui32, [["n"]]>, %out: !tile.view<ui32, [["n", 2]]>, %by: i32) {
  %one = arith.constant 1 : i32
  %divisor = arith.maxsi %by, %one : i32
  %n = "tile.size"(%x) {axis = 0} : (!tile.view<ui32, [["n"]]>) -> i64
  %first = arith.constant 0 : i64
  %second = arith.constant 1 : i64
  "tile.grid"() ({
    scf.for %i = %first to %n step %second : i64 {
      %a = "tile.load"(%x, %i) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
          : (!tile.view<ui32, [["n"]]>, i64) -> i32
      %q = arith.divui %a, %divisor : i32
      %r = arith.remui %a, %divisor : i32
      "tile.store"(%out, %q, %i, %first) {operandSegmentSizes = array<i32: 1, 1, 2, 0>}
          : (!tile.view<ui32, [["n", 2]]>, i32, i64, i64) -> ()
      "tile.store"(%out, %r, %i, %second) {operandSegmentSizes = array<i32: 1, 1, 2, 0>}
          : (!tile.view<ui32, [["n", 2]]>, i32, i64, i64) -> ()
    }
  }) {operandSegmentSizes = array<i32: 0>} : () -> ()
  return
}
"""
divide = tw.from_ir(DIVIDE).configure(interpret="lowered")


@pytest.mark.parametrize("divisor", [1, 3, 7, 641, 2**16, 2**30 + 1, 2**31 - 1])
def test_quotients_and_remainders_at_the_edges(backend, divisor):
    last = (2**32 - 1) // divisor * divisor
    x = np.array([0, 1, divisor - 1, divisor, 2**31, last - 1, last, 2**32 - 1], np.uint32)
    out = np.empty((len(x), 2), np.uint32)
    backend.run_once(divide, x, out, divisor)
    np.testing.assert_array_equal(out.T, np.divmod(x, divisor))


def test_the_device_does_not_divide():
    ptx = divide.compile(tw.spec((8,), tw.uint32), tw.spec((8, 2), tw.uint32), 7).ptx
    assert "div.u32" not in ptx
    assert "rem.u32" not in ptx
