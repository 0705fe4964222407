// RUN: tile-opt %s --tile-fuse --split-input-file | FileCheck %s

// Views become a window's strides, and the reshape splits the result's axis to let them.
// CHECK-LABEL: func.func @fused_exp(
// CHECK-NOT:     tile.{{transpose|reshape|restride}}
// CHECK-LABEL: func.func @views(
// CHECK-NEXT:    %[[IN:.*]] = "tile.window"(%arg0) {offset = 1 : i64, shape = [3, 4], strides = [2, 16]}
// CHECK-NEXT:    %[[OUT:.*]] = "tile.buffer"
// CHECK-NEXT:    %[[WINDOW:.*]] = "tile.window"(%[[OUT]]) {offset = 0 : i64, shape = [3, 4], strides = [4, 1]}
// CHECK-NEXT:    call @fused_exp(%[[IN]], %[[WINDOW]])
!in = !tile.view<f32, [[4, 6]]>
!out = !tile.view<f32, [[12]]>
func.func @views(%x: !in {tile.strides = [16, 1]}) -> !out attributes {tile.graph} {
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!in) -> tensor<4x6xf32>
  %1 = "tile.restride"(%0) {offset = 1, strides = [6, 2]} : (tensor<4x6xf32>) -> tensor<4x3xf32>
  %2 = math.exp %1 : tensor<4x3xf32>
  %3 = "tile.transpose"(%2) {order = [1, 0]} : (tensor<4x3xf32>) -> tensor<3x4xf32>
  %4 = "tile.reshape"(%3) : (tensor<3x4xf32>) -> tensor<12xf32>
  %out = "tile.buffer"() {strides = [1]} : () -> !out
  "tile.store"(%out, %4) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!out, tensor<12xf32>) -> ()
  return %out : !out
}

// -----

// No split turns 4 by 6 into 6 by 4. The first kernel writes row-major, where that costs nothing.
// CHECK-LABEL: func.func @regrouped(
// CHECK:         %[[TEMPORARY:.*]] = "tile.buffer"() {strides = [6, 1]}
// CHECK:         call @fused_exp(
// CHECK:         "tile.window"(%[[TEMPORARY]]) {offset = 0 : i64, shape = [24], strides = [1]}
// CHECK:         call @fused(
// CHECK-NEXT:    "tile.free"(%[[TEMPORARY]])
!in = !tile.view<f32, [[4, 6]]>
!out = !tile.view<f32, [[6, 4]]>
func.func @regrouped(%x: !in {tile.strides = [1, 4]}) -> !out attributes {tile.graph} {
  %0 = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!in) -> tensor<4x6xf32>
  %1 = math.exp %0 : tensor<4x6xf32>
  %2 = "tile.reshape"(%1) : (tensor<4x6xf32>) -> tensor<6x4xf32>
  %3 = arith.negf %2 : tensor<6x4xf32>
  %out = "tile.buffer"() {strides = [4, 1]} : () -> !out
  "tile.store"(%out, %3) {operandSegmentSizes = array<i32: 1, 1, 0, 0>} : (!out, tensor<6x4xf32>) -> ()
  return %out : !out
}
