"""Device functions: flat memory, with every access checked."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends.interpreter import Program
from tilewright.compiler.launches import Launch, Pointer, Scalar

MODULE = """
!array = !tile.view<f32, [["?"]]>
!ptr = !tt.ptr<f32>
!ptrs = tensor<4x!ptr>

func.func @kernel(%x: !array {tile.name = "x"}, %y: !array {tile.name = "y"}, %n: i32) {
  %four = arith.constant 4 : i64
  %size = "tile.size"(%y) {axis = 0} : (!array) -> i64
  %programs = arith.ceildivsi %size, %four : i64
  %px = "tile.address"(%x) : (!array) -> !tile.pointer<f32>
  %py = "tile.address"(%y) : (!array) -> !tile.pointer<f32>
  %0 = "tile.bind"(%px) : (!tile.pointer<f32>) -> !tile.argument
  %1 = "tile.bind"(%py) : (!tile.pointer<f32>) -> !tile.argument
  %2 = "tile.bind"(%n) : (i32) -> !tile.argument
  "tile.launch"(%programs, %0, %1, %2) {kernel = "device", warps = 4, stages = 1}
      : (i64, !tile.argument, !tile.argument, !tile.argument) -> ()
  return
}

"tt.func"() ({
^bb0(%x: !ptr, %y: !ptr, %n: i32):
  %four = arith.constant 4 : i32
  %id = "tt.get_program_id"() {axis = 0 : i32} : () -> i32
  %first = arith.muli %id, %four : i32
  %elements = "tt.make_range"() {start = 0 : i32, end = 4 : i32} : () -> tensor<4xi32>
  %firsts = "tt.splat"(%first) : (i32) -> tensor<4xi32>
  %at = arith.addi %firsts, %elements : tensor<4xi32>
  %ns = "tt.splat"(%n) : (i32) -> tensor<4xi32>
  %mask = arith.cmpi slt, %at, %ns : tensor<4xi32>
  %xs = "tt.splat"(%x) : (!ptr) -> !ptrs
  %ys = "tt.splat"(%y) : (!ptr) -> !ptrs
  %from = "tt.addptr"(%xs, %at) : (!ptrs, tensor<4xi32>) -> !ptrs
  %to = "tt.addptr"(%ys, %at) : (!ptrs, tensor<4xi32>) -> !ptrs
  %tile = "tt.load"(%from, %mask) {operandSegmentSizes = array<i32: 1, 1, 0>}
      : (!ptrs, tensor<4xi1>) -> tensor<4xf32>
  BODY
  "tt.return"() : () -> ()
}) {sym_name = "device", function_type = (!ptr, !ptr, i32) -> (), arg_attrs = [CLAIMS]} : () -> ()
"""
STORE = """
  "tt.store"(%to, %tile, %mask) {operandSegmentSizes = array<i32: 1, 1, 1>}
      : (!ptrs, tensor<4xf32>, tensor<4xi1>) -> ()
"""
STORE_ALL = """
  "tt.store"(%to, %tile) {operandSegmentSizes = array<i32: 1, 1, 0>} : (!ptrs, tensor<4xf32>) -> ()
"""
ADD_TO_FIRST = """
  %old = "tt.atomic_rmw"(%ys, %tile, %mask)
      {atomic_rmw_op = 5 : i32, sem = 4 : i32, scope = 1 : i32,
       operandSegmentSizes = array<i32: 1, 1, 1>}
      : (!ptrs, tensor<4xf32>, tensor<4xi1>) -> tensor<4xf32>
"""


def program(body=STORE, claims="{}, {}, {}"):
    return Program.parse(MODULE.replace("BODY", body).replace("CLAIMS", claims))


def floats(count):
    return np.arange(1, count + 1, dtype=np.float32)


def test_a_masked_copy():
    x, y = floats(10), np.zeros(10, np.float32)
    program().run([x, y, 10])
    np.testing.assert_array_equal(y, x)


def test_a_read_past_the_end_is_refused():
    with pytest.raises(tw.Error, match="reads offset 10 of x"):
        program().run([floats(16)[:10], floats(12), 11])


def test_a_write_past_the_end_is_refused():
    with pytest.raises(tw.Error, match="writes offset 10 of y"):
        program(STORE_ALL).run([floats(10), floats(16)[:10], 10])


def test_a_read_between_elements_is_refused():
    with pytest.raises(tw.Error, match="reads offset 1 of x"):
        program().run([floats(8)[::2], floats(4), 4])


def test_a_masked_element_with_no_other_is_nan():
    y = np.zeros(4, np.float32)
    program(STORE_ALL).run([floats(3), y, 3])
    np.testing.assert_array_equal(y, [1, 2, 3, np.nan])


def test_every_element_of_an_atomic_counts():
    y = np.zeros(12, np.float32)
    program(ADD_TO_FIRST).run([floats(10), y, 10])
    np.testing.assert_array_equal(y, [55] + [0] * 11)


@pytest.mark.parametrize(
    "claims", ["{tt.divisibility = 16 : i32}, {}, {}", "{}, {}, {tt.divisibility = 2 : i32}"]
)
def test_a_false_divisibility_is_refused(claims):
    with pytest.raises(tw.Error, match="not a multiple of"):
        program(claims=claims).run([floats(4)[1:], floats(3), 3])


def test_the_host_program_alone_plans_the_launches():
    class Shape:
        shape, strides = (9,), (1,)

    host = Program.parse(MODULE.partition('"tt.func"')[0])
    arguments = Pointer(0), Pointer(1), Scalar(7, tw.spec(1, "int32").dtype, argument=2)
    assert host.launches([Shape, Shape, 7], 132) == [Launch("device", 3, 4, 1, arguments)]
    assert not host.planning_scalars
