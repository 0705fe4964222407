// RUN: tile-opt %s --tile-fuse | FileCheck %s

// The call needs the exponential before the sum runs, so they cannot share a kernel.
// CHECK-LABEL: func.func @around(
// CHECK:         %[[BEFORE:.*]] = "tile.buffer"
// CHECK:         call @fused_exp(
// CHECK-NEXT:    "tile.free"(%arg0)
// CHECK-NEXT:    %[[AFTER:.*]] = call @elsewhere(%[[BEFORE]])
// CHECK-NEXT:    "tile.window"(%[[BEFORE]])
// CHECK-NEXT:    "tile.window"(%[[AFTER]]) {offset = 0 : i64, shape = [8], strides = [2]}
// CHECK:         call @fused(
!array = !tile.view<f32, [[8]]>
func.func private @elsewhere(!array) -> (!array {tile.strides = [2]})
func.func @around(%x: !array) -> !array attributes {tile.graph} {
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!array) -> tensor<8xf32>
  %1 = math.exp %0 : tensor<8xf32>
  %before = "tile.buffer"() {strides = [1]} : () -> !array
  "tile.store"(%before, %1) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!array, tensor<8xf32>) -> ()
  %after = func.call @elsewhere(%before) : (!array) -> !array
  %2 = "tile.load"(%after) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!array) -> tensor<8xf32>
  %3 = arith.addf %1, %2 : tensor<8xf32>
  %out = "tile.buffer"() {strides = [1]} : () -> !array
  "tile.store"(%out, %3) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!array, tensor<8xf32>) -> ()
  return %out : !array
}
