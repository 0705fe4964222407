// RUN: tile-opt %s --tile-fuse | FileCheck %s

// A window has symbolic strides. The mean shares a kernel with its use only while the rows
// are short, so that becomes a guard. Its divisor is the size of one of the kernel's axes.
// CHECK-LABEL: func.func @fused_sum(
// CHECK:         %[[LENGTH:.*]] = "tile.size"(%arg0) {axis = 1 : i64}
// CHECK:         arith.sitofp %[[LENGTH]]
// CHECK-LABEL: func.func @centered(
// CHECK-SAME:    tile.guards = ["n - 3 >= 0", "-1*n + 16385 >= 0"]
// CHECK-NEXT:    "tile.window"(%arg0) {offset = 1 : i64, shape = ["m", "n - 1"], strides = ["n", 1]}
// CHECK:         "tile.buffer"() {strides = ["n - 1", 1]}
// CHECK:         call @fused_sum
// CHECK-NOT:     call
!in = !tile.view<f32, [["m*n"]]>
!out = !tile.view<f32, [["m", "n - 1"]]>
!flat = tensor<?xf32, ["m*n"]>
!whole = tensor<?x?xf32, ["m", "n - 1"]>
!rows = tensor<?xf32, ["m"]>
func.func @centered(%x: !in) -> !out
    attributes {tile.graph, tile.sizes = {m = 8, n = 100}, tile.guards = ["n - 3 >= 0"]} {
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!in) -> !flat
  %1 = "tile.restride"(%0) {offset = 1, strides = ["n", 1]} : (!flat) -> !whole
  %2 = "tile.reduce"(%1) {combiner = "addf", axis = 1} : (!whole) -> !rows
  %length = "tile.extent"() {size = "n - 1"} : () -> i64
  %count = arith.sitofp %length : i64 to f32
  %counts = "tile.broadcast"(%count) {axes = []} : (f32) -> !rows
  %3 = arith.divf %2, %counts : !rows
  %4 = "tile.broadcast"(%3) {axes = [0]} : (!rows) -> !whole
  %5 = arith.subf %1, %4 : !whole
  %out = "tile.buffer"() {strides = ["n - 1", 1]} : () -> !out
  "tile.store"(%out, %5) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!out, !whole) -> ()
  return %out : !out
}
